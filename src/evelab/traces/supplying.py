"""Fields that the user gives, which go before those in the data."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from evelab.core.errors import InputError
from evelab.traces.dataset import parse_key
from evelab.traces.formats.contents import Contents, Field, RawSet, ReadOptions
from evelab.traces.formats.fields import read_field
from evelab.traces.formats.locations import Location
from evelab.traces.formats.orientation import SHORT_KEY_BYTES, by_trace
from evelab.traces.formats.signatures import is_zarr
from evelab.traces.formats.wide_fields import is_wide, wide_rows
from evelab.traces.matching import matched


def supply(contents: Contents, sets: list[RawSet], role: str, given: Any, options: ReadOptions) -> None:
    """Give a field to those of the sets that it fits."""
    values, origin = _loaded(given, role, contents, options)
    one_key = role == "key" and _is_one_key(given, values, sets)
    for raw, part in _shared_out(values, role, sets, one_key):
        if role in raw.fields and raw.origins[role] != origin:
            if role == "key":
                _refuse_disproven_key(raw, part, one_key, options)
            contents.unused.append(raw.origins[role])
        raw.put(role, part, origin)
        raw.one_key |= one_key
    contents.unused = [name for name in contents.unused if name not in (origin, origin.partition("[")[0])]


def forget_blank_key(raw: RawSet, options: ReadOptions, notes: list[str]) -> None:
    """A compound type cannot leave a field out, so a withheld key is stored as zeros."""
    key = raw.fields.get("key")
    if isinstance(key, np.ndarray) and not key.any() and _labels_agree(raw, options) is False:
        del raw.fields["key"]
        notes.append("A key of all zeros that does not match the labels was taken as unknown.")


def _labels_agree(raw: RawSet, options: ReadOptions) -> bool | None:
    """Whether the labels follow from the plaintext and the key, if all three are there."""
    with suppress(InputError):
        if "labels" in raw.fields and (data := matched(raw, options, [])).fields.keys() >= {"labels", "plaintext"}:
            return data.labelled_byte() is not None
    return None


def _refuse_disproven_key(raw: RawSet, key: Field, one_key: bool, options: ReadOptions) -> None:
    """Under a wrong key, a leaking device could pass."""
    trial = replace(raw, fields=raw.fields | {"key": key}, one_key=one_key)
    if _labels_agree(raw, options) and _labels_agree(trial, options) is False:
        raise InputError("the data's labels confirm the keys that it holds, and those differ from --key; leave it out")


def _loaded(given: Any, role: str, contents: Contents, options: ReadOptions) -> tuple[Field, str]:
    if isinstance(given, bytes):
        return np.frombuffer(given, np.uint8), "the given bytes"
    if not isinstance(given, str | PathLike):
        return np.atleast_1d(given), "the given array"
    if role == "key" and _is_spelled(given):
        return parse_key(str(given)), "the given digits"
    location = Location.parse(given)
    contents.sources.append(location.path)
    if is_zarr(location.path):
        from evelab.traces.formats.zarr_stores import files_within

        contents.sources += files_within(location.path)
    return read_field(location, role, options.delimiter), str(location)


def _is_spelled(key: Any) -> bool:
    """Whether this is the key itself, and no file's name."""
    if not isinstance(key, str) or re.search(r"\.\w+$|/", key):
        return False
    return not os.path.lexists(Location.parse(key).path)


def _is_one_key(given: Any, values: Field, sets: list[RawSet]) -> bool:
    """Where that must be known now. For a single set, its texts help to tell later."""
    if _is_spelled(given):
        return True
    if len(sets) == 1 or isinstance(values, dict):
        return False
    counts = [len(raw.traces) for raw in sets]
    if any(len(by_trace(values, "key", count)) == count for count in (*counts, sum(counts))):
        return False
    rows = wide_rows(values, "key", sum(counts))
    return rows is not None and len(rows) == 1


def _shared_out(values: Field, role: str, sets: list[RawSet], one_key: bool) -> list[tuple[RawSet, Field]]:
    lacking = [raw for raw in sets if role not in raw.fields]
    if len(sets) == 1 or isinstance(values, dict):
        return [((lacking or sets)[0], values)]
    if role == "key" and (one_key or values.size <= SHORT_KEY_BYTES):
        # One key is that of the device under attack. Profiling traces with other keys keep theirs.
        return [(raw, values) for raw in lacking or (sets if _share_a_key(sets) else sets[1:])]
    counts = [len(raw.traces) for raw in sets]
    table = by_trace(values, role, sum(counts))
    if len(table) == sum(counts):
        return list(zip(sets, np.split(table, counts[:1]), strict=True))
    for raw in lacking + sets:
        if len(by_trace(values, role, len(raw.traces))) == len(raw.traces):
            return [(raw, values)]
    if (rows := wide_rows(values, role, sum(counts))) is not None and is_wide(rows, role):
        return list(zip(sets, np.split(rows, counts[:1]), strict=True))
    for raw in lacking + sets:
        if (rows := wide_rows(values, role, len(raw.traces))) is not None and is_wide(rows, role):
            return [(raw, rows)]
    raise InputError(f"the {role} has {len(table):,} rows, but the two sets have {counts[0]:,} + {counts[1]:,} traces")


def _share_a_key(sets: list[RawSet]) -> bool:
    keys = [raw.fields["key"] for raw in sets]
    tables = [
        by_trace(key, "key", len(raw.traces)) for key, raw in zip(keys, sets, strict=True) if not isinstance(key, dict)
    ]
    if len(tables) != 2:
        return False
    # A long key that is stored once comes back as a column of its bytes.
    same_vector = (
        tables[0].shape[1] == 1 and len(tables[0]) != len(sets[0].traces) and np.array_equal(tables[0], tables[1])
    )
    return same_vector or len({row.tobytes() for table in tables for row in table}) == 1
