"""Sums of traces by class, for many variables at once."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array, spans
from evelab.core.parallel import thread_count, thread_map
from evelab.core.simd import (
    REGISTER_BYTES,
    aligned_array,
    convert,
    fetch_add,
    kernel,
    load,
    prefetch,
    reinterpret,
    shift_right,
    store,
    zeros,
)
from evelab.statistics.kernels.class_plan import CHUNK_ROWS, GROUP, Plan, plan_groups
from evelab.statistics.kernels.flat import flatten, kernel_type, middle_row
from evelab.statistics.kernels.halves import Halves, separated

ROW_BYTES = 2 * REGISTER_BYTES
ROW_STEP = 8
"""The plan counts places in a tile in steps of so many bytes, by which an x86 address can multiply for free."""
MOST_LABELS = 1 << 23
"""In one plan."""
PANEL_TILES = 8
"""Neighbouring tiles share cache lines, of the traces and of the sums, so one thread takes several."""
PANEL_BYTES = 8 << 20
"""The most for a panel's running sums."""
ROWS_AHEAD = 32
FLOAT_ROWS = 512
"""So many floats are summed in their own precision, and then in float64."""
SHRINK = 1 / (4 * FLOAT_ROWS)
"""Floats are scaled by this power of two, so that those sums cannot overflow."""


class Totals(NamedTuple):
    """Σ (block − pivot) and Σ (block − pivot)² over all rows, in int64 or float64."""

    pivot: Array
    sums: list[Array]


class _Scratch(NamedTuple):
    """Of one thread."""

    tile: Array
    carried: Array
    """The running sums of each tile of a panel."""
    finished: Array
    """One slot's sums over a panel."""


def add_class_sums(block: Array, labels: Array, sums: Array) -> None:
    """sums[v, c, t] += Σ block[i, t] over the traces i with labels[i, v] == c.

    Labels past the last class of `sums` are left out. A tile of a few columns and a chunk of rows stays in
    the cache, while every variable gathers its classes from it.
    """
    _add(block, labels, sums, with_totals=False)


def add_class_sums_with_totals(block: Array, labels: Array, sums: Array) -> Totals:
    """`add_class_sums`, which takes the totals while it waits for the traces."""
    return _add(block, labels, sums, with_totals=True)


def _add(block: Array, labels: Array, sums: Array, *, with_totals: bool) -> Totals:
    dtype = kernel_type(block.dtype)
    width = block.shape[1]
    lanes = ROW_BYTES // dtype.itemsize
    if width < lanes:
        block = np.pad(block, ((0, 0), (0, lanes - width)))
    whole = dtype.kind != "f"
    pivot = np.full(block.shape[1], np.iinfo(dtype).min, dtype) if whole else middle_row(block).astype(dtype)
    totals = np.zeros((2, len(pivot)), np.int64 if whole else np.float64)
    for rows in spans(len(block), max(MOST_LABELS // labels.shape[1], CHUNK_ROWS)):
        chunks = -(-(rows.stop - rows.start) // CHUNK_ROWS) if with_totals else 0
        # A chunk's sums of whole squares are exact in these types.
        powers = np.empty((chunks, *totals.shape), np.int32 if dtype.itemsize == 1 else np.float64)
        _add_planned(block[rows], labels[rows], pivot, powers, sums)
        totals += powers.astype(totals.dtype).sum(axis=0)
    return Totals(pivot[:width].astype(totals.dtype), list(totals[:, :width]))


def _add_planned(block: Array, labels: Array, pivot: Array, powers: Array, sums: Array) -> None:
    values, stride = flatten(block)
    whole = values.dtype.kind != "f"
    sample, running, slot_rows = Halves.of(values.dtype) if whole else (values.dtype, values.dtype, FLOAT_ROWS)
    plan = plan_groups(labels, sums.shape[1], slot_rows, ROW_BYTES // ROW_STEP)
    lanes = ROW_BYTES // sample.itemsize
    tiles = -(-len(pivot) // lanes)
    threads = min(thread_count(), tiles)
    tile_sums = len(plan.sizes) * lanes
    most_tiles = int(np.clip(PANEL_BYTES // (tile_sums * running.itemsize), 1, PANEL_TILES))
    turns = -(-tiles // (threads * most_tiles))
    panel = -(-tiles // (threads * turns))
    add_panels = _panel_kernel(sample.itemsize, whole)
    source = (values.view(sample), stride, len(block), pivot.view(sample), pivot.astype(sums.dtype))
    taken = np.zeros(1, np.int64)

    def work(_: int) -> None:
        scratch = _Scratch(
            aligned_array(((CHUNK_ROWS + 1) * lanes,), sample),
            aligned_array((panel * tile_sums,), running),
            np.empty(panel * lanes, sums.dtype),
        )
        add_panels(*source, plan, scratch, taken, powers, sums.reshape(-1, sums.shape[2]))

    thread_map(work, range(threads))


@cache
def _panel_kernel(itemsize: int, whole: bool) -> Callable[..., None]:
    """Whole samples are added as `Halves`."""
    lanes = ROW_BYTES // itemsize
    step = ROW_STEP // itemsize
    bits = 8 * itemsize
    half = lanes // 2

    @kernel
    def add_panels(
        values: Array,
        stride: int,
        traces: int,
        pivot: Array,
        wide_pivot: Array,
        plan: Plan,
        scratch: _Scratch,
        taken: Array,
        powers: Array,
        sums: Array,
    ) -> None:
        """`taken` counts the columns that any thread has begun. `powers` is empty, or gets each chunk's totals."""
        rows, slots, groups, sizes, targets = plan
        tile, carried, finished = scratch
        width = sums.shape[1]
        chunks, bundles = groups.shape
        # The last tile overlaps the one before it rather than run past the row.
        last_origin = len(pivot) - lanes

        def copy_tile(chunk: int, origin: int) -> None:
            middle = load(pivot, origin, lanes)
            plain = squares = zeros(powers, lanes)
            for row in range(min(CHUNK_ROWS, traces - chunk * CHUNK_ROWS)):
                at = (chunk * CHUNK_ROWS + row) * stride + origin
                for line in range(0, lanes, 64 // itemsize):
                    prefetch(values, at + ROWS_AHEAD * stride + line)
                prefetch(values, at + ROWS_AHEAD * stride + lanes - 1)
                samples = load(values, at, lanes)
                store(tile, row * lanes, samples - middle if whole else samples * SHRINK - middle * SHRINK)
                if len(powers):
                    if whole:
                        distance = convert(samples - middle, powers)
                    else:
                        distance = convert(samples, powers) - convert(middle, powers)
                    plain = plain + distance
                    squares = squares + distance * distance
            if len(powers):
                store(powers, 2 * chunk * len(pivot) + origin, plain)
                store(powers, (2 * chunk + 1) * len(pivot) + origin, squares)

        def gather(chunk: int, first_sum: int) -> None:
            for bundle in range(bundles):
                own_rows = rows[chunk, bundle]
                for group in range(groups[chunk, bundle]):
                    at = first_sum + slots[chunk, bundle, np.uintp(group)] * lanes
                    first = group * GROUP
                    if whole:
                        both = load(carried, at, half)
                        upper = load(carried, at + half, half)
                        for index in range(GROUP):
                            words = reinterpret(load(tile, own_rows[np.uintp(first + index)] * step, lanes), carried)
                            both = both + words
                            upper = upper + shift_right(words, bits)
                        store(carried, at, both)
                        store(carried, at + half, upper)
                    else:
                        terms = load(tile, own_rows[np.uintp(first)] * step, lanes)
                        for index in range(1, GROUP):
                            terms = terms + load(tile, own_rows[np.uintp(first + index)] * step, lanes)
                        store(carried, at, load(carried, at, lanes) + terms)

        def finish(slot: int, first_column: int, columns: int) -> None:
            first_origin = min(first_column, last_origin)
            line = 64 // sums.itemsize
            for column in range(0, columns + line, line):
                prefetch(sums, targets[min(slot + 4, len(sizes) - 1), 0] * width + first_column + column)
            for column in range(0, columns, lanes):
                origin = min(first_column + column, last_origin)
                at = column * len(sizes) + slot * lanes
                if whole:
                    added = separated(load(carried, at, half), load(carried, at + half, half), bits, sums)
                else:
                    added = convert(load(carried, at, lanes), sums) * (1 / SHRINK)
                store(carried, at, zeros(carried, lanes))
                store(finished, origin - first_origin, added + load(wide_pivot, origin, lanes) * sizes[slot])
            for member in range(targets.shape[1]):
                target = targets[slot, member]
                for column in range(first_column, first_column + columns if target >= 0 else 0):
                    sums[np.uintp(target), np.uintp(column)] += finished[np.uintp(column - first_origin)]

        while True:
            first_column = fetch_add(taken, 0, len(finished))
            if first_column >= width:
                return
            columns = min(len(finished), width - first_column)
            for chunk in range(chunks):
                for column in range(0, columns, lanes):
                    origin = min(first_column + column, last_origin)
                    copy_tile(chunk, origin)
                    gather(chunk, column * len(sizes))
            for slot in range(len(sizes)):
                if sizes[slot]:
                    finish(slot, first_column, columns)

    return add_panels
