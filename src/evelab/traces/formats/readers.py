"""Which reader a file needs. Those that need a large library are imported with the first such file."""

from pathlib import Path

import numpy as np

from evelab.core.errors import InputError
from evelab.traces.formats.chipwhisperer import read_project
from evelab.traces.formats.contents import Arrays, Contents, PickledError, RawSet, ReadOptions, Unreadable
from evelab.traces.formats.lecroy import read_trc
from evelab.traces.formats.lines import is_text
from evelab.traces.formats.locations import columns_within
from evelab.traces.formats.named import from_named
from evelab.traces.formats.names import labelled_texts
from evelab.traces.formats.numpy_files import open_members, open_records
from evelab.traces.formats.raw import read_raw
from evelab.traces.formats.text import read_text

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".ets")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".hex")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
KNOWN_SUFFIXES = (".npy", ".npz", ".mat", ".trs", ".trc", ".cwp", *HDF5_SUFFIXES, *TEXT_SUFFIXES)


def format_of(path: Path) -> str:
    """The usual suffix of the file's format: by its name or else by its first bytes. `.bin` stands for any other."""
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES and not is_text(path):
        raise PickledError(f"{path} is a pickle, which evelab never loads; save its arrays with numpy.save")
    if suffix in HDF5_SUFFIXES or (suffix not in KNOWN_SUFFIXES and _is_hdf5(path)):
        return ".h5"
    if suffix in KNOWN_SUFFIXES:
        return ".txt" if suffix in TEXT_SUFFIXES else suffix
    with path.open("rb") as file:
        if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
            return ".npy"
    return ".txt" if is_text(path) else ".bin"


def _is_hdf5(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def open_arrays(path: Path) -> Arrays | None:
    """A file's arrays by name, if its format has such. A plain .npy file has one, with an empty name."""
    match format_of(path):
        case ".npy":
            return open_records(path)
        case ".npz":
            return open_members(path)
        case ".mat":
            from evelab.traces.formats.matlab import open_variables

            return open_variables(path)
        case ".trs":
            from evelab.traces.formats.riscure import open_trs

            return open_trs(path)
        case ".h5":
            from evelab.traces.formats.hdf5 import open_datasets

            return open_datasets(path)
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
    if not path.stat().st_size:
        return Contents([RawSet(np.empty((0, 0)), origins={"traces": path.name})])
    kind = format_of(path)
    if options.dtype is not None and kind != ".trs":
        if kind not in (".bin", ".txt") or (path.suffix.lower() in TEXT_SUFFIXES and is_text(path)):
            raise InputError(f"--dtype is for samples without a header, and {path} says what it holds")
        return read_raw(path, options)
    match kind:
        case ".bin":
            raise InputError(
                f"{path} is in no format that evelab knows; if it holds bare samples, say --dtype and --samples"
            )
        case ".npy":
            return _read_npy(path, options)
        case ".npz" | ".mat":
            return from_named(open_arrays(path) or {}, options, path, oriented=kind == ".npz")
        case ".h5":
            from evelab.traces.formats.hdf5 import read_hdf5

            return read_hdf5(path, options)
        case ".trs":
            from evelab.traces.formats.riscure import read_trs

            return read_trs(path, options)
        case ".trc" | ".cwp":
            contents = read_trc(path) if kind == ".trc" else read_project(path)
            contents.sets[0].traces = columns_within(contents.sets[0].traces, options.columns, path)
            return contents
    return read_text(path, options)


def _read_npy(path: Path, options: ReadOptions) -> Contents:
    arrays = open_records(path)
    if "" not in arrays:
        return from_named(arrays, options, path)
    if isinstance(array := arrays[""], Unreadable):
        raise array.error(path)
    return Contents([RawSet(columns_within(array, options.columns, path), origins={"traces": path.name})])
