"""A matrix that lies uncompressed in a file."""

import mmap
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from evelab.core.arrays import Array, FileRows, Rows
from evelab.core.errors import InputError
from evelab.traces.formats.contents import Unreadable

FEWEST_MAPPED_BYTES = 1 << 20
"""Less is read outright, since a map holds a descriptor for as long as its array lives."""


class MappedRows(FileRows):
    """Each read maps the file anew, so memory is given back and another machine can read its rows."""

    def __init__(
        self, path: Path, offset: int, shape: tuple[int, ...], dtype: DTypeLike, strides: tuple[int, int] | None = None
    ) -> None:
        super().__init__(path, shape, dtype)
        self._offset = offset
        self._strides = strides or (shape[1] * self.dtype.itemsize, self.dtype.itemsize)
        needed = offset + self._span(*shape) if all(shape) else 0
        if min(offset, *shape) < 0 or self.stamp.size < needed:
            raise InputError(
                f"{path} is truncated or damaged: {shape[0]:,} × {shape[1]:,} values need {needed:,} bytes, "
                f"and it has {self.stamp.size:,}"
            )

    def read(self, rows: slice, columns: slice) -> Array:
        shape = (int(rows.stop - rows.start), int(columns.stop - columns.start))
        first = int(self._offset + rows.start * self._strides[0] + columns.start * self._strides[1])
        span = self._span(*shape)
        lead = first % mmap.ALLOCATIONGRANULARITY
        with self.path.open("rb") as file:
            if file.seek(0, 2) < first + span:
                raise InputError(f"{self.path} was cut short while it was being read")
            if span < FEWEST_MAPPED_BYTES:
                file.seek(first)
                return np.ndarray(shape, self.dtype, file.read(span), 0, self._strides)
            pages = mmap.mmap(file.fileno(), lead + span, access=mmap.ACCESS_READ, offset=first - lead)
        return np.ndarray(shape, self.dtype, pages, lead, self._strides)

    def _span(self, rows: int, columns: int) -> int:
        return (rows - 1) * self._strides[0] + (columns - 1) * self._strides[1] + self.dtype.itemsize


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int] | Unreadable:
    """A vector is one row, and a third axis of length 1, such as a network's channel, is dropped."""
    sizes = shape if len(shape) == 2 else [size for size in shape if size != 1]
    if len(sizes) > 2:
        return Unreadable(f"it has shape {shape}, and must be a matrix; save one channel or part of it")
    return prod(sizes[:-1]), prod(sizes[-1:])


def stacked_vectors(vectors: list[Array]) -> Rows | Unreadable:
    """Rows that were stored one by one, as in a cell array."""
    if not all(isinstance(row, np.ndarray) and row.size == max(row.shape, default=1) for row in vectors):
        return Unreadable("its cells are not all vectors")
    if all(row.dtype.kind == "U" for row in vectors):
        return np.array(["".join(row.flat) for row in vectors])
    if not all(row.dtype.kind in "iuf" for row in vectors):
        return Unreadable("its cells do not all hold real numbers")
    if len(sizes := {row.size for row in vectors}) > 1:
        return Unreadable(f"its rows have from {min(sizes):,} to {max(sizes):,} values; cut them to one length")
    return np.array([row.reshape(-1) for row in vectors])
