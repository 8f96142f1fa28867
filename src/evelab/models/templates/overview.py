"""The two passes over the profiling traces: a coarse overview of all samples, and then the chosen ones in full."""

from dataclasses import dataclass, replace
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
from evelab.search.features import CACHED_VALUES, COMMON_SHARE, UNIT, Features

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


def read_overview(
    traces: Rows, rows: IndexArray, width: int, singles: IndexArray, mapper: Mapper, *, apart_from_common: bool
) -> Features:
    """Standardised sums of `width` samples and, where that is more than one, the `singles` by themselves too.

    Args:
        apart_from_common: where noise such as mains hum moves whole traces, all come first without it, and then
            again as they are, since that noise could be a leak.
    """
    samples, singles = traces.shape[1], singles if width > 1 else singles[:0]
    examples = take_rows(traces, rows[evenly_spaced(len(rows), int(np.clip(EXAMPLE_VALUES // samples, 128, 1000)))])
    examples = np.nan_to_num(examples, posinf=0, neginf=0)  # the pass itself names such a trace
    # Small integers are exact in float32. Anything else is centred before it is narrowed.
    summer = _Summer(None if traces.dtype.itemsize <= 2 else examples[0].astype(float), width, singles)
    summed = summer.sums(examples)
    mean = summed.mean(axis=0)
    if apart_from_common:
        summer = replace(summer, common=_common_noise(summed - mean))
    deviation = summer.features(summed - mean).std(axis=0) + 1e-30
    quantised = partial(_quantised, select_rows(traces, rows), summer, mean, deviation)
    values = np.concatenate(mapper(quantised, spans(len(rows), 4 * CHUNK_VALUES // samples)))
    firsts = np.arange(0, samples, width)
    starts, stops = np.r_[firsts, singles], np.r_[np.minimum(firsts + width, samples), singles + 1]
    return Features(values, np.resize(starts, len(deviation)), np.resize(stops, len(deviation)), deviation)


@dataclass(frozen=True)
class _Summer:
    origin: FloatArray | None
    width: int
    singles: IndexArray
    common: FloatArray | None = None
    """(sums, directions), orthonormal."""

    def sums(self, block: Array) -> FloatArray:
        values = np.zeros((len(block), block.shape[1] + -block.shape[1] % self.width), np.float32)
        values[:, : block.shape[1]] = block if self.origin is None else block - self.origin
        if self.width == 1:
            return values
        sums = values.reshape(-1, self.width) @ np.ones(self.width, np.float32)
        return np.hstack([sums.reshape(len(block), -1), values[:, self.singles]])

    def features(self, centred: FloatArray) -> FloatArray:
        return centred if self.common is None else np.hstack([centred - centred @ self.common @ self.common.T, centred])


def _common_noise(examples: FloatArray) -> FloatArray | None:
    """The directions that hold so much of the centred examples' variance that they would drown a leak."""
    few = examples[evenly_spaced(len(examples), 256)]
    strengths, mixes = np.linalg.eigh(few @ few.T)
    dominant = strengths > max(0.03 * strengths.sum(), 10 * np.median(strengths), 1e-20)
    if strengths[dominant].sum() <= COMMON_SHARE * strengths.sum():
        return None
    return np.asarray(np.linalg.qr(examples.T @ (examples @ (few.T @ mixes[:, dominant] / strengths[dominant])))[0])


def _quantised(traces: Rows, summer: _Summer, mean: FloatArray, deviation: FloatArray, rows: slice) -> Array:
    block = np.asarray(traces[rows])
    require_finite(block, rows.start)
    values, reach = np.empty((len(block), len(deviation)), np.int8), 127 / UNIT * deviation
    for part in spans(len(block), CACHED_VALUES // block.shape[1]):
        features = summer.features(summer.sums(block[part]) - mean)
        np.clip(features, -reach, reach, out=features)
        features *= UNIT / deviation
        values[part] = np.rint(features, out=features)
    return values
