"""Ways to look at ciphertexts that need no model of the cipher: as bits, as numbers, and in small parts."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations, islice
from typing import TypeAlias

import numpy as np

from evelab.cipher.audit.attacks import whitening
from evelab.cipher.audit.source import fingerprints
from evelab.core.arrays import Array, ByteArray, FloatArray

MOST_DIGITS = 512
MOST_PAIRS = 28
BINS = 32
MODULI = (3, 5, 7, 11, 13)
GRID = 2.0**-40
"""Of a value's size. Finer differences between floats are taken for rounding."""

View: TypeAlias = Callable[["Sample"], Array]
"""A part of each ciphertext, as a number below 65,536."""


class Coding:
    """How one cipher's values turn into bits, learned from (n, values) ciphertexts of many messages.

    An integer gives its binary digits. Any other value gives one bit for its side of the mean, and, if it takes
    more than two levels, one for its distance from there.
    """

    def __init__(self, ciphertext: Array) -> None:
        values = ciphertext.astype(float)
        low = values.min(axis=0)
        high = values.max(axis=0)
        self.size = np.maximum(np.maximum(-low, high), 1e-200)
        self.centre = values.mean(axis=0)
        self.whiten = whitening(values)
        self.graded = np.flatnonzero(((values != low) & (values != high)).any(axis=0))
        """The values that take more than two levels."""
        whole = (values == np.rint(values)).all(axis=0) & ((self.size < 2.0**63) | (ciphertext.dtype.kind != "f"))
        self.integers = self.graded[whole[self.graded]]
        self.reals = self.graded[~whole[self.graded]]
        self.sided = np.setdiff1d(np.arange(len(low)), self.integers)
        self.distance = np.abs(values - self.centre).mean(axis=0)
        self.modulus = int(min(high[self.integers].max(initial=0) + 1, 2.0**62))
        """A guess at the modulus of the cipher's arithmetic."""
        lengths = [min(int(self.size[column]).bit_length() + (low[column] < 0), 64) for column in self.integers]
        self.octets = [-(-min(length, MOST_DIGITS // len(lengths)) // 8) for length in lengths]
        """How many bytes of each integer are looked at."""
        self._first = Sample(self, ciphertext)
        digits = np.unpackbits(self._first.octets, axis=0, bitorder="little")
        self.varying = np.flatnonzero(digits.any(axis=1) & ~digits.all(axis=1))

    @cached_property
    def windows(self) -> list[tuple[str, View]]:
        """Pairs of the ciphertext's bytes, the nearest first."""
        count = len(self._first.octets)
        pairs = sorted(combinations(range(count), 2), key=lambda pair: pair[1] - pair[0])
        return [("two bytes of the ciphertext", _two_octets(*pair)) for pair in pairs[: max(MOST_PAIRS, count - 1)]]

    @cached_property
    def views(self) -> list[tuple[str, View]]:
        """Each with its name in words."""
        return [*self.windows, *self._parts(), *self._of_integers()]

    def _parts(self) -> Iterator[tuple[str, View]]:
        yield "the number of ones in the ciphertext", lambda sample: sample.bits.sum(axis=0, dtype=np.uint16)
        for index in range(len(self._first.octets)):
            yield "one byte of the ciphertext", _octet(index)
        if len(self.graded):
            yield "the ciphertext's norm", self._binned(lambda sample: np.einsum("ij,ij->j", *[sample.values] * 2))
        for column in self.graded:
            yield f"the size of ciphertext value {column}", self._binned(_value(int(column)))
        for column in self.reals[:MOST_PAIRS]:
            yield f"ciphertext value {column}", _exact_value(column)

    def _of_integers(self) -> Iterator[tuple[str, View]]:
        places = range(len(self.integers))
        for place in places[:8]:
            for modulus in MODULI:
                yield f"ciphertext value {self.integers[place]} modulo {modulus}", _sum([place], [], modulus)
        if len(places) > 1 and self.modulus > 1:
            yield "the sum of the ciphertext's values", _sum(list(places), [], self.modulus)
            for first, second in islice(combinations(places, 2), MOST_PAIRS):
                names = f"ciphertext values {self.integers[first]} and {self.integers[second]}"
                yield f"the difference of {names}", _sum([first], [second], self.modulus)
                yield f"the sum of {names}", _sum([first, second], [], self.modulus)

    def _binned(self, measure: Callable[["Sample"], FloatArray]) -> View:
        """Bins of equal width, whose edges avoid the round numbers at which a cipher's levels lie."""
        seen = measure(self._first)
        low = seen.min()
        width = max(np.ptp(seen), 1e-9 * np.abs(seen).max(), 1e-200) / (BINS - 1)
        return lambda sample: np.clip((measure(sample) - low) / width + 1.382, 0, BINS + 1).astype(np.uint8)


class Sample:
    """Ciphertexts, in the forms that distinguishers read. In these the examples lie along the last axis."""

    def __init__(self, coding: Coding, ciphertext: Array) -> None:
        self.coding = coding
        self.ciphertext = ciphertext

    def __len__(self) -> int:
        return len(self.ciphertext)

    @cached_property
    def values(self) -> FloatArray:
        return self.ciphertext.T.astype(float, order="C")

    @cached_property
    def rounded(self) -> Array:
        """(n, values)"""
        if not len(self.coding.reals):
            return self.ciphertext
        return np.asarray(np.rint(self.ciphertext / (self.coding.size * GRID)))

    @cached_property
    def fingerprints(self) -> Array:
        return fingerprints(self.rounded)

    @cached_property
    def integers(self) -> Array:
        return self.ciphertext[:, self.coding.integers].T.astype(np.int64, order="C")

    @cached_property
    def octets(self) -> ByteArray:
        coding = self.coding
        sides = (self.ciphertext > coding.centre)[:, coding.sided]
        far = np.abs(self.ciphertext[:, coding.reals] - coding.centre[coding.reals]) > coding.distance[coding.reals]
        rows = [*np.packbits(sides, axis=1, bitorder="little").T, *np.packbits(far, axis=1, bitorder="little").T]
        for integer, count in zip(self.integers, coding.octets, strict=True):
            rows += [(integer >> 8 * place).astype(np.uint8) for place in range(count)]
        return np.array(rows)

    @cached_property
    def bits(self) -> ByteArray:
        """Those that are not the same in all ciphertexts."""
        octet, place = np.divmod(self.coding.varying, 8)
        return np.asarray(self.octets[octet] >> place.astype(np.uint8)[:, None] & 1)


def _octet(index: int) -> View:
    return lambda sample: sample.octets[index]


def _two_octets(first: int, second: int) -> View:
    return lambda sample: sample.octets[first].astype(np.uint16) << 8 | sample.octets[second]


def _value(column: int) -> Callable[[Sample], FloatArray]:
    return lambda sample: sample.values[column]


def _exact_value(column: int) -> View:
    return lambda sample: (fingerprints(sample.rounded[:, [column]]) >> np.uint64(48)).astype(np.uint16)


def _sum(added: list[int], taken: list[int], modulus: int) -> View:
    def view(sample: Sample) -> Array:
        total = sample.integers[added].sum(axis=0) - sample.integers[taken].sum(axis=0)
        return np.asarray(total % modulus).astype(np.uint16)

    return view
