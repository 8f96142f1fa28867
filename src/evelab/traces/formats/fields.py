"""Plaintexts, ciphertexts, keys, masks and groups that are named apart from the traces."""

from os import PathLike
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.traces.formats.byte_columns import bytes_in_text
from evelab.traces.formats.channels import positions_in
from evelab.traces.formats.choosing import listed, named_by
from evelab.traces.formats.contents import BareBlocks, Field
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.listing import list_folder
from evelab.traces.formats.locations import Location, columns_within
from evelab.traces.formats.named import NamedArrays
from evelab.traces.formats.names import role_of
from evelab.traces.formats.readers import open_arrays
from evelab.traces.formats.series import Series, series_of
from evelab.traces.formats.signatures import format_of, is_zarr


def read_field(location: Location, role: str, separator: str | None = None) -> Field:
    """The field in a file, or in a folder of numbered files."""
    path = location.path
    if path.is_dir() and not is_zarr(path):
        series = _only(series_of(list_folder(path).files), location.array, role, path)
        tables = {
            number: read_table(Location(path / member, None, location.columns), role, separator)
            for number, member in series.members.items()
        }
    elif not (path.is_file() or path.is_dir()):
        raise InputError(f"there is no {role} file {path}")
    elif (arrays := open_arrays(path)) is not None:
        is_scan = format_of(path) in ("zarr", "sqlite") and len(positions := positions_in(arrays)) > 1
        if is_scan and location.array not in arrays:
            raise InputError(
                f"{path} holds the probe's positions {listed(positions)}; name the {role} as {path.name}:X/Y/NAME"
            )
        parts = NamedArrays(path, arrays)
        series = _only(parts.series, location.array, role, path)
        tables = {number: _cut(parts.field(member, role), location) for number, member in series.members.items()}
    elif format_of(path) == "text":
        return bytes_in_text(read_lines(path), location, role, separator)
    elif format_of(path) == "bare":
        return _cut(_bare_bytes(path, role), location)
    else:
        raise InputError(f"{path} holds traces, and no {role}")
    return tables if len(tables) > 1 else next(iter(tables.values()))


def read_table(location: Location, role: str, separator: str | None = None) -> Array:
    field = read_field(location, role, separator)
    if not isinstance(field, dict):
        return field
    if len({table.shape[1:] for table in field.values()}) > 1:
        raise InputError(f"the parts of {location} differ in their width")
    return np.vstack(list(field.values()))


def read_groups(path: str | PathLike[str]) -> Array:
    """One number for each trace, whether they were saved as a row or as a column."""
    values = read_table(Location.parse(path), "groups")
    return values.reshape(-1) if 1 in values.shape else values


def _only(series: dict[str, Series], array: str | None, role: str, path: Path) -> Series:
    found = {one.name: one for one in named_by(array, series)} if array else series
    if len(found) == 1:
        return next(iter(found.values()))
    if not found:
        raise InputError(f"{path} holds no {array or role!r}; it holds {listed(series)}")
    plain = [name for name in found if name.lower().rpartition("/")[2] in (role, role.rstrip("s"))]
    fitting = [name for name in found if role_of(name) == role] if len(plain) != 1 else plain
    if len(fitting) != 1:
        raise InputError(f"{path} holds {listed(fitting or found)}; name the {role} as {path.name}:NAME")
    return found[fitting[0]]


def _cut(table: Array, location: Location) -> Array:
    return np.array(columns_within(table, location.columns, location)) if location.columns else table


def _bare_bytes(path: Path, role: str) -> Array:
    """Blocks of 16 bytes, where that fits."""
    if path.stat().st_size > 1 << 32:
        raise InputError(f"{path} is too large for the {role}")
    values = np.fromfile(path, np.uint8)
    is_blocks = role in ("plaintext", "ciphertext") or (role == "key" and values.size > 32)
    return values.reshape(-1, 16).view(BareBlocks) if values.size % 16 == 0 and is_blocks else values
