"""Texts and keys of hundreds of bytes, such as ML-KEM's, in files that do not say where a row ends.

The rules of `by_trace` go first, since they hold for block ciphers. These apply to what does not fit by those.
"""

from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array
from evelab.traces.dataset import GUESSED_FIELDS, MOST_FIELD_BYTES, NARROW_BYTES, TEXTS
from evelab.traces.formats.contents import BareBlocks, RawSet, ReadOptions
from evelab.traces.formats.orientation import SHORT_KEY_BYTES, by_trace
from evelab.traces.formats.series import Number


def wide_rows(values: Array, role: str, traces: int) -> Array | None:
    """The field as one key, or with a row for each trace, if its size allows that."""
    if role in GUESSED_FIELDS:
        return None
    if not _is_flat(values):
        # Among few traces, their number is too easily the width of a block.
        is_turned = 32 < traces == values.shape[1] and 32 < len(values) <= MOST_FIELD_BYTES
        return values.T if is_turned else None
    if role == "key" and SHORT_KEY_BYTES < values.size <= MOST_FIELD_BYTES:
        return np.reshape(values, (1, -1))
    width, spare = divmod(values.size, traces)
    return np.reshape(values, (traces, width)) if 1 < width <= MOST_FIELD_BYTES and not spare else None


def could_be_too_wide(values: Array, role: str, traces: int) -> bool:
    """Whether `wide_rows` would find rows, were it not for the limit."""
    if not _is_flat(values):
        return len(values) > MOST_FIELD_BYTES and values.shape[1] == traces
    if role == "key":
        return values.size > MOST_FIELD_BYTES
    return values.size > MOST_FIELD_BYTES * traces and values.size % traces == 0


def _is_flat(values: Array) -> bool:
    return isinstance(values, BareBlocks) or values.ndim == 1 or 1 in values.shape


def is_wide(table: Array, role: str) -> bool:
    return bool(table.shape[1] > (SHORT_KEY_BYTES if role == "key" else NARROW_BYTES))


def with_wide_fields(raw: RawSet, options: ReadOptions, notes: list[str]) -> RawSet:
    """The set, whose traces are rows, with those fields reshaped that fit it only as wide ones."""
    traces = len(raw.traces)
    stored = {role: values for role, values in raw.fields.items() if not isinstance(values, dict)}
    usual = {role: by_trace(values, role, traces) for role, values in stored.items() if role not in GUESSED_FIELDS}
    if raw.one_key:
        usual["key"] = stored["key"].reshape(1, -1)
    wide = {}
    for role, table in usual.items():
        fits = len(table) == traces or (role == "key" and len(table) == 1)
        if not fits and (rows := wide_rows(stored[role], role, traces)) is not None:
            wide[role] = rows
    widths = [table.shape[1] for role, table in (usual | wide).items() if role in TEXTS]
    if widths and set(widths) <= {1, 8, 16}:  # beside such blocks, a long key is rather too few keys
        wide.pop("key", None)
    elif max(widths, default=0) > NARROW_BYTES and "key" in usual and usual["key"].shape == (traces, 1):
        wide["key"] = usual["key"].T  # it happens to have as many bytes as there are traces
    if not any(table.shape[1] > NARROW_BYTES for table in usual.values()):
        doubtful = {role: table for role, table in wide.items() if is_wide(table, role)}
        if not doubtful:
            return raw
        if _allows_spare_rows(raw, options):
            notes += [
                f"Read the {role} in rows of {usual[role].shape[1]:,} bytes, though rows of {table.shape[1]:,} fit "
                "the traces too; if those are meant, save it as a matrix with one a row."
                for role, table in doubtful.items()
            ]
            return raw
    one_key = raw.one_key or ("key" in wide and len(wide["key"]) == 1)
    return replace(raw, fields=raw.fields | wide, one_key=one_key)


def _allows_spare_rows(raw: RawSet, options: ReadOptions) -> bool:
    has_gaps = raw.numbering is not None and not raw.numbering.unbroken
    return has_gaps or options.first is not None or options.numbered_from is not None


def wide_parts(tables: dict[Number, Array], role: str, raw: RawSet) -> dict[Number, Array] | None:
    """Numbered parts of a field, if each holds wide rows for the traces of its number."""
    if raw.numbering is not None:
        counts = raw.numbering.counts
    elif len(tables) == len(raw.traces):
        counts = dict.fromkeys(tables, 1)
    else:
        return None
    if len(tables.keys() & counts.keys()) < len(counts) / 2:
        return None
    parts = {}
    for number, table in tables.items():
        count = counts.get(number) or 1
        rows = table if table.ndim == 2 and len(table) == count else wide_rows(table, role, count)
        if rows is None or not is_wide(rows, role):
            return None
        parts[number] = rows
    return parts
