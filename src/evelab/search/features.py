"""The traces as a scan holds them: without drift, standardised, and as small whole numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from evelab.core.arrays import (
    CACHED_VALUES,
    CHUNK_VALUES,
    Array,
    FloatArray,
    IndexArray,
    Rows,
    chunks,
    evenly_spaced,
    require_finite,
    spans,
    take_rows,
)
from evelab.core.parallel import Mapper, thread_map
from evelab.core.progress import Progress, silent
from evelab.preparation.design import Repeats
from evelab.preparation.glitches import usual_range
from evelab.statistics.kernels.flat import is_small_integer

UNIT = 16
"""One standard deviation. Values end at 8 of them, so a glitch still shows but swamps nothing."""
COMMON_SHARE = 0.3
"""Noise that all samples share is taken out where it holds so much of their variance."""
FEWEST_FOR_COMMON = 16
WHITENED_SAMPLES = 256
HELD_TASKS = 64
HELD_COLUMN_VALUES = 1 << 24


@dataclass(frozen=True)
class Derivation:
    """How features were made that are no sums of samples."""

    words: str
    """With a place for a feature's number, such as its lag."""
    numbers: Array
    order: int

    def name(self, column: int) -> str:
        return self.words.format(self.numbers[column])


@dataclass(frozen=True)
class Features:
    """Each column is the sum of the samples from its start up to its stop."""

    values: Array
    """(traces, features) of int8"""
    starts: IndexArray
    stops: IndexArray
    deviation: FloatArray
    """What UNIT stands for, in the units of the traces."""
    derivation: Derivation | None = None
    of_firsts: "Features | None" = None
    """Where each row is the mean of an input's traces: the first of those alone."""

    @property
    def count(self) -> int:
        return len(self.starts)

    @property
    def order(self) -> int:
        return self.derivation.order if self.derivation else 1

    def ranges(self, columns: Sequence[int]) -> list[tuple[int, int]]:
        return [(int(self.starts[column]), int(self.stops[column])) for column in columns]

    def product(self, columns: Sequence[int]) -> FloatArray:
        """(traces,)"""
        product = self.column(columns[0]).astype(np.float32)
        for column in columns[1:]:
            product *= self.column(column)
        return np.asarray(product)

    def column(self, index: int) -> Array:
        """Gathering one is slow, and the same few are asked for again and again."""
        if (column := self._columns.get(index)) is None:
            if len(self._columns) * len(self.values) > HELD_COLUMN_VALUES:
                self._columns.clear()
            column = self._columns[index] = self.values[:, index].copy()
        return column

    @cached_property
    def _columns(self) -> dict[int, Array]:
        return {}

    def take(self, columns: IndexArray | slice) -> Self:
        values = self.values[:, columns] if isinstance(columns, slice) else self.values.take(columns, axis=1)
        return type(self)(values, self.starts[columns], self.stops[columns], self.deviation[columns])

    def numbered(self, samples: IndexArray) -> Self:
        """With the number of the sample behind each column that was read."""
        return replace(self, starts=samples[self.starts], stops=samples[self.stops - 1] + 1)

    def of_rows(self, rows: IndexArray | slice) -> Self:
        return replace(self, values=self.values[rows], of_firsts=None)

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
        values = np.empty((len(repeats.counts), self.count), np.int8)
        for columns in spans(self.count, 4 * CHUNK_VALUES // len(self.values)):
            means = repeats.averaged(self.values[:, columns].astype(np.float32))
            means -= means.mean(axis=0)
            values[:, columns] = _quantised(means, _deviation(means[evenly_spaced(len(means), 1000)]))
        return replace(self, values=values, of_firsts=self.of_rows(repeats.firsts))

    def over_whole_trace(self, values: FloatArray) -> Self:
        """Features with these (traces, features) values."""
        centred = (values - values.mean(axis=0)).astype(np.float32)
        deviation = _deviation(centred)
        starts = np.full(len(deviation), self.starts.min())
        stops = np.full(len(deviation), self.stops.max())
        return type(self)(_quantised(centred, deviation), starts, stops, deviation)


def joined_features(parts: Sequence[Features]) -> Features:
    names = ("values", "starts", "stops", "deviation")
    values, starts, stops, deviation = (np.hstack([getattr(part, name) for part in parts]) for name in names)
    return Features(values, starts, stops, deviation)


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
    ordered = np.sort(examples.T)
    tail = len(examples) // 20
    robust = (ordered[:, -1 - tail] - ordered[:, tail]) / 3.29
    plain = examples.std(axis=0)
    return np.where(robust > 0, robust, np.where(plain > 0, plain, 1e-30)).astype(np.float32)


def _clipped(block: FloatArray, lowest: FloatArray, highest: FloatArray) -> FloatArray:
    """`np.clip` is vectorised only for bounds that are single numbers."""
    raised = np.maximum(block, lowest)
    return np.asarray(np.minimum(raised, highest, out=raised))


def _quantised(block: FloatArray, deviation: FloatArray) -> Array:
    scaled = _clipped(block, -127 / UNIT * deviation, 127 / UNIT * deviation)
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


def read_features(
    traces: Rows,
    width: int = 1,
    stretches: Sequence[slice] | None = None,
    *,
    singles: IndexArray | None = None,
    mapper: Mapper = thread_map,
    progress: Progress = silent,
) -> Features:
    """Sums of `width` samples, in one pass over the traces.

    Args:
        stretches: rows that each lose their own mean, which removes a drift.
        singles: samples that also stand by themselves, after the sums.
    """
    count, samples = traces.shape
    singles = np.empty(0, np.intp) if singles is None or width == 1 else singles
    reader = _Reader(traces, width, singles, stretches)
    values = np.empty((count, len(reader.deviation)), np.int8)
    parts = stretches or list(spans(count, CHUNK_VALUES // 4 // samples))
    tasks = [parts[some] for some in spans(len(parts), CHUNK_VALUES // 4 // (samples * parts[0].stop))]
    for some in spans(len(tasks), HELD_TASKS):
        progress("Reading the traces", some.start / len(tasks))
        for task, block in zip(tasks[some], mapper(reader, tasks[some]), strict=True):
            values[task[0].start : task[-1].stop] = block
    firsts = np.arange(0, samples, width)
    starts = np.concatenate([firsts, singles])
    stops = np.concatenate([np.minimum(firsts + width, samples), singles + 1])
    return Features(values, starts, stops, reader.deviation)


class _Reader:
    """Turns stretches of traces into features, on any machine. Some examples give the scale."""

    def __init__(self, traces: Rows, width: int, singles: IndexArray, stretches: Sequence[slice] | None) -> None:
        self._traces = traces
        self._width = width
        self._singles = singles
        rows = evenly_spaced(len(traces), _example_count(traces.shape[1]))
        partners = _partners(rows, stretches or [slice(0, len(traces))])
        examples = take_rows(traces, np.concatenate([rows, partners]))
        examples = np.nan_to_num(examples, posinf=0, neginf=0)  # the pass itself names such a trace
        self._origin = examples[len(rows) // 2].astype(float)
        self._origin_columns = self._columns(self._origin[None]).astype(np.float32)
        sums = self._sums(examples)
        first, second = np.split(sums, 2)
        # Within a stretch, the difference of two traces holds no drift.
        self.deviation = _deviation(first - second) / np.float32(2**0.5)
        self._bounds = [bound.astype(np.float32) for bound in usual_range(sums)]
        self._mean = None if stretches else np.clip(sums, *self._bounds).mean(axis=0)

    def __call__(self, stretches: Sequence[slice]) -> Array:
        return np.concatenate([block for stretch in stretches for block in self._of_stretch(stretch)])

    def _of_stretch(self, stretch: slice) -> list[Array]:
        blocks = []
        step = max(CHUNK_VALUES // self._traces.shape[1], 1)
        for start in range(stretch.start, stretch.stop, step):
            block = np.asarray(self._traces[start : min(start + step, stretch.stop)])
            require_finite(block, start)
            blocks.append(_clipped(self._sums(block), *self._bounds))
        mean = self._mean
        if mean is None:
            mean = sum(block.sum(axis=0) for block in blocks) / np.float32(stretch.stop - stretch.start)
        return [_quantised(block - mean, self.deviation) for block in blocks]

    def _sums(self, block: Array) -> FloatArray:
        # Sums that are exact in float32 can be centred afterwards. Anything else is centred before it is narrowed.
        if is_small_integer(block.dtype) and self._width * 256**block.itemsize <= 1 << 24:
            return self._columns(block.astype(np.float32)) - self._origin_columns
        return self._columns((block - self._origin).astype(np.float32))

    def _columns(self, block: FloatArray) -> FloatArray:
        return block if self._width == 1 else np.hstack([_sums(block, self._width), block[:, self._singles]])


def _partners(rows: IndexArray, stretches: Sequence[slice]) -> IndexArray:
    """For each row, the one half its stretch away."""
    starts, stops = np.array([(stretch.start, stretch.stop) for stretch in stretches]).T
    within = np.searchsorted(stops, rows, side="right")
    lengths = (stops - starts)[within]
    return np.asarray(starts[within] + (rows - starts[within] + lengths // 2) % lengths)


def level_apart(features: Features) -> tuple[Features, Features] | None:
    """Where noise such as mains hum moves whole traces: the features without each trace's level, and that level.

    It could be a leak, so it is not dropped.
    """
    if features.count < FEWEST_FOR_COMMON:
        return None
    apart = _common_apart(features, np.full((features.count, 1), 1 / features.count, np.float32))
    if apart is None:
        return None
    cleared, common = apart
    return cleared, replace(features.over_whole_trace(common), deviation=cleared.deviation.max(keepdims=True))


def without_common_noise(features: Features) -> Features | None:
    """The same for long traces, along which such noise has its own course: their dominant directions are removed."""
    few = features.values[evenly_spaced(len(features.values), 256)].astype(np.float32)
    strengths, mixes = np.linalg.eigh(few @ few.T)
    dominant = strengths > max(10 * np.median(strengths), 0.03 * strengths.sum())
    apart = _common_apart(features, few.T @ mixes[:, dominant] / strengths[dominant] ** 0.5) if dominant.any() else None
    return apart and apart[0]


def _common_apart(features: Features, filters: FloatArray) -> tuple[Features, FloatArray] | None:
    """The features less their regression on the outputs of (features, filters), and those; if they explain much."""
    examples = features.values[evenly_spaced(len(features.values), _example_count(features.count))].astype(np.float32)
    outputs = examples @ filters
    slopes = np.linalg.pinv(outputs) @ examples
    if np.square(outputs @ slopes).sum() <= COMMON_SHARE * np.square(examples).sum():
        return None
    common = np.concatenate([block.astype(np.float32) @ filters for _, block in chunks(features.values)])
    values, deviation = requantised(
        len(common), features.count, lambda rows: features.values[rows] - common[rows] @ slopes
    )
    return replace(features, values=values, deviation=features.deviation * deviation / UNIT), common


def whitened(samples: Features) -> Features:
    """Noise that neighbours share would hide a leak, and count many times over. Each stays near its own sample."""
    traces = len(samples.values)
    examples = samples.values[evenly_spaced(traces, 16 * WHITENED_SAMPLES)].astype(np.float32)
    examples -= examples.mean(axis=0)
    blocks = list(spans(samples.count, min(WHITENED_SAMPLES, traces // 8)))
    filters = []
    for block in blocks:
        variances, axes = np.linalg.eigh(examples[:, block].T @ examples[:, block] / len(examples))
        filters.append(axes / np.sqrt(np.maximum(variances, 0) + 1) @ axes.T)  # 1 is above the error of rounding

    def filtered(rows: IndexArray | slice) -> FloatArray:
        values = samples.values[rows].astype(np.float32)
        return np.hstack([values[:, block] @ matrix for block, matrix in zip(blocks, filters, strict=True)])

    return replace(samples, values=requantised(traces, samples.count, filtered)[0])


def at_all_widths(features: Features) -> Features:
    """The features, then their sums over 4, 16 and 64, then each trace's largest deviation, which marks a glitch."""
    parts = [features]
    while len(parts) < 4 and parts[-1].count >= 8:
        parts.append(parts[-1].pooled(4))
    largest = np.maximum(features.values.max(axis=1), -features.values.min(axis=1))
    return joined_features([*parts, features.over_whole_trace(largest[:, None].astype(np.float32))])
