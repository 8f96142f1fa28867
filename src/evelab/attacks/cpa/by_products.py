"""Pearson's correlation of traces with the weight of any target under each guess, from matrix products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evelab.algorithms.hypotheses import Hypotheses
from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, chunks, require_finite, spans
from evelab.core.whitening import whitener

BLOCK_VALUES = 1 << 24
BLOCK_ROWS = 4096
TILE_VALUES = 1 << 17
"""So many correlations stay in the cache."""
SMALLEST_REST = 1e-4
"""With less of its variance left by the public bits, a guess or a sample has no partial correlation."""


@dataclass(frozen=True)
class Correlations:
    first_sample: int
    plain: FloatArray
    """(guesses, samples)"""
    partial: FloatArray
    """The same with the public bits regressed out of both sides."""
    plain_peaks: FloatArray
    partial_peaks: FloatArray
    """(guesses,): the largest magnitudes."""

    def peak_samples(self, guesses: IndexArray) -> IndexArray:
        return np.asarray(np.abs(self.plain[guesses]).argmax(axis=1))

    def best_partial(self) -> tuple[int, FloatArray]:
        """The sample of the largest partial correlation, and that of every guess there."""
        sample = int(np.abs(self.partial[self.partial_peaks.argmax()]).argmax())
        return sample, self.partial[:, sample]


def inverse_root(energy: FloatArray, smallest: float) -> FloatArray:
    return np.asarray(np.divide(1, np.sqrt(np.abs(energy)), out=np.zeros_like(energy), where=energy > smallest))


def regressor_count(hypotheses: Hypotheses) -> int:
    return hypotheses.guesses + int(hypotheses.public_bits(slice(1)).shape[1])


def _regressors(hypotheses: Hypotheses, rows: IndexArray | slice) -> FloatArray:
    """(traces, guesses + bits)"""
    return np.hstack([hypotheses.weights(rows), hypotheses.public_bits(rows)]).astype(np.float32)


class GuessModel:
    """How the guesses at one part and its public bits vary over the first so many traces."""

    def __init__(self, hypotheses: Hypotheses, traces: int) -> None:
        self._guesses = guesses = hypotheses.guesses
        sums = np.zeros(1)
        squares = np.zeros(1)
        mixed = np.zeros(1)
        for rows in spans(traces, min(BLOCK_VALUES // guesses, BLOCK_ROWS)):
            block = _regressors(hypotheses, rows)  # small whole numbers, whose sums are exact
            sums = sums + block.sum(axis=0, dtype=float)
            squares = squares + np.square(block).sum(axis=0, dtype=float)
            mixed = mixed + block.T @ block[:, guesses:].astype(float)
        self.mean = sums / traces
        mixed -= np.outer(sums, self.mean[guesses:])
        self._scale = inverse_root((squares - sums * self.mean)[:guesses], 1e-9 * traces)[:, None]
        self._whitener = whitener(mixed[guesses:], 1e-9 * traces)
        self.shared = mixed[:guesses] @ self._whitener * self._scale
        """The guesses' parts in the public bits."""
        self.rest = inverse_root(1 - np.square(self.shared).sum(axis=1), SMALLEST_REST)[:, None]
        """What restores a guess's unit length without those."""

    @property
    def public_freedom(self) -> int:
        return int(self._whitener.shape[1])

    def normalised(self, centred: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """From the centred (guesses + bits, n) regressors, or from any linear forms in them: the guesses at unit
        length, the same without the public bits, and those bits made orthonormal."""
        plain = centred[: self._guesses] * self._scale
        public = self._whitener.T @ centred[self._guesses :]
        return plain, (plain - self.shared @ public) * self.rest, public

    def on_rows(self, hypotheses: Hypotheses, rows: IndexArray | slice) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self.normalised((_regressors(hypotheses, rows) - self.mean).T)


def _finished(first_sample: int, plain: FloatArray, partial: FloatArray, *, signed: bool = True) -> Correlations:
    peaks = [np.abs(matrix, out=None if signed else matrix).max(axis=1) for matrix in (plain, partial)]
    return Correlations(first_sample, plain, partial, peaks[0], peaks[1])


class GuessSums:
    """For each part, the sums of each guess's weight and of each public bit, times each sample.

    Its labels are the traces' row numbers.
    """

    def __init__(self, parts: Sequence[Hypotheses], pivot: FloatArray) -> None:
        """
        Args:
            pivot: (samples,) near the mean, so that the products are accurate on a large offset.
        """
        self._parts = parts
        self._pivot = pivot
        self.count = 0
        self._powers = np.zeros((2, len(pivot)))
        self._products = [np.zeros((regressor_count(part), len(pivot))) for part in parts]

    def update(self, traces: Array, rows: Array) -> Self:
        require_finite(traces)
        for some in spans(len(traces), min(BLOCK_VALUES // max(traces.shape[1], self._parts[0].guesses), BLOCK_ROWS)):
            block = traces[some] - self._pivot
            self._powers += block.sum(axis=0), np.square(block).sum(axis=0)
            # Single precision is twice as fast, and enough for the products of a block around its own mean.
            mean = block.mean(axis=0)
            scale = np.abs(block).max(axis=0) + np.finfo(float).tiny
            centred = ((block - mean) / scale).astype(np.float32)
            for part, products in zip(self._parts, self._products, strict=True):
                regressors = _regressors(part, rows[some, 0])
                totals = regressors.sum(axis=0, dtype=float)
                regressors -= (totals / len(block)).astype(np.float32)
                products += regressors.T @ centred * scale + np.outer(totals, mean)
        self.count += len(traces)
        return self

    def merge(self, other: Self) -> Self:
        self.count = self.count + other.count
        self._powers = self._powers + other._powers
        for products, others in zip(self._products, other._products, strict=True):
            products += others
        return self

    def correlate(self, index: int, model: GuessModel) -> Iterator[Correlations]:
        sums, squares = self._powers
        scale = inverse_root(squares - np.square(sums) / self.count, 0)
        for columns in spans(len(sums), TILE_VALUES // self._parts[index].guesses):
            centred = (self._products[index][:, columns] - np.outer(model.mean, sums[columns])) * scale[columns]
            plain, partial, public = model.normalised(centred)
            share = np.square(public).sum(axis=0)
            yield _finished(columns.start, plain, partial * inverse_root(1 - share, SMALLEST_REST))


def standardised(traces: Array) -> FloatArray:
    """Centred columns of unit length."""
    require_finite(traces)
    centred = traces - traces[0].astype(float)
    centred -= centred.mean(axis=0)
    return np.asarray(centred * inverse_root(np.square(centred).sum(axis=0), 0), np.float32)


def correlations(predictions: Array, traces: Rows) -> FloatArray:
    """(predictions, samples), of (predictions, traces)."""
    unit = standardised(predictions.T).T
    pivot = np.asarray(traces[:1], float)
    products = np.zeros((len(unit), traces.shape[1]))
    powers = np.zeros((2, traces.shape[1]))
    for rows, block in chunks(traces, TILE_VALUES * 8):
        shifted = block - pivot
        products += unit[:, rows] @ shifted
        powers += shifted.sum(axis=0), np.einsum("ij,ij->j", shifted, shifted)
    return np.clip(products * inverse_root(powers[1] - np.square(powers[0]) / len(traces), 0), -1, 1)


def correlate_directly(
    traces: FloatArray, hypotheses: Hypotheses, model: GuessModel, *, signed: bool
) -> Iterator[Correlations]:
    """Of the first few traces, standardised, in arrays that the next ones overwrite.

    For so few, sums would be larger than the traces.

    Args:
        signed: if not, magnitudes will do, which is faster.
    """
    guesses, _, public = model.on_rows(hypotheses, slice(len(traces)))
    guesses, public, shared, rest = (form.astype(np.float32) for form in (guesses, public, model.shared, model.rest))
    with_public = public @ traces
    by_sample = inverse_root(1 - np.square(with_public).sum(axis=0), SMALLEST_REST)
    width = min(max(TILE_VALUES // hypotheses.guesses, 1), traces.shape[1])
    tiles = np.empty((2, hypotheses.guesses, width), np.float32)  # fresh memory for each would cost as much again
    for columns in spans(traces.shape[1], width):
        plain, partial = tiles[:, :, : columns.stop - columns.start]
        np.matmul(guesses, traces[:, columns], out=plain)
        # From the plain ones, which spares a second product over all traces.
        np.matmul(shared, with_public[:, columns], out=partial)
        np.subtract(plain, partial, out=partial)
        partial *= rest
        partial *= by_sample[columns]
        yield _finished(columns.start, plain, partial, signed=signed)
