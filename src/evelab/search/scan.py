"""The one scan of single features, for the search and for the models. It leaves thresholds to its caller."""

from collections.abc import Callable
from functools import partial

import numpy as np

from evelab.algorithms.domain import BYTE
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.core.parallel import thread_map
from evelab.search.features import Features
from evelab.statistics.kernels.class_sums import add_class_sums
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.moments import PowerSums

BATCH_VARIABLES = 32
TILE_SUMS = 1 << 18
"""Of one variable, so many stay in the cache."""

Reduction = Callable[[int, Array, FloatArray], FloatArray]
"""Of a variable's index, its class counts and its (classes, features) sums of standardised features."""


class Scan:
    """Holds the features, so that it can be resumed with further variables at any time."""

    def __init__(self, features: Features) -> None:
        self.features = features
        self.traces, self.count = features.values.shape
        sums = PowerSums(4).update(features.values)
        _, _, variance, _, fourth = sums.central()
        self._mean = sums.mean()
        self._scale = np.divide(1, np.sqrt(np.abs(variance)), out=np.zeros_like(variance), where=variance > 1e-9)
        self.excess_kurtosis = np.maximum(fourth * self._scale**4 - 3, 0)

    def standardised(self, rows: slice, columns: slice | IndexArray) -> FloatArray:
        block = np.subtract(self.features.values[rows, columns], self._mean[columns], dtype=np.float32)
        block *= self._scale[columns].astype(np.float32)
        return block

    def by_weight(self, weights: ByteArray) -> FloatArray:
        """(variables, features) z = √traces · correlation, for (variables, traces) small whole numbers."""
        return np.vstack([self._by_weight(weights[batch]) for batch in spans(len(weights), 4 * BATCH_VARIABLES)])

    def _by_weight(self, weights: ByteArray) -> FloatArray:
        classes = int(weights.max()) + 1
        levels = unit_tables(np.arange(classes), _counts(weights, classes)[:, None])
        tiles = [
            (levels @ self._sums(weights, classes, tile).astype(np.float32))[:, 0] for tile in self._tiles(classes)
        ]
        return np.asarray(np.hstack(tiles) * self._scale.astype(np.float32))

    def by_class(self, labels: ByteArray, reduce: Reduction) -> list[FloatArray]:
        """`reduce` of each of the (variables, traces). It gets some features at a time, along its last axis."""
        results = []
        for batch in spans(len(labels), BATCH_VARIABLES):
            counts = _counts(labels[batch], BYTE.size)
            tiles = []
            for tile in self._tiles(BYTE.size):
                sums = self._sums(labels[batch], BYTE.size, tile)
                of_variable = partial(self._reduced, reduce, batch.start, counts, sums, tile)
                mapper = thread_map if sums[0].size > TILE_SUMS // 4 else map
                tiles.append(list(mapper(of_variable, range(len(sums)))))
            results += [np.concatenate(parts, axis=-1) for parts in zip(*tiles, strict=True)]
        return results

    def _tiles(self, classes: int) -> list[slice]:
        return list(spans(self.count, TILE_SUMS // classes))

    def _sums(self, labels: ByteArray, classes: int, tile: slice) -> Array:
        sums = np.zeros((len(labels), classes, tile.stop - tile.start), np.int32)
        add_class_sums(self.features.values[:, tile], labels.T, sums)
        return sums

    def _reduced(
        self, reduce: Reduction, first: int, counts: Array, sums: Array, tile: slice, index: int
    ) -> FloatArray:
        deviations = np.empty(sums.shape[1:], np.float32)
        scaled_deviations(sums[index], counts[index], self._mean[tile], self._scale[tile], 0, deviations)
        return reduce(first + index, counts[index], deviations)


def _counts(labels: ByteArray, classes: int) -> FloatArray:
    return np.array([np.bincount(row, minlength=classes) for row in labels], np.float32)


def unit_tables(tables: Array, counts: FloatArray) -> FloatArray:
    """(..., classes) tables that are centred and of unit length over the traces, so that they turn sums into z."""
    centred = tables - np.vecdot(tables, counts)[..., None] / counts.sum(axis=-1, keepdims=True)
    lengths = np.sqrt(np.maximum(np.vecdot(np.square(centred), counts), 1e-3))
    return np.asarray(centred / lengths[..., None], np.float32)


def between_classes(counts: Array, sums: FloatArray) -> FloatArray:
    """The χ² of each feature's class means."""
    return np.asarray((1 / np.maximum(counts, 1)) @ np.square(sums))
