"""NumPy's .npy and .npz files."""

import struct
import zipfile
from io import BytesIO
from math import prod
from pathlib import Path

import numpy as np

from evelab.core.arrays import Rows
from evelab.core.errors import InputError, reading
from evelab.traces.formats.archive import unpack
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.mapped import MappedRows
from evelab.traces.formats.named import from_named


class PickledError(InputError):
    """The array holds Python objects, and loading those could run code."""


def open_npy(path: Path, offset: int = 0) -> Rows:
    """The array stored at `offset`; a matrix is read lazily."""
    with reading(path, "a NumPy array"), path.open("rb") as file:
        file.seek(offset)
        head = BytesIO(file.read(1 << 16))  # a damaged header may claim any length
        old = np.lib.format.read_magic(head) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
            head
        )
        if dtype.hasobject:
            raise PickledError(f"{path} holds pickled objects, which evelab never loads; save a plain numeric array")
        if len(shape) == 2:
            strides = (dtype.itemsize, shape[0] * dtype.itemsize) if fortran else None
            return MappedRows(path, offset + head.tell(), shape, dtype, strides)
        flat = MappedRows(path, offset + head.tell(), (1, prod(shape)), dtype)[:]
        return np.asarray(flat).reshape(shape, order="F" if fortran else "C")


def columns_of(name: str, array: Rows) -> dict[str, Rows]:
    """An array under its name, or each field of a structured array under its own."""
    if array.dtype.names is None:
        return {name: array}
    records = np.asarray(array)
    return {f"{name}/{field}": records[field] for field in array.dtype.names}


def read_npy(path: Path, options: ReadOptions) -> Contents:
    array = open_npy(path)
    return from_named(columns_of("", array), options, path) if array.dtype.names else Contents([RawSet(array)])


def open_members(path: Path) -> tuple[dict[str, Rows], list[str]]:
    """The arrays of an .npz file, and the names of the pickled ones that were left out."""
    arrays: dict[str, Rows] = {}
    pickled = []
    for name, (file, offset) in _locate_members(path).items():
        try:
            arrays |= columns_of(name, open_npy(file, offset))
        except PickledError:
            pickled.append(name)
    if pickled and not arrays:
        raise PickledError(f"{path} holds only pickled objects, which evelab never loads; save plain numeric arrays")
    return arrays, pickled


def read_npz(path: Path, options: ReadOptions) -> Contents:
    arrays, pickled = open_members(path)
    contents = from_named(arrays, options, path)
    if pickled:
        contents.notes.append(f"Left out {', '.join(pickled)}: pickles are never loaded.")
    return contents


def _locate_members(path: Path) -> dict[str, tuple[Path, int]]:
    """The file and offset of each array: in place, unless it is compressed."""
    places = {}
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        folder = unpack(path, [member.filename for member in members if member.compress_type != zipfile.ZIP_STORED])
        for member in members:
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            in_place = member.compress_type == zipfile.ZIP_STORED
            places[member.filename.removesuffix(".npy")] = (path, start) if in_place else (folder / member.filename, 0)
    return places
