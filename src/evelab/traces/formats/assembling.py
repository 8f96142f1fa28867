"""Sets from named parts, be they the arrays of a file or the files of a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from evelab.core.arrays import Array
from evelab.core.disclosure import without_folder
from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS, GUESSED_FIELDS
from evelab.traces.formats.choosing import choose_field, listed
from evelab.traces.formats.contents import Contents, Field, PickledError, RawSet, ReadOptions
from evelab.traces.formats.names import Certainty, channel_of, meaning_of, role_of, words_of
from evelab.traces.formats.orientation import one_trace_a_row
from evelab.traces.formats.series import Number, Numbering, Series
from evelab.traces.formats.uneven import joined_rows

PARTS_A_REPORT = 16


class Parts(Protocol):
    path: Path
    series: dict[str, Series]

    def label(self, name: str) -> str:
        """A part or series as a report names it."""

    def traces(self, member: str) -> Contents: ...

    def field(self, member: str, role: str) -> Field: ...


def assembled(parts: Parts, chosen: Sequence[Series], options: ReadOptions) -> Contents:
    """The chosen traces with their fields, and an account of all the rest."""
    contents = Contents([])
    used = {series.name for series in chosen}
    rivals = {*used, *(name for name in parts.series if role_of(name) == "traces")}
    for series in parts.series.values():
        if any(not picked.whole and picked.first in series.members.values() for picked in chosen):
            rivals = rivals - {series.name} | set(series.members.values())
            used.add(series.name)
            contents.unused.append(f"the rest of {parts.label(series.name)}")
    others = [name for name in parts.series if name not in used]
    for series in chosen:
        part = _read_series(parts, series, options)
        if len(part.sets) == 1:
            used |= _add_fields(part, parts, series, others, rivals, options)
        contents.take_remarks(part)
        contents.sets += part.sets
    if len(contents.sets) > 2:
        raise InputError(f"{parts.path} holds more than two sets; name one file")
    contents.unused += [parts.label(name) for name in parts.series if name not in used]
    return contents


def _add_fields(
    contents: Contents, parts: Parts, traces: Series, names: list[str], rivals: set[str], options: ReadOptions
) -> set[str]:
    """Complete the set with what lies beside its traces, and return the names that are accounted for."""
    (raw,) = contents.sets
    accounted = set()
    for role in [role for role in FIELDS if role not in raw.fields]:
        name = None
        try:
            if name := choose_field(role, traces.name, names, rivals, parts.path):
                accounted.add(name)
                raw.put(role, _field(parts, parts.series[name], role, traces), parts.label(name))
        except InputError as error:
            if _is_needed(role, name, traces.name, options) and not isinstance(error, PickledError):
                raise
            if name:
                reason = without_folder(str(error), parts.path if parts.path.is_dir() else parts.path.parent)
                contents.notes.append(f"Did not take {parts.label(name)} as the {role}: {reason}.")
    return accounted


def _is_needed(role: str, name: str | None, traces: str, options: ReadOptions) -> bool:
    """Whether a flaw in this field is an error. Other tools' labels are one-hot or no bytes; ours come from the key."""
    if role in GUESSED_FIELDS or role in options.given:
        return False
    doubtful = Certainty.LIKELY if role == "masks" else Certainty.POSSIBLE
    return name is None or meaning_of(name, set(words_of(traces))).certainty > doubtful


def _field(parts: Parts, series: Series, role: str, traces: Series) -> Field:
    if len(series.members) > 1:
        return {number: _table(parts.field(member, role)) for number, member in series.members.items()}
    values = parts.field(series.first, role)
    folder = series.first.rpartition("/")[0]
    beside = [number for number, member in traces.members.items() if member.startswith(f"{folder}/")]
    # What lies in the folder of one run says nothing of the other runs.
    return {beside[0]: _table(values)} if len(beside) == 1 < len(traces.members) else values


def _read_series(parts: Parts, series: Series, options: ReadOptions) -> Contents:
    if len(series.members) == 1 and series.whole:
        return parts.traces(series.first)
    label = parts.label(series.name)
    contents = Contents([])
    sets: dict[Number, RawSet] = {}
    for index, (number, member) in enumerate(series.members.items()):
        if index % PARTS_A_REPORT == 0:
            options.progress("Opening the traces", index / len(series.members))
        part = parts.traces(member)
        if len(part.sets) > 1:
            raise InputError(f"{member} in {parts.path} holds two sets; name that file rather than its folder")
        part.unused = [name.replace(parts.label(member), label) for name in part.unused]
        if all(part.sets[0].traces.shape):
            sets[number] = one_trace_a_row(part.sets[0], options, part.notes)
        contents.take_remarks(part)
    if not sets:
        raise InputError(f"all of {label} in {parts.path} are empty")
    arrays = (raw.origins["traces"].partition(":")[2] for raw in sets.values())
    if len(channels := {channel_of(array): array for array in arrays if channel_of(array)}) > 1:
        raise InputError(f"{label} in {parts.path} are of the channels {listed(channels.values())}; keep those apart")
    contents.sets.append(_joined(parts, series, sets))
    if len(members := list(series.members.values())) > 1:
        contents.notes.append(f"Joined {len(sets):,} parts by their numbers, from {members[0]} to {members[-1]}.")
    if empty := [member for number, member in series.members.items() if number not in sets]:
        contents.notes.append(f"Left out {listed(empty, 5)}: empty.")
    return contents


def _joined(parts: Parts, series: Series, sets: dict[Number, RawSet]) -> RawSet:
    counts = {number: len(sets[number].traces) if number in sets else 0 for number in series.members}
    whole = RawSet(joined_rows([raw.traces for raw in sets.values()]), numbering=Numbering(counts, series.whole))
    for number, raw in sets.items():
        for role in raw.origins.keys() - whole.origins.keys():
            whole.origins[role] = raw.origins[role].replace(
                parts.label(series.members[number]), parts.label(series.name)
            )
    for role in whole.origins.keys() - {"traces"}:
        whole.fields[role] = {number: _table(raw.fields[role]) for number, raw in sets.items() if role in raw.fields}
    return whole


def _table(field: Field) -> Array:
    """The field of one part, in the order in which that holds it."""
    if isinstance(field, dict):
        return np.vstack(list(field.values()))
    return np.asanyarray(field)
