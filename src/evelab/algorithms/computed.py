"""A user's target, of which only a function is known. What it hangs on is learned by trying it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evelab.algorithms.domain import Domain
from evelab.algorithms.hypotheses import Hypotheses
from evelab.core.arrays import Array, ByteArray, IndexArray, evenly_spaced
from evelab.core.bits import BYTE_BITS
from evelab.core.user_code import UserCodeError, running_user_code

PROBED_ROWS = 128
PROBED_GUESSES = 8


def checked_call(what: str, function: Callable[..., Any], rows: ByteArray, *numbers: int) -> Array:
    """The result of one of a target's functions. It gets a copy of the rows, which it may change."""
    with running_user_code(f"{what} fails on part {numbers[0]} of rows of {rows.shape[1]} bytes"):
        result = np.asarray(function(np.array(rows, order="C"), *numbers))
    if result.dtype.kind not in "biu":
        raise UserCodeError(f"{what} must be integers of up to 64 bits, not {result.dtype}")
    if result.shape != (len(rows),):
        raise UserCodeError(
            f"{what} must be one integer a trace, not an array of shape {result.shape} for {len(rows):,}"
        )
    return result


class Part:
    """One part of a target, with what trying it on some (traces, bytes) texts shows."""

    def __init__(self, name: str, function: Callable[..., Any], guesses: int, number: int, texts: ByteArray) -> None:
        self._name = name
        self._function = function
        self._number = number
        self._texts = texts[evenly_spaced(len(texts), 16 * PROBED_ROWS)]
        self._guesses = guesses
        self._some_guesses = np.random.default_rng(0).permutation(guesses)[:PROBED_GUESSES].tolist()

    def value(self, blocks: ByteArray, guess: int) -> Array:
        """(traces,) unsigned; a negative number counts as its two's complement."""
        values = checked_call(f"the value of {self._name}", self._function, blocks, self._number, guess)
        return values.view(f"u{values.itemsize}")

    def __call__(self, blocks: ByteArray, guesses: Array) -> Array:
        """(..., traces): the values of (traces, bytes) texts under (..., 1 or traces) guesses."""
        values = np.empty((*guesses.shape[:-1], len(blocks)), self.domain.dtype)
        if guesses.shape[-1] == 1:
            for row, guess in zip(values.reshape(-1, len(blocks)), guesses.ravel().tolist(), strict=True):
                row[:] = self._bounded(self.value(blocks, guess))
            return values
        order = np.argsort(guesses, axis=None, kind="stable")
        present, starts = np.unique(guesses.ravel()[order], return_index=True)
        for guess, places in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            values.reshape(-1)[places] = self._bounded(self.value(blocks[places % len(blocks)], guess))
        return values

    def _bounded(self, values: Array) -> Array:
        """A rare value may be wider than any that was tried."""
        return np.asarray(np.minimum(values, np.uint64(np.iinfo(self.domain.dtype).max)))

    @cached_property
    def domain(self) -> Domain:
        guesses = {0, self._guesses - 1, *self._some_guesses}
        largest = max(int(self.value(self._texts, guess).max(initial=1)) for guess in guesses)
        return Domain(1 << largest.bit_length())

    @cached_property
    def bit_places(self) -> IndexArray:
        """The bits of the text that change the value, counted from the lowest bit of byte 0.

        A byte is changed only to one that the texts have in that place, since others may be no valid input.
        """
        texts = self._texts[evenly_spaced(len(self._texts), PROBED_ROWS)]
        places = []
        for byte in self._bytes_that_matter(texts, range(texts.shape[1])):
            for bit in range(BYTE_BITS):
                flipped = texts[:, byte] ^ np.uint8(1 << bit)
                changed = texts.copy()
                changed[:, byte] = np.where(np.isin(flipped, self._texts[:, byte]), flipped, texts[:, byte])
                if self._differ(texts, changed):
                    places.append(BYTE_BITS * byte + bit)
        return np.array(places, np.intp)

    def _bytes_that_matter(self, texts: ByteArray, span: range) -> list[int]:
        """By halving, since a text may have thousands."""
        changed = texts.copy()
        changed[:, span.start : span.stop] = np.roll(texts[:, span.start : span.stop], 1, axis=0)
        if not self._differ(texts, changed):
            return []
        if len(span) == 1:
            return list(span)
        middle = len(span) // 2
        return self._bytes_that_matter(texts, span[:middle]) + self._bytes_that_matter(texts, span[middle:])

    def _differ(self, texts: ByteArray, changed: ByteArray) -> bool:
        return any((self.value(texts, guess) != self.value(changed, guess)).any() for guess in self._some_guesses)

    def public_bits(self, blocks: ByteArray) -> ByteArray:
        """(traces, bits)"""
        columns, shifts = np.divmod(self.bit_places, BYTE_BITS)
        return np.asarray(blocks[:, columns] >> shifts.astype(np.uint8) & 1)


@dataclass(frozen=True)
class ComputedHypotheses(Hypotheses):
    part: Part
    byte: int | None = None
    """Of a value that is wider than a byte: the one that is the secret. By default, the value's weight is."""

    @cached_property
    def public(self) -> ByteArray:
        bits = self.public_bits()[:, :BYTE_BITS]
        return np.asarray(bits @ (1 << np.arange(bits.shape[1])), np.uint8)

    def public_bits(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        return self.part.public_bits(self.inputs[rows])

    @property
    def value_bytes(self) -> int:
        return self.part.domain.bytes

    def of_byte(self, byte: int) -> Hypotheses:
        other = replace(self, byte=byte)
        if "examples" in vars(self):  # they take a call for each guess
            vars(other)["examples"] = self.examples
        return other

    def whole_values(self, rows: IndexArray | slice = slice(None)) -> Array:
        guesses = np.arange(self.guesses)
        offset = self.offset[rows, None]
        values = self.part(self.inputs[rows], guesses[:, None]).T
        if not offset.any():
            return values
        return np.take_along_axis(values, Domain(self.guesses).add(guesses, offset), axis=1)

    def whole_value(self, guess: int) -> Array:
        offset = self.offset if self.key_varies else self.offset[:1]
        return self.part(self.inputs, Domain(self.guesses).add(np.array([guess]), offset))

    def secrets_of(self, whole_values: Array) -> ByteArray:
        if self.byte is not None:
            return np.asarray(whole_values >> BYTE_BITS * self.byte).astype(np.uint8)
        return whole_values if self.value_bytes == 1 else np.asarray(np.bitwise_count(whole_values))
