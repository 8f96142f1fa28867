"""ChipWhisperer projects: a .cwp file that lists segments, each a .cfg file beside its arrays."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError
from evelab.core.views import select_rows, stack_rows
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.lines import read_lines
from evelab.traces.formats.numpy_files import PickledError, open_npy

FIELD_FILES = {"plaintext": "textin", "ciphertext": "textout", "key": "keylist"}


def read_project(path: Path, options: ReadOptions) -> Contents:
    contents = Contents([])
    segments = [segment for config in _configs(path, contents) if (segment := _segment(config, contents))]
    if not segments:
        raise InputError(f"{path} lists no enabled segment that holds traces")
    if len(lengths := {segment.traces.shape[1] for segment in segments}) > 1:
        raise InputError(f"the segments of {path} have {sorted(lengths)} samples; enable only those of one length")
    fields = {
        role: np.concatenate([segment.fields[role] for segment in segments])
        for role in FIELD_FILES
        if all(role in segment.fields for segment in segments)
        if len({segment.fields[role].shape[1] for segment in segments}) == 1
    }
    contents.sets.append(RawSet(stack_rows([segment.traces for segment in segments]), fields))
    return contents


def _settings(path: Path) -> dict[str, str]:
    """configparser refuses these files' nested sections and repeated keys."""
    pairs = (line.split("=", 1) for line in read_lines(path) if "=" in line)
    return {name.strip().lower(): value.strip().strip('"') for name, value in pairs}


def _configs(path: Path, contents: Contents) -> list[Path]:
    settings, configs = _settings(path), []
    for name, value in settings.items():
        if not (listed := re.fullmatch(r"tracefile(\d+)", name)):
            continue
        parts = PureWindowsPath(value).parts
        # Projects that were moved or renamed keep their old paths.
        places = [path.parent.joinpath(*parts[-3:]), path.parent.joinpath(f"{path.stem}_data", *parts[-2:])]
        config = next((place for place in places if ".." not in parts[-3:] and place.is_file()), None)
        if settings.get(f"enabled{listed[1]}", "true").lower() != "true":
            contents.notes.append(f"Left out the disabled segment {value}.")
        elif config is None:
            contents.notes.append(f"Left out the segment {value}, whose file is missing.")
        elif config in configs:
            contents.notes.append(f"The segment {value} is listed twice; used it once.")
        else:
            configs.append(config)
    return configs


def _segment(config: Path, contents: Contents) -> RawSet | None:
    settings = _settings(config)
    if not settings.get("numtraces", "").isdecimal():
        raise InputError(f"{config} is damaged: it gives no numTraces")
    count = int(settings["numtraces"])
    prefix = PureWindowsPath(settings.get("prefix") or config.stem.removeprefix("config_")).name
    files = {name: config.with_name(f"{prefix}{name}.npy") for name in ("traces", *FIELD_FILES.values())}
    contents.sources += [config, *files.values()]
    if not count or not files["traces"].is_file():
        contents.notes.append(f"Left out the segment {config.name}, which holds no traces.")
        return None
    traces = _first_rows(files["traces"], count)
    if len(traces.shape) != 2:
        raise InputError(f"{files['traces']} must be a matrix, not of shape {traces.shape}")
    fields: dict[str, Array] = {}
    for role, name in FIELD_FILES.items():
        try:
            if files[name].is_file() and len((values := _first_rows(files[name], count)).shape) == 2:
                fields[role] = np.asarray(values)
        except PickledError:
            contents.notes.append(f"Left out {files[name].name}: pickles are never loaded.")
    return RawSet(traces, fields)


def _first_rows(path: Path, count: int) -> Rows:
    array = open_npy(path)
    if not array.shape or len(array) < count:
        raise InputError(f"{path} has shape {array.shape}, but its segment claims {count:,} traces")
    return select_rows(array, slice(count))
