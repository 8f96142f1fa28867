"""Aligning traces by cross-correlation with a reference, as a whole or piece by piece."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from evelab.core.arrays import Array, FloatArray, LazyRows, Rows, evenly_spaced, spans, take_rows
from evelab.core.parallel import thread_map

SHORTEST_TRACE = 16
MOST_SHIFT = 5000
PIECE_LENGTHS = (1600, 400, 100)
MOST_PIECES = 256
NOTICED_SAMPLES = 20_000
"""Of far longer traces, so many show whether the rest is worth a look."""
SLIP_COST = 1.0
"""Correlation that a path of shifts gives up for slipping by one whole piece."""


@dataclass(frozen=True)
class Alignment:
    reference: FloatArray
    """The mean of the aligned traces."""
    reach: int
    """The largest shift that is tried, either way."""
    pieces: int = 1

    @property
    def edges(self) -> list[tuple[int, int]]:
        return list(pairwise(np.linspace(0, len(self.reference), self.pieces + 1).astype(int).tolist()))

    def apply(self, traces: Rows) -> Rows:
        """The aligned traces, lazily. Samples shifted in from outside take the reference's value."""
        return _Shifted(traces, self, self.shifts(traces))

    def reaching(self, traces: Rows) -> "Alignment":
        """The same alignment, with a longer reach if these traces stray further than those it was made from."""
        search = Alignment(self.reference, max(min(traces.shape[1] // 4, MOST_SHIFT), self.reach))
        spread = int(np.quantile(np.abs(search.shifts(take_rows(traces, evenly_spaced(len(traces), 100)))), 0.95))
        return self if spread <= self.reach else replace(self, reach=min(search.reach, spread + spread // 4 + 8))

    def shifts(self, traces: Rows) -> Array:
        """(traces, pieces): how much later than the reference each piece comes."""
        work = self.pieces * 2 * self.reach + traces.shape[1]
        blocks = spans(len(traces), (1 << 19) // work)
        return np.concatenate(thread_map(lambda rows: self._best_path(np.asarray(traces[rows])), blocks))

    def _best_path(self, block: Array) -> Array:
        """Viterbi's path through the pieces' correlations, so that no piece jumps by a whole clock cycle."""
        totals = self.correlations(block)
        slip = np.arange(totals.shape[2], dtype=np.float32) * (SLIP_COST * self.pieces / len(self.reference))
        for earlier, later in pairwise(totals):
            upwards = np.maximum.accumulate(earlier + slip, axis=1) - slip
            later += np.maximum.accumulate((upwards - slip)[:, ::-1], axis=1)[:, ::-1] + slip
        path = [np.argmax(totals[-1] - 1e-4 * np.abs(slip - slip[self.reach]), axis=1)]
        for total in totals[-2::-1]:
            path.append(np.argmax(total - np.abs(slip - slip[path[-1], None]), axis=1))
        return np.column_stack(path[::-1]).astype(np.int32) - self.reach

    def correlations(self, block: Array) -> FloatArray:
        """(pieces, traces, shifts): the normalised correlation, over the samples that overlap."""
        reach, lags = self.reach, 2 * self.reach + 1
        scale = self.reference.std() or 1.0
        padded = np.zeros((len(block), block.shape[1] + 2 * reach), np.float32)
        padded[:, reach:-reach] = (block - block.mean(axis=1, keepdims=True, dtype=float)) / scale
        inside = np.pad(np.ones(block.shape[1]), reach)
        energy = np.zeros((len(block), padded.shape[1] + 1))
        np.cumsum(np.square(padded), axis=1, out=energy[:, 1:])
        result = np.empty((self.pieces, len(block), lags), np.float32)
        for scores, (start, stop) in zip(result, self.edges, strict=True):
            piece, around = self.reference[start:stop], slice(start, stop + 2 * reach)
            piece = (piece - piece.mean()) / scale
            own = (energy[:, stop : stop + lags] - energy[:, start : start + lags]).astype(np.float32)
            overlap = _correlate(inside[around], piece**2, lags).astype(np.float32)
            scores[:] = _correlate(padded[:, around], piece.astype(np.float32), lags)
            scores /= np.sqrt(np.maximum(own * overlap, 1e-6))
            # A piece that has left the trace says nothing, and follows its neighbours.
            gone = _correlate(inside[around], np.ones(len(piece)), lags) < len(piece) / 2
            if gone.any():
                scores[:, gone] = scores[:, ~gone].max(axis=1, keepdims=True) - 0.02
        return result


def _correlate(signal: FloatArray, pattern: FloatArray, lags: int) -> FloatArray:
    size = fft.next_fast_len(signal.shape[-1], real=True)
    return np.asarray(fft.irfft(fft.rfft(signal, size) * fft.rfft(pattern, size).conj(), size)[..., :lags])


class _Shifted(LazyRows):
    def __init__(self, source: Rows, alignment: Alignment, shifts: Array) -> None:
        super().__init__(source.shape, source.dtype)
        self._source, self._alignment, self._shifts = source, alignment, shifts

    def read(self, rows: slice, columns: slice) -> Array:
        reach, samples = self._alignment.reach, self.shape[1]
        first, end = columns.start - reach, columns.stop + reach
        wide = np.asarray(self._source[rows, max(first, 0) : min(end, samples)])
        wide = np.pad(wide, ((0, 0), (max(-first, 0), max(end - samples, 0))))
        block = np.empty((len(wide), columns.stop - columns.start), self.dtype)
        for shifts, (start, stop) in zip(self._shifts[rows].T, self._alignment.edges, strict=True):
            start, stop = max(start, columns.start), min(stop, columns.stop)
            if start >= stop:
                continue
            part = sliding_window_view(wide, stop - start, axis=1)[np.arange(len(wide)), start - first + shifts]
            if start < reach or stop > samples - reach:
                times, filler = np.arange(start, stop, dtype=np.int32), self._alignment.reference[start:stop]
                outside = (times < -shifts[:, None]) | (times >= samples - shifts[:, None])
                np.copyto(
                    part, (filler if self.dtype.kind == "f" else filler.round()).astype(self.dtype), where=outside
                )
            block[:, start - columns.start : stop - columns.start] = part
        return block


def find_alignment(traces: Rows, *, insist: bool = False) -> Alignment | None:
    """A reference, how far traces stray from it, and whether pieces stray apart. No labels are used.

    Returns None where the traces share no pattern to align on and, unless `insist`, where they are aligned.
    """
    if traces.shape[1] < SHORTEST_TRACE or len(traces) < 2:
        return None
    if not insist and traces.shape[1] > 2 * NOTICED_SAMPLES:
        middle = slice(traces.shape[1] // 2, traces.shape[1] // 2 + NOTICED_SAMPLES)
        if find_alignment(take_rows(traces, evenly_spaced(len(traces), 100), middle)) is None:
            return None
    count = int(np.clip(2_000_000 // traces.shape[1], 32, 400))
    examples = take_rows(traces, evenly_spaced(len(traces), count)).astype(float)
    alignment = _whole(examples)
    # Shifting pure noise to match its own mean also gains a little, the more the shorter the trace is.
    by_chance = min(30 / traces.shape[1] + 2 / len(examples), 0.5)
    if alignment.reference.var() <= by_chance * _scatter(examples, alignment):
        return None
    alignment = _in_pieces(alignment, examples)
    if np.mean(alignment.shifts(examples) != 0) > 0.05:
        return alignment if _scatter(examples, alignment) < 0.98 * _scatter(examples) else None
    return alignment if insist else None


def _with_gaps(examples: FloatArray, alignment: Alignment, shifts: Array) -> FloatArray:
    """The shifted traces, with NaN for samples from outside."""
    return np.asarray(_Shifted(examples, replace(alignment, reference=np.full(examples.shape[1], np.nan)), shifts))


def _scatter(examples: FloatArray, alignment: Alignment | None = None) -> float:
    """The variance between traces, apart from their levels."""
    if alignment is None:
        residual = examples - examples.mean(axis=0)
    else:
        residual = _with_gaps(examples, alignment, alignment.shifts(examples)) - alignment.reference
    return float(np.nanvar(residual, axis=1).mean())


def _whole(examples: FloatArray) -> Alignment:
    reach = min(examples.shape[1] // 4, MOST_SHIFT)
    starts = [Alignment(row, reach) for row in (examples.mean(axis=0), *examples[evenly_spaced(len(examples), 4)])]
    few = examples[evenly_spaced(len(examples), 48)]
    best = _refined(max(starts, key=lambda start: _match(_refined(start, few, rounds=1), few)), examples)
    spread = int(np.quantile(np.abs(best.shifts(examples)), 0.99))
    return replace(best, reach=min(reach, spread + spread // 4 + 8))


def _in_pieces(whole: Alignment, examples: FloatArray) -> Alignment:
    samples, few = examples.shape[1], examples[evenly_spaced(len(examples), 48)]
    best, scatter = whole, _scatter(examples, whole)
    for pieces in sorted({min(samples // length, MOST_PIECES) for length in PIECE_LENGTHS} - {0, 1}):
        finer = replace(whole, pieces=pieces, reach=min(samples // 4, whole.reach + min(samples // pieces // 2, 200)))
        if _scatter(few, finer) < 0.95 * _scatter(few, whole):
            finer = _refined(finer, examples)
            if (finer_scatter := _scatter(examples, finer)) < 0.9 * scatter:
                best, scatter = finer, finer_scatter
    return best


def _match(alignment: Alignment, examples: FloatArray) -> float:
    return float(alignment.correlations(examples).max(axis=2).mean())


def _refined(alignment: Alignment, examples: FloatArray, rounds: int = 3) -> Alignment:
    """Replace the reference by the mean of the traces aligned to it, centred among them."""
    for _ in range(rounds):
        shifts = alignment.shifts(examples)
        shifts = np.clip(shifts - int(np.median(shifts)), -alignment.reach, alignment.reach)
        aligned = _with_gaps(examples, alignment, shifts)
        counts = np.isfinite(aligned).sum(axis=0)
        mean = np.where(counts > 0, np.nansum(aligned, axis=0) / np.maximum(counts, 1), examples.mean())
        alignment = replace(alignment, reference=mean)
    return alignment
