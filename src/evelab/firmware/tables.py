"""The rows of one stretch of a function."""

from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import aligned_array
from evelab.firmware.kernel.formats import HEAD, ROW, RowArrays
from evelab.firmware.kernel.recording import COUNTS

SPARE_ROWS = 256
"""More than one instruction has."""


class PublicBits(NamedTuple):
    keys: Array
    bits: Array


NOTHING_PUBLIC = PublicBits(np.zeros(0, np.uint64), np.zeros(0, np.uint32))


class RowTable:
    """Holds `size` rows of the first batch, and as many again that only later batches have.

    Args:
        wanted: the taints of the values that get a row.
        columns: the lanes of all batches, to keep their words; by default their bits are counted.
    """

    def __init__(self, size: int, wanted: int, public: PublicBits = NOTHING_PUBLIC, columns: int = 0) -> None:
        self.size = size
        self.capacity = 2 * size
        room = self.capacity + SPARE_ROWS
        self.arrays = RowArrays(
            np.zeros(1, HEAD),
            np.zeros(1 << (3 * room // 2).bit_length(), np.int32),
            np.zeros(room, ROW),
            aligned_array((0 if columns else room * COUNTS,), np.uint32),
            aligned_array((room * columns,), np.uint32),
            *public,
        )
        self.head = self.arrays.head[0]
        self.head["wanted"] = wanted
        self.head["columns"] = columns
        self.head["most"] = self.capacity
        self.clear()

    def prepare_comparison(self, public: PublicBits) -> None:
        """Only code that runs in a comparison has been tested."""
        self.head["notes_execution"] = True
        self.arrays = self.arrays._replace(public_keys=public.keys, public_bits=public.bits)

    def clear(self) -> None:
        self.head["count"] = 0
        self.arrays.table.fill(-1)

    @property
    def rows(self) -> Array:
        return self.arrays.rows[: self.head["count"]]

    @property
    def words(self) -> Array:
        """(rows, columns), with 0 in the lanes that did not come by."""
        return self.arrays.words.reshape(-1, self.head["columns"])[: self.head["count"]]
