"""Which reader a file needs. Those that need a large library are imported with the first such file."""

from pathlib import Path

import numpy as np

from evelab.core.errors import InputError
from evelab.traces.formats.chipwhisperer import read_project
from evelab.traces.formats.contents import Arrays, Contents, RawSet, ReadOptions, Unreadable
from evelab.traces.formats.lecroy import read_trc
from evelab.traces.formats.lines import is_text
from evelab.traces.formats.locations import columns_within
from evelab.traces.formats.named import from_named
from evelab.traces.formats.names import labelled_texts
from evelab.traces.formats.numpy_files import open_members, open_records
from evelab.traces.formats.opentitan import open_database, read_database
from evelab.traces.formats.raw import read_raw
from evelab.traces.formats.signatures import TEXT_SUFFIXES, format_of
from evelab.traces.formats.text import read_text


def open_arrays(path: Path, options: ReadOptions | None = None) -> Arrays | None:
    """A file's arrays by name, if its format has such. A plain .npy file has one, with an empty name."""
    match format_of(path):
        case "npy":
            return open_records(path)
        case "npz":
            return open_members(path, options or ReadOptions())
        case "sqlite":
            return open_database(path)
        case "mat":
            from evelab.traces.formats.matlab import open_variables

            return open_variables(path)
        case "trs":
            from evelab.traces.formats.riscure import open_trs

            return open_trs(path)
        case "hdf5":
            from evelab.traces.formats.hdf5 import open_datasets

            return open_datasets(path)
        case "zarr":
            from evelab.traces.formats.zarr_stores import open_zarr

            return open_zarr(path)
    return None


def read_file(path: Path, options: ReadOptions) -> Contents:
    contents = _read(path, options)
    for role, digits in labelled_texts(path.name).items():
        raw = contents.sets[0]
        single = 1 in (*raw.traces.shape, len(raw.traces.shape))
        if len(contents.sets) == 1 and role not in raw.fields and (single or role == "key"):
            raw.put(role, np.frombuffer(bytes.fromhex(digits), np.uint8)[None], "the file's name")
    return contents


def _read(path: Path, options: ReadOptions) -> Contents:
    if path.is_file() and not path.stat().st_size:
        return Contents([RawSet(np.empty((0, 0)), origins={"traces": path.name})])
    kind = format_of(path)
    if options.dtype is not None and is_bare(path):
        return read_raw(path, options)
    if options.dtype is not None and kind not in ("trs", "sqlite"):
        raise InputError(f"--dtype is for samples without a header, and {path} says what it holds; leave it out")
    match kind:
        case "bare":
            raise InputError(
                f"{path} is in no format that evelab knows; if it holds bare samples, say --dtype and --samples"
            )
        case "npy":
            return _read_npy(path, options)
        case "npz" | "mat":
            return from_named(open_arrays(path, options) or {}, options, path, oriented=kind == "npz")
        case "sqlite":
            return read_database(path, options)
        case "hdf5":
            from evelab.traces.formats.hdf5 import read_hdf5

            return read_hdf5(path, options)
        case "zarr":
            from evelab.traces.formats.zarr_stores import read_zarr

            return read_zarr(path, options)
        case "trs":
            from evelab.traces.formats.riscure import read_trs

            return read_trs(path, options)
        case "keysight":
            from evelab.traces.formats.keysight import read_bin

            return read_bin(path, options)
        case "rigol":
            from evelab.traces.formats.rigol import read_rigol

            return read_rigol(path, options)
        case "tektronix":
            from evelab.traces.formats.tektronix import read_wfm

            return _within_columns(read_wfm(path), options, path)
        case "trc":
            return _within_columns(read_trc(path), options, path)
        case "cwp":
            return _within_columns(read_project(path), options, path)
    return read_text(path, options)


def is_bare(path: Path) -> bool:
    """Whether the file could be samples without a header, which may happen to look like text."""
    kind = format_of(path)
    return kind == "bare" or (kind == "text" and not (path.suffix.lower() in TEXT_SUFFIXES and is_text(path)))


def _within_columns(contents: Contents, options: ReadOptions, path: Path) -> Contents:
    contents.sets[0].traces = columns_within(contents.sets[0].traces, options.columns, path)
    return contents


def _read_npy(path: Path, options: ReadOptions) -> Contents:
    arrays = open_records(path)
    if "" not in arrays:
        return from_named(arrays, options, path)
    if isinstance(array := arrays[""], Unreadable):
        raise array.error(path)
    return Contents([RawSet(columns_within(array, options.columns, path), origins={"traces": path.name})])
