"""An algorithm of which only a user's target is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.states import States
from evelab.algorithms.target import Part
from evelab.algorithms.targets import Target, TargetLike, as_target
from evelab.algorithms.variables import Priority, Variable
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.bits import BYTE_BITS
from evelab.core.errors import InputError

_ENDS = ("first-round", "last-round", "last-round-value")


@dataclass(frozen=True)
class Custom(Algorithm):
    """It cannot be run, so its states hold the target's text as their input, and no output."""

    key_length: int = 0
    given: Target = field(kw_only=True)

    block_bytes = 0
    key_lengths = ()
    usual_targets = masked_targets = ("first-round",)

    @property
    def name(self) -> str:
        return self.given.name

    @property
    def rounds(self) -> int:
        return 1

    @property
    def is_custom(self) -> bool:
        return True

    @property
    def named_targets(self) -> Mapping[str, Target]:
        return dict.fromkeys(_ENDS, self.given)

    def target(self, target: TargetLike) -> Target:
        return super().target(target) if isinstance(target, str) else as_target(target)

    def round_of(self, target: Target) -> int | None:
        return 1 if target.field == "plaintext" else None

    def variants(self, *, length_known: bool, direction_known: bool) -> list[Self]:
        return [self]

    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        raise InputError(f"only a target of {self.name} is known, so it cannot be run")

    def round_keys(self, key: ByteArray) -> ByteArray:
        return np.moveaxis(self.given.round_key(key), -1, 0)[None]

    def inputs_of(self, plaintext: ByteArray | None, ciphertext: ByteArray | None, key: ByteArray) -> ByteArray:
        if (text := plaintext if self.given.field == "plaintext" else ciphertext) is None:
            raise InputError(f"the {self.name} target needs the {self.given.field} of each trace")
        return text

    def first_round_only(self, texts: Sequence[ByteArray], keys: Sequence[ByteArray]) -> tuple[ByteArray, Array]:
        width, parts = min(text.shape[1] for text in texts), min(map(self.given.part_count, texts, keys))
        subkeys = [self.given.round_key(key)[:, :parts] for key in keys]
        return np.concatenate([text[:, :width] for text in texts]), np.concatenate(subkeys)

    def states(
        self, inputs: ByteArray, outputs: ByteArray, round_key: Callable[[int], Array], masks: ByteArray
    ) -> States:
        return States(inputs, outputs, round_key, masks)

    def variables(self, states: States | None = None) -> list[Variable]:
        assert states is not None
        return [self._variable(Part(self.given, number, _blocks(states))) for number in range(len(states.round_key(0)))]

    def _variable(self, part: Part) -> Variable:
        def value(states: States) -> ByteArray:
            def compute() -> ByteArray:
                values = part.under(_blocks(states), states.round_key(0)[part.number]).astype(np.uint64, copy=False)
                return np.array([(values >> BYTE_BITS * place).astype(np.uint8) for place in range(part.value_bytes)])

            return states.once(part.number, compute)

        return Variable(
            self.given.variable,
            str(part.number),
            self.round_of(self.given),
            value,
            Priority.USUAL_TARGET,
            in_detail=part.value_bytes == 1,
            key_bytes=(part.number,),
            target=self.given,
            bits=min(part.value_bits, BYTE_BITS),
            public_bits=lambda states: part.public_bits(_blocks(states)).T,
        )

    def needed_parts(self, target: Target) -> list[Array]:
        return []

    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        raise InputError(f"only one round of {self.name} is known")

    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        return self.no_keys()

    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        return [target.round_key(key)]


def _blocks(states: States) -> ByteArray:
    return states.once("blocks", lambda: np.ascontiguousarray(states.inputs[:, 0].T))
