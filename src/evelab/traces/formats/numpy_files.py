"""NumPy's .npy and .npz files."""

import struct
import zipfile
from io import BytesIO
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from evelab.core.arrays import Rows
from evelab.core.errors import InputError, reading
from evelab.traces.formats.archive import unpack
from evelab.traces.formats.contents import PICKLED, Arrays, PickledError, Unreadable
from evelab.traces.formats.mapped import MappedRows, matrix_shape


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


def open_members(path: Path) -> Arrays:
    """The arrays of an .npz file. NumPy would read each whole; we map those that are not compressed in place."""
    arrays: Arrays = {}
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        packed = [member.filename for member in members if member.compress_type != zipfile.ZIP_STORED]
        folder = unpack(path, packed) if packed else path.parent
        for member in members:
            name = member.filename.removesuffix(".npy")
            try:
                if member.compress_type == zipfile.ZIP_STORED:
                    arrays |= _in_place(name, path, file, member)
                else:
                    arrays |= open_records(folder / member.filename, name)
            except PickledError:
                arrays[name] = PICKLED
    return arrays


def _in_place(name: str, path: Path, file: IO[bytes], member: zipfile.ZipInfo) -> Arrays:
    file.seek(member.header_offset + 26)  # the lengths of the name and the extra field, which precede the content
    start = file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    head = BytesIO(file.read(1 << 16))  # a damaged header may claim any length
    read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(head)
    if dtype.hasobject:
        return {name: PICKLED}
    if head.tell() + prod(shape) * dtype.itemsize > member.file_size:
        raise InputError(f"{path} is truncated or damaged: {name} claims shape {shape} without the data")
    return _lazy(name, path, start + head.tell(), shape, fortran, dtype)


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
