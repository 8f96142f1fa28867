"""Sums of neighbouring samples, for a leak that is wider than one sample and faint in each."""

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, LazyRows, Rows, spans

WIDTHS = (2, 4, 8, 16, 32, 64)


class NeighbourSums(LazyRows):
    """Of every width at once, in the order of their middles. Those of one width overlap by half."""

    def __init__(self, source: Rows) -> None:
        samples = source.shape[1]
        ends = {
            (start, min(start + width, samples))
            for width in WIDTHS
            for start in range(0, samples - width // 2, width // 2)
        }
        super().__init__((len(source), len(ends)), np.float32)
        self._source = source
        self._origin = np.asarray(source[:1], float)  # so that a large offset costs no digits
        self._starts, self._stops = np.array(sorted(ends, key=lambda pair: (sum(pair), pair))).T
        self.middles = (self._starts + self._stops - 1) // 2

    def read(self, rows: slice, columns: slice) -> Array:
        needed = slice(int(self._starts[columns].min()), int(self._stops[columns].max()))
        starts = self._starts[columns] - needed.start
        stops = self._stops[columns] - needed.start
        block = np.asarray(self._source[rows, needed])
        sums = np.empty((len(block), len(starts)), self.dtype)
        for part in spans(len(block), CHUNK_VALUES // 64 // block.shape[1]):
            running = np.pad((block[part] - self._origin[:, needed]).cumsum(axis=1), ((0, 0), (1, 0)))
            sums[part] = running[:, stops] - running[:, starts]
        return sums
