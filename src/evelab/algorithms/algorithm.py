"""What the rest of evelab asks of the algorithm that a device runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Self

import numpy as np

from evelab.algorithms.alive import Lifetimes
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.enumeration import KeySpace
from evelab.algorithms.targets import Target, TargetLike, as_target
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError


@dataclass(frozen=True)
class Algorithm(ABC):
    """A block cipher of one key length, in one direction. Its input is the ciphertext if it decrypts.

    An attack on it is a chain: the first is on an outer round key, and each of the others is on the next round key
    that the key needs. `scores` are the (parts, guesses) log-likelihoods of the attacks so far.
    """

    key_length: int
    decrypts: bool = False

    block_bytes: ClassVar[int]
    key_lengths: ClassVar[tuple[int, ...]]
    part_name: ClassVar[str] = "part"
    """What a part of a round key is called."""
    usual_targets: ClassVar[tuple[str, ...]]
    other_targets: ClassVar[tuple[str, ...]] = ()
    masked_targets: ClassVar[tuple[str, ...]]
    """The names of those that CPA tries first, next, and at order 2."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def rounds(self) -> int: ...

    @property
    @abstractmethod
    def named_targets(self) -> Mapping[str, Target]:
        """Of this direction. They include first-round, last-round and last-round-value."""

    @property
    def parts(self) -> int:
        """Of a round key, each of which is attacked alone."""
        return self.target("first-round").parts

    @property
    def guesses(self) -> int:
        return self.target("first-round").guesses

    @property
    def round_key_bits(self) -> float:
        return self.parts * math.log2(self.guesses)

    @property
    def is_custom(self) -> bool:
        """Whether all that is known of it is a user's target."""
        return False

    @property
    def reversed(self) -> Self:
        return replace(self, decrypts=not self.decrypts)

    def text_name(self, field: str) -> str:
        """What the text that goes in (the field `plaintext`) or comes out (`ciphertext`) is to this algorithm."""
        return "plaintext" if (field == "plaintext") != self.decrypts else "ciphertext"

    def round_of(self, target: Target) -> int | None:
        return 1 if target.field == "plaintext" else self.rounds

    def target(self, target: TargetLike) -> Target:
        """A target of this direction, from its name or as it is given."""
        if not isinstance(target, str) and (target := as_target(target)).is_custom:
            return target
        name = target if isinstance(target, str) else target.name
        in_either_direction = [*self.named_targets.items(), *self.reversed.named_targets.items()]
        for short_name, named in in_either_direction:
            if name in (short_name, named.name):
                return self.named_targets[short_name]
        raise InputError(f"there is no target {name!r} in {self.name}; choose from {', '.join(self.named_targets)}")

    def targets(self, *names: str) -> list[Target]:
        return list(dict.fromkeys(map(self.target, names)))

    def aimed_at(self, target: Target) -> "Algorithm":
        """As it is searched where only the round of one of its targets is asked about."""
        return self

    @abstractmethod
    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        """The (..., block bytes) outputs; inputs and keys broadcast."""

    def candidates(self, texts: ByteArray, key: ByteArray) -> list[Candidate]:
        """What a device may leak. Only a user's target needs the (traces, bytes) texts and keys, to be tried on."""
        return list(_candidates_of(self))

    @abstractmethod
    def own_candidates(self) -> Iterable[Candidate]:
        """Those that follow from the cipher's graph."""

    @property
    def lifetimes(self) -> Lifetimes:
        """From which the distances between any values follow, and those to the block before."""
        return Lifetimes()

    def inputs_of(self, plaintext: ByteArray | None, ciphertext: ByteArray | None, key: ByteArray) -> ByteArray:
        """The (traces, bytes) texts from which the states follow."""
        if plaintext is not None:
            return plaintext
        if ciphertext is None or (ciphertext.shape[1], key.shape[1]) != (self.block_bytes, self.key_length):
            raise InputError(f"without plaintexts, the whole ciphertext and the whole key of {self.name} are needed")
        return self.reversed.run(ciphertext, key)

    def can_run(self, texts: ByteArray, key: ByteArray) -> bool:
        """Whether (traces, bytes) texts and keys are whole."""
        return (texts.shape[1], key.shape[1]) == (self.block_bytes, self.key_length)

    def variants(self, *, length_known: bool, direction_known: bool) -> list[Self]:
        """The algorithms that an attack on one of its targets may have met, the shortest key first."""
        lengths = [self.key_length] if length_known else self.key_lengths
        return [replace(self, key_length=length) for length in lengths]

    @abstractmethod
    def needed_parts(self, target: Target) -> list[Array]:
        """For each attack that the key takes, whether it needs each part. Empty if this target gives no key."""

    @abstractmethod
    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        """The target and the (traces, bytes) public blocks of the attack after these."""

    @abstractmethod
    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        """(about count, key length), the likeliest first. Empty while more keys than that are equally likely."""

    def key_space(self, target: Target, scores: Sequence[FloatArray]) -> KeySpace | None:
        """For a search of far more keys than `likely_keys` can hold; None if these attacks are too few for one."""
        return None

    @abstractmethod
    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        """What each attack of the chain finds under a cipher key."""

    def same_key(self, first: ByteArray, second: ByteArray) -> bool:
        return np.array_equal(first, second)

    def no_keys(self) -> ByteArray:
        return np.empty((0, self.key_length), np.uint8)


@cache
def _candidates_of(algorithm: Algorithm) -> list[Candidate]:
    return list(algorithm.own_candidates())
