"""Finding the few directions in which a trace leaks, among filters for pulses of every width and time."""

from functools import cached_property

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray
from evelab.core.whitening import whitener

PULSES = ((0.3, 1), (1.2, 2), (2.5, 3), (5.0, 6), (10.0, 12))
"""The deviation of each kind of Gaussian pulse, and the spacing of its centres, in samples."""
PRINCIPAL_COMPONENTS = 8
NEAR = 10
VARIANCE_FLOOR = 1e-5
"""Added to each standardised sample, since the covariance is summed in float32."""


class FilterBank:
    """Filters of unit variance: each pulse itself, and the filter matched to it under the traces' covariance."""

    def __init__(self, covariance: FloatArray, traces: int) -> None:
        self.traces = traces
        self.covariance = covariance + VARIANCE_FLOOR * np.eye(len(covariance))
        self._variances, self._axes = np.linalg.eigh(self.covariance)

    @cached_property
    def filters(self) -> FloatArray:
        """(samples, filters)"""
        time = np.arange(len(self.covariance))
        distances = np.hstack([(time[:, None] - time[::spacing]) / width for width, spacing in PULSES])
        pulses = np.where(np.abs(distances) < 3, np.exp(-0.5 * np.minimum(distances**2, 9)), 0)
        filters = np.hstack([pulses, self.matched(pulses), self._axes[:, -PRINCIPAL_COMPONENTS:]])
        return np.asarray(filters / np.sqrt(np.einsum("ij,ij->j", filters, self.covariance @ filters)))

    @cached_property
    def single_filters(self) -> FloatArray:
        return self.filters.astype(np.float32)

    def near(self, filters: FloatArray) -> Array:
        """Which filters lie within a few samples of where any of some filters' outputs shows most."""
        peaks = np.abs(self.covariance @ filters).argmax(axis=0)
        return np.asarray(np.abs(np.abs(self.filters).argmax(axis=0)[:, None] - peaks).min(axis=1) <= NEAR)

    def regularised_whitener(self) -> FloatArray:
        """Whitens all but the directions whose variance is too small to have been measured well."""
        return np.asarray(self._axes / np.sqrt(self._variances + 0.5 * len(self._axes) / self.traces))

    def principal_axes(self) -> FloatArray:
        """Orthonormal filters for every direction in which the samples vary."""
        varying = self._variances > 2 * VARIANCE_FLOOR
        varying[-1] = True
        return np.asarray(self._axes[:, varying] / np.sqrt(self._variances[varying]))

    def matched(self, patterns: FloatArray) -> FloatArray:
        """The filters that best pick each pattern out of the noise."""
        whitening = self.regularised_whitener() if self.traces >= 40 * len(self.covariance) else self._local_whitener
        return np.asarray(whitening @ (whitening.T @ patterns))

    @cached_property
    def _local_whitener(self) -> FloatArray:
        """Each sample less its regression on a few before it, which takes far fewer traces to measure."""
        samples = len(self.covariance)
        order = int(np.clip(self.traces // 150, 2, 48))
        padded = np.eye(samples + order)
        padded[order:, order:] = self.covariance + np.eye(samples) * order / self.traces
        near = np.arange(samples)[:, None] + np.arange(order + 1)
        weights = np.linalg.inv(padded[near[:, :, None], near[:, None]])[:, -1]
        banded = np.zeros((samples + order, samples))
        banded[near, np.arange(samples)[:, None]] = weights / np.sqrt(weights[:, -1:])
        return banded[order:]

    def orthonormal(self, filters: FloatArray) -> FloatArray:
        """Filters with the same span whose outputs are uncorrelated and of unit variance."""
        scaled = filters / np.sqrt(np.maximum(np.einsum("ij,ij->j", filters, self.covariance @ filters), 1e-300))
        return np.asarray(scaled @ whitener(scaled.T @ self.covariance @ scaled, 1e-6))

    def pursue(self, basis: FloatArray, cross: FloatArray, level: float | FloatArray, most: int) -> FloatArray:
        """Extend an orthonormal basis, greedily, by filters that predict some features significantly better.

        Args:
            cross: (samples, features) covariance with features that are uncorrelated and of unit variance.
            level: the chance that a filter which predicts nothing is taken; one for all, or one each.
        """
        filters = self.filters
        threshold = special.chdtri(cross.shape[1], level)
        through = self.covariance @ basis
        explained = basis.T @ cross
        variance = 1 - np.square(through.T @ filters).sum(axis=0)
        left = np.eye(cross.shape[1]) - explained.T @ explained
        unexplained = (cross - through @ explained) @ whitener(left, 1e-4, keep_all=True)
        residual = self.single_filters.T @ unexplained.astype(np.float32)
        for _ in range(most):
            shares = np.vecdot(residual, residual) / np.maximum(variance, 1e-3)
            # The basis holds the first already. The others are rounding, which a leak without noise magnifies.
            shares[(variance < 1e-3) | (shares > 2)] = 0
            shares = np.minimum(shares, 1 - 1e-4)
            excess = -(self.traces - basis.shape[1] - cross.shape[1] / 2 - 2) * np.log1p(-shares) - threshold
            best = int(excess.argmax())
            if excess[best] < 0:
                break
            share = float(shares[best])
            new = filters[:, best] - basis @ (basis.T @ (self.covariance @ filters[:, best]))
            norm = np.sqrt(new @ self.covariance @ new)
            basis = np.column_stack([basis, new / norm])
            step = (residual[best] / norm).astype(np.float32)
            overlap = (self.covariance @ basis[:, -1]) @ filters
            variance -= overlap**2
            residual -= np.outer(overlap.astype(np.float32), step)
            # Whiten the features again, so that gains are measured against what is still unexplained.
            residual += np.outer(residual @ step, step * ((1 - share) ** -0.5 - 1) / (step @ step))
        return basis
