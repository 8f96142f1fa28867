"""An algorithm of which only a user's target is known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate, Priority
from evelab.algorithms.domain import BYTE, Domain
from evelab.algorithms.targets import Target, TargetLike, as_target
from evelab.algorithms.variable import Variable, bytes_of, column, subkey
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError

_ENDS = ("first-round", "last-round", "last-round-value")


@dataclass(frozen=True)
class Custom(Algorithm):
    """It cannot be run, so the target's text is its input, and it has no output."""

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

    def inputs_of(self, plaintext: ByteArray | None, ciphertext: ByteArray | None, key: ByteArray) -> ByteArray:
        if (text := plaintext if self.given.field == "plaintext" else ciphertext) is None:
            raise InputError(f"the {self.name} target needs the {self.given.field} of each trace")
        return text

    def can_run(self, texts: ByteArray, key: ByteArray) -> bool:
        return False

    def own_candidates(self) -> list[Candidate]:
        return []

    def candidates(self, texts: ByteArray, key: ByteArray) -> list[Candidate]:
        parts = range(self.given.part_count(texts, key))
        return [candidate for number in parts for candidate in self._candidates_of_part(number, texts)]

    def _candidates_of_part(self, number: int, texts: ByteArray) -> Iterator[Candidate]:
        """The value, and each byte of a wide one."""
        target = self.given
        part = target.part(number, texts)
        right_guess = Variable(partial(target.subkeys, part=number), (column("key", None),), Domain(target.guesses))
        value = Variable(part, (column("plaintext", None), subkey(right_guess, 0, number)), part.domain, is_kept=True)
        is_wide = part.domain.size > BYTE.size
        whole = Candidate(
            value,
            target.variable,
            str(number),
            self.round_of(target),
            target,
            Priority.USUAL_TARGET,
            in_detail=not is_wide,
            key_parts=(number,),
            target=target,
            place=number,
            tried=part,
        )
        yield whole
        for place, byte in enumerate(bytes_of(value) if is_wide else ()):
            yield replace(
                whole,
                variable=byte,
                places=f"{number}, byte {place}",
                family=(target, place),
                in_detail=True,
                place=None,
            )

    def needed_parts(self, target: Target) -> list[Array]:
        return []

    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        raise InputError(f"only one round of {self.name} is known")

    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        return self.no_keys()

    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        return [target.round_key(key)]
