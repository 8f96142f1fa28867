"""Traces that are noisier than the others, and their weights.

A weight depends on its trace alone and on no label, so a test of weighted traces is as valid as one of plain traces.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from evelab.core.arrays import (
    CHUNK_VALUES,
    Array,
    FloatArray,
    IndexArray,
    LazyRows,
    Rows,
    evenly_spaced,
    spans,
    take_rows,
)
from evelab.core.parallel import Mapper, thread_map

EXAMPLES = 800
FEWEST_TRACES = 50
FEWEST_SAMPLES = 8
"""In fewer, noise cannot be told from a leak."""
MOST_SAMPLES = 128
"""So many measure a trace's variance to a sixth."""
TRIMMED = 0.2
"""The share of a trace's largest samples that does not count: spikes, and strong leaks."""
QUIETEST = 0.05
"""The least share of the traces that can set the quiet level, or end in padding."""
SURELY_NOISY = 5
LIKELY_NOISY = 3
"""In errors of a trace's log variance. Once some trace is surely noisy, the likely ones are weighed down too."""
LEAST_RATIO = 2
"""Of the variances. Weighing down a trace that is less noisy gains under an eighth."""


def trace_weights(traces: Rows, mapper: Mapper = thread_map, among: IndexArray | None = None) -> FloatArray | None:
    """For each trace, the quiet traces' noise variance over its own; None if no examples are noisier than by chance.

    Args:
        among: the rows from which to learn what is quiet. Give one for each input where inputs repeat: the traces of
            a fixed input lack the others' switching noise, and would make them all look noisy.

    >>> traces = np.random.default_rng(0).normal(size=(400, 100))
    >>> trace_weights(traces) is None
    True
    >>> traces[::2] *= 10
    >>> trace_weights(traces)[:4].round(1).tolist()
    [0.0, 1.0, 0.0, 1.0]
    """
    rows = np.arange(len(traces)) if among is None else among
    examples, columns = _examples(traces, rows[evenly_spaced(len(rows), EXAMPLES)])
    if len(examples) < FEWEST_TRACES or len(columns) < FEWEST_SAMPLES:
        return None
    calm = examples
    for _ in range(2):  # very noisy traces hide the others' hum and units, so those are learned again without them
        gauge = _Gauge.of(calm)
        levels = gauge.log_variances(examples)
        error = gauge.error(calm)
        quiet = _quiet_level(levels, error)
        is_calm = levels - quiet <= max(SURELY_NOISY * error, np.log(LEAST_RATIO))
        if is_calm.all():
            return None
        if is_calm.sum() >= FEWEST_TRACES:
            calm = examples[is_calm]
    blocks = spans(len(traces), CHUNK_VALUES // traces.shape[1])
    excess = np.concatenate(mapper(partial(_log_variances, traces, columns, gauge), blocks)) - quiet
    is_noisy = excess > max(LIKELY_NOISY * error, np.log(LEAST_RATIO))
    return np.where(is_noisy, np.exp(-np.minimum(excess, 80)), 1.0)


def weighted(traces: Rows, weights: FloatArray) -> Rows:
    """A lazy view of centre + weight · (trace − centre), where the centre is the median of the quietest traces."""
    quiet = np.flatnonzero(weights == weights.max())
    count = int(np.clip(CHUNK_VALUES // traces.shape[1], 100, EXAMPLES))
    examples = take_rows(traces, quiet[evenly_spaced(len(quiet), count)])
    return _Weighted(traces, weights, np.median(examples, axis=0))


def worth_keeping(weights: FloatArray) -> Array:
    """For what cannot weigh traces: those that together tell the most about a product of two samples."""
    descending = np.sort(weights[weights > 0])[::-1]
    counts = np.arange(1, len(descending) + 1)
    information = counts**2 / np.cumsum(descending**-2.0)
    return np.asarray(weights >= descending[information.argmax()])


class _Weighted(LazyRows):
    def __init__(self, source: Rows, weights: FloatArray, centre: FloatArray) -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32))
        self._source = source
        self._weights = weights
        self._centre = centre

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.array(self._source[rows, columns], self.dtype)
        noisy = np.flatnonzero(self._weights[rows] < 1)
        centre = self._centre[columns]
        block[noisy] = centre + self._weights[rows][noisy, None] * (block[noisy] - centre)
        return block


@dataclass(frozen=True)
class _Gauge:
    """Measures a trace's noise: in each sample's units, and without what many samples share, such as hum or drift."""

    centre: FloatArray
    units: FloatArray
    flattening: FloatArray
    """(samples, samples): shrinks the strongest principal components to the size of the others."""
    floor: float
    """The variance of rounding, below which no trace can be quiet."""

    @classmethod
    def of(cls, examples: FloatArray) -> Self:
        # Not the median and its deviation, which take the noise of one level where a sample has two, as a bit does.
        low, high = np.quantile(examples, [TRIMMED, 1 - TRIMMED], axis=0)
        centre = (low + high) / 2
        gaps = np.diff(np.sort(examples, axis=0), axis=0)
        steps = np.where(gaps > 0, gaps, gaps.max()).min(axis=0)
        units = np.maximum((high - low) / 2, steps)
        gauge = cls(centre, units, np.eye(len(centre)), float(np.median(steps / units) ** 2 / 12))
        values = gauge.residuals(examples)
        for _ in range(2):  # each trace counts by its noise, which is known better once the hum is gone
            noise = np.sqrt(gauge.variances(values @ gauge.flattening))
            gauge = replace(gauge, flattening=_flattening(values / noise[:, None]))
        return gauge

    def residuals(self, traces: FloatArray) -> FloatArray:
        values = (traces - self.centre) / self.units
        # Flattening would spread a spike over all samples. This is about 4 deviations of normal noise.
        reach = 6 * np.sqrt(self.variances(values))[:, None]
        return np.asarray(np.clip(values, -reach, reach) @ self.flattening)

    def variances(self, residuals: FloatArray) -> FloatArray:
        kept = round((1 - TRIMMED) * residuals.shape[1])
        return np.asarray(np.sort(residuals**2, axis=1)[:, :kept].mean(axis=1) + self.floor)

    def log_variances(self, traces: FloatArray) -> FloatArray:
        return np.log(self.variances(self.residuals(traces)))

    def error(self, examples: FloatArray) -> float:
        """The deviation of `log_variances` among equally noisy traces: that of traces mixed from the examples' samples,
        and more where samples are correlated."""
        values = self.residuals(examples)
        values /= np.sqrt(self.variances(values))[:, None]
        mixed = np.random.default_rng(0).permuted(values, axis=0)
        correlated, independent = (np.square(part.T @ part).sum() for part in (values, mixed))
        levels = np.log(self.variances(mixed))
        upper_tail = (np.quantile(levels, 0.99) - np.median(levels)) / 2.33
        return float(max(levels.std(), upper_tail) * max(correlated / independent, 1) ** 0.5)


def _flattening(values: FloatArray) -> FloatArray:
    count, samples = values.shape
    sizes, directions = np.linalg.eigh(values.T @ values)
    by_chance = (1 + (samples / count) ** 0.5) ** 2  # Marchenko and Pastur's edge
    usual = max(float(np.median(sizes[-count:])), 1e-9 * sizes[-1])
    factors = np.where(sizes > 2 * by_chance * usual, np.sqrt(usual / np.maximum(sizes, usual)), 1)
    return np.asarray(directions * factors @ directions.T)


def _examples(traces: Rows, rows: IndexArray) -> tuple[FloatArray, IndexArray]:
    """Those of the rows that have noise, at some samples that vary and are no padding; and those samples."""
    columns = evenly_spaced(traces.shape[1], 8 * MOST_SAMPLES)
    blocks = spans(len(rows), CHUNK_VALUES // traces.shape[1])
    examples = np.vstack([take_rows(traces, rows[block])[:, columns] for block in blocks]).astype(float)
    _, firsts, counts = np.unique([hash(row.tobytes()) for row in examples], return_index=True, return_counts=True)
    examples = examples[np.sort(firsts[counts == 1])]
    examples = examples[np.ptp(examples, axis=1) > 0]
    if not len(examples):
        return examples, columns
    live = np.ptp(examples, axis=0) > 0
    unpadded = live & ~_padded(examples) & ~_padded(examples[:, ::-1])[::-1]
    # Where levels are so few that runs of one are usual, they are no padding.
    chosen = np.flatnonzero(unpadded if unpadded.sum() >= FEWEST_SAMPLES else live)
    chosen = chosen[evenly_spaced(len(chosen), MOST_SAMPLES)]
    return examples[:, chosen], columns[chosen]


def _padded(examples: FloatArray) -> Array:
    """For each sample, whether some traces have begun with nothing but one level, up to and past it."""
    in_run = np.logical_and.accumulate(examples == examples[:, :1], axis=1)
    shares = in_run.mean(axis=0)
    return np.asarray(np.append(shares[1:], shares[-1]) > QUIETEST)


def _quiet_level(levels: FloatArray, error: float) -> float:
    """The median of the lowest cluster."""
    level = float(np.quantile(levels, QUIETEST))
    while (higher := float(np.median(levels[levels <= level + 2 * error]))) > level:
        level = higher
    return level


def _log_variances(traces: Rows, columns: IndexArray, gauge: _Gauge, rows: slice) -> FloatArray:
    return gauge.log_variances(np.asarray(traces[rows])[:, columns])
