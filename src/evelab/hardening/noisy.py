"""Traces with simulated noise added."""

from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array, FloatArray, LazyRows, Rows
from evelab.traces.dataset import Dataset

TILE = 256


class Noisy(LazyRows):
    """Independent Gaussian noise of the given deviations. Each tile has its own seed, so all slices agree."""

    def __init__(self, source: Rows, deviations: FloatArray, seed: tuple[int, ...]) -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32))
        self._source = source
        self._deviations = deviations
        self._seed = seed
        self._columns = np.flatnonzero(deviations)

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.array(self._source[rows, columns], self.dtype)
        first, end = np.searchsorted(self._columns, [columns.start, columns.stop])
        for left in range(first - first % TILE, end, TILE):
            places = self._columns[left : left + TILE]
            wanted = slice(max(first - left, 0), end - left)
            for top in range(rows.start - rows.start % TILE, rows.stop, TILE):
                draws = np.random.default_rng([*self._seed, top, left]).standard_normal((TILE, len(places)), np.float32)
                noise = (draws * self._deviations[places])[max(rows.start - top, 0) : rows.stop - top, wanted]
                block[max(top - rows.start, 0) : top + TILE - rows.start, places[wanted] - columns.start] += noise
        return block


def with_noise(data: Dataset, deviations: FloatArray, seed: tuple[int, ...]) -> Dataset:
    profiling, *attack = (
        part.with_traces(Noisy(part.traces, deviations, (*seed, index)))
        for index, part in enumerate(data.sets.values())
    )
    return replace(data, profiling=profiling, attack=attack[0] if attack else None)
