"""The two passes over the profiling traces: a coarse overview of all samples, and then the chosen ones in full."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.core.arrays import (
    CHUNK_VALUES,
    Array,
    FloatArray,
    IndexArray,
    Rows,
    evenly_spaced,
    require_finite,
    spans,
    take_rows,
)
from evelab.core.parallel import Mapper
from evelab.core.views import select_columns, select_rows
from evelab.search.features import CACHED_VALUES, UNIT, Features

EXAMPLE_VALUES = 1 << 23
HELD_BYTES = 1 << 30
"""Of the chosen samples of one set; past that, evenly spaced traces are used."""


@dataclass(frozen=True)
class Samples:
    """Some samples of some traces, in memory."""

    columns: IndexArray
    """They ascend."""
    values: Array
    """(traces, columns)"""

    def __len__(self) -> int:
        return len(self.values)

    def at(self, columns: IndexArray) -> Array:
        if len(columns) == len(self.columns):
            return self.values
        return self.values.take(np.searchsorted(self.columns, columns), axis=1)


def held_rows(traces: int, bytes_a_trace: int, most_bytes: int = HELD_BYTES) -> IndexArray:
    return evenly_spaced(traces, most_bytes // max(bytes_a_trace, 1))


def read_samples(traces: Rows, rows: IndexArray, columns: IndexArray, mapper: Mapper) -> Samples:
    if not len(columns):
        return Samples(columns, np.empty((len(rows), 0), traces.dtype))
    chosen = select_columns(select_rows(traces, rows), columns)
    if isinstance(chosen, np.ndarray):
        return Samples(columns, chosen)
    parts = mapper(partial(_block, chosen), spans(len(rows), 4 * CHUNK_VALUES // traces.shape[1]))
    return Samples(columns, np.concatenate(parts))


def _block(traces: Rows, rows: slice) -> Array:
    return np.array(traces[rows])


def read_overview(traces: Rows, rows: IndexArray, width: int, singles: IndexArray, mapper: Mapper) -> Features:
    """Standardised sums of `width` samples and, where that is more than one, the `singles` by themselves too."""
    samples, singles = traces.shape[1], singles if width > 1 else singles[:0]
    examples = take_rows(traces, rows[evenly_spaced(len(rows), int(np.clip(EXAMPLE_VALUES // samples, 128, 1000)))])
    examples = examples[np.isfinite(examples).all(axis=1)] if examples.dtype.kind == "f" else examples
    # Small integers are exact in float32. Anything else is centred before it is narrowed.
    origin = None if traces.dtype.itemsize <= 2 else examples[:1].sum(axis=0, dtype=float)
    summed = _sums(examples, origin, width, singles)
    deviation = summed.std(axis=0) + 1e-30
    quantised = partial(_quantised, select_rows(traces, rows), origin, width, singles, summed.mean(axis=0), deviation)
    values = np.concatenate(mapper(quantised, spans(len(rows), 4 * CHUNK_VALUES // samples)))
    firsts = np.arange(0, samples, width)
    return Features(values, np.r_[firsts, singles], np.r_[np.minimum(firsts + width, samples), singles + 1], deviation)


def _sums(block: Array, origin: FloatArray | None, width: int, singles: IndexArray) -> FloatArray:
    values = np.zeros((len(block), block.shape[1] + -block.shape[1] % width), np.float32)
    values[:, : block.shape[1]] = block if origin is None else block - origin
    if width == 1:
        return values
    sums = values.reshape(-1, width) @ np.ones(width, np.float32)
    return np.hstack([sums.reshape(len(block), -1), values[:, singles]])


def _quantised(
    traces: Rows,
    origin: FloatArray | None,
    width: int,
    singles: IndexArray,
    mean: FloatArray,
    deviation: FloatArray,
    rows: slice,
) -> Array:
    block = np.asarray(traces[rows])
    require_finite(block, rows.start)
    values, reach = np.empty((len(block), len(mean)), np.int8), 127 / UNIT * deviation
    for part in spans(len(block), CACHED_VALUES // block.shape[1]):
        sums = _sums(block[part], origin, width, singles)
        sums -= mean
        np.clip(sums, -reach, reach, out=sums)
        sums *= UNIT / deviation
        values[part] = np.rint(sums, out=sums)
    return values
