"""A sweep over all samples that keeps, for each key guess, only its peak correlation."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.algorithms.targets import Target
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress
from evelab.statistics.correlation import ByteModel, ClassLabels, Correlations, sample_scale
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import Pass, Runner, column_blocks


@dataclass
class Peaks:
    """For one key byte, after some number of traces. Correlations are magnitudes."""

    traces: int
    plain: FloatArray
    samples: IndexArray
    partial: FloatArray
    """With the public bits regressed out."""
    at_best: FloatArray
    """Every guess's signed partial correlation at the sample where the largest one lies."""
    best_sample: int = 0
    public_share: float = 0.0
    public_freedom: int = 0
    curves: FloatArray | None = None
    """(guesses, points): signed correlations, each the largest of `step` samples."""
    step: int = 1

    @classmethod
    def empty(cls, traces: int) -> "Peaks":
        return cls(traces, np.zeros(256), np.zeros(256, np.intp), np.zeros(256), np.zeros(256))

    def absorb(self, found: Correlations, first_sample: int) -> None:
        if self.curves is not None:
            self._draw(self.curves, np.clip(found.plain, -1, 1), first_sample)
        top = np.minimum(found.plain_peaks, 1)
        higher = np.flatnonzero(top > self.plain)
        self.samples[higher] = np.abs(found.plain[higher]).argmax(axis=1) + first_sample
        self.plain = np.maximum(self.plain, top)
        top = np.minimum(found.partial_peaks, 1)
        if top.max() > self.partial.max():
            sample = int(np.abs(found.partial[top.argmax()]).argmax())
            self.at_best, self.best_sample = found.partial[:, sample].astype(float), first_sample + sample
        self.partial = np.maximum(self.partial, top)
        self.public_share = max(self.public_share, float(found.public_share.max()))

    def _draw(self, curves: FloatArray, plain: FloatArray, first_sample: int) -> None:
        points, starts = np.unique((first_sample + np.arange(plain.shape[1])) // self.step, return_index=True)
        for reduction in (np.maximum, np.minimum):
            extreme = plain if self.step == 1 else reduction.reduceat(plain, starts, axis=1)
            old = curves[:, points[0] : points[-1] + 1]
            np.copyto(old, extreme, where=np.abs(extreme) > np.abs(old))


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
    peaks = [[Peaks.empty(stage.stop) for _ in key_bytes] for stage in stages]
    for last in peaks[-1] if curve_step else []:
        last.step = curve_step or 1
        last.curves = np.zeros((256, -(-samples // last.step)), np.float32)
    start = partial(ClassSums, partial=target.overlay is not None)
    variables = ClassLabels(blocks, target, key_bytes).shape[1]
    last_models: list[ByteModel | None] = [None] * len(key_bytes)  # kept from one block of columns to the next
    for columns in column_blocks(samples, 8 * 256 * variables):
        sums = start()
        for stage, stage_peaks in zip(stages, peaks, strict=True):
            progress(
                f"Correlating ({target.name})",
                (columns.start + (columns.stop - columns.start) * stage.start / len(traces)) / samples,
            )
            added = runner(Pass(start, traces, stage, columns, ClassLabels(blocks[stage], target, key_bytes)))
            sums = sums.merge(added) if sums.total.count else added
            del added
            models: list[ByteModel | None] = last_models if stage is stages[-1] else [None] * len(key_bytes)
            _absorb_block(sums, blocks[: stage.stop], target, key_bytes, models, stage_peaks, columns.start)
    return peaks


def _absorb_block(
    sums: ClassSums,
    blocks: ByteArray,
    target: Target,
    key_bytes: list[int],
    models: list[ByteModel | None],
    peaks: list[Peaks],
    first_sample: int,
) -> None:
    mean, scale = sums.total.mean(), sample_scale(sums)

    def absorb(index: int) -> None:
        model = models[index] = models[index] or ByteModel(blocks, target, key_bytes[index])
        peaks[index].public_freedom = model.public_freedom
        for found in model.correlate(sums, index, mean, scale):
            peaks[index].absorb(found, first_sample + found.first_sample)

    thread_map(absorb, range(len(key_bytes)))
