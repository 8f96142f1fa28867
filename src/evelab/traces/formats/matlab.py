"""MATLAB files of versions 4, 5 and 7.3."""

import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from evelab.core.errors import InputError, reading
from evelab.core.views import transposed
from evelab.traces.formats.contents import Arrays, Unreadable
from evelab.traces.formats.hdf5 import opened, walk
from evelab.traces.formats.mapped import matrix_shape
from evelab.traces.formats.matlab_tags import check_tags
from evelab.traces.formats.uneven import stacked_vectors

MOST_RATIO = 8 * 1032
"""Bytes stored as doubles, compressed as far as zlib can."""


def open_variables(path: Path) -> Arrays:
    """Every variable, with the shape that MATLAB shows; a struct's fields by name, and a cell array's cells as rows."""
    if h5py.is_hdf5(path):
        return _open_version_7(path)
    with reading(path, "a MATLAB file"), warnings.catch_warnings(action="error"):
        with path.open("rb") as file:
            check_tags(file, path.stat().st_size)
        for name, shape, _ in scipy.io.whosmat(path, appendmat=False):
            if 8 * np.prod(shape, dtype=float) > MOST_RATIO * path.stat().st_size:
                raise InputError(f"{path} is damaged: {name} claims shape {shape} without the data")
        variables = scipy.io.loadmat(path, appendmat=False)
    arrays: Arrays = {}
    for name, value in variables.items():
        if not name.startswith("__"):
            arrays |= _unfolded(name, value)
    return arrays


def _unfolded(name: str, value: Any) -> Arrays:
    if not isinstance(value, np.ndarray):
        return {name: Unreadable("it is sparse, or an object; save a full matrix")}
    if value.dtype.names:
        fields = (_unfolded(f"{name}/{field}", value[field]) for field in value.dtype.names)
        return {name: array for arrays in fields for name, array in arrays.items()}
    if value.dtype.hasobject:
        return _unfolded(name, value.item()) if value.size == 1 else {name: stacked_vectors(list(value.flatten("F")))}
    if value.dtype.kind not in "biufU":
        return {name: Unreadable("it does not hold real numbers")}
    shape = matrix_shape(value.shape) if value.ndim > 2 else value.shape
    return {name: shape if isinstance(shape, Unreadable) else value.reshape(shape)}


def _open_version_7(path: Path) -> Arrays:
    """Its axes are stored in reverse."""
    arrays: Arrays = {}
    with reading(path, "a MATLAB file"), h5py.File(path) as file:
        for name, item in walk(file):
            if not isinstance(item, h5py.Dataset):
                continue
            array = opened(path, item)
            if item.attrs.get("MATLAB_empty"):
                arrays[name] = np.empty((0, 0))
            elif isinstance(array, Unreadable) or item.dtype.kind not in "iuf" or len(array.shape) != 2:
                arrays[name] = array
            elif item.attrs.get("MATLAB_class") == b"char":
                arrays[name] = np.array(["".join(map(chr, row)) for row in np.asarray(array).T])
            else:
                arrays[name] = transposed(array)
    return arrays
