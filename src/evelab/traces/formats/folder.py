"""A folder of arrays under their usual names, or of numbered files with one or more traces each."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from evelab.core.errors import InputError
from evelab.core.views import stack_rows
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.fields import read_field
from evelab.traces.formats.named import choose_traces, fields_beside, role_of
from evelab.traces.formats.numpy_files import PickledError
from evelab.traces.formats.orientation import one_trace_a_row

SUFFIXES = {".npy", ".npz", ".h5", ".hdf5", ".ets", ".mat", ".trs", ".trc", ".csv", ".tsv", ".txt", ".dat", ".hex"}
_NOT_DATA = re.compile(r"[._].*|(readme|licen[sc]e|notes?|info|log|setup|settings|config|groups?)\b.*", re.IGNORECASE)


def read_folder(path: Path, options: ReadOptions, read: Callable[[Path, ReadOptions], Contents]) -> Contents:
    entries = sorted((entry for entry in path.iterdir() if not _NOT_DATA.fullmatch(entry.name)), key=natural_order)
    if projects := [entry for entry in entries if entry.suffix.lower() == ".cwp"]:
        chosen = [project for project in projects if options.variable in (None, project.name, project.stem)]
        if len(chosen) != 1:
            listed = ", ".join(project.name for project in projects)
            raise InputError(f"{path} holds the projects {listed}; name one with --variable")
        contents = read(chosen[0], options)
        contents.sources.append(chosen[0])
        return contents
    series = _series(entries)
    named = options.variable is not None and any(options.variable.lower() in name.lower() for name in series)
    inner = ReadOptions(None if named else options.variable, options.traces_in)
    names = choose_traces(series, options.variable if named else None, path)
    contents = Contents([])
    for name in names:
        part = _joined(series[name], [read(file, inner) for file in series[name]], inner)
        contents.sources += [*series[name], *part.sources]
        contents.notes += part.notes
        contents.unsupported_masking = contents.unsupported_masking or part.unsupported_masking
        contents.sets += part.sets
        others = [other for other, files in series.items() if other not in names and files[0].is_file()]
        for role, source in fields_beside(name, others, path).items():
            if len(part.sets) == 1 and role not in part.sets[0].fields:
                _add_field(contents, role, series[source])
    return contents


def natural_order(path: Path) -> list[str | int]:
    """So that `trace 9` comes before `trace 10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name.lower()))]


def _series(entries: list[Path]) -> dict[str, list[Path]]:
    """Files whose names differ only in their numbers; the number of a scope's channel keeps them apart."""
    series = defaultdict(list)
    for entry in entries:
        if entry.suffix.lower() in SUFFIXES and entry.is_file():
            pattern = re.sub(
                r"((?<![a-z])(?:c|ch|channel)[1-8](?!\d))|\d+", lambda found: found[1] or "*", entry.name.lower()
            )
            series[pattern].append(entry)
    found = {files[0].name if len(files) == 1 else pattern: files for pattern, files in series.items()}
    if not any(role_of(name) in ("traces", None) for name in found):
        found |= {entry.name: [entry] for entry in entries if entry.is_dir() and not entry.is_symlink()}
    return found


def _joined(files: list[Path], parts: list[Contents], options: ReadOptions) -> Contents:
    if len(parts) == 1:
        return parts[0]
    sets = []
    for file, part in zip(files, parts, strict=True):
        if len(part.sets) > 1:
            raise InputError(f"{file} holds two sets of its own; name that file rather than its folder")
        sets.append(one_trace_a_row(part.sets[0], options, part.notes))
        if sets[-1].traces.shape[1] != sets[0].traces.shape[1]:
            raise InputError(
                f"{file} has {sets[-1].traces.shape[1]:,} samples a trace, and {files[0].name} has "
                f"{sets[0].traces.shape[1]:,}"
            )
    fields = {}
    for role in set.intersection(*(set(raw.fields) for raw in sets)):
        tables = [raw.fields[role] for raw in sets]
        if role == "key":
            tables = [
                np.repeat(table, len(raw.traces), axis=0) if len(table) == 1 else table
                for table, raw in zip(tables, sets, strict=True)
            ]
        for file, table, raw in zip(files, tables, sets, strict=True):
            if table.shape != (len(raw.traces), tables[0].shape[1]):
                raise InputError(f"{file} has {len(raw.traces):,} traces, but its {role} has shape {table.shape}")
        fields[role] = np.concatenate(tables)
    notes = [
        f"Joined {len(files):,} files in natural order, from {files[0].name} to {files[-1].name}.",
        *parts[0].notes,
    ]
    return Contents([RawSet(stack_rows([raw.traces for raw in sets]), fields)], notes)


def _add_field(contents: Contents, role: str, files: list[Path]) -> None:
    try:
        tables = [read_field(file, role) for file in files]
    except PickledError:
        contents.notes.append(f"Left out {files[0].name}: pickles are never loaded.")
        return
    if len({table.shape[1:] for table in tables}) > 1:
        raise InputError(f"the {role} files from {files[0]} on differ in the number of bytes a row")
    stack = np.vstack if tables[0].shape == (16,) and len(tables) > 1 else np.concatenate
    contents.sets[-1].fields[role] = stack(tables)
    contents.sources += files
