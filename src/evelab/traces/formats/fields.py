"""Plaintexts, ciphertexts, keys, masks and groups in files of their own."""

from pathlib import Path

import numpy as np

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError
from evelab.traces.formats.byte_text import parse_bytes
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.matlab import open_variables
from evelab.traces.formats.named import as_byte_table, role_of
from evelab.traces.formats.numpy_files import open_members, open_npy


def read_field(path: Path, role: str) -> Array:
    if not path.is_file():
        raise InputError(f"there is no {role} file {path}")
    match path.suffix.lower():
        case ".npy":
            return np.array(as_byte_table(open_npy(path), str(path)))
        case ".npz":
            return _only(open_members(path)[0], role, path)
        case ".mat":
            return _only(open_variables(path), role, path)
    return parse_bytes(read_lines(path), path)


def read_groups(path: Path) -> Array:
    """One number for each trace, whether they were saved as a row or as a column."""
    values = read_field(path, "groups")
    return values.reshape(-1) if 1 in values.shape else values


def _only(arrays: dict[str, Rows], role: str, path: Path) -> Array:
    names = [name for name in arrays if role_of(name) == role] or list(arrays)
    if len(names) != 1:
        raise InputError(f"{path} must hold one array named {role}; it holds {', '.join(arrays) or 'none'}")
    return np.array(as_byte_table(arrays[names[0]], str(path)))
