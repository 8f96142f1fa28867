"""Sums of traces by class, for many variables at once."""

from collections.abc import Callable
from functools import cache

import numpy as np

from evelab.arrays import Array, spans
from evelab.leakage.flat import flatten
from evelab.parallel import thread_count, thread_map
from evelab.simd import REGISTER_BYTES, aligned_zeros, convert, kernel, load, prefetch, store, zeros

TILE_ROWS = 4096
"""With two registers of each row, a tile fills half of the usual second-level cache."""
REGISTER_ROWS = 128
"""So many bytes add up within int16."""
MOST_ROWS = 32768
"""So many 16-bit words add up within int32."""


def add_class_sums(block: Array, labels: Array, sums: Array) -> None:
    """sums[v, c, t] += Σ block[i, t] over the traces i with labels[i, v] == c.

    Labels past the last class of `sums` are left out. Each chunk of rows is sorted by class, so that a
    class adds up in registers while a tile of columns stays in the cache.
    """
    dtype, width = flatten(block[:1]).values.dtype, block.shape[1]
    lanes = max(2 * REGISTER_BYTES // dtype.itemsize, 32)
    if width < lanes:
        block = np.pad(block, ((0, 0), (0, lanes - width)))
    register, carry = (
        (np.float64, np.float64) if dtype.kind == "f" else (np.int16 if dtype.itemsize == 1 else np.int32, np.int32)
    )
    tiles = np.arange(0, width, lanes)
    for rows in spans(len(block), MOST_ROWS if dtype.itemsize == 2 else 8 * MOST_ROWS):
        order, ends = _sort_by_class(np.ascontiguousarray(labels[rows].T, np.uint16), sums.shape[1])
        arguments = (*flatten(block[rows]), order, ends, np.empty(0, register), np.empty(0, carry))
        thread_map(
            lambda mine, arguments=arguments: _tile_kernel(lanes)(*arguments, mine, sums.reshape(-1, width)),  # type: ignore[misc]
            np.array_split(tiles, min(thread_count(), len(tiles))),
        )


@kernel
def _sort_by_class(labels: Array, classes: int) -> tuple[Array, Array]:
    """For each variable and chunk, the chunk's rows ordered by class, and where each class ends."""
    variables, traces = labels.shape
    chunk_count = (traces + TILE_ROWS - 1) // TILE_ROWS
    order = np.empty((chunk_count, variables, TILE_ROWS), np.uint16)
    ends = np.zeros((chunk_count, variables, classes + 2), np.int32)
    for chunk in range(chunk_count):
        for variable in range(variables):
            own, place = labels[variable, chunk * TILE_ROWS : (chunk + 1) * TILE_ROWS], ends[chunk, variable]
            for label in own:
                place[min(label, classes) + 1] += 1
            for label in range(classes):
                place[label + 1] += place[label]
            for row in range(len(own)):
                label = min(own[row], classes)
                order[chunk, variable, place[label]] = row
                place[label] += 1
    return order, ends


@cache
def _tile_kernel(lanes: int) -> Callable[..., None]:
    @kernel
    def add_tiles(
        values: Array, stride: int, order: Array, ends: Array, register: Array, carry: Array, tiles: Array, sums: Array
    ) -> None:
        chunk_count, variables, classes = ends.shape[0], ends.shape[1], ends.shape[2] - 2
        width = sums.shape[1]
        tile = aligned_zeros(TILE_ROWS * lanes, values)
        carried = aligned_zeros(len(sums) * lanes, carry)
        for first_column in tiles:
            # The last tile overlaps the one before it rather than run past the row.
            origin = max(min(first_column, width - lanes), 0)
            for chunk in range(chunk_count):
                for row in range(ends[chunk, 0, classes]):
                    at = (chunk * TILE_ROWS + row) * stride + origin
                    for line in (0, lanes // 2, lanes - 1):
                        prefetch(values, at + 24 * stride + line)
                    store(tile, row * lanes, load(values, at, lanes))
                for variable in range(variables):
                    rows, position = order[chunk, variable], 0
                    for label in range(classes):
                        end, slot = ends[chunk, variable, label], (variable * classes + label) * lanes
                        while position < end:
                            stop, partial = min(position + REGISTER_ROWS, end), zeros(register, lanes)
                            for index in range(position, stop):
                                partial += convert(load(tile, rows[np.uint32(index)] * lanes, lanes), register)
                            store(carried, slot, load(carried, slot, lanes) + convert(partial, carry))
                            position = stop
            for slot in range(len(sums)):
                source = carried[slot * lanes + first_column - origin : (slot + 1) * lanes]
                target = sums[slot, first_column : first_column + lanes]
                for column in range(len(target)):
                    target[column] += source[column]
                store(carried, slot * lanes, zeros(carry, lanes))

    return add_tiles


@kernel
def between_classes(sums: Array, counts: Array, mean: Array, first: int, out: Array) -> None:
    """out[t] = Σ_c (sums[c, first + t] − counts[c] · mean[t])² / counts[c]"""
    out[:] = 0
    for label in np.flatnonzero(counts):
        own, count = sums[label, first : first + len(out)], np.float64(counts[label])
        weight = 1 / count
        for t in range(len(out)):
            out[t] += (own[t] - count * mean[t]) ** 2 * weight


@kernel
def scaled_deviations(sums: Array, counts: Array, mean: Array, scale: Array, first: int, out: Array) -> None:
    """out[c, t] = (sums[c, first + t] − counts[c] · mean[t]) · scale[t]"""
    for label in range(len(counts)):
        own, count, row = sums[label, first : first + len(mean)], np.float64(counts[label]), out[label]
        for t in range(len(mean)):
            row[t] = (own[t] - count * mean[t]) * scale[t]
