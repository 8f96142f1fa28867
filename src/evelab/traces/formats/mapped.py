"""A matrix that lies uncompressed in a file."""

import mmap
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from evelab.core.arrays import Array, FileRows, LazyRows, Rows
from evelab.core.errors import InputError
from evelab.traces.formats.contents import Arrays, Unreadable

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


class Volts(LazyRows):
    """An oscilloscope's counts on its scale."""

    def __init__(self, counts: MappedRows, gain: float, offset: float) -> None:
        if not (0 < abs(gain) < 1e20 and abs(offset) < 1e20):
            raise InputError(f"{counts.path} is damaged: its header gives no scale for the samples")
        super().__init__(counts.shape, np.float32)
        self._counts = counts
        self._gain = gain
        self._offset = offset

    def read(self, rows: slice, columns: slice) -> Array:
        return np.asarray(self._counts[rows, columns] * self._gain + self._offset, np.float32)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int] | Unreadable:
    """A vector is one row, and a third axis of length 1, such as a network's channel, is dropped."""
    sizes = shape if len(shape) == 2 else [size for size in shape if size != 1]
    if len(sizes) > 2:
        return Unreadable(f"it has shape {shape}, and must be a matrix; save one channel or part of it")
    return prod(sizes[:-1]), prod(sizes[-1:])


def record_fields(name: str, array: Rows | Unreadable) -> Arrays:
    """The array under its name, or each field of its records under theirs."""
    if isinstance(array, Unreadable) or array.dtype.names is None:
        return {name: array}
    columns: Arrays = {}
    for field in array.dtype.names:
        values = np.asarray(array)[field]
        shape = matrix_shape(values.shape) if values.ndim > 2 else values.shape
        columns[f"{name}/{field}"] = shape if isinstance(shape, Unreadable) else values.reshape(shape)
    return columns
