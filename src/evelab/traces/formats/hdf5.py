"""HDF5 files: ASCAD's layouts, eShard's .ets, and any other with recognisable names."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evelab.core.arrays import Array, LazyRows, Rows
from evelab.core.errors import InputError, reading
from evelab.core.store import require_known_version
from evelab.traces.dataset import SIMULATED
from evelab.traces.formats.contents import Contents, ReadOptions
from evelab.traces.formats.mapped import MappedRows
from evelab.traces.formats.named import from_named, role_of
from evelab.traces.formats.numpy_files import columns_of

AFFINE = "it has ASCAD v2's affine masking and shuffling"
MOST_UNSTORED_BYTES = 256 << 20


class Hdf5Rows(LazyRows):
    """A chunked dataset. It holds no open file, so another machine can read its own rows."""

    def __init__(self, path: Path, dataset: Any) -> None:
        super().__init__(dataset.shape, dataset.dtype)
        self._path, self._name = path.resolve(), dataset.name

    def read(self, rows: slice, columns: slice) -> Array:
        with reading(self._path, "an HDF5 file"), h5py.File(self._path) as file:
            return np.asarray(file[self._name][rows, columns])


def open_datasets(path: Path) -> dict[str, Rows]:
    """Every dataset by its path; matrices are read lazily, and compound types are split into their fields."""
    arrays: dict[str, Rows] = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not name.startswith("#"):
            arrays.update(columns_of(name, _opened(path, item)))

    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        file.visititems(visit)
    return arrays


def _opened(path: Path, dataset: Any) -> Rows:
    if dataset.external:
        raise InputError(f"{dataset.name} in {path} keeps its data in another file, which evelab does not follow")
    if dataset.nbytes > max(MOST_UNSTORED_BYTES, 1000 * dataset.id.get_storage_size()):
        raise InputError(
            f"{path} is damaged or unfinished: {dataset.name} claims shape {dataset.shape} without the data"
        )
    if dataset.ndim != 2 or dataset.dtype.kind not in "iuf":
        return np.asarray(dataset[()])
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() == dataset.nbytes else None
    return Hdf5Rows(path, dataset) if offset is None else MappedRows(path, offset, dataset.shape, dataset.dtype)


def read_hdf5(path: Path, options: ReadOptions) -> Contents:
    everything = open_datasets(path)
    arrays = {
        name: array
        for name, array in everything.items()
        if all(array.shape) and "labels/" not in name and not name.endswith("metadata/desync")
        if "metadata/" not in name or role_of(name) not in (None, "traces", "time")
    }
    contents = from_named(arrays, options, path)
    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        require_known_version(path, int(file.attrs.get("evelab_format_version", 0)))
        if file.attrs.get("simulated"):
            contents.notes.append(SIMULATED)
        if "unsupported_masking" in file.attrs:
            contents.unsupported_masking = str(file.attrs["unsupported_masking"])
    if any("labels/" in name for name in everything):
        contents.unsupported_masking = contents.unsupported_masking or AFFINE
    return contents
