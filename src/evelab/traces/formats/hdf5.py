"""HDF5 files: ASCAD's layouts, eShard's .ets, and any other with recognisable names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evelab.core.arrays import Array, FileRows, Rows
from evelab.core.errors import InputError, reading
from evelab.core.store import require_known_version
from evelab.traces.dataset import EMULATED, SIMULATED
from evelab.traces.formats.ascad_v2 import add_loop_order
from evelab.traces.formats.attributes import arrays_among
from evelab.traces.formats.chunked import MOST_HELD_BYTES, ChunkedRows, claims_too_much
from evelab.traces.formats.contents import Arrays, Contents, ReadOptions, Unreadable
from evelab.traces.formats.mapped import MappedRows, matrix_shape, record_fields
from evelab.traces.formats.named import from_named
from evelab.traces.formats.names import role_of
from evelab.traces.formats.uneven import stacked_vectors
from evelab.traces.source_lines import SourceLines


def open_datasets(path: Path) -> Arrays:
    """Every dataset, field of a compound type, and attribute that is named like a field. Matrices are read lazily."""
    arrays: Arrays = {}
    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        for name, item in walk(file):
            if isinstance(item, Unreadable):
                arrays[name] = item
                continue
            if isinstance(item, h5py.Dataset):
                arrays |= record_fields(name, opened(path, item))
            arrays |= {named: array for named, array in arrays_among(name, item.attrs).items() if named not in arrays}
    return arrays


def walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Each group and dataset under every name that it has. h5py's visitors pass over links."""
    seen = {root}
    groups = [("", root)]
    yield "", root
    for prefix, group in groups:
        for name in group:
            if name.startswith("#"):  # MATLAB's store of cells
                continue
            try:
                item = group[name]
            except (KeyError, RuntimeError):  # the latter for links in a circle
                link = group.get(name, getlink=True)
                if isinstance(link, h5py.HardLink):
                    raise
                target = Path(link.filename).name if isinstance(link, h5py.ExternalLink) else link.path
                yield prefix + name, Unreadable(f"it links to {target}, which is missing or damaged")
                continue
            yield prefix + name, item
            if isinstance(item, h5py.Group) and item not in seen:
                seen.add(item)
                groups.append((f"{prefix}{name}/", item))


def opened(path: Path, dataset: Any) -> Rows | Unreadable:
    holder = Path(dataset.file.filename)
    if dataset.shape is None:
        return np.empty((0, 0))
    if dataset.external:
        return Unreadable("it keeps its data in a raw file, which evelab does not follow; name that with --dtype")
    if dataset.is_virtual and (missing := _missing_sources(holder, dataset)):
        return Unreadable(f"it is made of {missing[0]}, which is missing")
    if claims_too_much(dataset.nbytes, _stored_bytes(holder, dataset)):
        raise InputError(
            f"{path} is damaged or unfinished: {dataset.name} claims shape {dataset.shape} without the data"
        )
    if isinstance(shape := matrix_shape(dataset.shape), Unreadable):
        return shape
    if h5py.check_ref_dtype(dataset.dtype):
        return stacked_vectors([_cell(dataset.file[reference]) for reference in np.ravel(dataset[()])])
    if h5py.check_vlen_dtype(dataset.dtype) not in (None, str, bytes):
        return stacked_vectors(list(np.ravel(dataset[()])))
    if dataset.dtype.kind not in "iuf" or dataset.size <= 1:
        return np.atleast_1d(dataset[()])
    if dataset.id.get_storage_size() == dataset.nbytes and (offset := dataset.id.get_offset()) is not None:
        return MappedRows(holder, offset, shape, dataset.dtype)
    packed = dataset.id.get_create_plist().get_nfilters() > 0
    return _Hdf5Rows(holder, dataset, shape, keep=packed or dataset.nbytes <= MOST_HELD_BYTES)


class _Hdf5Rows(ChunkedRows):
    def __init__(self, path: Path, dataset: Any, shape: tuple[int, int], *, keep: bool) -> None:
        super().__init__(path, dataset, shape, keep=keep)
        self._name = dataset.name

    @contextmanager
    def _stored(self) -> Iterator[Any]:
        with reading(self.path, "an HDF5 file"), h5py.File(self.path, rdcc_nbytes=0) as file:
            yield file[self._name]


def _source_files(holder: Path, dataset: Any) -> dict[str, Path | None]:
    """Where each file of a virtual dataset lies, by its name."""
    files = {}
    for name in sorted({source.file_name for source in dataset.virtual_sources()}):
        places = [holder] if name == "." else [holder.parent / name, holder.parent / Path(name).name]
        files[name] = next(filter(Path.is_file, places), None)
    return files


def _missing_sources(holder: Path, dataset: Any) -> list[str]:
    """HDF5 fills in zeros for them."""
    return [Path(name).name for name, file in _source_files(holder, dataset).items() if file is None]


def _stored_bytes(holder: Path, dataset: Any) -> int:
    if dataset.is_virtual:
        return sum(file.stat().st_size for file in _source_files(holder, dataset).values() if file)
    return int(dataset.id.get_storage_size())


def _cell(item: Any) -> Array:
    """One cell of a MATLAB array, which stores letters as numbers."""
    values = np.asarray(item[()] if isinstance(item, h5py.Dataset) else None)
    return values.astype(np.uint32).view("U1") if item.attrs.get("MATLAB_class") == b"char" else values


def read_hdf5(path: Path, options: ReadOptions) -> Contents:
    arrays = open_datasets(path)
    with reading(path, "an HDF5 file"):
        source = SourceLines.among(arrays)
    # ASCAD v2's labels are records of many values. Some are named like fields, but only the order is one.
    labels = [
        name
        for name in arrays
        if "labels/" in name and not name.rpartition("/")[2].isdecimal() and role_of(name) != "permutation"
    ]
    contents = from_named({name: array for name, array in arrays.items() if name not in labels}, options, path)
    contents.unused += [f"{path.name}:{name}" for name in labels]
    contents.source = source
    add_loop_order(contents)
    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        require_known_version(path, int(file.attrs.get("evelab_format_version", 0)))
        if file.attrs.get("simulated"):
            contents.notes.append(SIMULATED)
        if file.attrs.get("emulated"):
            contents.notes.append(EMULATED)
    contents.sources += sorted(
        {array.path for array in arrays.values() if isinstance(array, FileRows)} - {path.resolve()}
    )
    return contents
