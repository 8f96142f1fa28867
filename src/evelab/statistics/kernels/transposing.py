"""A block of bytes with one row for each column, as sums along the traces need it."""

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import REGISTER_BYTES, aligned_array, interleave, kernel, load, prefetch, store
from evelab.statistics.kernels.flat import flatten

SIDE = 16


def padded(length: int) -> int:
    """To whole registers."""
    return length + -length % REGISTER_BYTES


def transposed(block: Array) -> Array:
    """(columns, padded rows) of (rows, columns) int8. The padding is zero."""
    rows, columns = block.shape
    result = aligned_array((columns, padded(rows)), np.int8)
    if min(rows, columns) < SIDE:
        result[:, :rows] = block.T
    else:
        _transpose(*flatten(block), rows, result)
    return result


@kernel
def _transpose(values: Array, stride: int, rows: int, result: Array) -> None:
    """Four perfect shuffles turn a square over. The last squares overlap those before them."""
    columns, length = result.shape
    target = result.reshape(-1)
    size = SIDE * SIDE
    squares = np.empty(4 * size, np.int8)
    for row_start in range(0, rows, 4 * SIDE):
        for column_start in range(0, columns, SIDE):
            column = min(column_start, columns - SIDE)
            for square_start in range(row_start, min(row_start + 4 * SIDE, rows), SIDE):
                row = min(square_start, rows - SIDE)
                for line in range(SIDE // 2):
                    at = (row + line) * stride + column
                    prefetch(values, at + 4 * SIDE * stride)
                    prefetch(values, at + (4 * SIDE + SIDE // 2) * stride)
                    below = load(values, at + SIDE // 2 * stride, SIDE)
                    store(squares, 2 * SIDE * line, interleave(load(values, at, SIDE), below))
                for first in range(0, 3 * size, size):
                    for line in range(SIDE // 2):
                        at = first + SIDE * line
                        mixed = interleave(load(squares, at, SIDE), load(squares, at + size // 2, SIDE))
                        store(squares, first + size + 2 * SIDE * line, mixed)
                for line in range(SIDE):
                    store(target, (column + line) * length + row, load(squares, 3 * size + SIDE * line, SIDE))
