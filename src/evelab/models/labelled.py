"""Fitting components whose values are known: the secret itself, and pairs of a mask and a masked value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from evelab.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, chunks, require_finite, take_rows
from evelab.leakage.moments import ClassSums
from evelab.models.atoms import Atoms
from evelab.models.component import Component
from evelab.models.tables import FEATURES, RUNGS, ShareMoments, regress, strongest_dimensions, whitened_cross
from evelab.models.validation import Validation
from evelab.progress import Progress

DIMENSIONS = (2, 4, 10, 16)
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
    def atoms(self) -> Atoms:
        held, count = self.validation.traces, self.count - len(self._held_out)
        second = (self.covariance * self.count - held.T @ held) / count
        return Atoms(second - np.outer(self._training_mean, self._training_mean), count)

    def moments(self, columns: list[int]) -> ShareMoments:
        sums = [self._sums.deviations(column, self.scaling.mean) * self.scaling.scale for column in columns]
        return ShareMoments(
            self.covariance + 1e-5 * np.eye(len(self.covariance)), np.array(sums), _counts(self._labels[:, columns])
        )

    def training_moments(self, columns: list[int]) -> ShareMoments:
        whole, labels = self.moments(columns), self._labels[self._held_out][:, columns]
        held = ClassSums().update(self.validation.traces, labels)
        rest = ShareMoments(self.atoms.covariance, whole.sums - held.sums, whole.counts - _counts(labels))
        return replace(rest, sums=rest.sums - rest.margins()[:, :, None] * self._training_mean)

    def leaks(self, column: int) -> bool:
        """Whether any atom, or all samples together, depend on a labelled value."""
        counts = self._sums.counts[column]
        sums = self._sums.deviations(column, self.scaling.mean) * self.scaling.scale
        whitener = self._whitener
        for size in _sizes(self.count):
            cross = (
                whitened_cross(sums, counts, size)
                if size < 255
                else (sums / np.sqrt(np.maximum(counts, 1) * self.count)[:, None]).T
            )
            freedom = min(cross.shape[1], np.count_nonzero(counts) - 1)
            filters = self.atoms.filters if size < 255 else None
            each = (
                np.square(cross).sum(axis=1)
                if filters is None
                else np.square(filters.T @ cross).sum(axis=1) / self._atom_variances
            )
            if (
                freedom
                and special.betainc((self.count - 1 - freedom) / 2, freedom / 2, max(1 - each.max(), 0)) * len(each)
                < FALSE_LEAD
            ):
                return True
            if (
                freedom
                and size < 255
                and special.chdtrc(whitener.shape[1] * freedom, self.count * np.square(whitener.T @ cross).sum())
                < FALSE_LEAD
            ):
                return True
        return False

    @cached_property
    def _atom_variances(self) -> FloatArray:
        return np.asarray(np.einsum("ij,ij->j", self.atoms.filters, self.covariance @ self.atoms.filters) + 1e-5)

    @cached_property
    def _whitener(self) -> FloatArray:
        variances, axes = np.linalg.eigh(self.covariance)
        return np.asarray(axes[:, variances > 1e-5] / np.sqrt(variances[variances > 1e-5]))


def _counts(labels: ByteArray) -> FloatArray:
    shape = (256,) * labels.shape[1]
    return (
        np.bincount(np.ravel_multi_index(tuple(labels.T), shape), minlength=np.prod(shape)).reshape(shape).astype(float)
    )


def _sizes(traces: float) -> list[int]:
    """The rungs that so many traces can support."""
    return [size for size in (RUNGS["weight"], RUNGS["bits"], RUNGS["values"]) if traces >= 4 * size]


def fit_labelled(profile: Profile, columns: list[int], most_dimensions: int) -> Component | None:
    """Choose the filters, the rung, the dimension and the sharpness on validation traces, then refit on all."""
    training, validation = profile.training_moments(columns), profile.validation

    def component(moments: ShareMoments, basis: FloatArray, size: int, dimensions: int) -> Component:
        fitted = strongest_dimensions(regress(moments.within(basis), size), dimensions)
        return _with_mask_prior(replace(fitted, projection=basis @ fitted.projection), moments)

    sizes = [size for size in RUNGS.values() if size == 1 or training.traces >= 4 * size * len(columns)]
    usual, widest = sizes[min(1, len(sizes) - 1)], min(most_dimensions, DIMENSIONS[-1])
    bases = _bases(profile.atoms, training)
    basis, _ = validation.best(((basis, component(training, basis, usual, widest)) for basis in bases), errors=0.5)
    size, _ = validation.best(
        (
            (size, component(training, basis, size, widest))
            for size in [usual, *(size for size in sizes if size != usual)]
        ),
        errors=0.5,
    )
    fitted = component(training, basis, size, widest)
    options = sorted(
        {min(count, fitted.tables.shape[2], widest) for count in DIMENSIONS}, key=lambda count: (count > 10, -count)
    )
    dimensions, _ = validation.best(((count, component(training, basis, size, count)) for count in options), errors=1)
    fitted = component(training, basis, size, dimensions)
    sharpness, gain = validation.sharpness(fitted)
    if not gain.beats(errors=-1):
        return None
    validation.accept(fitted.sharpened(sharpness))
    return component(profile.moments(columns), basis, size, dimensions).sharpened(sharpness)


def _bases(atoms: Atoms, moments: ShareMoments) -> Iterator[FloatArray]:
    """Few atoms, more atoms, and then matched filters over all samples."""
    crosses = [
        cross
        for size in _sizes(moments.traces)
        for sums, counts in zip(moments.sums, moments.margins(), strict=True)
        if (cross := whitened_cross(sums, counts, size)).size
    ]
    basis, most = np.zeros((len(atoms.covariance), 0)), int(np.clip(moments.traces // 20, 1, 40))
    for level in (0.1 / atoms.filters.shape[1], 3e-3):
        size = basis.shape[1]
        for cross in crosses:
            basis = atoms.pursue(basis, cross, level if cross.shape[1] <= 8 else level**2, most)
        if basis.shape[1] > size:
            yield basis
    if moments.traces > 2 * len(atoms.covariance):
        yield atoms.orthonormal(atoms.whitener())
    yield atoms.orthonormal(atoms.matched(np.concatenate(FEATURES[:, :1].T @ moments.sums).T) + 1e-9)


def _with_mask_prior(component: Component, moments: ShareMoments) -> Component:
    """Where masks are not uniform, one more dimension, in which u is 0, carries their log-prior."""
    counts = moments.margins()[0]
    if (
        len(component.tables) == 1
        or special.chdtrc(255, np.square(counts - counts.mean()).sum() / counts.mean()) > 1e-6
    ):
        return component
    prior = np.sqrt(-2 * np.log((counts + 0.01) / (counts.max() + 0.01)))
    tables = np.dstack([component.tables, np.array([prior, np.zeros(256)])])
    return Component(np.pad(component.projection, ((0, 0), (0, 1))), tables)
