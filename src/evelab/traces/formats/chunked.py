"""Matrices that are stored in chunks, as in HDF5 and Zarr."""

import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from evelab.core.arrays import Array, FileRows

MOST_HELD_BYTES = 512 << 20
TILE_BYTES = 8 << 20
CHUNKS_A_CALL = 128
"""With more, HDF5 takes up to three times as long for each."""
MOST_UNSTORED_BYTES = 256 << 20


def claims_too_much(claimed_bytes: int, stored_bytes: int) -> bool:
    """Chunks that were never written read as zeros, so a tiny file can have any shape."""
    return claimed_bytes > max(MOST_UNSTORED_BYTES, 1000 * stored_bytes)


class ChunkedRows(FileRows):
    """A matrix that holds no open file, so another machine can read its rows.

    A whole chunk is unpacked to give any part of it, and an analysis reads the traces many times. So each tile of
    whole chunks is unpacked once, and kept: in memory or, for a large matrix, in a temporary file without a name.
    """

    def __init__(self, path: Path, dataset: Any, shape: tuple[int, int], *, keep: bool) -> None:
        super().__init__(path, shape, dataset.dtype)
        self._rank = dataset.ndim
        self._keep = keep
        self._axes = [axis for axis, size in enumerate(dataset.shape) if size != 1 or dataset.ndim == 2]
        chunk = [1, 1, *((dataset.chunks or (1,) * dataset.ndim)[axis] for axis in self._axes)][-2:]
        chunks_a_tile = max(TILE_BYTES // (prod(chunk) * self.dtype.itemsize), 1)
        self._tile = _block_of(chunks_a_tile, chunk, shape[1])
        self._piece = _block_of(min(chunks_a_tile, CHUNKS_A_CALL), chunk, shape[1])
        self._start_afresh()

    @abstractmethod
    def _stored(self) -> AbstractContextManager[Any]:
        """The dataset in its file."""

    def _start_afresh(self) -> None:
        self._lock = Lock()
        self._unpacked = set[tuple[int, int]]()
        self._copy: _Copy | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_unpacked", "_copy")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _keep=False)  # a worker reads its rows once
        self._start_afresh()

    def read(self, rows: slice, columns: slice) -> Array:
        with self._lock:
            if self._keep and self._copy is None:
                self._keep = _Copy.fits(prod(self.shape) * self.dtype.itemsize)
                self._copy = _Copy(self.shape, self.dtype) if self._keep else None
            if self._copy is None:
                shape = (rows.stop - rows.start, columns.stop - columns.start)
                return self._from_file(rows, columns, np.empty(shape, self.dtype))
            for tile in _blocks(rows, columns, self._tile, self.shape):
                if (corner := (tile[0].start, tile[1].start)) not in self._unpacked:
                    self._from_file(*tile, self._copy.matrix()[tile])
                    self._unpacked.add(corner)
        block = np.asarray(self._copy.matrix()[rows, columns])
        block.flags.writeable = False
        return block

    def _from_file(self, rows: slice, columns: slice, block: Array) -> Array:
        with self._stored() as dataset:
            for piece in _blocks(rows, columns, self._piece, (rows.stop, columns.stop)):
                top = max(piece[0].start, rows.start)
                left = max(piece[1].start, columns.start)
                spans = dict(zip(reversed(self._axes), np.s_[left : piece[1].stop, top : piece[0].stop], strict=False))
                values = np.atleast_2d(dataset[tuple(spans.get(axis, 0) for axis in range(self._rank))])
                block[top - rows.start :, left - columns.start :][: len(values), : values.shape[1]] = values
        return block


def _block_of(chunks: int, chunk: list[int], samples: int) -> tuple[int, int]:
    """The shape of so many chunks, which fill whole rows first."""
    across = max(min(-(-samples // chunk[1]), chunks), 1)
    return chunk[0] * (chunks // across), chunk[1] * across


def _blocks(rows: slice, columns: slice, size: tuple[int, int], ends: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """The cells of a grid that meet these rows and columns."""
    height, width = size
    for top in range(rows.start // height * height, rows.stop, height):
        for left in range(columns.start // width * width, columns.stop, width):
            yield slice(top, min(top + height, ends[0])), slice(left, min(left + width, ends[1]))


class _Copy:
    """Room for an unpacked matrix."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape = shape
        self._dtype = dtype
        size = prod(shape) * dtype.itemsize
        self._held = np.empty(shape, dtype) if size <= MOST_HELD_BYTES else None
        if self._held is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
            weakref.finalize(self, self._file.close)
            self._file.truncate(size)

    @staticmethod
    def fits(size: int) -> bool:
        return size <= MOST_HELD_BYTES or size < shutil.disk_usage(tempfile.gettempdir()).free // 2

    def matrix(self) -> Array:
        """A file is mapped anew each time, so that its pages are given back."""
        return np.memmap(self._file, self._dtype, "r+", shape=self._shape) if self._held is None else self._held
