"""Traces that differ in length."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, LazyRows, Rows
from evelab.core.views import select_columns, stack_rows
from evelab.traces.formats.contents import Unreadable


class Shortened(LazyRows):
    """Rows that were cut to the length of the shortest."""

    def __init__(self, rows: Rows, lengths: Array) -> None:
        super().__init__(rows.shape, rows.dtype)
        self._rows = rows
        self.lengths = lengths
        """Of each row as it is stored."""

    def read(self, rows: slice, columns: slice) -> Array:
        return np.asarray(self._rows[rows, columns])

    def in_words(self, noun: str = "trace") -> str:
        return f"{noun} {self.lengths.argmin():,} has {self.shape[1]:,} values, and others up to {self.lengths.max():,}"


def with_lengths(rows: Rows, lengths: Sequence[int] | Array) -> Rows:
    """`rows` holds as much of each as all have."""
    return Shortened(rows, np.asarray(lengths)) if np.max(lengths) > rows.shape[1] else rows


def joined_rows(parts: Sequence[Rows]) -> Rows:
    shortest = min(part.shape[1] for part in parts)
    cut = [part if part.shape[1] == shortest else select_columns(part, slice(shortest)) for part in parts]
    lengths = [part.lengths if isinstance(part, Shortened) else np.full(len(part), part.shape[1]) for part in parts]
    return with_lengths(stack_rows(cut), np.concatenate(lengths))


def stacked_vectors(vectors: Sequence[Array]) -> Rows | Unreadable:
    """Rows that were stored one by one, as in a cell array."""
    if not all(isinstance(row, np.ndarray) and row.size == max(row.shape, default=1) for row in vectors):
        return Unreadable("its cells are not all vectors")
    if all(row.dtype.kind == "U" for row in vectors):
        return np.array(["".join(row.flat) for row in vectors])
    if not all(row.dtype.kind in "iuf" for row in vectors):
        return Unreadable("its cells do not all hold real numbers")
    lengths = [row.size for row in vectors]
    shortest = min(lengths)
    if not shortest:
        return Unreadable(f"its row {lengths.index(0):,} is empty")
    return with_lengths(np.array([row.reshape(-1)[:shortest] for row in vectors]), lengths)
