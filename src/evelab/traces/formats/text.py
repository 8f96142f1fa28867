"""Traces as text: a matrix, or an oscilloscope's export with a preamble and a time column."""

import re
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.byte_columns import grouped
from evelab.traces.formats.byte_text import parse_cells
from evelab.traces.formats.channels import MOST_CHANNELS, chosen_channel
from evelab.traces.formats.choosing import choose_field
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.locations import require_columns
from evelab.traces.formats.names import channel_of, is_time, labelled_texts, role_of
from evelab.traces.formats.number_table import Table, parse_table
from evelab.traces.formats.rates import rate_of_times
from evelab.traces.formats.scope_text import channel_names, is_time_axis, rates_in_preamble, segment_count
from evelab.traces.formats.uneven import with_lengths

FEWEST_NUMBERED_COLUMNS = 4
USUAL_CHANNELS = 4
"""So few curves over one time axis are rather a scope's channels than traces."""


def read_text(path: Path, options: ReadOptions) -> Contents:
    table = parse_table(read_lines(path), path, options.delimiter, options.decimal, options.progress)
    raw = RawSet(table.values, origins={"traces": path.name}, oriented=False)
    contents = Contents([raw], list(table.notes), rates=rates_in_preamble(table.preamble))
    _take_hex_columns(contents, table, path, options)
    if options.columns is not None:
        require_columns(options.columns, table.places[-1] + 1, path)
        raw.traces = table.values[:, np.isin(table.places, range(table.places[-1] + 1)[options.columns])]
    else:
        values, names = _without_other_columns(contents, table, path, options)
        spare = np.subtract(table.lengths, table.values.shape[1])
        raw.oriented = bool(raw.fields or table.texts or spare.any())
        _take_samples(contents, values, names, table.preamble, path, options)
        if spare.any():
            raw.traces = with_lengths(raw.traces, raw.traces.shape[1] + spare[-len(raw.traces) :])
    for role, digits in labelled_texts("\n".join(table.preamble)).items():
        if role not in raw.fields and (role == "key" or 1 in raw.traces.shape):
            raw.put(role, np.frombuffer(bytes.fromhex(digits), np.uint8)[None], f"the preamble of {path.name}")
    return contents


def _take_hex_columns(contents: Contents, table: Table, path: Path, options: ReadOptions) -> None:
    unused = dict(table.texts)
    for role in FIELDS:
        if unused and role not in options.given and (name := choose_field(role, "", unused, (), path)):
            contents.sets[0].put(role, parse_cells(unused.pop(name), path), f"{path.name}:{name}")
    contents.unused += [f"{path.name}:{name}" for name in unused]


def _without_other_columns(
    contents: Contents, table: Table, path: Path, options: ReadOptions
) -> tuple[Array, list[str]]:
    """Beside columns that are named like s0, s1, s2, those with words for names are fields or remarks."""
    groups = grouped(table.names)
    raw = contents.sets[0]
    fields = [name for name in groups if role_of(name) in FIELDS]
    most = max(groups.keys() - fields, key=lambda name: (len(groups[name]), name), default="")
    if "*" not in most or len(groups[most]) < FEWEST_NUMBERED_COLUMNS or options.variable:
        if fields and len(groups) > 1 and not options.variable:
            raise InputError(f"{path} mixes samples with the column {fields[0]!r}; name them as {path.name}[A:B]")
        return table.values, table.names
    others = [name for name in groups if name in fields or not re.search(r"[\d*]", name)]
    if not fields and not table.texts:  # the time axis of a scope's export stays
        others = [name for name in others if not is_time(name)]
    samples = sorted(place for name in groups.keys() - others for place in groups[name])
    for role in FIELDS:
        if role not in (*options.given, *raw.fields) and (name := choose_field(role, "", others, (), path)):
            raw.put(role, table.values[:, groups[name]], f"{path.name}:{name}")
            others.remove(name)
    contents.unused += [f"{path.name}:{name or 'the column without a name'}" for name in others]
    return table.values[:, samples], [table.names[place] for place in samples]


def _take_samples(
    contents: Contents, values: Array, names: list[str], preamble: list[str], path: Path, options: ReadOptions
) -> None:
    raw = contents.sets[0]
    if len(times := [index for index, name in enumerate(names) if is_time(name)]) == 1 and times[0]:
        order = [*times, *(index for index in range(len(names)) if index not in times)]
        values = values[:, order]
        names = [names[index] for index in order]
    if not names and not raw.oriented and len(values) > 1 and values.shape[1] >= 4 and _counts_up(values[0]):
        values = values[1:]
        contents.notes.append("Took the first row as column numbers.")
    channels = channel_names(preamble, values.shape[1])
    segments = 1 if raw.oriented or options.traces_in == "rows" else segment_count(preamble, values, path)
    axis = values[: len(values) // segments, 0]
    axis_kind = _axis_kind(axis, names) if values.shape[1] > 1 else None
    runs_in_time = axis_kind == "time" and options.traces_in is None and not raw.oriented
    if runs_in_time:
        contents.rates = rate_of_times(axis, [*names[:1], *preamble[-2:]]) | contents.rates
    if axis_kind:
        values = values[:, 1:]
        names = channels or names[1:]
        contents.notes.append(f"Took the first column as {axis_kind}.")
    in_columns = segments > 1 or runs_in_time
    curves = values.shape[1]
    are_numbered_traces = len(grouped(names)) == 1 and role_of(names[0]) == "traces"
    are_few = runs_in_time and curves <= USUAL_CHANNELS and not are_numbered_traces
    are_channels = curves > 1 and (segments > 1 or are_few or (curves <= MOST_CHANNELS and any(map(channel_of, names))))
    if are_channels and len(set(names)) < curves:
        names = [f"CH{number + 1}" for number in range(curves)]
    if names and (are_channels or options.variable is not None):
        chosen = chosen_channel(names, options.variable, path)
        contents.unused += [f"{path.name}:{name}" for name in names if name != chosen]
        values = values[:, [names.index(chosen)]]
        raw.origins["traces"] = f"{path.name}:{chosen}"
    if segments > 1:
        contents.notes.append(f"Split the samples into their {segments:,} segments.")
    if in_columns:
        values = np.ascontiguousarray(values.T).reshape(segments * values.shape[1], -1)
        raw.oriented = True
    raw.traces = values


def _axis_kind(first_column: Array, names: list[str]) -> str | None:
    """What the first column holds, if not samples."""
    is_numbered = len(first_column) >= 3 and _counts_up(first_column)
    is_named_time = bool(names) and is_time(names[0]) and not is_time(names[1])
    if is_named_time or (not is_numbered and is_time_axis(first_column)):
        return "time"
    return "row numbers" if is_numbered or names[:1] == [""] else None


def _counts_up(values: Array) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())
