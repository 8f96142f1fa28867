"""Weighted sums of the products of every two or three columns."""

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, spans

BLOCK_VALUES = 1 << 20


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
            signed_rows, roots = rows[chosen], np.sqrt(np.abs(weights[chosen]), dtype=np.float32)
            for part in spans(len(roots), max(BLOCK_VALUES // count, 2048)):
                block = values.take(signed_rows[part], axis=0).astype(np.float32)
                block *= roots[part, None]
                accumulate(sums, block.T @ block, out=sums)
        return sums
    pair_count = count * (count + 1) // 2
    sums = np.zeros((pair_count, count), np.float32)
    for part in spans(len(rows), max(BLOCK_VALUES // pair_count, 256)):
        block = np.ascontiguousarray(values.take(rows[part], axis=0).T, np.float32)
        pairs, start = np.empty((pair_count, block.shape[1]), np.float32), 0
        for first in range(count):
            np.multiply(block[first], block[first:], out=pairs[start : start + count - first])
            start += count - first
        sums += pairs @ (block * weights[part].astype(np.float32)).T
    return sums
