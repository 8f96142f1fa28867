"""Weighted sums of the products of every two or three columns."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, spans
from evelab.core.simd import aligned_array, convert, helper, kernel, load, pair_products, total, zeros
from evelab.statistics.kernels.byte_products import SHORTS
from evelab.statistics.kernels.transposing import padded, transposed

LARGEST_FACTOR = 64
"""Four deviations of a feature. A product of two, and of one with a weight, then fits int16."""
WORDS = SHORTS // 2
TRANSPOSED_TRACES = 960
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


def chosen_product_sums(
    values: Array, choices: Sequence[IndexArray], weights: Sequence[FloatArray]
) -> list[FloatArray]:
    """Σ_i weights[i] · Π values[i, t] for each row t of (products, 2 or 3) choices, and for several of both.

    No value may pass ±LARGEST_FACTOR. The weights are rounded to 16 bits, and at order 3 to 10.
    """
    whole = aligned_array((len(weights), padded(len(values))), np.int16)
    units = []
    for rounded, exact, columns in zip(whole, weights, choices, strict=True):
        largest = np.iinfo(np.int16).max // LARGEST_FACTOR ** (columns.shape[1] - 2)
        units.append(float(np.abs(exact).max()) / largest or 1)
        rounded[: len(values)] = np.rint(exact / units[-1])
    sums = [np.zeros(len(columns)) for columns in choices]
    for rows in spans(len(values), TRANSPOSED_TRACES):
        by_column = transposed(values[rows])
        for of_choices, columns, rounded in zip(sums, choices, whole, strict=True):
            _add_chosen(by_column, columns, rounded[rows.start :], of_choices)
    return [of_choices * unit for of_choices, unit in zip(sums, units, strict=True)]


@kernel
def _add_chosen(by_column: Array, choices: IndexArray, weights: Array, sums: FloatArray) -> None:
    length = by_column.shape[1]
    values = by_column.reshape(-1)
    like = np.empty(0, np.float32)
    for index in range(len(choices)):
        first = choices[index, 0] * length
        second = choices[index, 1] * length
        third = choices[index, -1] * length
        running = other = zeros(like, WORDS)
        for pair_at in range(0, length, 2 * SHORTS):
            for at in (pair_at, pair_at + SHORTS):
                product = convert(load(values, first + at, SHORTS), weights)
                product = product * convert(load(values, second + at, SHORTS), weights)
                weight = load(weights, at, SHORTS)
                if choices.shape[1] == 3:
                    weight = weight * convert(load(values, third + at, SHORTS), weights)
                # Two sums take turns, so that neither waits for its last addition.
                added = other + convert(pair_products(product, weight), like)
                other = running
                running = added
        sums[index] += total(running + other)


def multiplied(by_column: Array, choices: IndexArray, start: int, stop: int) -> Array:
    """(products, traces) int8 of (columns, traces) within ±LARGEST_FACTOR. Factors of 16 give 8; none passes 127."""
    products = aligned_array((len(choices), stop - start), np.int8)
    _multiply(by_column, choices, start, stop, products)
    return products


@kernel
def _multiply(by_column: Array, choices: IndexArray, start: int, stop: int, products: Array) -> None:
    for index in range(len(choices)):
        first = by_column[choices[index, 0], start:stop]
        second = by_column[choices[index, 1], start:stop]
        third = by_column[choices[index, -1], start:stop]
        product = products[index]
        for at in range(len(product)):
            product[at] = _narrowed(first[at], second[at], 5)
        if choices.shape[1] == 3:
            for at in range(len(product)):
                product[at] = _narrowed(product[at], third[at], 4)


@helper
def _narrowed(first: np.int8, second: np.int8, shift: int) -> np.int16:
    rounded = np.int16(np.int16(first) * np.int16(second) + (1 << shift - 1))
    return max(min(np.int16(rounded >> shift), np.int16(127)), np.int16(-127))
