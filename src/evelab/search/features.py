"""The traces as the search holds them: without drift, standardised, and as small whole numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, IndexArray, Rows, evenly_spaced, spans, take_rows
from evelab.core.parallel import thread_map
from evelab.preparation.glitches import usual_range
from evelab.search.population import Population, Repeats

UNIT = 16
"""One standard deviation. Values end at 8 of them, so a glitch still shows but swamps nothing."""
SEGMENT_INPUTS = 256
SEGMENT_KEYS = 16
COMMON_SHARE = 0.3
"""Where a trace's level explains so much of its samples' variance, it becomes a feature of its own."""
CACHED_VALUES = 1 << 18


@dataclass(frozen=True)
class Features:
    """Each column is the sum of the samples from its start up to its stop."""

    values: Array
    """(traces, features) of int8"""
    starts: IndexArray
    stops: IndexArray
    deviation: FloatArray
    """What UNIT stands for, in the units of the traces."""

    @property
    def count(self) -> int:
        return len(self.starts)

    @cached_property
    def by_column(self) -> Array:
        """The transpose of the values, for reading single features."""
        columns = np.empty(self.values.shape[::-1], np.int8)
        thread_map(lambda rows: np.copyto(columns[:, rows], self.values[rows].T), spans(len(self.values), 256))
        return columns

    def take(self, columns: IndexArray | slice) -> Self:
        values = self.values[:, columns] if isinstance(columns, slice) else self.values.take(columns, axis=1)
        return type(self)(values, self.starts[columns], self.stops[columns], self.deviation[columns])

    def of_rows(self, rows: IndexArray | slice) -> Self:
        return replace(self, values=self.values[rows])

    def pooled(self, width: int) -> Self:
        """Sums of neighbours, which suit a leak that is wider than one sample."""
        weights = (self.deviation / UNIT).astype(np.float32)
        values, deviation = requantised(
            len(self.values), self.count, lambda rows: _sums(self.values[rows] * weights, width)
        )
        firsts = np.arange(0, self.count, width)
        return type(self)(
            values, np.minimum.reduceat(self.starts, firsts), np.maximum.reduceat(self.stops, firsts), deviation
        )

    def averaged(self, repeats: Repeats) -> Self:
        """One row for each distinct input."""
        if not repeats.exist:
            return self
        weights = (1 / repeats.counts[repeats.numbers]).astype(np.float32)
        average = scipy.sparse.csr_array((weights, (repeats.numbers, np.arange(len(weights)))))
        values = np.empty((len(repeats.counts), self.count), np.int8)
        for columns in spans(self.count, 4 * CHUNK_VALUES // len(weights)):
            means = average @ self.values[:, columns].astype(np.float32)
            means -= means.mean(axis=0)
            values[:, columns] = _quantised(means, _deviation(means[evenly_spaced(len(means), 1000)]))
        return replace(self, values=values)

    def over_whole_trace(self, values: FloatArray) -> Self:
        """One feature with these (traces,) values."""
        column = (values - values.mean())[:, None].astype(np.float32)
        deviation = _deviation(column)
        return type(self)(_quantised(column, deviation), self.starts[:1], self.stops[-1:], deviation)


def side_by_side(parts: Sequence[Features]) -> Features:
    return Features(
        *(np.hstack([getattr(part, name) for part in parts]) for name in ("values", "starts", "stops", "deviation"))
    )


def _sums(block: FloatArray, width: int) -> FloatArray:
    if width >= 8:  # a product is quicker than so many strided sums
        whole = np.pad(block, ((0, 0), (0, -block.shape[1] % width))) if block.shape[1] % width else block
        return np.asarray(whole.reshape(-1, width) @ np.ones(width, block.dtype)).reshape(len(block), -1)
    sums = block[:, ::width].copy()
    for phase in range(1, width):
        part = block[:, phase::width]
        sums[:, : part.shape[1]] += part
    return sums


def _deviation(examples: FloatArray) -> FloatArray:
    """From the 5th and 95th percentile, so that a glitch does not count."""
    ordered, tail = np.sort(examples.T), len(examples) // 20
    robust, plain = (ordered[:, -1 - tail] - ordered[:, tail]) / 3.29, examples.std(axis=0)
    return np.where(robust > 0, robust, np.where(plain > 0, plain, 1e-30)).astype(np.float32)


def _quantised(block: FloatArray, deviation: FloatArray) -> Array:
    scaled = np.clip(block, -127 / UNIT * deviation, 127 / UNIT * deviation)
    scaled *= UNIT / deviation
    return np.asarray(np.rint(scaled, out=scaled), np.int8)


def _example_count(samples: int) -> int:
    return int(np.clip(CHUNK_VALUES // samples, 128, 1000))


def requantised(
    traces: int, width: int, compute: Callable[[IndexArray | slice], FloatArray]
) -> tuple[Array, FloatArray]:
    """The int8 values and the deviations of centred features that are computed from rows of `width` values."""
    deviation = _deviation(compute(evenly_spaced(traces, _example_count(width))))
    values = np.empty((traces, len(deviation)), np.int8)
    thread_map(
        lambda rows: np.copyto(values[rows], _quantised(compute(rows), deviation)),
        spans(traces, CACHED_VALUES // width),
    )
    return values, deviation


def drift_segments(population: Population, set_sizes: Sequence[int]) -> list[slice]:
    """Stretches of the capture over which the level is taken as steady.

    Each holds many inputs, and many keys if those vary, so that its mean holds little of any leak.
    """
    new_key = np.diff(population.key_numbers, prepend=-1) != 0
    new_input = new_key | np.diff(population.inputs, axis=1, prepend=population.inputs[:, :1]).any(axis=0)
    segments: list[slice] = []
    start = 0
    for stop in np.cumsum(set_sizes).tolist():
        changes, step = np.flatnonzero(new_input[start:stop]), SEGMENT_INPUTS
        key_changes = np.flatnonzero(new_key[start:stop])
        if SEGMENT_KEYS <= len(key_changes) < len(changes) * SEGMENT_KEYS / SEGMENT_INPUTS:
            changes, step = key_changes, SEGMENT_KEYS
        cuts = [start, *(start + changes[step : 1 - step // 2 : step]).tolist(), stop]
        segments += map(slice, cuts, cuts[1:])
        start = stop
    return segments


def read_features(traces: Rows, segments: Sequence[slice], first_sample: int, width: int) -> Features:
    """Sums of `width` samples, less the mean of their segment, in one pass over the traces."""
    count, samples = traces.shape
    rows = evenly_spaced(count, _example_count(samples))
    starts, stops = np.array([(part.start, part.stop) for part in segments]).T
    segment = np.searchsorted(stops, rows, side="right")
    partners = starts[segment] + (rows - starts[segment] + (stops - starts)[segment] // 2) % (stops - starts)[segment]
    examples = take_rows(traces, np.concatenate([rows, partners]))
    centre = examples[len(rows) // 2].astype(np.float32 if traces.dtype.itemsize <= 2 else float)

    def summed(block: Array) -> FloatArray:
        centred = (block - centre).astype(np.float32, copy=False)
        return centred if width == 1 else _sums(centred, width)

    examples, others = np.split(summed(examples), 2)
    deviation = _deviation(examples - others) / np.float32(2**0.5)
    lowest, highest = (bound.astype(np.float32) for bound in usual_range(np.vstack([examples, others])))
    values = np.empty((count, len(deviation)), np.int8)

    def fill(part: slice) -> None:
        pieces = [
            slice(part.start + piece.start, part.start + piece.stop)
            for piece in spans(part.stop - part.start, CHUNK_VALUES // samples)
        ]
        blocks = [np.clip(summed(np.asarray(traces[piece])), lowest, highest) for piece in pieces]
        mean = sum(block.sum(axis=0) for block in blocks) / np.float32(part.stop - part.start)
        for piece, block in zip(pieces, blocks, strict=True):
            values[piece] = _quantised(block - mean, deviation)

    thread_map(fill, segments)
    firsts = np.arange(0, samples, width)
    return Features(values, first_sample + firsts, first_sample + np.minimum(firsts + width, samples), deviation)


def with_level_apart(features: Features) -> Features:
    """Noise that moves a whole trace, such as mains hum, is taken out of each sample and kept as one more feature."""
    if features.count < 16:
        return features
    examples = features.values[evenly_spaced(len(features.values), _example_count(features.count))].astype(np.float32)
    level = examples.mean(axis=1)
    energy = float(level @ level)
    slopes = (level @ examples / (energy or 1)).astype(np.float32)
    if energy * np.square(slopes).sum() <= COMMON_SHARE * np.square(examples).sum():
        return features
    level = features.values.mean(axis=1, dtype=np.float32)
    values, deviation = requantised(
        len(level), features.count, lambda rows: features.values[rows] - np.outer(level[rows], slopes)
    )
    levelled = replace(features, values=values, deviation=features.deviation * deviation / UNIT)
    return side_by_side(
        [levelled, replace(features.over_whole_trace(level), deviation=levelled.deviation.max(keepdims=True))]
    )


def at_all_widths(features: Features) -> Features:
    """The features, then their sums over 4, 16 and 64, then each trace's largest deviation, which marks a glitch."""
    parts = [features]
    while len(parts) < 4 and parts[-1].count >= 8:
        parts.append(parts[-1].pooled(4))
    largest = np.maximum(features.values.max(axis=1), -features.values.min(axis=1))
    return side_by_side([*parts, features.over_whole_trace(largest.astype(np.float32))])
