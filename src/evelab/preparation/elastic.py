"""Elastic alignment, in which each cell of a few samples has its own shift: for dummy cycles, or a wandering clock."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, IndexArray, LazyRows, Rows, spans
from evelab.core.parallel import thread_map
from evelab.core.store import Stored
from evelab.preparation.fine_timing import FineTiming, stored_fine_timing, with_fine_timing
from evelab.preparation.warp_paths import skipping_path, wandering_path

WARPED_VALUES = 1 << 16
"""What one thread warps at a time."""
GAP_PRICE = 4.0
CELL_PRICE = 1.0
"""In nats: for a run of cells that the trace has too many or too few, and for each cell of it."""
PHASES = 4
"""A wandering clock is followed in steps of one sample over this."""
WANDER_PRICES = 0.7 * np.arange(-3, 4, dtype=np.float32) ** 2
"""In nats, for changing the shift by so many steps from one cell to the next."""
START_PRICE = 0.02
"""For each sample of the first shift, so that among equals the shortest is taken."""


@dataclass(frozen=True)
class Elastic(ABC):
    reference: FloatArray
    """The mean of the aligned traces."""
    reach: int
    """The largest shift, either way."""
    cell: int
    """So many samples share a shift."""
    pattern: FloatArray
    """What traces are matched with once they are `standardised`, in whole cells. Past its end, the last shift holds."""
    noise: FloatArray
    """How much they vary around it; infinite where a sample is to have no say."""
    fine: FineTiming | None = None
    kind: ClassVar[str]

    @property
    def keeps_cycles(self) -> bool:
        """Whether it moves only whole clock cycles."""
        return False

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def shifts_of(self, block: Array) -> FloatArray:
        """(traces, cells), in samples."""

    @abstractmethod
    def with_gaps(self, examples: FloatArray, shifts: Array) -> FloatArray: ...

    def standardised(self, block: Array) -> FloatArray:
        """So that neither a drift nor another device's gain and offset count."""
        return _of_unit_variance(block - block.mean(axis=1, keepdims=True, dtype=float))

    def shifts(self, traces: Rows) -> Array:
        return np.asarray(self._changes(traces).toarray().cumsum(axis=1))

    def apply(self, traces: Rows) -> Rows:
        warped = _Warped(traces, self, self._changes(traces))
        return warped if self.fine is None else self.fine.apply(warped)

    def reaching(self, traces: Rows, most: int | None = None) -> Self:
        """Its reach has room to spare from the start."""
        return self

    def stored(self) -> Stored:
        tensors = {"reference": self.reference, "warp_pattern": self.pattern, "warp_precision": 1 / self.noise}
        settings = {"alignment": {"kind": self.kind, "reach": self.reach, "cell": self.cell}}
        return with_fine_timing(Stored(tensors, settings), self.fine)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        reference = stored.tensors["reference"]
        pattern = stored.tensors["warp_pattern"]
        precision = stored.tensors["warp_precision"]
        reach, cell = (stored.settings["alignment"][name] for name in ("reach", "cell"))
        # The kernels check no bounds.
        is_sound = (
            all(type(number) is int and 0 < number <= len(reference) for number in (reach, cell))
            and pattern.shape == precision.shape == (len(pattern),)
            and 0 < len(pattern) <= len(reference)
            and len(pattern) % cell == 0
            and np.abs(pattern).max() < 1e6
            and 0 <= precision.min() <= precision.max() < 1e12
        )
        if not is_sound:
            raise ValueError("its alignment is impossible")
        noise = np.divide(1, precision, out=np.full(len(pattern), np.inf), where=precision > 0)
        return cls(reference, reach, cell, pattern, noise, stored_fine_timing(stored, len(reference)))

    def _changes(self, traces: Rows) -> "scipy.sparse.csr_array":
        """Of the shifts, from cell to cell. Most are 0, and the shifts themselves could be as large as the traces."""

        def of_rows(rows: slice) -> "scipy.sparse.csr_array":
            shifts = self.shifts_of(np.asarray(traces[rows]))
            return scipy.sparse.csr_array(np.diff(shifts, axis=1, prepend=0).astype(np.float32))

        return scipy.sparse.vstack(thread_map(of_rows, spans(len(traces), WARPED_VALUES // traces.shape[1])), "csr")

    def _terms(self) -> FloatArray:
        """Of the log-likelihood ratio of a normal law around the pattern, against the standard one."""
        counts = np.isfinite(self.noise)
        terms = [self.pattern, 0.5 / self.noise, 0.5 * counts, np.where(counts, 0.5 * np.log(self.noise), 0)]
        return np.column_stack(terms).astype(np.float32).reshape(-1, self.cell, len(terms))


@dataclass(frozen=True)
class Skipping(Elastic):
    """Shifts change by whole cells: by clock cycles, or by single samples. The samples stay as they were captured."""

    kind = "skipping"

    @property
    def keeps_cycles(self) -> bool:
        return self.cell > 1

    def in_words(self) -> str:
        unit = "single samples" if self.cell == 1 else f"cycles of {self.cell} samples"
        return f"elastically, by skipping {unit}, with shifts of up to {self.reach:,} samples"

    def standardised(self, block: Array) -> FloatArray:
        """Without the clock too, which every cycle has."""
        centred = block.astype(float)
        for phase in range(self.cell):
            centred[:, phase :: self.cell] -= centred[:, phase :: self.cell].mean(axis=1, keepdims=True)
        return _of_unit_variance(centred)

    def shifts_of(self, block: Array) -> FloatArray:
        steps = self.reach // self.cell
        margins = (steps * self.cell, steps * self.cell + -block.shape[1] % self.cell)
        padded = np.pad(self.standardised(block), ((0, 0), margins), constant_values=np.nan)
        by_phase = np.ascontiguousarray(padded.reshape(len(block), -1, self.cell).transpose(0, 2, 1))
        cycles, phases = np.divmod(np.arange(len(self.pattern)), self.cell)
        offsets = phases * by_phase.shape[2] + cycles
        shifts = np.arange(-steps, steps + 1) * self.cell
        start = START_PRICE * np.abs(shifts).astype(np.float32)
        terms = self._terms()
        paths = thread_map(
            lambda row: skipping_path(row.ravel(), offsets, terms, start, GAP_PRICE, CELL_PRICE), by_phase
        )
        return np.asarray(shifts[np.array(paths)])

    def with_gaps(self, examples: FloatArray, shifts: Array) -> FloatArray:
        samples = np.arange(examples.shape[1])
        cells = np.minimum(samples // self.cell, shifts.shape[1] - 1)
        return _taken(examples, samples + shifts[:, cells].astype(np.intp))


@dataclass(frozen=True)
class Wandering(Elastic):
    """Shifts change by fractions of a sample, and the traces are interpolated."""

    kind = "wandering"

    def in_words(self) -> str:
        return f"elastically, by following a wandering clock, with shifts of up to {self.reach:,} samples"

    def shifts_of(self, block: Array) -> FloatArray:
        steps = self.reach * PHASES
        times = np.arange((block.shape[1] - 1) * PHASES + 1) / PHASES
        fine = _interpolated(self.standardised(block), np.broadcast_to(times, (len(block), len(times))))
        padded = np.pad(fine.astype(np.float32), ((0, 0), (steps, steps)), constant_values=np.nan)
        offsets = np.arange(len(self.pattern)) * PHASES
        shifts = np.arange(-steps, steps + 1) / PHASES
        start = START_PRICE * np.abs(shifts).astype(np.float32)
        terms = self._terms()
        paths = thread_map(lambda row: wandering_path(row, offsets, terms, start, WANDER_PRICES), padded)
        return np.asarray(shifts[np.array(paths)])

    def with_gaps(self, examples: FloatArray, shifts: Array) -> FloatArray:
        samples = np.arange(examples.shape[1])
        middles = (np.arange(shifts.shape[1]) + 0.5) * self.cell - 0.5
        return _interpolated(examples, samples + np.array([np.interp(samples, middles, row) for row in shifts]))


def _of_unit_variance(centred: FloatArray) -> FloatArray:
    deviation = centred.std(axis=1, keepdims=True)
    return np.asarray(centred / np.where(deviation > 0, deviation, 1), np.float32)


def _taken(block: Array, places: IndexArray) -> FloatArray:
    inside = np.clip(places, 0, block.shape[1] - 1)
    return np.where(inside == places, np.take_along_axis(block, inside, axis=1), np.nan)


def _interpolated(block: Array, times: FloatArray) -> FloatArray:
    """Each row at its own times, by cubic splines."""
    rows = [
        scipy.ndimage.map_coordinates(row, [its_times], output=float, mode="mirror")
        for row, its_times in zip(block.astype(float), times, strict=True)
    ]
    return np.where((times > -0.5) & (times < block.shape[1] - 0.5), rows, np.nan)


class _Warped(LazyRows):
    def __init__(self, source: Rows, alignment: Elastic, changes: "scipy.sparse.csr_array") -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32))
        self._source = source
        self._alignment = alignment
        self._changes = changes

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for part in spans(len(block), 16 * WARPED_VALUES // self.shape[1]):
            some = slice(rows.start + part.start, rows.start + part.stop)
            shifts = self._changes[some].toarray().cumsum(axis=1)
            moved = self._alignment.with_gaps(np.asarray(self._source[some]), shifts)[:, columns]
            block[part] = np.where(np.isnan(moved), self._alignment.reference[columns], moved)
        return block
