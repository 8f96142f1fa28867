"""Arithmetic on tiles: 64 examples by 16 units, a row for each example, at some place in a flat array.

A block is the 16 × 16 weights between two tiles. A plane is a run of tiles that hold one channel of a layer.
"""

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.simd import REGISTER_BYTES, helper, load, outer, store, zeros

EXAMPLES = 64
UNITS = 16
TILE = EXAMPLES * UNITS
BLOCK = UNITS * UNITS
STRIP = REGISTER_BYTES // 2
"""The lanes in two registers, which hide each other's latency."""
ROWS = REGISTER_BYTES // 8
"""The rows of a tile that eight registers hold."""
PANEL = ROWS * UNITS
NIBBLES = np.kron(np.eye(4), 2 * (np.arange(16)[:, None] >> np.arange(4) & 1) - 1).astype(np.float32).ravel()
"""A tile with a row for each value of each nibble of a word, which holds that nibble's bits as signs."""


@helper
def clear(work: FloatArray, target: int, size: int) -> None:
    for at in range(0, size, UNITS):
        store(work, target + at, zeros(work, UNITS))


@helper
def add_product(work: FloatArray, target: int, tiles: FloatArray, source: int, weights: FloatArray, block: int) -> None:
    """target += source @ block"""
    for row in range(0, TILE, PANEL):
        sums = load(work, target + row, PANEL)
        for unit in range(UNITS):
            sums += outer(tiles, source + row + unit, UNITS, ROWS, load(weights, block + unit * UNITS, UNITS))
        store(work, target + row, sums)


@helper
def add_transposed_product(
    sums: FloatArray, block: int, tiles: FloatArray, left: int, work: FloatArray, right: int, rows: int
) -> None:
    """block += leftᵀ @ right, over their first rows."""
    for unit in range(0, UNITS, ROWS):
        panel = load(sums, block + unit * UNITS, PANEL)
        for row in range(rows):
            panel += outer(tiles, left + row * UNITS + unit, 1, ROWS, load(work, right + row * UNITS, UNITS))
        store(sums, block + unit * UNITS, panel)


@helper
def _table_row(word: int, nibble: int) -> int:
    return (16 * nibble + (word >> 4 * nibble & 15)) * UNITS


@helper
def look_up(
    work: FloatArray, target: int, plane: int, words: Array, biases: FloatArray, half: int, tables: FloatArray
) -> None:
    """A tile in each of two planes = biases + Σ (the bits of a word, as signs) @ block.

    `tables` holds `NIBBLES @ block` for each word and plane, so four additions do for sixteen multiplications.
    """
    even_bias = load(biases, 0, UNITS)
    odd_bias = load(biases, half, UNITS)
    for example in range(EXAMPLES):
        even = even_bias
        odd = odd_bias
        for word in range(len(words)):
            bits = words[word, example]
            for nibble in range(4):
                at = 2 * word * TILE + _table_row(bits, nibble)
                even = even + load(tables, at, UNITS)
                odd = odd + load(tables, at + TILE, UNITS)
        store(work, target + example * UNITS, even)
        store(work, target + plane + example * UNITS, odd)


@helper
def look_up_back(
    work: FloatArray, source: int, plane: int, words: Array, biases: FloatArray, half: int, tables: FloatArray
) -> None:
    """The transpose of `look_up`: add the two tiles' rows to the biases and tables that they were taken from."""
    even_bias = load(biases, 0, UNITS)
    odd_bias = load(biases, half, UNITS)
    for example in range(EXAMPLES):
        even = load(work, source + example * UNITS, UNITS)
        odd = load(work, source + plane + example * UNITS, UNITS)
        even_bias = even_bias + even
        odd_bias = odd_bias + odd
        for word in range(len(words)):
            bits = words[word, example]
            for nibble in range(4):
                at = 2 * word * TILE + _table_row(bits, nibble)
                store(tables, at, load(tables, at, UNITS) + even)
                store(tables, at + TILE, load(tables, at + TILE, UNITS) + odd)
    store(biases, 0, even_bias)
    store(biases, half, odd_bias)


@helper
def add_plane(work: FloatArray, target: int, source: int, plane: int) -> None:
    for at in range(0, plane, STRIP):
        store(work, target + at, load(work, target + at, STRIP) + load(work, source + at, STRIP))


@helper
def shift(work: FloatArray, target: int, source: int, positions: int, step: int) -> None:
    """Position p of the target plane takes position p + step of the source, or 0 past its ends; step is ±1."""
    for first in range(0, positions, UNITS):
        tile = first * EXAMPLES
        edge = 0 if step < 0 else min(positions - first, UNITS) - 1
        for at in range(tile, tile + TILE, STRIP):
            store(work, target + at, load(work, source + at + step, STRIP))
        inside = 0 <= first + edge + step < positions
        beyond = step * (TILE - UNITS + 1)
        for at in range(tile + edge, tile + TILE, UNITS):
            work[np.uintp(target + at)] = work[np.uintp(source + at + beyond)] if inside else 0
