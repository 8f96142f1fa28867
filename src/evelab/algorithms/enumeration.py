"""The likeliest round keys, from the scores of their parts."""

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray


def best_keys(scores: FloatArray, count: int) -> ByteArray:
    """The `count` keys with the highest total of (parts, up to 256 guesses) scores, best first."""
    keys = np.zeros((1, 0), np.uint8)
    totals = np.zeros(1)
    for row in scores:
        order = np.argsort(-row, kind="stable")
        # The pair of the i-th best prefix and the j-th best guess is beaten by i·j − 1 others.
        reach = np.minimum(count // np.arange(1, len(row) + 1), len(totals))
        values = np.repeat(order, reach)
        prefixes = np.concatenate([np.arange(length) for length in reach])
        sums = totals[prefixes] + row[values]
        kept = np.argsort(-sums, kind="stable")[:count]
        keys = np.column_stack([keys[prefixes[kept]], values[kept].astype(np.uint8)])
        totals = sums[kept]
    return keys
