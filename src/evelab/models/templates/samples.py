"""Reading chosen samples of the traces into memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.core.arrays import (
    CHUNK_VALUES,
    Array,
    IndexArray,
    Rows,
    evenly_spaced,
    spans,
    take_columns,
)
from evelab.core.parallel import Mapper
from evelab.core.views import select_columns, select_rows

HELD_BYTES = 1 << 30
"""Of the chosen samples of one set; past that, evenly spaced traces are used."""


@dataclass(frozen=True)
class Samples:
    """Some samples of some traces, in memory."""

    columns: IndexArray
    """They ascend."""
    values: Array
    """(traces, columns)"""

    def __len__(self) -> int:
        return len(self.values)

    def at(self, columns: IndexArray) -> Array:
        if len(columns) == len(self.columns):
            return self.values
        return take_columns(self.values, np.searchsorted(self.columns, columns))


def held_rows(traces: int, bytes_a_trace: int, most_bytes: int = HELD_BYTES) -> IndexArray:
    return evenly_spaced(traces, most_bytes // max(bytes_a_trace, 1))


def read_samples(traces: Rows, rows: IndexArray, columns: IndexArray, mapper: Mapper) -> Samples:
    if not len(columns):
        return Samples(columns, np.empty((len(rows), 0), traces.dtype))
    chosen = select_columns(select_rows(traces, rows), columns)
    if isinstance(chosen, np.ndarray):
        return Samples(columns, chosen)
    parts = mapper(partial(_block, chosen), spans(len(rows), 4 * CHUNK_VALUES // traces.shape[1]))
    return Samples(columns, np.concatenate(parts))


def _block(traces: Rows, rows: slice) -> Array:
    return np.array(traces[rows])
