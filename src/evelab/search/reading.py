"""One view of the traces, read as the search's features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, FloatArray, IndexArray, Rows, centred, evenly_spaced, spans, take_rows
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress, silent
from evelab.core.views import select_columns, stack_rows
from evelab.preparation.design import Design
from evelab.preparation.noisy_traces import trace_weights, weighted
from evelab.search.features import Derivation, Features, at_all_widths, joined_features, level_apart, read_features
from evelab.traces.dataset import TraceSet

MOST_VALUES = 1 << 29
"""Held as bytes; of a larger capture, neighbouring samples are summed."""
WORTH_WEIGHING = 1.5
"""The factor by which noisy traces must raise the variance."""
EXTREMES = Derivation("each trace's {} sample", np.array(["highest", "lowest"]), 2)
"""They combine samples, and so show two shares as well as a peak that moves."""


@dataclass(frozen=True)
class Reading:
    """The features have a row for each trace."""

    features: Features
    """The samples; the traces' level, if it was taken out of those; their sums; and measures of whole traces."""
    length: int
    """How many of them are samples."""
    with_common_noise: Features | None
    """The samples as they were, if the level was taken out."""
    extremes: Features

    @classmethod
    def of(
        cls,
        sets: Sequence[TraceSet],
        design: Design,
        first_sample: int,
        width: int = 1,
        tested: IndexArray | None = None,
        *,
        weighs: bool = True,
        progress: Progress = silent,
    ) -> Self:
        """
        Args:
            width: at least so many neighbouring samples are summed as they are read.
            tested: the columns to read; by default all.
            weighs: whether noisier traces count less.
        """
        traces = stack_rows([part.traces for part in sets])
        tested = np.arange(traces.shape[1]) if tested is None else tested
        traces = select_columns(traces, tested)
        extremes = _extremes(traces)
        weights = trace_weights(traces, among=design.repeats.firsts) if weighs else None
        # A text that moves most samples far looks like noise, and a weight bends its leak out of any ordinary shape.
        if weights is not None and np.mean(1 / weights) < WORTH_WEIGHING:
            weights = None
        if weights is not None:
            traces = weighted(traces, weights)
        width = max(width, -(-len(traces) * traces.shape[1] // MOST_VALUES))
        stretches = design.steady_stretches([len(part) for part in sets])
        samples = read_features(traces, width, stretches, progress=progress).numbered(first_sample + tested)
        progress("Summing neighbouring samples", 0)

        def of_whole_traces(measures: FloatArray) -> Features:
            return samples.over_whole_trace(np.vstack([centred(measures[rows].T).T for rows in stretches]))

        apart = level_apart(samples)
        features = at_all_widths(joined_features(apart) if apart else samples)
        if weights is not None:  # the noise may itself be the leak
            features = joined_features([features, of_whole_traces(weights[:, None])])
        peaks = replace(of_whole_traces(extremes), derivation=EXTREMES)
        return cls(features, samples.count, apart and samples, peaks)

    @property
    def width(self) -> int:
        return int(self.features.stops[0] - self.features.starts[0])

    @property
    def timeline(self) -> Features:
        """The samples alone."""
        return self.features.take(slice(self.length))

    @property
    def samples(self) -> Features:
        """With the traces' level, which may hold a share."""
        return self.features.take(slice(self.length + (self.with_common_noise is not None)))

    def of_rows(self, rows: IndexArray | slice) -> Self:
        as_they_were = self.with_common_noise and self.with_common_noise.of_rows(rows)
        return type(self)(self.features.of_rows(rows), self.length, as_they_were, self.extremes.of_rows(rows))

    def pooled(self, width: int) -> Self:
        """With sums of so many neighbours in place of the samples."""
        timeline = self.timeline.pooled(width)
        level = self.samples.take(slice(self.length, None))
        as_they_were = self.with_common_noise and self.with_common_noise.pooled(width)
        return type(self)(
            at_all_widths(joined_features([timeline, level])), timeline.count, as_they_were, self.extremes
        )


def _extremes(traces: Rows) -> FloatArray:
    """(traces, 2): how far each rises above the usual waveform and falls below it, wherever a delay puts its peak."""
    step = CHUNK_VALUES // 4 // traces.shape[1]
    usual = take_rows(traces, evenly_spaced(len(traces), int(np.clip(step, 32, 1000)))).mean(axis=0, dtype=float)
    usual = usual.astype(np.float32 if traces.dtype.itemsize <= 2 else float)
    extremes = np.vstack(thread_map(partial(_of_rows, traces, usual), spans(len(traces), step)))
    return np.asarray(extremes, float)


def _of_rows(traces: Rows, usual: FloatArray, rows: slice) -> FloatArray:
    block = np.asarray(traces[rows]) - usual
    return np.asarray(np.column_stack([block.max(axis=1), block.min(axis=1)]) - block.mean(axis=1, keepdims=True))
