"""What each guess at one part of a key says the secret of each trace is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.bits import BITS, VALUES, XOR
from evelab.core.errors import InputError

EXAMPLE_VALUES = 1 << 20
"""How many secrets, over traces and guesses, are looked at to learn a target's traits."""
FEWEST_EXAMPLES = 256
BATCH_VALUES = 1 << 22
EVEN = 0.1
"""Values whose frequencies differ by less than this part count as equally common."""


@dataclass(frozen=True)
class Hypotheses(ABC):
    """A secret is one byte a trace: the target's value or, where that is wider, its weight or one of its bytes."""

    guesses: int
    offset: Array
    """Each trace's own subkey where keys vary, so that guess 0 is right for all of them; else zeros."""
    truth: int | None
    """The right guess, if the key is known."""
    inputs: ByteArray
    """(traces, bytes): the whole public block, by which repeated measurements are recognised."""
    by_trace: ClassVar[tuple[str, ...]] = ("offset", "inputs")

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def key_varies(self) -> bool:
        return bool(self.offset.any())

    @property
    @abstractmethod
    def public(self) -> ByteArray:
        """(traces,): the bits of the text that meet the subkey; the first eight, if there are more."""

    @abstractmethod
    def public_bits(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        """(traces, bits) of 0 and 1: all bits of the text that the value hangs on."""

    @abstractmethod
    def whole_values(self, rows: IndexArray | slice = slice(None)) -> Array:
        """(traces, guesses): the target's value under every guess."""

    @abstractmethod
    def whole_value(self, guess: int) -> Array:
        """(traces,): the same under one guess."""

    def secrets_of(self, whole_values: Array) -> ByteArray:
        return whole_values

    @property
    def value_bytes(self) -> int:
        return 1

    def of_byte(self, byte: int) -> "Hypotheses":
        """With one byte of the value as the secret, counted from the lowest."""
        return self

    def values(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        """(traces, guesses): the secret under every guess."""
        return self.secrets_of(self.whole_values(rows))

    def weights(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        """(traces, guesses): the Hamming weight of the value under every guess."""
        return np.asarray(np.bitwise_count(self.whole_values(rows)))

    def weight(self, guess: int) -> ByteArray:
        """(traces,): the same under one guess."""
        return np.asarray(np.bitwise_count(self.whole_value(guess)))

    def secret(self, guess: int | None = None) -> ByteArray:
        """(traces,): the secret under one guess, by default the right one."""
        guess = self.truth if guess is None else guess
        if guess is None:
            raise InputError("the key of these traces is unknown; give it with --key")
        return self.secrets_of(self.whole_value(guess))

    def take(self, rows: IndexArray | slice) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.by_trace})

    @property
    def example_rows(self) -> IndexArray:
        return evenly_spaced(len(self), max(EXAMPLE_VALUES // self.guesses, FEWEST_EXAMPLES))

    @cached_property
    def examples(self) -> Array:
        """(some inputs, guesses) of the target's value."""
        return self.whole_values(self.example_rows)

    @cached_property
    def representatives(self) -> IndexArray:
        """(guesses,): for each, the first guess that gives the same values. Such guesses are one class."""
        firsts: dict[bytes, int] = {}
        return np.array([firsts.setdefault(row.tobytes(), guess) for guess, row in enumerate(self.examples.T.copy())])

    @cached_property
    def classes(self) -> IndexArray:
        """The first guess of each class."""
        return np.unique(self.representatives)

    def class_of(self, guess: int) -> int:
        return int(np.searchsorted(self.classes, self.representatives[guess]))

    def by_class(self, rows: slice) -> Array:
        """(traces, classes): the target's value under each class of guesses."""
        values = self.whole_values(rows)
        return values if len(self.classes) == self.guesses else values[:, self.classes]

    def batches(self) -> Iterator[slice]:
        """Rows whose secrets under all guesses can be held at once."""
        return spans(len(self), int(np.clip(BATCH_VALUES // self.guesses, FEWEST_EXAMPLES, 2048)))

    @cached_property
    def prior(self) -> FloatArray:
        """(256,): the chance of each secret to someone who knows neither the key nor the trace."""
        secrets = self.secrets_of(self.examples)
        counts = np.bincount(secrets.ravel(), minlength=len(VALUES)) + 0.0
        taken = counts > 0
        width = 1 << int(secrets.max()).bit_length()
        scatter = np.square(counts[:width] - counts.sum() / width).sum() * width / counts.sum()
        if scatter < width + 4 * (2 * width) ** 0.5:  # a χ² that uniform values of this width would give
            return np.asarray((width > VALUES.astype(int)) / width)
        if np.ptp(counts[taken]) <= EVEN * counts[taken].mean():
            return np.asarray(taken / taken.sum())
        return np.asarray(counts / counts.sum())

    @property
    def is_lopsided(self) -> bool:
        """Whether under one key the secret takes some values more often than others, even for uniform texts."""
        return bool(np.ptp(self.prior[self.prior > 0]))

    @property
    def is_narrow(self) -> bool:
        """Whether guesses or values are so few that the right guess cannot stand far out from the rest."""
        return len(self.classes) < len(VALUES) or int(np.count_nonzero(self.prior)) < len(VALUES) // 2


@dataclass(frozen=True)
class TableHypotheses(Hypotheses):
    """Under guess g, the secret of trace i is table[index[i], g ^ offset[i]] ^ overlay[i]."""

    table: ByteArray
    index: ByteArray
    overlay: ByteArray
    known_guess: int | None = None
    """One whose value the device is known to handle too, and which so counts as public."""
    by_trace = (*Hypotheses.by_trace, "index", "overlay")

    @property
    def public(self) -> ByteArray:
        return self.index

    @cached_property
    def _is_overlaid(self) -> bool:
        return bool(self.overlay.any())

    def public_bits(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        index = self.index[rows]
        overlay = self.overlay[rows]
        bits = [BITS[index, : (len(self.table) - 1).bit_length()]]
        if self._is_overlaid:
            bits.append(BITS[overlay, : int(self.table.max()).bit_length()])
        if self._is_overlaid and len(self.table) == len(VALUES):  # whole bytes may follow one another on a bus
            bits.append(BITS[index ^ overlay])
        if self.known_guess is not None:
            bits.append(BITS[self.table[index, self.known_guess] ^ overlay, : int(self.table.max()).bit_length()])
        return np.hstack(bits)

    @cached_property
    def prior(self) -> FloatArray:
        counts = np.bincount(self.table.ravel(), minlength=len(VALUES))
        shares = counts > 0 if self._is_overlaid else counts
        return np.asarray(shares / shares.sum())

    @cached_property
    def representatives(self) -> IndexArray:
        _, firsts, classes = np.unique(self.table.T.copy().view(f"V{len(self.table)}"), True, True)
        return np.asarray(firsts[classes.ravel()])

    @property
    def is_lopsided(self) -> bool:
        return super().is_lopsided or bool(self.index.any() and (self.overlay == self.index).all())

    def whole_values(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        index = self.index[rows]
        offset = self.offset[rows]
        overlay = self.overlay[rows, None]
        if offset.any():
            return np.asarray(self.table[index[:, None], XOR[offset, : self.guesses]] ^ overlay)
        return np.asarray(self.table[index] ^ overlay)

    def whole_value(self, guess: int) -> ByteArray:
        return np.asarray(self.table[self.index, self.offset ^ np.uint8(guess)] ^ self.overlay)
