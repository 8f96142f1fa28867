"""Sums of powers over chosen traces, in one sweep along each trace."""

from collections.abc import Callable
from functools import cache

import numpy as np

from evelab.arrays import Array, IndexArray
from evelab.leakage.flat import Flat
from evelab.simd import REGISTER_BYTES, convert, kernel, load, prefetch, store, zeros

MOST_ROWS = 8192
"""So many squares of bytes fit in int32, and of differences of 16-bit words in float64."""
GROUP = 6
"""Rows that are added up in registers; so many fourth powers of bytes fit in int32."""


def byte_pivot(dtype: np.dtype[np.generic], powers: int) -> int | None:
    """The middle of a byte type's range, about which low powers can be summed in 32-bit integers."""
    return None if dtype.itemsize > 1 or powers > 4 else 128 * (dtype.kind == "u")


def add_power_sums(
    block: Flat, parts: list[tuple[int, IndexArray]], pivot: Array, totals: list[Array], by_part: Array
) -> None:
    """For each (index, rows), with at most MOST_ROWS rows and at most 6 totals:

    totals[k − 1] += Σ_rows (block − pivot)^k, and, if there is such a row, by_part[index] += Σ_rows block.
    """
    powers = len(totals)
    middle = byte_pivot(block.values.dtype, powers)
    centre = pivot.astype(np.int32 if middle is not None and pivot.min() == middle == pivot.max() else np.float64)
    sums = np.zeros((powers, len(pivot)), centre.dtype if powers <= 2 else np.float64)
    lanes = REGISTER_BYTES // centre.itemsize * (2 if powers <= 4 else 1)
    group = GROUP if powers > 2 else 8
    moved, flat = bool(centre.dtype.kind == "f" or middle), sums.reshape(-1)
    grouped, singly = (_sweep(powers, lanes, size, moved) for size in (group, 1))
    for index, rows in parts:
        starts, spare = rows * block.stride, len(rows) % group
        singly(block.values, starts[:spare], centre, flat)
        grouped(block.values, starts[spare:], centre, flat)
        if index < len(by_part):
            _add_row(by_part[index], sums[0], len(rows), pivot)
        for total, row in zip(totals, sums, strict=True):
            _add_row(total, row, 0, pivot)
        sums.fill(0)


@kernel
def _add_row(total: Array, row: Array, count: int, pivot: Array) -> None:
    for t in range(len(total)):
        total[t] += total.dtype.type(row[t]) + count * pivot[t]


@cache
def _sweep(powers: int, lanes: int, group: int, moved: bool) -> Callable[..., None]:
    """A kernel for a number of rows that `group` divides. Unless `moved`, the centre is 0, which saves a step."""

    @kernel
    def add_powers(values: Array, starts: IndexArray, centre: Array, sums: Array) -> None:
        width, last = len(centre), len(starts) - 1
        vector_width, line = width - width % lanes, 64 // values.itemsize
        for first in range(0, len(starts), group):
            for t in range(0, vector_width, lanes):
                if t % line == 0:  # the next traces lie anywhere, so the processor cannot foresee them
                    for row in range(group):
                        prefetch(values, starts[np.uintp(min(first + group + row, last))] + t)
                s1 = s2 = s3 = s4 = s5 = s6 = zeros(centre, lanes)
                middle = load(centre, t, lanes)
                for row in range(group):
                    d = convert(load(values, starts[np.uintp(first + row)] + t, lanes), centre)
                    d = d - middle if moved else d
                    square = d * d
                    cube = square * d
                    s1, s2, s3, s4 = s1 + d, s2 + square, s3 + cube, s4 + square * square
                    s5, s6 = s5 + cube * square, s6 + cube * cube
                # The compiler unrolls this, and drops the powers that are not asked for.
                for power, terms in enumerate((s1, s2, s3, s4, s5, s6)):
                    if power < powers:
                        at = power * width + t
                        store(sums, at, load(sums, at, lanes) + convert(terms, sums))
            for start in starts[first : first + group]:
                for t in range(vector_width, width):
                    product = difference = values[start + t] - centre[t]
                    for power in range(powers):
                        sums[power * width + t] += product
                        product *= difference

    return add_powers
