"""What a device may leak: the parts of a cipher's states, words of them, and the distances between them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import combinations

import numpy as np

from evelab.algorithms.computed import Part
from evelab.algorithms.domain import BYTE
from evelab.algorithms.target import Target
from evelab.algorithms.values import Values
from evelab.algorithms.variable import Variable, bytes_of, column, side_by_side, word, xor
from evelab.core.arrays import ByteArray
from evelab.core.bits import BITS


class Priority(IntEnum):
    """How much of the costly search among products of samples a value deserves."""

    USUAL_TARGET = 0
    OUTER_ROUND = 1
    UNUSUAL = 2
    SINGLE_SAMPLES_ONLY = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A variable that the search tests, and that a report can name."""

    variable: Variable
    kind: str
    """Such as `S-box output`."""
    places: str
    """Which of its kind, such as `0` or `0 to 3`."""
    round: int | None
    family: object
    """Shared by the candidates that differ only in their places. They are pooled."""
    priority: Priority = Priority.SINGLE_SAMPLES_ONLY
    in_detail: bool = False
    """Whether its bits, its zero and any function of it may leak too, and not only its Hamming weight."""
    key_parts: tuple[int, ...] = ()
    """The parts of an attacked round key that it hangs on."""
    target: Target | None = None
    """What a model of each of those parts should predict."""
    place: int | None = None
    """In its state, if it is a single part."""
    tried: Part | None = None
    """Of a user's target, whose operands are not known: what trying it has shown."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.places}"

    @property
    def full_name(self) -> str:
        return self.name if self.round is None else f"{self.name} of round {self.round}"

    @property
    def is_word(self) -> bool:
        return self.variable.operation is side_by_side

    @cached_property
    def has_few_guesses(self) -> bool:
        """Whether its guesses are too few to serve as decoys, or may be too alike."""
        if self.variable.is_key or self._is_masked:
            return False
        guesses = math.prod(subkey.domain.size for subkey in self.variable.subkeys.values())
        return guesses < BYTE.size or self.tried is not None

    @property
    def _is_masked(self) -> bool:
        return any(not (leaf.is_public or leaf.is_key) for leaf in self.variable.leaves)

    def public_bits(self, values: Values) -> ByteArray:
        """(bits, traces) of the text that it hangs on."""
        if self.tried is not None:
            return self.tried.public_bits(values[column("plaintext", None)]).T
        public = [byte for operand in self.variable.public_operands for byte in bytes_of(operand)]
        return np.vstack([BITS[values[byte], : byte.domain.bits].T for byte in public])

    @cached_property
    def text(self) -> Variable | None:
        """The public byte of which, under one key, it is a one-to-one function."""
        if self.is_word or self.variable.is_key or not self.key_parts or self.has_few_guesses or self._is_masked:
            return None
        public = self.variable.public_operands
        if self.variable.is_linear or (self.in_detail and len(public) == 1):
            return xor(*public)
        return None


@dataclass(frozen=True, eq=False)
class State:
    """Variables that a cipher handles alike, such as the sixteen S-box outputs of a round."""

    kind: str
    round: int
    variables: Sequence[Variable]
    priority: Priority = Priority.SINGLE_SAMPLES_ONLY
    in_detail: bool = False
    key_parts: Sequence[int] = ()
    """In an attacked round: the part of its key behind each variable."""
    target: Target | None = None

    def parts(self) -> list[Candidate]:
        return [self.part(place) for place in range(len(self.variables))]

    def part(self, place: int) -> Candidate:
        return Candidate(
            self.variables[place],
            self.kind,
            str(place),
            self.round,
            self,
            self.priority,
            self.in_detail,
            self._key_parts([place]),
            self.target,
            place,
        )

    def words(self, groups: Sequence[Sequence[int]]) -> Iterator[Candidate]:
        """The parts that a wide register or a bus may hold together."""
        priority = Priority.OUTER_ROUND if self.key_parts else Priority.SINGLE_SAMPLES_ONLY
        for places in groups:
            is_run = places[1] == places[0] + 1
            yield Candidate(
                word([self.variables[place] for place in places]),
                self.kind,
                f"{places[0]} to {places[-1]}" if is_run else ", ".join(map(str, places)),
                self.round,
                (self, word, is_run),
                priority,
                key_parts=self._key_parts(places),
                target=self.target,
            )

    def distances(self, neighbours: Sequence[tuple[int, int]]) -> Iterator[Candidate]:
        """Between two parts, as when one follows the other on a bus or both have one mask.

        In an attacked round any two are tried, unless they look like the text.
        """
        kind = f"distance between {self.kind}s"
        priority = Priority.OUTER_ROUND if self.key_parts else Priority.SINGLE_SAMPLES_ONLY
        for first, second in neighbours:
            yield replace(self.distance(first, self, second, kind), priority=priority)
        if self.key_parts and not self.variables[0].is_linear:
            for first, second in sorted(set(combinations(range(len(self.variables)), 2)) - set(neighbours)):
                yield replace(self.distance(first, self, second, kind), priority=Priority.UNUSUAL)

    def distance(self, place: int, other: "State", other_place: int, kind: str) -> Candidate:
        return Candidate(
            self.variables[place] ^ other.variables[other_place],
            kind,
            f"{place} and {other_place}",
            self.round,
            (self, xor, other),
            key_parts=self._key_parts([place]) + other._key_parts([other_place]),
        )

    def _key_parts(self, places: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.key_parts[place] for place in places) if self.key_parts else ()
