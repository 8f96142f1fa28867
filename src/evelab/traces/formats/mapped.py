"""A matrix that lies uncompressed in a file."""

import mmap
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from evelab.core.arrays import Array, LazyRows
from evelab.core.errors import InputError


class MappedRows(LazyRows):
    """Each read maps the file anew, so memory is given back and another machine can read its own rows."""

    def __init__(
        self, path: Path, offset: int, shape: tuple[int, ...], dtype: DTypeLike, strides: tuple[int, int] | None = None
    ) -> None:
        super().__init__(shape, dtype)
        self._path, self._offset = path.resolve(), offset
        self._strides = strides or (shape[1] * self.dtype.itemsize, self.dtype.itemsize)
        needed = offset + self._span(*shape) if all(shape) else 0
        if min(offset, *shape) < 0 or path.stat().st_size < needed:
            raise InputError(
                f"{path} is truncated or damaged: {shape[0]:,} × {shape[1]:,} values need {needed:,} bytes, "
                f"and it has {path.stat().st_size:,}"
            )

    def read(self, rows: slice, columns: slice) -> Array:
        shape = (int(rows.stop - rows.start), int(columns.stop - columns.start))
        first = int(self._offset + rows.start * self._strides[0] + columns.start * self._strides[1])
        lead = first % mmap.ALLOCATIONGRANULARITY
        with self._path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), lead + self._span(*shape), access=mmap.ACCESS_READ, offset=first - lead)
        return np.ndarray(shape, self.dtype, pages, lead, self._strides)

    def _span(self, rows: int, columns: int) -> int:
        return (rows - 1) * self._strides[0] + (columns - 1) * self._strides[1] + self.dtype.itemsize
