"""MATLAB files of versions 4, 5 and 7.3."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from evelab.core.arrays import Rows
from evelab.core.errors import InputError, reading
from evelab.core.views import transposed
from evelab.traces.formats.contents import Contents, ReadOptions
from evelab.traces.formats.hdf5 import open_datasets
from evelab.traces.formats.named import from_named

MOST_RATIO = 8 * 1032
"""Bytes stored as doubles, compressed as far as zlib can."""


def open_variables(path: Path) -> dict[str, Rows]:
    """Every numeric or text variable, with the shape that MATLAB shows; a struct's fields by name."""
    if h5py.is_hdf5(path):
        return _open_version_7(path)
    with reading(path, "a MATLAB file"), warnings.catch_warnings(action="error"):
        for name, shape, _ in scipy.io.whosmat(path, appendmat=False):
            if 8 * np.prod(shape, dtype=float) > MOST_RATIO * path.stat().st_size:
                raise InputError(f"{path} is damaged: {name} claims shape {shape} without the data")
        variables = scipy.io.loadmat(path, appendmat=False)
    arrays: dict[str, Rows] = {}
    for name, value in variables.items():
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            arrays |= {f"{name}/{field}": value[field].item() for field in value.dtype.names}
        else:
            arrays[name] = value
    return {
        name: value for name, value in arrays.items() if isinstance(value, np.ndarray) and value.dtype.kind in "iufU"
    }


def _open_version_7(path: Path) -> dict[str, Rows]:
    arrays: dict[str, Rows] = {}
    stored = open_datasets(path)
    with reading(path, "a MATLAB file"), h5py.File(path) as file:
        for name, array in stored.items():
            if len(array.shape) != 2 or array.dtype.kind not in "iuf" or name not in file:
                continue
            if file[name].attrs.get("MATLAB_class") == b"char":
                arrays[name] = np.array(["".join(map(chr, row)) for row in np.asarray(array).T])
            else:
                arrays[name] = transposed(array)
    return arrays


def read_matlab(path: Path, options: ReadOptions) -> Contents:
    return from_named(open_variables(path), options, path, oriented=False)
