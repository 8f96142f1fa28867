"""A sweep over all samples that keeps, for each key guess, only its peak correlation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from evelab.algorithms.aes.targets import ByteTarget
from evelab.algorithms.targets import Hypotheses, Target
from evelab.attacks.cpa.by_classes import ByteModel, ClassLabels, GuessForms, PeakCorrelations, sample_scale
from evelab.attacks.cpa.by_products import (
    Correlations,
    GuessModel,
    GuessSums,
    correlate_directly,
    regressor_count,
    standardised,
)
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows, spans
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import STATE_BYTES, Pass, Runner, column_blocks, locally

FEW_TRACES = 256
"""Up to here, sums by class would save nothing, and no compiled kernel is needed."""

Found: TypeAlias = Correlations | PeakCorrelations
Correlator: TypeAlias = Callable[[int], tuple[int, Iterable[Found]]]
"""For a part's place among those attacked: the degrees of freedom of its public bits, and its correlations."""
Step: TypeAlias = tuple[int, slice, Correlator]
"""A stage's number, and a block of columns."""


@dataclass
class Peaks:
    """For one part of the key, after some number of traces. Correlations are magnitudes."""

    traces: int
    plain: FloatArray
    samples: IndexArray
    partial: FloatArray
    """With the public bits regressed out."""
    at_best: FloatArray
    """Every guess's signed partial correlation at the sample where the largest one lies."""
    best_sample: int = 0
    public_freedom: int = 0
    curves: FloatArray | None = None
    """(guesses, points): the correlations or, where a point is `step` samples, their largest magnitude."""
    step: int = 1
    located: bool = True
    """If not, as before the last stage, only the peaks' heights are kept."""

    @classmethod
    def empty(cls, traces: int, guesses: int, *, located: bool) -> "Peaks":
        plain, partial, at_best = np.zeros((3, guesses))
        return cls(traces, plain, np.zeros(guesses, np.intp), partial, at_best, located=located)

    def absorb(self, found: Found, first_sample: int) -> None:
        if self.curves is not None:
            self._draw(self.curves, found.plain, first_sample)
        plain = np.minimum(found.plain_peaks, 1)
        partial = np.minimum(found.partial_peaks, 1)
        if self.located:
            higher = np.flatnonzero(plain > self.plain)
            self.samples[higher] = found.peak_samples(higher) + first_sample
        if self.located and partial.max() > self.partial.max():
            sample, at_best = found.best_partial()
            self.at_best = at_best.astype(float)
            self.best_sample = first_sample + sample
        self.plain = np.maximum(self.plain, plain)
        self.partial = np.maximum(self.partial, partial)

    def _draw(self, curves: FloatArray, plain: FloatArray, first_sample: int) -> None:
        if self.step == 1:
            np.clip(plain, -1, 1, out=curves[:, first_sample : first_sample + plain.shape[1]])
            return
        points, starts = np.unique((first_sample + np.arange(plain.shape[1])) // self.step, return_index=True)
        old = curves[:, points[0] : points[-1] + 1]
        np.maximum(old, np.minimum(np.maximum.reduceat(np.abs(plain), starts, axis=1), 1), out=old)


def sweep(
    traces: Rows,
    blocks: ByteArray,
    target: Target,
    key_bytes: list[int],
    stages: list[slice],
    curve_step: int | None,
    runner: Runner,
    progress: Progress,
) -> list[list[Peaks]]:
    """[stage][byte]: the peaks after the rows of each stage and of those before it."""
    samples = traces.shape[1]
    peaks = [
        [Peaks.empty(stage.stop, target.guesses, located=stage is stages[-1]) for _ in key_bytes] for stage in stages
    ]
    for last in peaks[-1] if curve_step else []:
        last.step = curve_step or 1
        last.curves = np.zeros((target.guesses, -(-samples // last.step)), np.float32)
    if stages[-1].stop <= FEW_TRACES and runner is locally:
        steps = _directly(traces, [target.hypotheses(blocks, None, part) for part in key_bytes], stages)
    elif isinstance(target, ByteTarget):
        steps = _by_classes(traces, blocks, target, key_bytes, stages, runner, curves=bool(curve_step))
    else:
        steps = _by_products(traces, [target.hypotheses(blocks, None, part) for part in key_bytes], stages, runner)
    task = f"Correlating ({target.name})"
    progress(task, 0)
    for stage, columns, correlator in steps:
        thread_map(partial(_absorb, peaks[stage], correlator, columns.start), range(len(key_bytes)))
        progress(task, (columns.start + (columns.stop - columns.start) * stages[stage].stop / len(traces)) / samples)
    return peaks


def _absorb(peaks: Sequence[Peaks], correlator: Correlator, first_sample: int, index: int) -> None:
    peaks[index].public_freedom, correlations = correlator(index)
    for found in correlations:
        peaks[index].absorb(found, first_sample + found.first_sample)


def _directly(traces: Rows, parts: Sequence[Hypotheses], stages: Sequence[slice]) -> Iterator[Step]:
    def correlator(block: FloatArray, index: int) -> tuple[int, Iterable[Correlations]]:
        model = GuessModel(parts[index], len(block))
        return model.public_freedom, correlate_directly(
            block, parts[index], model, signed=len(block) == stages[-1].stop
        )

    for columns in column_blocks(traces.shape[1], 32 * stages[-1].stop):
        block = np.asarray(traces[: stages[-1].stop, columns])
        for number, stage in enumerate(stages):
            yield number, columns, partial(correlator, standardised(block[: stage.stop]))


def _by_products(traces: Rows, parts: Sequence[Hypotheses], stages: Sequence[slice], runner: Runner) -> Iterator[Step]:
    models: dict[tuple[int, int], GuessModel] = {}  # kept from one block of columns to the next

    def correlator(sums: GuessSums, index: int) -> tuple[int, Iterable[Correlations]]:
        if (index, sums.count) not in models:
            models[index, sums.count] = GuessModel(parts[index], sums.count)
        model = models[index, sums.count]
        return model.public_freedom, sums.correlate(index, model)

    regressors = sum(map(regressor_count, parts))
    for columns in spans(traces.shape[1], STATE_BYTES // (8 * regressors)):
        start = partial(GuessSums, parts, np.asarray(traces[:1, columns], float)[0])
        sums = start()
        for number, stage in enumerate(stages):
            sums.merge(runner(Pass(start, traces, stage, columns, np.arange(stage.start, stage.stop)[:, None])))
            yield number, columns, partial(correlator, sums)


def _by_classes(
    traces: Rows,
    blocks: ByteArray,
    target: ByteTarget,
    key_bytes: list[int],
    stages: Sequence[slice],
    runner: Runner,
    *,
    curves: bool,
) -> Iterator[Step]:
    forms = GuessForms(target)
    last_models: dict[int, ByteModel] = {}  # kept from one block of columns to the next

    def correlator(
        sums: ClassSums, mean: FloatArray, scale: FloatArray, stage: slice, index: int
    ) -> tuple[int, Iterable[Found]]:
        is_last = stage is stages[-1]
        models = last_models if is_last else {}
        if index not in models:
            models[index] = ByteModel(blocks[: stage.stop], forms, key_bytes[index])
        return models[index].public_freedom, models[index].correlate(
            sums, index, mean, scale, curves=curves and is_last
        )

    start = partial(ClassSums, partial=target.overlay is not None)
    for columns in column_blocks(traces.shape[1], 8 * 256 * ClassLabels(blocks, target, key_bytes).shape[1]):
        sums = start()
        for number, stage in enumerate(stages):
            added = runner(Pass(start, traces, stage, columns, ClassLabels(blocks[stage], target, key_bytes)))
            sums = sums.merge(added) if sums.total.count else added
            del added
            yield number, columns, partial(correlator, sums, sums.total.mean(), sample_scale(sums), stage)
