"""The moments of some samples of the profiling traces, with and without the traces that validate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, chunks
from evelab.models.templates.filters import VARIANCE_FLOOR, FilterBank
from evelab.models.templates.regression import ShareMoments
from evelab.statistics.moments import ClassSums, PowerSums


@dataclass(frozen=True)
class Scaling:
    mean: FloatArray
    scale: FloatArray
    """One over the deviation; 0 for a constant sample."""

    def apply(self, block: Array) -> FloatArray:
        values = centred(block, self.mean)
        values *= self.scale.astype(values.dtype)
        return values.astype(np.float32, copy=False)


def centred(block: Array, mean: FloatArray) -> FloatArray:
    """In float32 only where that is exact, so that no offset costs accuracy."""
    return np.subtract(block, mean, dtype=np.float32 if block.dtype.itemsize <= 2 and mean.any() else float)


class Profile:
    """
    Args:
        traces: (traces, samples), in memory.
        held_out: the rows that validate.
    """

    def __init__(self, traces: Array, held_out: IndexArray) -> None:
        self.traces = traces
        self.held_out = held_out
        self.count = len(traces)
        sums = PowerSums().update(traces)
        mean = sums.mean()
        deviation = np.sqrt(np.maximum(sums.central()[2], 0))
        mean = mean.astype(np.float32).astype(float) if traces.dtype.itemsize <= 2 else mean
        self.scaling = Scaling(mean, np.divide(1, deviation, out=np.zeros_like(mean), where=deviation > 0))
        self.covariance = np.zeros((traces.shape[1],) * 2)
        for _, block in chunks(traces, max(1 << 18, 1024 * traces.shape[1])):
            scaled = self.scaling.apply(block)
            self.covariance += scaled.T @ scaled / self.count
        self.validation = self.scaling.apply(traces[held_out])
        """(held-out traces, samples), standardised."""
        self._training_mean = -self.validation.sum(axis=0, dtype=float) / (self.count - len(held_out))

    @cached_property
    def bank(self) -> FilterBank:
        held = self.validation
        count = self.count - len(self.held_out)
        second = (self.covariance * self.count - held.T @ held) / count
        return FilterBank(second - np.outer(self._training_mean, self._training_mean), count)

    def moments(self, labels: ByteArray) -> tuple[ShareMoments, ShareMoments]:
        """With (traces, shares) labels: of the traces that do not validate, and of all."""
        classes = ClassSums().update(self.traces, labels)
        held = labels[self.held_out]
        sums = np.array([classes.deviations(share, self.scaling.mean) for share in range(labels.shape[1])])
        covariance = self.covariance + VARIANCE_FLOOR * np.eye(len(self.covariance))
        whole = ShareMoments(covariance, sums * self.scaling.scale, _counts(labels))
        rest = ShareMoments(
            self.bank.covariance,
            whole.sums - ClassSums().update(self.validation, held).sums,
            whole.counts - _counts(held),
        )
        return replace(rest, sums=rest.sums - rest.margins()[:, :, None] * self._training_mean), whole


def _counts(labels: ByteArray) -> FloatArray:
    shape = (256,) * labels.shape[1]
    counts = np.bincount(np.ravel_multi_index(tuple(labels.T), shape), minlength=np.prod(shape))
    return counts.reshape(shape).astype(float)
