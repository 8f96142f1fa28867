"""One pass over the profiling traces, which gathers all that the share model needs of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, chunks, require_finite, take_rows
from evelab.core.progress import Progress
from evelab.core.whitening import whitener
from evelab.models.gaussian.filters import FilterBank
from evelab.models.gaussian.regression import RUNGS, ShareMoments, whitened_cross
from evelab.models.gaussian.validation import Validation
from evelab.statistics.moments import ClassSums

FALSE_LEAD = 1e-3
"""The chance that a value which does not leak is taken to leak."""


@dataclass(frozen=True)
class Scaling:
    mean: FloatArray
    scale: FloatArray
    """One over the deviation; 0 for a constant sample."""

    def apply(self, block: Array) -> FloatArray:
        exact = block.dtype.itemsize <= 2
        centred = np.subtract(block, self.mean, dtype=np.float32 if exact else float)
        centred *= self.scale.astype(centred.dtype)
        return centred.astype(np.float32, copy=False)


class Profile:
    """The moments of the standardised profiling traces with each labelled value, with and without validation."""

    def __init__(self, traces: Rows, labels: ByteArray, held_out: IndexArray, progress: Progress) -> None:
        self._labels, self._held_out, self._sums = labels, held_out, ClassSums()
        self.count = len(traces)
        gram = np.zeros((traces.shape[1],) * 2)
        rough: Scaling | None = None
        for rows, block in chunks(traces):
            progress("Summing the profiling traces", rows.start / len(traces))
            require_finite(block, rows.start)
            self._sums.update(block, labels[rows])
            # A centre near the mean, and a scale near the deviation, keep float32 accurate.
            rough = rough or self._scaling(constant=1)
            scaled = rough.apply(block)
            gram += scaled.T @ scaled
        assert rough is not None
        self.scaling = self._scaling(constant=0)
        shift, factor = ((self.scaling.mean - rough.mean) * self.scaling.scale, self.scaling.scale / rough.scale)
        self.covariance = gram * np.outer(factor, factor) / self.count - np.outer(shift, shift)
        self.validation = Validation(self.scaling.apply(take_rows(traces, held_out)), labels[held_out, 0])

    def _scaling(self, constant: float) -> Scaling:
        mean, deviation = self._sums.total.mean(), np.sqrt(np.maximum(self._sums.total.central()[2], 0))
        if self._sums.sums.dtype.kind == "i":
            mean = mean.astype(np.float32).astype(float)
        return Scaling(mean, np.divide(1, deviation, out=np.full_like(mean, constant), where=deviation > 0))

    @cached_property
    def _training_mean(self) -> FloatArray:
        return np.asarray(-self.validation.traces.sum(axis=0, dtype=float) / (self.count - len(self._held_out)))

    @cached_property
    def bank(self) -> FilterBank:
        held, count = self.validation.traces, self.count - len(self._held_out)
        second = (self.covariance * self.count - held.T @ held) / count
        return FilterBank(second - np.outer(self._training_mean, self._training_mean), count)

    def moments(self, columns: list[int]) -> ShareMoments:
        sums = [self._sums.deviations(column, self.scaling.mean) * self.scaling.scale for column in columns]
        return ShareMoments(
            self.covariance + 1e-5 * np.eye(len(self.covariance)), np.array(sums), _counts(self._labels[:, columns])
        )

    def training_moments(self, columns: list[int]) -> ShareMoments:
        whole, labels = self.moments(columns), self._labels[self._held_out][:, columns]
        held = ClassSums().update(self.validation.traces, labels)
        rest = ShareMoments(self.bank.covariance, whole.sums - held.sums, whole.counts - _counts(labels))
        return replace(rest, sums=rest.sums - rest.margins()[:, :, None] * self._training_mean)

    def leaks(self, column: int) -> bool:
        """Whether any filter, or all samples together, depend on a labelled value."""
        counts = self._sums.counts[column]
        sums = self._sums.deviations(column, self.scaling.mean) * self.scaling.scale
        present = int(np.count_nonzero(counts)) - 1
        for size in supported_sizes(self.count) if present else ():
            if size == RUNGS["values"]:
                freedom, each = present, (1 / (np.maximum(counts, 1) * self.count)) @ np.square(sums)
            else:
                cross = whitened_cross(sums, counts, size)
                freedom, each = (
                    cross.shape[1],
                    np.square(self.bank.single_filters.T @ cross.astype(np.float32)).sum(axis=1)
                    / self._filter_variances,
                )
                together = self.count * np.square(self._whitener.T @ cross).sum()
                if special.chdtrc(self._whitener.shape[1] * freedom, together) < FALSE_LEAD:
                    return True
            if (
                special.betainc((self.count - 1 - freedom) / 2, freedom / 2, max(1 - each.max(), 0)) * len(each)
                < FALSE_LEAD
            ):
                return True
        return False

    @cached_property
    def _filter_variances(self) -> FloatArray:
        filters = self.bank.single_filters
        return np.asarray(np.einsum("ij,ij->j", filters, self.covariance.astype(np.float32) @ filters) + 1e-5)

    @cached_property
    def _whitener(self) -> FloatArray:
        return whitener(self.covariance, 1e-5)


def _counts(labels: ByteArray) -> FloatArray:
    shape = (256,) * labels.shape[1]
    return (
        np.bincount(np.ravel_multi_index(tuple(labels.T), shape), minlength=np.prod(shape)).reshape(shape).astype(float)
    )


def supported_sizes(traces: float) -> list[int]:
    """The rungs that so many traces can support."""
    return [size for size in (RUNGS["weight"], RUNGS["bits"], RUNGS["values"]) if traces >= 4 * size]
