"""Making correlated values uncorrelated and of unit variance."""

import numpy as np

from evelab.core.arrays import FloatArray


def whitener(covariance: FloatArray, smallest: float, *, keep_all: bool = False) -> FloatArray:
    """(values, directions) W with Wᵀ · covariance · W = I.

    Directions with a variance up to `smallest` are left out or, with `keep_all`, scaled as if they had that.
    """
    variances, axes = np.linalg.eigh(covariance)
    kept = (variances > smallest) | keep_all
    return np.asarray(axes[:, kept] / np.sqrt(np.maximum(variances[kept], smallest)))


def orthonormal(columns: FloatArray) -> FloatArray:
    """An orthonormal basis for the span of columns whose entries are of about unit size."""
    return np.asarray(columns @ whitener(columns.T @ columns, 1e-9 * len(columns)))
