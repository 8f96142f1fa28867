"""ChipWhisperer projects: a .cwp file that lists segments, each a .cfg file beside its arrays."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np

from evelab.core.arrays import Rows
from evelab.core.errors import InputError
from evelab.core.views import select_rows
from evelab.traces.formats.contents import Contents, PickledError, RawSet
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.numpy_files import open_npy
from evelab.traces.formats.rates import rates_among
from evelab.traces.formats.uneven import joined_rows

FIELD_FILES = {"plaintext": "textin", "ciphertext": "textout", "key": "keylist"}


def read_project(path: Path) -> Contents:
    contents = Contents([])
    segments = [segment for config in _configs(path, contents) if (segment := _segment(config, contents))]
    if not segments:
        raise InputError(f"{path} lists no enabled segment that holds traces")
    whole = RawSet(joined_rows([segment.traces for segment in segments]), origins={"traces": path.name})
    for role, name in FIELD_FILES.items():
        tables = [np.asarray(segment.fields[role]) for segment in segments if role in segment.fields]
        if len(tables) == len(segments) and len({table.shape[1] for table in tables}) == 1:
            whole.put(role, np.concatenate(tables), f"its {name} files")
        elif tables:
            contents.notes.append(f"Did not take the {role}, which the segments do not all hold alike.")
    contents.sets.append(whole)
    return contents


def config_beside(traces: Path) -> Path | None:
    """The file that says how many rows are in use, if these traces are a segment."""
    config = traces.with_name(f"config_{traces.name.removesuffix('traces.npy')}.cfg")
    return config if traces.name.endswith("traces.npy") and config.is_file() else None


def read_segment(config: Path) -> Contents:
    """A segment without its project."""
    contents = Contents([])
    contents.sets.append(_segment(config, contents) or RawSet(np.empty((0, 0))))
    return contents


def _settings(path: Path) -> dict[str, str]:
    """configparser refuses these files' nested sections and repeated keys."""
    pairs = (line.split("=", 1) for line in read_lines(path) if "=" in line)
    return {name.strip().lower(): value.strip().strip('"') for name, value in pairs}


def _configs(path: Path, contents: Contents) -> list[Path]:
    settings = _settings(path)
    configs = []
    for name, value in settings.items():
        if not (listed := re.fullmatch(r"tracefile(\d+)", name)):
            continue
        parts = PureWindowsPath(value).parts
        segment = PureWindowsPath(value).name
        # Projects that were moved or renamed keep their old paths.
        places = [path.parent.joinpath(*parts[-3:]), path.parent.joinpath(f"{path.stem}_data", *parts[-2:])]
        config = next((place for place in places if ".." not in parts[-3:] and place.is_file()), None)
        if settings.get(f"enabled{listed[1]}", "true").lower() != "true":
            contents.notes.append(f"Left out the disabled segment {segment}.")
        elif config is None:
            contents.notes.append(f"Left out the segment {segment}, whose file is missing.")
        elif config in configs:
            contents.notes.append(f"The segment {segment} is listed twice; used it once.")
        else:
            configs.append(config)
    return configs


def _segment(config: Path, contents: Contents) -> RawSet | None:
    settings = _settings(config)
    if not settings.get("numtraces", "").isdecimal():
        raise InputError(f"{config} is damaged: it gives no numTraces")
    count = int(settings["numtraces"])
    contents.rates = rates_among(settings) | contents.rates
    prefix = PureWindowsPath(settings.get("prefix") or config.stem.removeprefix("config_")).name
    files = {name: config.with_name(f"{prefix}{name}.npy") for name in ("traces", *FIELD_FILES.values())}
    contents.sources += [config, *files.values()]
    if not count or not files["traces"].is_file():
        contents.notes.append(f"Left out the segment {config.name}, which holds no traces.")
        return None
    segment = RawSet(_first_rows(files["traces"], count), origins={"traces": files["traces"].name})
    for role, name in FIELD_FILES.items():
        try:
            # A vector stands where the capture had no such field.
            if files[name].is_file() and min(open_npy(files[name]).shape) >= min(count, 2):
                segment.put(role, np.array(_first_rows(files[name], count)), files[name].name)
        except PickledError:
            contents.notes.append(f"Left out {files[name].name}: pickles are never loaded.")
    return segment


def _first_rows(path: Path, count: int) -> Rows:
    array = open_npy(path)
    if len(array) < count:
        raise InputError(f"{path} has shape {array.shape}, but its segment claims {count:,} traces")
    return select_rows(array, slice(count))
