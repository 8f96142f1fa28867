"""Exact sums of 8- or 16-bit samples and of their squares, in one sweep along each trace."""

from collections.abc import Callable
from functools import cache

import numpy as np

from evelab.core.arrays import Array, IndexArray
from evelab.core.simd import (
    REGISTER_BYTES,
    aligned_array,
    convert,
    interleave,
    kernel,
    load,
    prefetch,
    reinterpret,
    shift_left,
    shift_right,
    store,
    zeros,
)
from evelab.statistics.kernels.flat import Flat
from evelab.statistics.kernels.halves import Halves, separated

GROUP = 4 if REGISTER_BYTES == 64 else 8
"""Rows that are added up in registers. Wide registers wait for memory, which serves fewer rows at a time better."""
RUNNING_SUMS = 6
"""Two each, for the samples and for the squares of the lower and of the upper halves."""


def add_square_sums(
    block: Flat, rows: IndexArray, ends: IndexArray, pivot: Array, totals: list[Array], by_part: Array
) -> None:
    """As `add_power_sums`, for two totals and traces that fill a register."""
    halves = Halves.of(block.values.dtype)
    lowest = np.iinfo(block.values.dtype).min
    lanes = REGISTER_BYTES // halves.half.itemsize
    carried = aligned_array((-(-len(pivot) // lanes) * RUNNING_SUMS * lanes // 2,), halves.word)
    unsigned = np.zeros((4, len(pivot)), np.int64)
    add_parts = _sweep(halves.half.itemsize)
    add_parts(block.values.view(halves.half), rows * block.stride, ends, lowest, carried, unsigned, by_part)
    shift = lowest - pivot
    totals[0] += unsigned[0] + len(rows) * shift
    totals[1] += unsigned[1] + shift * (2 * unsigned[0] + len(rows) * shift)


@cache
def _sweep(itemsize: int) -> Callable[..., None]:
    lanes = REGISTER_BYTES // itemsize
    half = lanes // 2
    bits = 8 * itemsize

    @kernel
    def add_parts(
        values: Array, starts: IndexArray, ends: IndexArray, lowest: int, carried: Array, sums: Array, by_part: Array
    ) -> None:
        """`sums` has a row for the samples and one for their squares, and two more for those of the latest rows."""
        width = sums.shape[1]
        last = len(starts) - 1
        begin = 0
        for part in range(len(ends)):
            while begin < min(ends[part], len(starts)):
                end = min(ends[part], len(starts), begin + (1 << bits))
                for first in range(begin, end, GROUP):
                    for column in range(0, width, lanes):
                        # The last register overlaps the one before it rather than run past the row.
                        origin = min(column, width - lanes)
                        at = column * (RUNNING_SUMS // 2)
                        both = load(carried, at, half)
                        upper = load(carried, at + half, half)
                        even = load(carried, at + 2 * half, half)
                        even_upper = load(carried, at + 3 * half, half)
                        odd = load(carried, at + 4 * half, half)
                        odd_upper = load(carried, at + 5 * half, half)
                        for row in range(first, min(first + GROUP, end)):
                            # The next traces lie anywhere, so the processor cannot foresee them.
                            prefetch(values, starts[np.uintp(min(row + GROUP, last))] + origin)
                            words = reinterpret(load(values, starts[np.uintp(row)] + origin, lanes) - lowest, carried)
                            low = words & ((1 << bits) - 1)
                            high = shift_right(words, bits)
                            both = both + words
                            upper = upper + high
                            even = even + low * low
                            even_upper = even_upper + shift_right(low * low, bits)
                            odd = odd + high * high
                            odd_upper = odd_upper + shift_right(high * high, bits)
                        store(carried, at, both)
                        store(carried, at + half, upper)
                        store(carried, at + 2 * half, even)
                        store(carried, at + 3 * half, even_upper)
                        store(carried, at + 4 * half, odd)
                        store(carried, at + 5 * half, odd_upper)
                for column in range(0, width, lanes):
                    origin = min(column, width - lanes)
                    at = column * (RUNNING_SUMS // 2)
                    plain = separated(load(carried, at, half), load(carried, at + half, half), bits, sums)
                    squares = interleave(load(carried, at + 2 * half, half), load(carried, at + 4 * half, half))
                    tops = interleave(load(carried, at + 3 * half, half), load(carried, at + 5 * half, half))
                    bottoms = convert(squares - shift_left(tops, bits), sums)
                    store(sums, 2 * width + origin, plain)
                    store(sums, 3 * width + origin, bottoms + shift_left(convert(tops, sums), bits))
                    for running in range(RUNNING_SUMS):
                        store(carried, at + running * half, zeros(carried, half))
                for t in range(width):
                    sums[0, t] += sums[2, t]
                    sums[1, t] += sums[3, t]
                if part < len(by_part):
                    for t in range(width):
                        by_part[part, t] += sums[2, t] + (end - begin) * lowest
                begin = end

    return add_parts
