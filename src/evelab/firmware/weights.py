"""The Hamming weights of rows, as a matrix that is alike for every batch."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, IndexArray
from evelab.core.simd import bit_count, kernel, load, store
from evelab.firmware.emulator import Emulator, Moved, unheeded
from evelab.firmware.inputs import BatchMaker
from evelab.firmware.kernel.formats import LANES, WIDTH
from evelab.firmware.tables import PublicBits, RowTable

WEIGHED_ROWS = 1 << 13
"""In one stretch."""


def census(emulator: Emulator, batches: Sequence[BatchMaker], wanted: int, public: PublicBits) -> Array:
    """The rows that these batches have, in the order in which they first ran."""
    table = RowTable(WEIGHED_ROWS, wanted, public)
    rows = table.rows.copy()
    for batch in batches:
        stretches = [stretch.rows[stretch.rows["runs"].any(axis=1)] for stretch in emulator.stretches([batch], table)]
        seen = np.concatenate(stretches)
        if not np.array_equal(seen["key"], rows["key"]):
            rows = np.concatenate([rows, seen[~np.isin(seen["key"], rows["key"])]])
    return rows[np.argsort(rows["step"], kind="stable")]


class Weigher:
    """Adds up the weights of the rows with these keys, each in the given place."""

    def __init__(
        self,
        emulator: Emulator,
        keys: Array,
        places: IndexArray,
        wanted: int,
        public: PublicBits,
        moved: Moved = unheeded,
    ) -> None:
        self._emulator = emulator
        order = np.argsort(keys)
        self._keys = keys[order]
        self._places = places[order]
        self._count = int(places.max()) + 1
        self._wanted = wanted
        self._public = public
        self._moved = moved

    def __call__(self, batch: BatchMaker) -> Array:
        """(LANES, places), with 0 where a lane did not come by."""
        sums = np.zeros((self._count, LANES), np.uint32)
        size = min(len(self._keys) + 1, WEIGHED_ROWS)
        for table in self._emulator.stretches([batch], RowTable(size, self._wanted, self._public, LANES), self._moved):
            found = np.searchsorted(self._keys, table.rows["key"]) % len(self._keys)
            places = np.where(self._keys[found] == table.rows["key"], self._places[found], -1)
            _add_weights(table.arrays.words, places, sums.reshape(-1))
        return sums.T.astype(np.int16)


@kernel
def _add_weights(words: Array, places: IndexArray, sums: Array) -> None:
    for row, place in enumerate(places):
        for first in range(0, LANES if place >= 0 else 0, WIDTH):
            weights = bit_count(load(words, row * LANES + first, WIDTH))
            store(sums, place * LANES + first, load(sums, place * LANES + first, WIDTH) + weights)
