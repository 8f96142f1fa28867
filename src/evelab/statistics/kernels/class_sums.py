"""Sums of traces by class, for many variables at once."""

import operator
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from evelab.core.arrays import Array, spans
from evelab.core.parallel import thread_count, thread_map
from evelab.core.simd import (
    REGISTER_BYTES,
    aligned_zeros,
    convert,
    fetch_add,
    interleave,
    kernel,
    load,
    prefetch,
    reinterpret,
    shift_right,
    store,
    zeros,
)
from evelab.statistics.kernels.class_plan import CHUNK_ROWS, GROUP, Plan, plan_groups
from evelab.statistics.kernels.flat import flatten

ROW_BYTES = 2 * REGISTER_BYTES
ROW_STEP = 8
"""The plan counts places in a tile in steps of so many bytes, by which an x86 address can multiply for free."""
MOST_LABELS = 1 << 23
"""In one plan."""


def add_class_sums(block: Array, labels: Array, sums: Array) -> None:
    """sums[v, c, t] += Σ block[i, t] over the traces i with labels[i, v] == c.

    Labels past the last class of `sums` are left out. A tile of a few columns and a chunk of rows stays in
    the cache, while every variable gathers its classes from it.
    """
    dtype = flatten(block[:1]).values.dtype
    width = block.shape[1]
    lanes = ROW_BYTES // dtype.itemsize
    whole = dtype.kind != "f"
    if width < lanes:
        block = np.pad(block, ((0, 0), (0, lanes - width)))
    add_tiles = _tile_kernel(dtype.itemsize, whole)
    like = np.empty(0, f"u{2 * dtype.itemsize}" if whole else float)
    offset, slot_rows = (-np.iinfo(dtype).min, 256**dtype.itemsize) if whole else (0, MOST_LABELS)
    for rows in spans(len(block), max(MOST_LABELS // labels.shape[1], CHUNK_ROWS)):
        by_variable = np.ascontiguousarray(labels[rows].T, np.uint16)
        plan = plan_groups(by_variable, sums.shape[1], slot_rows, ROW_BYTES // ROW_STEP)
        values, stride = flatten(block[rows])
        samples = values.view(f"u{dtype.itemsize}") if whole else values
        taken = np.zeros(1, np.int64)
        work = partial(add_tiles, samples, stride, offset, plan, like, taken, sums.reshape(-1, width))
        thread_map(operator.call, [work] * min(thread_count(), -(-width // lanes)))


@cache
def _tile_kernel(itemsize: int, whole: bool) -> Callable[..., None]:
    """Whole samples are made unsigned, and then added two to a word, without being widened.

    One sum takes the words as they are, and wraps around; another takes their upper halves. The difference
    gives the sum of the lower halves, as long as that fits in a word.
    """
    lanes = ROW_BYTES // itemsize
    step = ROW_STEP // itemsize
    bits = 8 * itemsize
    half = lanes // 2

    @kernel
    def add_tiles(values: Array, stride: int, offset: int, plan: Plan, like: Array, taken: Array, sums: Array) -> None:
        """`like` has the type of the running sums, and `taken` counts the columns that any thread has begun."""
        traces, rows, slots, starts, targets, sizes = plan
        width = sums.shape[1]
        flat_sums = sums.reshape(-1)
        tile = aligned_zeros((CHUNK_ROWS + 1) * lanes, values)
        carried = aligned_zeros(len(targets) * lanes, like)
        finished = aligned_zeros(lanes, sums)
        while True:
            first_column = fetch_add(taken, 0, lanes)
            if first_column >= width:
                return
            # The last tile overlaps the one before it rather than run past the row.
            origin = max(min(first_column, width - lanes), 0)
            for chunk in range(len(starts) - 1):
                for row in range(min(CHUNK_ROWS, traces - chunk * CHUNK_ROWS)):
                    at = (chunk * CHUNK_ROWS + row) * stride + origin
                    for line in (0, half, lanes - 1):
                        prefetch(values, at + 16 * stride + line)
                    store(tile, row * lanes, load(values, at, lanes) + offset)
                ahead = (chunk + 1) * CHUNK_ROWS * stride + origin + lanes - 1
                last_ahead = ahead + CHUNK_ROWS * stride
                for group in range(np.uintp(starts[chunk]), np.uintp(starts[chunk + 1])):
                    if ahead < last_ahead:  # memory would otherwise be idle until the next chunk is copied
                        prefetch(values, ahead)
                        ahead += stride
                    slot = slots[group] * lanes
                    first = group * np.uintp(GROUP)
                    if whole:
                        both = load(carried, slot, half)
                        upper = load(carried, slot + half, half)
                        for index in range(GROUP):
                            words = reinterpret(load(tile, rows[first + np.uintp(index)] * step, lanes), like)
                            both = both + words
                            upper = upper + shift_right(words, bits)
                        store(carried, slot, both)
                        store(carried, slot + half, upper)
                    else:
                        terms = zeros(like, lanes)
                        for index in range(GROUP):
                            terms += convert(load(tile, rows[first + np.uintp(index)] * step, lanes), like)
                        store(carried, slot, load(carried, slot, lanes) + terms)
            for slot in range(len(targets)):
                for line in range(0, lanes + 1, 64 // sums.itemsize):
                    prefetch(flat_sums, targets[min(slot + 8, len(targets) - 1)] * width + origin + line)
                if whole:
                    both = load(carried, slot * lanes, half)
                    upper = load(carried, slot * lanes + half, half)
                    added = convert(interleave(both - upper * (1 << bits), upper), sums) - offset * sizes[slot]
                else:
                    added = load(carried, slot * lanes, lanes)
                store(carried, slot * lanes, zeros(like, lanes))
                at = targets[slot] * width + origin
                if first_column + lanes <= width:
                    store(flat_sums, at, load(flat_sums, at, lanes) + added)
                else:
                    store(finished, 0, added)
                    for column in range(first_column - origin, width - origin):
                        flat_sums[at + column] += finished[column]

    return add_tiles
