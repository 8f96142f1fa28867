"""The Walsh–Hadamard transform, which turns a sum over all 256 XORs into one product."""

from evelab.core.arrays import FloatArray
from evelab.core.simd import kernel, load, store

LANES = 16
"""The rows' length must be a multiple of this."""


@kernel
def transform(rows: FloatArray) -> None:
    """rows[u] = Σ_c (−1)^popcount(u & c) · rows[c], in place, for 256 rows. Twice over, it multiplies by 256."""
    for step in (1, 4, 16, 64):
        span = step * rows.shape[1]
        for first in range(0, rows.size, 4 * span):
            for at in range(first, first + span, LANES):
                a = load(rows, at, LANES)
                b = load(rows, at + span, LANES)
                c = load(rows, at + 2 * span, LANES)
                d = load(rows, at + 3 * span, LANES)
                store(rows, at, (a + b) + (c + d))
                store(rows, at + span, (a - b) + (c - d))
                store(rows, at + 2 * span, (a + b) - (c + d))
                store(rows, at + 3 * span, (a - b) - (c - d))


@kernel
def add_scaled_rows(target: FloatArray, factors: FloatArray, rows: FloatArray) -> None:
    """target += factors[:, None] * rows"""
    for row, factor in enumerate(factors):
        for at in range(row * rows.shape[1], (row + 1) * rows.shape[1], LANES):
            store(target, at, load(target, at, LANES) + factor * load(rows, at, LANES))
