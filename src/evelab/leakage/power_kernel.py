"""Sums of powers over chosen traces, in one sweep along each trace."""

import numpy as np

from evelab.arrays import Array, IndexArray
from evelab.leakage.flat import Flat
from evelab.simd import Vector, convert, helper, kernel, load, prefetch, store

LANES = 16
MOST_ROWS = 8192
"""So many squares of a difference of two bytes fit in int32, and of two 16-bit words in float64."""


def power_sums(block: Flat, rows: IndexArray, pivot: Array, powers: int) -> Array:
    """sums[k - 1, t] = Σ_{i in rows} (block[i, t] − pivot[t])^k for k = 1 … powers."""
    arithmetic = np.int32 if block.values.itemsize == 1 and powers <= 2 else np.float64
    sums = np.zeros((powers, len(pivot)), arithmetic)
    _add_powers(block.values, rows * block.stride, pivot.astype(arithmetic), powers, sums.reshape(-1))
    return sums


@helper
def _deviation(values: Array, at: int, centre: Vector, like: Array) -> Vector:
    return convert(load(values, at, LANES), like) - centre


@kernel
def _add_powers(values: Array, starts: IndexArray, pivot: Array, powers: int, sums: Array) -> None:
    width, last = len(pivot), len(starts) - 1
    vector_width, grouped = width - width % LANES, len(starts) - len(starts) % 4
    for row in range(0, grouped, 4):
        s0, s1, s2, s3 = starts[row], starts[row + 1], starts[row + 2], starts[row + 3]
        for t in range(0, vector_width, LANES):
            # The next four traces lie anywhere, so the processor cannot foresee them.
            prefetch(values, starts[min(row + 4 + (t // LANES & 3), last)] + t)
            centre = load(pivot, t, LANES)
            p0 = d0 = _deviation(values, s0 + t, centre, sums)
            p1 = d1 = _deviation(values, s1 + t, centre, sums)
            p2 = d2 = _deviation(values, s2 + t, centre, sums)
            p3 = d3 = _deviation(values, s3 + t, centre, sums)
            store(sums, t, load(sums, t, LANES) + ((p0 + p1) + (p2 + p3)))
            for power in range(1, powers):
                p0, p1, p2, p3 = p0 * d0, p1 * d1, p2 * d2, p3 * d3
                at = power * width + t
                store(sums, at, load(sums, at, LANES) + ((p0 + p1) + (p2 + p3)))
    for row in range(grouped, len(starts)):
        for t in range(0, vector_width, LANES):
            term = deviation = _deviation(values, starts[row] + t, load(pivot, t, LANES), sums)
            for power in range(powers):
                store(sums, power * width + t, load(sums, power * width + t, LANES) + term)
                term = term * deviation
    for start in starts:
        for t in range(vector_width, width):
            product = difference = values[start + t] - pivot[t]
            for power in range(powers):
                sums[power * width + t] += product
                product *= difference
