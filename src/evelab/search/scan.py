"""The one scan of single features, for the search and for the models. It leaves thresholds to its caller."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from evelab.algorithms.domain import BYTE
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.core.parallel import is_top_thread, thread_map
from evelab.search.features import Features
from evelab.statistics.kernels.byte_products import CACHED_TRACES
from evelab.statistics.kernels.class_sums import add_class_sums
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.kernels.transposing import transposed
from evelab.statistics.moments import PowerSums
from evelab.statistics.weights import Weights

BATCH_VARIABLES = 32
MOST_WEIGHTS = 320
HELD_WEIGHTS = 1 << 25
TILE_FEATURES = 256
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
        batches = self.batches(len(weights)) if is_top_thread() else [slice(None)]
        return np.vstack(thread_map(lambda batch: self._by_weight(weights[batch]), batches))

    def batches(self, variables: int) -> Iterator[slice]:
        """Of variables for `by_weight`. Each batch reads all features, and holds its weights twice."""
        count = -(-variables // int(np.clip(HELD_WEIGHTS // self.traces, BATCH_VARIABLES, MOST_WEIGHTS)))
        return spans(variables, -(-variables // (count + count % 2 or 1)))

    def _by_weight(self, rows: ByteArray) -> FloatArray:
        weights = Weights(rows)
        values = self.features.values
        z = []
        for tile in spans(self.count, TILE_FEATURES):
            blocks = ((some.start, transposed(values[some, tile])) for some in spans(self.traces, CACHED_TRACES))
            products = weights.products(blocks, tile.stop - tile.start)
            z.append(weights.z_scores(products, self._mean[tile], self._scale[tile]))
        return np.hstack(z)

    def by_class(self, labels: ByteArray, reduce: Reduction) -> list[FloatArray]:
        """`reduce` of each of the (variables, traces). It gets some features at a time, along its last axis."""
        results = []
        for batch in spans(len(labels), BATCH_VARIABLES):
            counts = np.array([np.bincount(row, minlength=BYTE.size) for row in labels[batch]], np.float32)
            tiles = []
            for tile in spans(self.count, TILE_SUMS // BYTE.size):
                sums = np.zeros((len(counts), BYTE.size, tile.stop - tile.start), np.int32)
                add_class_sums(self.features.values[:, tile], labels[batch].T, sums)
                of_variable = partial(self._reduced, reduce, batch.start, counts, sums, tile)
                mapper = thread_map if sums[0].size > TILE_SUMS // 4 else map
                tiles.append(list(mapper(of_variable, range(len(sums)))))
            results += [np.concatenate(parts, axis=-1) for parts in zip(*tiles, strict=True)]
        return results

    def _reduced(
        self, reduce: Reduction, first: int, counts: Array, sums: Array, tile: slice, index: int
    ) -> FloatArray:
        deviations = np.empty(sums.shape[1:], np.float32)
        scaled_deviations(sums[index], counts[index], self._mean[tile], self._scale[tile], 0, deviations)
        return reduce(first + index, counts[index], deviations)


def unit_tables(tables: Array, counts: FloatArray) -> FloatArray:
    """(..., classes) tables that are centred and of unit length over the traces, so that they turn sums into z."""
    centred = tables - np.vecdot(tables, counts)[..., None] / counts.sum(axis=-1, keepdims=True)
    lengths = np.sqrt(np.maximum(np.vecdot(np.square(centred), counts), 1e-3))
    return np.asarray(centred / lengths[..., None], np.float32)


def between_classes(counts: Array, sums: FloatArray) -> FloatArray:
    """The χ² of each feature's class means."""
    return np.asarray((1 / np.maximum(counts, 1)) @ np.square(sums))
