"""Weighted sums of the products of every two or three columns."""

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, spans
from evelab.core.simd import convert, kernel, load, total, zeros

LANES = 32
CACHED_TRACES = 1024
BLOCK_VALUES = 1 << 17
"""So many stay in the cache between being gathered and being multiplied."""


def product_sums(values: Array, rows: IndexArray, weights: FloatArray, order: int) -> FloatArray:
    """Σ_i weights[i] · Π values[rows[i], t] as float32, for all choices of `order` columns t.

    Returns:
        (columns, columns) at order 2. At order 3, (pairs, columns), with the pairs of `np.triu_indices`.
    """
    count = values.shape[1]
    if order == 2:
        sums = np.zeros((count, count), np.float32)
        # A matrix times its own transpose costs half, so the two signs are summed apart.
        for chosen, accumulate in ((weights > 0, np.add), (weights < 0, np.subtract)):
            signed_rows = rows[chosen]
            roots = np.sqrt(np.abs(weights[chosen]), dtype=np.float32)
            for part in spans(len(roots), max(BLOCK_VALUES // count, 1024)):
                block = _scaled_rows(values, signed_rows[part], roots[part])
                accumulate(sums, block.T @ block, out=sums)
        return sums
    pair_count = count * (count + 1) // 2
    sums = np.zeros((pair_count, count), np.float32)
    for part in spans(len(rows), max(BLOCK_VALUES // pair_count, 192)):
        block = np.ascontiguousarray(values.take(rows[part], axis=0).T, np.float32)
        pairs = np.empty((pair_count, block.shape[1]), np.float32)
        start = 0
        for first in range(count):
            np.multiply(block[first], block[first:], out=pairs[start : start + count - first])
            start += count - first
        sums += pairs @ (block * weights[part].astype(np.float32)).T
    return sums


@kernel
def _scaled_rows(values: Array, rows: IndexArray, factors: FloatArray) -> FloatArray:
    block = np.empty((len(rows), values.shape[1]), np.float32)
    for index in range(len(rows)):
        source = values[rows[index]]
        target = block[index]
        factor = factors[index]
        for column in range(len(source)):
            target[column] = np.float32(source[column]) * factor
    return block


@kernel
def chosen_product_sums(by_column: Array, choices: IndexArray, weights: FloatArray) -> FloatArray:
    """Σ_i weights[i] · Π by_column[t, i], for each row of (products, 2 or 3) columns t."""
    traces = by_column.shape[1]
    values = by_column.reshape(-1)
    sums = np.zeros(len(choices))
    whole = traces - traces % LANES
    for start in range(0, whole, CACHED_TRACES):
        for index in range(len(choices)):
            first = choices[index, 0] * traces
            second = choices[index, 1] * traces
            third = choices[index, -1] * traces
            running = zeros(weights, LANES)
            for at in range(start, min(start + CACHED_TRACES, whole), LANES):
                term = load(weights, at, LANES) * convert(load(values, first + at, LANES), weights)
                if choices.shape[1] == 3:
                    term = term * convert(load(values, third + at, LANES), weights)
                running = running + term * convert(load(values, second + at, LANES), weights)
            sums[index] += total(running)
    for index in range(len(choices)):
        for at in range(whole, traces):
            product = np.float64(weights[at])
            for column in choices[index]:
                product *= by_column[column, at]
            sums[index] += product
    return sums
