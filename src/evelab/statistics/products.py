"""Centred products of all pairs of samples, on which a first-order attack becomes a second-order one."""

import numpy as np

from evelab.core.arrays import Array, LazyRows, Rows, chunks
from evelab.core.errors import InputError
from evelab.statistics.moments import PowerSums

LONGEST_WINDOW = 1000


class CentredProducts(LazyRows):
    def __init__(self, traces: Rows) -> None:
        if traces.shape[1] > LONGEST_WINDOW:
            raise InputError(
                f"second-order CPA pairs at most {LONGEST_WINDOW:,} samples, and these traces have "
                f"{traces.shape[1]:,}; choose them with --window"
            )
        sums = PowerSums()
        for _, block in chunks(traces):
            sums.update(block)
        deviation = np.sqrt(sums.central()[2])
        self._traces = traces
        self._mean = sums.mean()
        self._scale = np.where(deviation > 0, deviation, 1)
        self.first, self.second = np.triu_indices(traces.shape[1])
        super().__init__((len(traces), len(self.first)), np.float32)

    def read(self, rows: slice, columns: slice) -> Array:
        centred = ((self._traces[rows] - self._mean) / self._scale).astype(np.float32)
        first = self.first[columns]
        second = self.second[columns]
        products = np.empty((len(centred), len(first)), np.float32)
        for sample, start, count in zip(*np.unique(first, return_index=True, return_counts=True), strict=True):
            partners = centred[:, second[start] : second[start] + count]
            np.multiply(centred[:, sample, None], partners, out=products[:, start : start + count])
        return products
