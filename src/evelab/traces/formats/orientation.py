"""Deciding whether a stored matrix has a trace in each row or in each column."""

from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array, as_rows
from evelab.core.errors import InputError
from evelab.core.views import transposed
from evelab.traces.dataset import NARROW_BYTES
from evelab.traces.formats.contents import RawSet, ReadOptions
from evelab.traces.formats.uneven import Shortened

SHORT_KEY_BYTES = 64
"""So few bytes are one key, whatever else could be made of them."""


def one_trace_a_row(raw: RawSet, options: ReadOptions, notes: list[str]) -> RawSet:
    """The set with its traces as a (traces, samples) matrix."""
    name = raw.origins.get("traces", "traces")
    if len(raw.traces.shape) == 1:
        return replace(raw, traces=as_rows(np.asarray(raw.traces)[None], name), oriented=True)
    traces = as_rows(raw.traces, name)
    if isinstance(traces, Shortened):
        if raw.numbering is None and options.traces_in == "columns":
            raise InputError(f"the columns of {name} cannot be the traces, since {traces.in_words('row')}")
    elif raw.numbering is None and (options.traces_in or _evident_orientation(raw, notes)) == "columns":
        traces = transposed(traces)
    return replace(raw, traces=traces, oriented=True)


def _evident_orientation(raw: RawSet, notes: list[str]) -> str:
    rows, columns = raw.traces.shape
    if raw.oriented or rows == 1:
        return "rows"
    fields = [values for role, values in raw.fields.items() if not (role == "key" and raw.one_key)]
    tables = [values for values in fields if not isinstance(values, dict)]
    shapes = [values.shape for values in tables if values.size > 32 or columns == 1]
    counts = {size for shape in shapes for size in shape if size != 16 or set(shape) == {16}}
    if rows > NARROW_BYTES and rows != columns and (columns, rows) in shapes:
        counts.discard(rows)  # the texts happen to be as wide as a trace is long
    if rows == columns and rows in counts:
        raise InputError(
            f"the matrix is {rows:,} × {rows:,}, so a trace could be a row or a column; "
            "say which with --traces-in rows or --traces-in columns"
        )
    if rows in counts or (counts and columns not in counts and columns > 1):
        return "rows"
    if columns == 1:
        return "columns"
    if columns in counts:
        notes.append("Took each column as a trace, since the fields have that many rows.")
        return "columns"
    notes.append("Took each row as a trace; if they are the columns, say --traces-in columns.")
    return "rows"


def by_trace(values: Array, role: str, traces: int) -> Array:
    """A field as a matrix with a row for each trace, or with one row for one key. The row count may be wrong."""
    if values.ndim == 1 or 1 in values.shape:
        return _from_vector(values, role, traces)
    if len(values) == traces + 1 and values.shape[1] > 2 and (values[0] == np.arange(values.shape[1])).all():
        return values[1:]  # a header of column numbers
    if len(values) != traces and len(values) <= 32 and (values.shape[1] == traces or values.shape[1] > NARROW_BYTES):
        return values.T
    return values


def _from_vector(values: Array, role: str, traces: int) -> Array:
    if traces == 1 and values.size <= NARROW_BYTES and (values.shape[0] == 1 or values.size % 8 == 0):
        return values.reshape(1, -1)
    if role == "key" and values.size in (8, 16, 24, 32) and (values.size != traces or values.shape != (traces, 1)):
        return values.reshape(1, -1)
    if values.size == traces:
        return values.reshape(-1, 1)
    if role == "key" and values.size <= SHORT_KEY_BYTES:
        return values.reshape(1, -1)
    if role != "labels" and values.size == 16 * traces:
        return values.reshape(traces, -1)
    one_block = values.ndim == 2 and len(values) == 1 and values.size in (8, 16)
    return values if one_block else values.reshape(-1, 1)
