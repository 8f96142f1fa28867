"""Deciding whether a stored matrix has a trace in each row or in each column."""

import numpy as np

from evelab.core.arrays import Array, as_rows
from evelab.core.errors import InputError
from evelab.core.views import transposed
from evelab.traces.formats.contents import RawSet, ReadOptions


def one_trace_a_row(raw: RawSet, options: ReadOptions, notes: list[str]) -> RawSet:
    """The set with traces and fields as (traces, …) matrices. Row counts may still differ."""
    if len(raw.traces.shape) == 1:
        traces = as_rows(np.asarray(raw.traces)[None])
    else:
        traces = as_rows(raw.traces)
        if (options.traces_in or _evident_orientation(raw, notes)) == "columns":
            traces = transposed(traces)
    return RawSet(traces, {role: _by_trace(values, role, len(traces)) for role, values in raw.fields.items()})


def _evident_orientation(raw: RawSet, notes: list[str]) -> str:
    rows, columns = raw.traces.shape
    if raw.oriented or rows == 1:
        return "rows"
    shapes = [values.shape for values in raw.fields.values() if values.size > 32 or columns == 1]
    counts = {size for shape in shapes for size in shape if size != 16 or set(shape) == {16}}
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
        notes.append(f"Took each of the {columns:,} columns as a trace, since the fields have that many rows.")
        return "columns"
    notes.append(f"Took each of the {rows:,} rows as a trace; if they are the columns, say --traces-in columns.")
    return "rows"


def _by_trace(values: Array, role: str, traces: int) -> Array:
    if values.ndim == 1 or (1 in values.shape and values.size != traces):
        one_block = values.size in (16, 24, 32) and (role == "key" or traces == 1)
        if values.size == 16 * traces and role in ("plaintext", "ciphertext"):
            return values.reshape(traces, 16)
        return values.reshape((1, -1) if one_block else (-1, 1))
    if role == "key" and values.size in (16, 24, 32) and len(values) == 1:
        return values
    if len(values) != traces and values.shape[1] == traces and len(values) <= 32:
        return values.T
    if len(values) == traces + 1 and values.shape[1] > 2 and (values[0] == np.arange(values.shape[1])).all():
        return values[1:]  # a header of column numbers
    return values
