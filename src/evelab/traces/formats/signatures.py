"""Which format a file has."""

import re
import zipfile
from pathlib import Path, PurePosixPath

from evelab.core.errors import reading
from evelab.traces.formats.contents import PickledError
from evelab.traces.formats.lines import is_text

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".ets")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".hex")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", ".pt", ".pth", ".joblib")
_TOLD_BY_SUFFIX = {
    **{suffix: suffix[1:] for suffix in (".npy", ".npz", ".mat", ".trs", ".trc", ".cwp")},
    **dict.fromkeys(HDF5_SUFFIXES, "hdf5"),
    **dict.fromkeys(TEXT_SUFFIXES, "text"),
}
KNOWN_SUFFIXES = (*_TOLD_BY_SUFFIX, ".wfm", ".db", ".sqlite", ".zarr")
_FIRST_BYTES = {
    "npy": rb"\x93NUMPY",
    "mat": rb"MATLAB \d\.\d MAT-file",
    "trc": rb"(#\d+)?WAVEDESC",
    "tektronix": rb"(\x0f\x0f|\xf0\xf0):WFM#",
    "keysight": rb"[AR]G\d\d.{0,20}\0",
    "sqlite": rb"SQLite format 3\0",
}
ZARR_NODES = ("zarr.json", ".zgroup", ".zarray")


def format_of(path: Path) -> str:
    """By the file's name, or else by its first bytes. `bare` stands for any other."""
    suffix = path.suffix.lower()
    if is_zarr(path):
        return "zarr"
    if suffix in PICKLE_SUFFIXES and not is_text(path):
        raise PickledError(f"{path} is a pickle, which evelab never loads; save its arrays with numpy.save")
    if suffix in _TOLD_BY_SUFFIX:
        return _TOLD_BY_SUFFIX[suffix]
    with path.open("rb") as file:
        start = file.read(32)
    for kind, pattern in _FIRST_BYTES.items():
        if re.match(pattern, start, re.DOTALL):
            return kind
    if suffix == ".wfm":  # each of Rigol's models starts its own way
        return "rigol"
    if _is_hdf5(path):
        return "hdf5"
    return "text" if is_text(path) else "bare"


def _is_hdf5(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def is_zarr(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in ZARR_NODES)
    return path.suffix.lower() == ".zip" and zarr_root(path) is not None


def zarr_root(path: Path) -> str | None:
    """The folder within a zip that is a Zarr store, if the zip holds nothing else."""
    with reading(path, "a zip file"), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    nodes = [name for name in names if PurePosixPath(name).name in ZARR_NODES]
    if not nodes:
        return None
    top = min(nodes, key=lambda name: name.count("/"))
    root = top.removesuffix(PurePosixPath(top).name)
    return root if all(name.startswith(root) for name in names) else None
