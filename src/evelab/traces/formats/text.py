"""Traces as text: a matrix, or an oscilloscope's export with a preamble and a time column."""

import re
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.named import choose_traces, role_of
from evelab.traces.formats.number_table import parse_table

_CHANNEL = re.compile(r"(c|ch|chan|channel)\s*[1-8a-h]\b.*", re.IGNORECASE)


def read_text(path: Path, options: ReadOptions) -> Contents:
    table = parse_table(read_lines(path), path)
    values, names, notes = table.values, table.names, list(table.notes)
    if times := [index for index, name in enumerate(names) if role_of(name) == "time"][:1]:
        order = [*times, *(index for index in range(len(names)) if index not in times)]
        values, names = (values[:, order], [names[index] for index in order]) if times[0] else (values, names)
    if not names and len(values) > 1 and values.shape[1] >= 4 and _counts_up(values[0]):
        values = values[1:]
        notes.append("Took the first row as column numbers.")
    timed = False
    if values.shape[1] > 1:
        timed = bool(names) and role_of(names[0]) == "time" and role_of(names[1]) != "time"
        numbered = len(values) >= 3 and _counts_up(values[:, 0])
        timed = timed or (not numbered and _is_time_axis(values[:, 0]))
        if timed or numbered or names[:1] == [""]:
            values, names = values[:, 1:], names[1:]
            notes.append(f"Took the first column as {'time' if timed else 'row numbers'}.")
    if len(names) > 1 and (options.variable or all(map(_CHANNEL.fullmatch, names))):
        values = values[:, [names.index(choose_traces(names, options.variable, path)[0])]]
    elif len(names) > 1 and (known := [name for name in names if role_of(name) in FIELDS]):
        raise InputError(f"{path} mixes samples with the column {known[0]!r}; save those bytes in a file of their own")
    if timed and options.traces_in is None:
        return Contents([RawSet(np.ascontiguousarray(values.T))], notes)
    return Contents([RawSet(values, oriented=False)], notes)


def _counts_up(values: Array) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_time_axis(values: Array) -> bool:
    if len(values) < 8 or not np.isfinite(values).all():
        return False
    step = (values[-1] - values[0]) / (len(values) - 1)
    return bool(step > 0 and np.abs(values - np.linspace(values[0], values[-1], len(values))).max() < 0.6 * step)
