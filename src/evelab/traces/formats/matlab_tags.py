"""The tags of a MATLAB 5 file. scipy trusts them, and a wrong one ends the process."""

import struct
from typing import IO

HEADER_BYTES = 128
MATRIX = 14
COMPRESSED = 15
"""zlib has a checksum of its own."""
NUMBER_TYPES = {*range(1, 8), 9, 12, 13, 16, 17, 18}
"""Integers, floats and Unicode. The gaps are reserved."""
COMPLEX_FLAG = 1 << 11
CHARACTER_CLASS = 4
SPARSE_CLASS = 5
NUMBER_CLASSES = range(6, 16)
PARTS = {CHARACTER_CLASS: 4, SPARSE_CLASS: 6} | dict.fromkeys(NUMBER_CLASSES, 4)
"""Flags, shape, name and real values; a sparse matrix has two of indices too. Other classes hold matrices."""


def check_tags(file: IO[bytes], size: int) -> None:
    header = file.read(HEADER_BYTES)
    order = {b"IM": "<", b"MI": ">"}.get(header[-2:])
    if order and 0 not in header[:4]:  # else version 4
        _checked_types(file, order, HEADER_BYTES, size)


def _checked_types(file: IO[bytes], order: str, start: int, stop: int) -> list[int]:
    types = []
    while start < stop:
        file.seek(start)
        kind, size = struct.unpack(f"{order}II", file.read(8))
        start += 8
        if kind >> 16:  # a small element lies within its tag
            kind &= 0xFFFF
            size = 0
        if kind == MATRIX:  # Octave overstates the size of some
            size = min(size, stop - start)
        if kind not in (*NUMBER_TYPES, MATRIX, COMPRESSED) or start + size > stop:
            raise ValueError(f"the element at byte {start - 8:,} has an impossible type or size")
        if kind == MATRIX and size:
            _check_matrix(file, order, start, start + size)
        types.append(kind)
        start += size if kind == COMPRESSED else size + -size % 8
    return types


def _check_matrix(file: IO[bytes], order: str, start: int, stop: int) -> None:
    (flags,) = struct.unpack(f"{order}8xI", file.read(12))
    types = _checked_types(file, order, start, stop)
    parts = PARTS.get(flags & 0xFF)
    if parts and (len(types) != parts + bool(flags & COMPLEX_FLAG) or not set(types) <= NUMBER_TYPES):
        raise ValueError(f"the matrix at byte {start - 8:,} does not have the parts of its class")
