"""NumPy's .npy and .npz files."""

import struct
import zipfile
from io import BytesIO
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from evelab.core.arrays import CHUNK_VALUES, Array, FileRows, Rows, spans
from evelab.core.errors import InputError, reading
from evelab.traces.formats.archive import check_members, unpack
from evelab.traces.formats.contents import PICKLED, Arrays, PickledError, ReadOptions, Unreadable
from evelab.traces.formats.mapped import MappedRows, matrix_shape

FEWEST_PACKED_BYTES = 32 << 20
"""A smaller array is unpacked even for a glance."""


def open_npy(path: Path) -> Rows:
    """The matrix in a file, which is read lazily."""
    array = open_records(path).get("", Unreadable("it holds records, and must hold a matrix"))
    if isinstance(array, Unreadable):
        raise array.error(path)
    return array


def open_records(path: Path, name: str = "") -> Arrays:
    """The array in a file under `name`, or each field of a structured array under its name."""
    with reading(path, "a NumPy array"):
        try:
            array = npy.open_memmap(path, "r")
        except ValueError as error:
            if "Python objects" in str(error):
                raise PickledError(f"{path} holds pickled objects, which evelab never loads; save numbers") from error
            raise
        return _lazy(name, path, array.offset, array.shape, np.isfortran(array), array.dtype)


def open_members(path: Path, options: ReadOptions) -> Arrays:
    """The arrays of an .npz file. NumPy would read each whole; we map those that are not compressed in place."""
    arrays: Arrays = {}
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        packed = [member for member in members if member.compress_type != zipfile.ZIP_STORED]
        check_members(path, packed)
        left_packed = {member.filename: _left_packed(path, archive, member) for member in packed if options.glance}
        unpacked = [member.filename for member in packed if left_packed.get(member.filename) is None]
        folder = unpack(path, unpacked, options.progress) if unpacked else path.parent
        for member in members:
            name = member.filename.removesuffix(".npy")
            try:
                if member.compress_type == zipfile.ZIP_STORED:
                    arrays |= _in_place(name, path, file, member)
                elif (rows := left_packed.get(member.filename)) is not None:
                    arrays[name] = rows
                else:
                    arrays |= open_records(folder / member.filename, name)
            except PickledError:
                arrays[name] = PICKLED
    return arrays


def _header(file: IO[bytes]) -> tuple[int, tuple[int, ...], bool, np.dtype[Any]]:
    """Its length, and the array's shape, whether it lies column by column, and its type."""
    head = BytesIO(file.read(1 << 16))  # a damaged header may claim any length
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(head)
    return head.tell(), shape, fortran, dtype


def _in_place(name: str, path: Path, file: IO[bytes], member: zipfile.ZipInfo) -> Arrays:
    file.seek(member.header_offset + 26)  # the lengths of the name and the extra field, which precede the content
    start = file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    length, shape, fortran, dtype = _header(file)
    if dtype.hasobject:
        return {name: PICKLED}
    if length + prod(shape) * dtype.itemsize > member.file_size:
        raise InputError(f"{path} is truncated or damaged: {name} claims shape {shape} without the data")
    return _lazy(name, path, start + length, shape, fortran, dtype)


def _left_packed(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Rows | None:
    """A large matrix of numbers whose first rows come first."""
    if member.file_size < FEWEST_PACKED_BYTES:
        return None
    with archive.open(member) as file:
        length, shape, fortran, dtype = _header(file)
    is_plain = len(shape) == 2 and min(shape) > 0 and not fortran and dtype.kind in "iuf"
    is_whole = length + prod(shape) * dtype.itemsize == member.file_size
    return _PackedRows(path, member.filename, length, shape, dtype) if is_plain and is_whole else None


class _PackedRows(FileRows):
    """Each read unpacks from the start, so it suits only a glance at the first rows."""

    def __init__(self, path: Path, member: str, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(path, shape, dtype)
        self._member = member
        self._offset = offset

    def read(self, rows: slice, columns: slice) -> Array:
        samples = self.shape[1]
        block = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        with reading(self.path, "an .npz file"), zipfile.ZipFile(self.path) as archive:
            with archive.open(self._member) as file:
                file.seek(self._offset + rows.start * samples * self.dtype.itemsize)
                for part in spans(len(block), CHUNK_VALUES // samples):
                    content = file.read(len(block[part]) * samples * self.dtype.itemsize)
                    block[part] = np.frombuffer(content, self.dtype).reshape(-1, samples)[:, columns]
            return block


def _lazy(name: str, path: Path, offset: int, shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]) -> Arrays:
    if dtype.fields is not None:
        arrays: Arrays = {}
        for field, (kind, place, *_) in dtype.fields.items():
            strides = (dtype.itemsize, kind.base.itemsize)
            rows = MappedRows(path, offset + place, (prod(shape), prod(kind.shape)), kind.base, strides)
            flat = matrix_shape((*shape, *kind.shape))
            arrays[f"{name}/{field}".lstrip("/")] = flat if isinstance(flat, Unreadable) else rows
        return arrays
    if isinstance(matrix := matrix_shape(shape), Unreadable):
        return {name: matrix}
    return {
        name: MappedRows(path, offset, matrix, dtype, (dtype.itemsize, matrix[0] * dtype.itemsize) if fortran else None)
    }
