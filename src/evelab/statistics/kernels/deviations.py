"""How far the sums of the classes lie from what the mean of all traces predicts."""

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import kernel


@kernel
def between_classes(sums: Array, counts: Array, mean: Array, first: int, out: Array) -> None:
    """out[t] = Σ_c (sums[c, first + t] − counts[c] · mean[t])² / counts[c]"""
    out[:] = 0
    for label in np.flatnonzero(counts):
        class_sums = sums[label, first : first + len(out)]
        count = np.float64(counts[label])
        weight = 1 / count
        for t in range(len(out)):
            out[t] += (class_sums[t] - count * mean[t]) ** 2 * weight


@kernel
def scaled_deviations(sums: Array, counts: Array, mean: Array, scale: Array, first: int, out: Array) -> None:
    """out[c, t] = (sums[c, first + t] − counts[c] · mean[t]) · scale[t]"""
    for label in range(len(counts)):
        class_sums = sums[label, first : first + len(mean)]
        count = np.float64(counts[label])
        row = out[label]
        for t in range(len(mean)):
            row[t] = (class_sums[t] - count * mean[t]) * scale[t]
