"""Sums of powers over chosen traces, in one sweep along each trace."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from evelab.core.arrays import Array, IndexArray, spans
from evelab.core.simd import REGISTER_BYTES, convert, kernel, load, prefetch, store, zeros
from evelab.statistics.kernels.flat import Flat, is_small_integer
from evelab.statistics.kernels.square_sums import add_square_sums

MOST_ROWS = 8192
"""So many squares of bytes fit in int32, and of differences of 16-bit words in float64."""
GROUP = 6
"""Rows that are added up in registers; so many fourth powers of bytes fit in int32."""


def fixed_pivot(dtype: np.dtype[Any], powers: int) -> int | None:
    """The middle of the type's range, where the sums are exact about it. Those of bytes then fit 32-bit integers."""
    is_exact = is_small_integer(dtype) and powers * dtype.itemsize <= 4
    return (np.iinfo(dtype).min + np.iinfo(dtype).max + 1) // 2 if is_exact else None


def add_power_sums(
    block: Flat, rows: IndexArray, ends: IndexArray, pivot: Array, totals: list[Array], by_part: Array
) -> None:
    """totals[k − 1] += Σ_rows (block − pivot)^k, for at most 6 totals.

    Also by_part[p] += Σ block over rows[ends[p − 1] : ends[p]], if it has such a row. The ends may lie outside `rows`.
    """
    powers = len(totals)
    if powers == 2 and is_small_integer(block.values.dtype) and len(pivot) * block.values.itemsize >= REGISTER_BYTES:
        add_square_sums(block, rows, ends, pivot, totals, by_part)
        return
    middle = fixed_pivot(block.values.dtype, powers) if block.values.itemsize == 1 else None
    centre = pivot.astype(np.int32 if middle is not None and pivot.min() == middle == pivot.max() else np.float64)
    lanes = REGISTER_BYTES // centre.itemsize * (2 if powers <= 4 else 1)
    add_parts = _sweep(powers, lanes, bool(centre.dtype.kind == "f" or middle))
    for batch in spans(len(rows), MOST_ROWS):
        sums = np.zeros((powers + 1, len(pivot)), centre.dtype if powers <= 2 else np.float64)
        add_parts(block.values, rows[batch] * block.stride, ends - batch.start, centre, sums.reshape(-1), by_part)
        for total, row in zip(totals, [sums[-1], *sums[1:-1]], strict=True):
            np.add(total, row.astype(total.dtype), out=total)


@cache
def _sweep(powers: int, lanes: int, moved: bool) -> Callable[..., None]:
    """Unless `moved`, the centre is 0, which saves a step."""
    full_group = GROUP if powers > 2 else 8

    @kernel
    def add_parts(
        values: Array, starts: IndexArray, ends: IndexArray, centre: Array, sums: Array, by_part: Array
    ) -> None:
        """`sums` has a row for each power. When a part ends, the first is moved to one more row after them."""
        width = len(centre)
        last = len(starts) - 1
        vector_width = width - width % lanes
        line = 64 // values.itemsize

        def add_rows(first: int, group: int) -> None:
            for t in range(0, vector_width, lanes):
                if t % line == 0:  # the next traces lie anywhere, so the processor cannot foresee them
                    for row in range(group):
                        prefetch(values, starts[np.uintp(min(first + full_group + row, last))] + t)
                s1 = s2 = s3 = s4 = s5 = s6 = zeros(centre, lanes)
                middle = load(centre, t, lanes)
                for row in range(group):
                    d = convert(load(values, starts[np.uintp(first + row)] + t, lanes), centre)
                    d = d - middle if moved else d
                    square = d * d
                    cube = square * d
                    s1 = s1 + d
                    s2 = s2 + square
                    s3 = s3 + cube
                    s4 = s4 + square * square
                    s5 = s5 + cube * square
                    s6 = s6 + cube * cube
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

        begin = 0
        current = sums[:width]
        finished = sums[powers * width :]
        for part in range(len(ends)):
            count = min(ends[part], len(starts)) - begin
            if count <= 0:
                continue
            spare = count % full_group
            if spare:
                add_rows(begin, spare)
            for first in range(begin + spare, begin + count, full_group):
                add_rows(first, full_group)
            if part < len(by_part):
                part_sums = by_part[part]
                for t in range(width):
                    part_sums[t] += part_sums.dtype.type(current[t] + count * centre[t])
            for t in range(width):
                finished[t] += current[t]
            current[:] = 0
            begin += count

    return add_parts
