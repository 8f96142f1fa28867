"""Correlating many small whole numbers, such as Hamming weights, with many int8 features."""

from collections.abc import Iterable

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.simd import aligned_array
from evelab.statistics.kernels.byte_products import LARGEST_WEIGHT, add_byte_products, add_row_moments
from evelab.statistics.kernels.transposing import padded


class Weights:
    """
    Args:
        rows: (variables, traces). One that spans more than LARGEST_WEIGHT is halved; its correlations hardly change.
    """

    def __init__(self, rows: ByteArray) -> None:
        self.traces = rows.shape[1]
        self._rows = aligned_array((len(rows), padded(self.traces)), np.uint8)
        np.subtract(rows, rows.min(axis=1, keepdims=True), out=self._rows[:, : self.traces])
        self._rows[self._rows.max(axis=1) > LARGEST_WEIGHT] >>= 1
        self._steps = LARGEST_WEIGHT // np.maximum(self._rows.max(axis=1), 1).astype(np.intp)
        moments = np.zeros((2, len(rows)))
        add_row_moments(self._rows, moments)
        self._sums = moments[0]
        self._scale = inverse_lengths(moments, self.traces)

    def products(self, blocks: Iterable[tuple[int, Array]], features: int) -> FloatArray:
        """(variables, features) sums over the traces.

        Args:
            blocks: each with its first trace, as (features, padded traces). Only the last may need the padding.
        """
        sums = np.zeros((len(self._rows), features))
        for first, block in blocks:
            add_byte_products(self._rows, self._steps, first, block, sums)
        return sums

    def z_scores(self, products: FloatArray, mean: FloatArray, scale: FloatArray) -> FloatArray:
        """√traces · correlation, given the features' means and one over their deviations. It is 0 for a constant."""
        z = np.empty(products.shape, np.float32)
        np.subtract(products, np.outer(self._sums, mean), out=z, casting="same_kind")
        z *= self._scale.astype(np.float32)[:, None]
        z *= scale.astype(np.float32)
        return z


def inverse_lengths(moments: FloatArray, count: int) -> FloatArray:
    """Of centred rows of so many whole numbers, from their sums and those of their squares; 0 for a constant."""
    energy = moments[1] - np.square(moments[0]) / count
    return np.where(energy > 0.25, 1 / np.sqrt(np.maximum(energy, 0.25)), 0)
