"""Regression of traces on the values of one or two shares, with shrinkage."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from evelab.core.arrays import FloatArray
from evelab.core.bits import HADAMARD, HAMMING_WEIGHT
from evelab.core.whitening import whitener
from evelab.models.templates.component import Component
from evelab.statistics.uniformity import is_uniform

GROUP_ENDS = (1, 8, 9, 36, 255)
RUNGS = {"weight": 1, "bits": 8, "pairs": 36, "values": 255}
"""How many of FEATURES each rung of the ladder uses."""


def _features() -> FloatArray:
    """(256, 255) orthonormal: the weight, the bits' deviations from it, its square, pairs of bits, the rest."""
    first = HADAMARD[:, HAMMING_WEIGHT == 1]
    second = HADAMARD[:, HAMMING_WEIGHT == 2]
    columns = [first.sum(axis=1), first[:, 1:], second.sum(axis=1), second[:, 1:], HADAMARD[:, HAMMING_WEIGHT > 2]]
    return np.asarray(16 * np.linalg.qr(np.column_stack(columns))[0])


FEATURES = _features()


@dataclass(frozen=True)
class ShareMoments:
    """The moments of centred traces with one or two shares; labels may be soft."""

    covariance: FloatArray
    """(samples, samples)"""
    sums: FloatArray
    """(shares, 256, samples): the sum of the traces with each value."""
    counts: FloatArray
    """(256,) or (256, 256): how many traces have each value, or each pair of values."""

    @property
    def traces(self) -> float:
        return float(self.counts.sum())

    def margins(self) -> FloatArray:
        return (
            self.counts[None] if self.counts.ndim == 1 else np.array([self.counts.sum(axis=1), self.counts.sum(axis=0)])
        )

    def within(self, basis: FloatArray) -> "ShareMoments":
        return ShareMoments(basis.T @ self.covariance @ basis, self.sums @ basis, self.counts)


def feature_covariance(counts: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """The mean and covariance of the first `size` features of each share, side by side."""
    features = FEATURES[:, :size]
    weights = counts / counts.sum()
    margins = [weights] if counts.ndim == 1 else [weights.sum(axis=1), weights.sum(axis=0)]
    within = [features.T @ (features * margin[:, None]) for margin in margins]
    mean = np.concatenate([margin @ features for margin in margins])
    if counts.ndim == 1:
        return mean, within[0] - np.outer(mean, mean)
    mixed = features.T @ weights @ features
    return mean, np.block([[within[0], mixed], [mixed.T, within[1]]]) - np.outer(mean, mean)


def feature_whitener(counts: FloatArray, size: int) -> FloatArray:
    """(256, about `size`): features of a share, uncorrelated and of unit variance. Of a few, the weight is first."""
    if size == RUNGS["values"]:
        return np.asarray(np.diag(np.sqrt(counts.sum() / np.maximum(counts, 1e-9)))[:, counts > 0])
    if counts.sum() > 100 * size and is_uniform(counts):
        return FEATURES[:, :size]
    covariance = feature_covariance(counts, size)[1]
    if covariance[0, 0] < 1e-9:
        return np.asarray(FEATURES[:, :size] @ whitener(covariance, 1e-9))
    slopes = covariance[0, 1:] / covariance[0, 0]
    others = FEATURES[:, 1:size] - FEATURES[:, :1] * slopes
    others = others @ whitener(covariance[1:, 1:] - np.outer(slopes, covariance[0, 1:]), 1e-9)
    return np.hstack([FEATURES[:, :1] / covariance[0, 0] ** 0.5, others])


def noise_whitener(noise: FloatArray) -> FloatArray:
    try:
        lower = np.linalg.cholesky(noise + 1e-5 * np.eye(len(noise)))
    except np.linalg.LinAlgError:  # without noise, rounding can leave a negative variance
        return whitener(noise, 1e-5, keep_all=True)
    return np.asarray(lapack.dtrtri(lower, lower=True)[0].T)


def regress(moments: ShareMoments, size: int) -> Component:
    """Least squares on the first `size` features, with each group of coefficients shrunk by its own noise."""
    traces = moments.traces
    dimensions = len(moments.covariance)
    mean, gram = feature_covariance(moments.counts, size)
    # Where some values never occur, the least error in the traces' mean would throw their means far out.
    cross = np.concatenate(FEATURES[:, :size].T @ moments.sums) - np.outer(mean, moments.sums[0].sum(axis=0))
    cross /= traces
    coefficients = np.linalg.solve(gram + np.eye(len(gram)) * 0.01 / traces, cross)
    noise = moments.covariance - cross.T @ coefficients
    projection = noise_whitener(noise * traces / max(traces - len(gram) - dimensions, 1))
    by_share = (coefficients @ projection).reshape(-1, size, dimensions) * traces**0.5
    shrunk = np.array([_shrunk(share) for share in by_share]) / traces**0.5
    if len(gram) < dimensions:  # the tables span no more directions than there are coefficients
        span = np.linalg.qr(np.concatenate(shrunk).T)[0]
        projection = projection @ span
        shrunk = shrunk @ span
    return Component(projection, (FEATURES[:, :size] - mean.reshape(-1, 1, size)) @ shrunk)


def _shrunk(coefficients: FloatArray) -> FloatArray:
    """Shrink coefficients whose noise has unit variance.

    Most of a device's leakage lies along the direction in which the weight leaks, so that part of each
    group is judged apart from the rest.
    """
    direction = coefficients[:1] / (np.linalg.norm(coefficients[0]) or 1)
    groups = [_denoised(coefficients[:1])]
    for start, end in pairwise(end for end in GROUP_ENDS if end <= len(coefficients)):
        along = coefficients[start:end] @ direction.T
        groups.append(_denoised(along) @ direction + _denoised(coefficients[start:end] - along @ direction))
    return np.concatenate(groups)


def _denoised(matrix: FloatArray) -> FloatArray:
    """Gavish and Donoho's shrinkage of singular values, which is optimal for a low rank in white noise."""
    small, large = sorted(matrix.shape)
    energy = np.vdot(matrix, matrix)
    if energy <= (small**0.5 + large**0.5) ** 2:  # no singular value can pass
        return np.zeros_like(matrix)
    if small == 1:
        return np.asarray(matrix * abs((energy - 1 - large) ** 2 - 4 * large) ** 0.5 / energy)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    kept = np.square(values**2 - small - large) - 4 * small * large
    values = np.where(values > small**0.5 + large**0.5, np.sqrt(np.abs(kept)) / np.maximum(values, 1), 0)
    return np.asarray((left * values) @ right)


def strongest_dimensions(component: Component, most: int) -> Component:
    """The component within the directions in which its tables vary most."""
    centred = component.tables - component.tables.mean(axis=1, keepdims=True)
    _, values, axes = np.linalg.svd(np.concatenate(centred), full_matrices=False)
    kept = axes[: int(np.clip(np.count_nonzero(values > 0.05), 1, most))].T
    return Component(component.projection @ kept, component.tables @ kept)
