"""Aligning traces by cross-correlation with a reference, as a whole or piece by piece."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from evelab.core.arrays import Array, FloatArray, LazyRows, Rows, evenly_spaced, spans, take_rows
from evelab.core.parallel import thread_map
from evelab.core.store import Stored
from evelab.preparation.filters import BLOCK_VALUES
from evelab.preparation.fine_timing import FineTiming, stored_fine_timing, with_fine_timing

MOST_SHIFT = 5000
SMALLEST_GAIN = 0.02
"""Of the variance between traces; shifts that remove less are not worth their risk."""
CLEARLY_WORSE = 1.25
"""A shorter reach is given up only where it leaves so many times the variance."""
SLIP_COST = 1.0
"""Correlation that a path of shifts gives up for slipping by one whole piece."""


def longest_reach(samples: int, most: int | None = None) -> int:
    return min(samples // 4, MOST_SHIFT if most is None else most)


@dataclass(frozen=True)
class Alignment:
    reference: FloatArray
    """The mean of the aligned traces."""
    reach: int
    """The largest shift that is tried, either way."""
    pieces: int = 1
    fine: FineTiming | None = None
    kind: ClassVar[str] = "pieces"

    def in_words(self) -> str:
        how = "as a whole" if self.pieces == 1 else f"in {self.pieces} pieces"
        fine = "" if self.fine is None else ", and removed what the jitter within a sample adds"
        return f"{how}, with shifts of up to {self.reach:,} samples{fine}"

    def stored(self) -> Stored:
        settings = {"alignment": {"kind": self.kind, "reach": self.reach, "pieces": self.pieces}}
        return with_fine_timing(Stored({"reference": self.reference}, settings), self.fine)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        reference = stored.tensors["reference"]
        numbers = {name: number for name, number in stored.settings["alignment"].items() if name != "kind"}
        are_whole = all(type(number) is int for number in numbers.values())
        if not (are_whole and all(0 < numbers[name] <= len(reference) for name in ("reach", "pieces"))):
            raise ValueError("its alignment is impossible")
        return cls(reference, **numbers, fine=stored_fine_timing(stored, len(reference)))

    @property
    def edges(self) -> list[tuple[int, int]]:
        return list(pairwise(np.linspace(0, len(self.reference), self.pieces + 1).astype(int).tolist()))

    def apply(self, traces: Rows) -> Rows:
        """The aligned traces, lazily. Samples shifted in from outside take the reference's value."""
        shifted = _Shifted(traces, self, self.shifts(traces))
        return shifted if self.fine is None else self.fine.apply(shifted)

    def reaching(self, traces: Rows, most: int | None = None) -> "Alignment":
        """The same alignment, with a longer reach if these traces stray further than those it was made from."""
        examples = take_rows(traces, evenly_spaced(len(traces), 100)).astype(float)
        longest = Alignment(self.reference, max(longest_reach(traces.shape[1], most), self.reach))
        reach = longest.needed_reach(examples)
        if reach <= self.reach:
            return self
        # In a loop, the next iteration matches as well as the right one.
        longer = replace(self, reach=reach)
        if 1 - self.gain(examples) <= CLEARLY_WORSE * (1 - longer.gain(examples)):
            return self
        return self if longer.held_out_gain(examples) < self.held_out_gain(examples) + SMALLEST_GAIN else longer

    def needed_reach(self, examples: FloatArray) -> int:
        """What covers the shifts of nearly all examples, with a margin."""
        spread = int(np.quantile(np.abs(self.shifts(examples)), 0.99))
        return min(self.reach, spread + spread // 4 + 8)

    def with_gaps(self, examples: FloatArray, shifts: Array) -> FloatArray:
        """The shifted traces, with NaN for samples from outside."""
        return np.asarray(_Shifted(examples, replace(self, reference=np.full(examples.shape[1], np.nan)), shifts))

    def gain(self, examples: FloatArray) -> float:
        """The part of the variance between traces that the alignment removes."""
        return self._gain_on(examples, self.shifts(examples), np.ones(examples.shape[1], bool))

    def held_out_gain(self, examples: FloatArray) -> float:
        """The same on samples that had no part in choosing the shifts, so that matching noise gains nothing."""
        return max(self._cross_validated_gain(examples, stretches) for stretches in (4, 16))

    def _cross_validated_gain(self, examples: FloatArray, stretches: int) -> float:
        """Each piece is cut into so many stretches, of which every second one is held out."""
        samples = examples.shape[1]
        length = max(samples // self.pieces // stretches, 6)  # neighbouring samples share their noise
        odd = np.arange(samples) // length % 2 == 1
        gains = []
        for held in (odd, ~odd):
            shown = np.where(held, examples[:, ~held].mean(axis=1, keepdims=True), examples)
            gains.append(self._gain_on(examples, self.shifts(shown), held))
        return float(np.mean(gains))

    def _gain_on(self, examples: FloatArray, shifts: Array, judged: Array) -> float:
        """Before and after are measured on the same samples of each trace, since some samples are noisier."""
        before = self.with_gaps(np.where(judged, examples - examples.mean(axis=0), np.nan), shifts)
        after = np.where(np.isnan(before), np.nan, self.with_gaps(examples, shifts) - self.reference)
        scatter_before = _scatter(before)
        scatter_after = _scatter(after)
        return float(1 - scatter_after / scatter_before) if scatter_before > 0 else 0.0

    def shifts(self, traces: Rows) -> Array:
        """(traces, pieces): how much later than the reference each piece comes."""
        work = self.pieces * 2 * self.reach + traces.shape[1]
        blocks = spans(len(traces), BLOCK_VALUES // work)
        return np.concatenate(thread_map(lambda rows: self._best_path(np.asarray(traces[rows])), blocks))

    def _best_path(self, block: Array) -> Array:
        """Viterbi's path through the pieces' correlations, so that no piece jumps by a whole clock cycle."""
        totals = self.correlations(block)
        slip = np.arange(totals.shape[2], dtype=np.float32) * (SLIP_COST * self.pieces / len(self.reference))
        for earlier, later in pairwise(totals):
            upwards = np.maximum.accumulate(earlier + slip, axis=1) - slip
            later += np.maximum.accumulate((upwards - slip)[:, ::-1], axis=1)[:, ::-1] + slip
        # Among equals, as for a flat trace, the shortest shift is taken.
        path = [np.argmax(totals[-1] - 1e-4 * np.abs(slip - slip[self.reach]), axis=1)]
        for total in totals[-2::-1]:
            path.append(np.argmax(total - np.abs(slip - slip[path[-1], None]), axis=1))
        return np.column_stack(path[::-1]).astype(np.int32) - self.reach

    def correlations(self, block: Array) -> FloatArray:
        """(pieces, traces, shifts): the normalised correlation, over the samples that overlap."""
        reach = self.reach
        lags = 2 * self.reach + 1
        scale = self.reference.std() or 1.0
        padded = np.zeros((len(block), block.shape[1] + 2 * reach), np.float32)
        padded[:, reach:-reach] = (block - block.mean(axis=1, keepdims=True, dtype=float)) / scale
        room = reach - np.arange(lags)
        energy = np.zeros((len(block), padded.shape[1] + 1))
        np.cumsum(np.square(padded), axis=1, out=energy[:, 1:])
        result = np.empty((self.pieces, len(block), lags), np.float32)
        for scores, (start, stop) in zip(result, self.edges, strict=True):
            piece = self.reference[start:stop]
            around = slice(start, stop + 2 * reach)
            piece = (piece - piece.mean()) / scale
            trace_energy = (energy[:, stop : stop + lags] - energy[:, start : start + lags]).astype(np.float32)
            first = np.clip(room - start, 0, len(piece))
            end = np.clip(room + block.shape[1] - start, 0, len(piece))
            piece_energy = np.concatenate([[0], np.cumsum(piece**2)])
            overlap = (piece_energy[end] - piece_energy[first]).astype(np.float32)
            scores[:] = correlate(padded[:, around], piece.astype(np.float32), lags)
            scores /= np.sqrt(np.maximum(trace_energy * overlap, 1e-6))
            # A piece that has left the trace says nothing, and follows its neighbours.
            gone = end - first < len(piece) / 2
            if gone.any():
                scores[:, gone] = scores[:, ~gone].max(axis=1, keepdims=True)
        return result


def _scatter(rows: FloatArray) -> float:
    """The sum of each row's variance, without its NaN. They are overwritten."""
    missing = np.isnan(rows)
    counts = np.maximum(rows.shape[1] - np.count_nonzero(missing, axis=1), 1)
    rows[missing] = 0
    return float(np.sum(np.vecdot(rows, rows) / counts - (rows.sum(axis=1) / counts) ** 2))


def correlate(signal: FloatArray, pattern: FloatArray, lags: int) -> FloatArray:
    """As SciPy's `correlate` in its valid mode, whose transforms are longer by the whole pattern."""
    fft = scipy.fft
    size = fft.next_fast_len(signal.shape[-1], real=True)
    return np.asarray(fft.irfft(fft.rfft(signal, size) * fft.rfft(pattern, size).conj(), size)[..., :lags])


class _Shifted(LazyRows):
    def __init__(self, source: Rows, alignment: Alignment, shifts: Array) -> None:
        super().__init__(source.shape, source.dtype)
        self._source = source
        self._alignment = alignment
        self._shifts = shifts

    def read(self, rows: slice, columns: slice) -> Array:
        reach = self._alignment.reach
        samples = self.shape[1]
        first = columns.start - reach
        end = columns.stop + reach
        wide = np.asarray(self._source[rows, max(first, 0) : min(end, samples)])
        wide = np.pad(wide, ((0, 0), (max(-first, 0), max(end - samples, 0))))
        block = np.empty((len(wide), columns.stop - columns.start), self.dtype)
        for shifts, (start, stop) in zip(self._shifts[rows].T, self._alignment.edges, strict=True):
            start = max(start, columns.start)
            stop = min(stop, columns.stop)
            if start >= stop:
                continue
            part = sliding_window_view(wide, stop - start, axis=1)[np.arange(len(wide)), start - first + shifts]
            if start < reach or stop > samples - reach:
                times = np.arange(start, stop, dtype=np.int32)
                filler = self._alignment.reference[start:stop]
                if self.dtype.kind != "f":
                    filler = filler.round()
                outside = (times < -shifts[:, None]) | (times >= samples - shifts[:, None])
                np.copyto(part, filler.astype(self.dtype), where=outside)
            block[:, start - columns.start : stop - columns.start] = part
        return block
