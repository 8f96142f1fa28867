"""Zarr 2 and 3, as a folder or a zip. ChipWhisperer 7 and SCARR write it."""

import os
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from evelab.core.arrays import Rows, Stamp
from evelab.core.errors import reading
from evelab.core.views import select_rows
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.attributes import arrays_among
from evelab.traces.formats.channels import from_one_position
from evelab.traces.formats.chunked import ChunkedRows, claims_too_much
from evelab.traces.formats.contents import PICKLED, Arrays, Contents, ReadOptions, Unreadable
from evelab.traces.formats.mapped import matrix_shape, record_fields
from evelab.traces.formats.names import role_of
from evelab.traces.formats.signatures import ZARR_NODES, zarr_root

CHIPWHISPERER_FIELDS = {"plaintexts", "ciphertexts", "keys"}
_CHUNK_KEY = re.compile(r"(?:c[./])?\d+[./](\d+)")


def read_zarr(path: Path, options: ReadOptions) -> Contents:
    contents = from_one_position(open_zarr(path, names_columns=options.columns is not None), options, path)
    contents.sources += files_within(path)
    return contents


def files_within(store: Path) -> list[Path]:
    return [store / name for name in _sizes(store)] if store.is_dir() else []


def open_zarr(path: Path, *, names_columns: bool = False) -> Arrays:
    """Every array, field of a record, and attribute that is named like a field. Matrices are read lazily.

    Args:
        names_columns: whether the user says which samples to take, so that others may be absent.
    """
    arrays: Arrays = {}
    groups = {}
    with _reading(path):
        for name, files in _nodes(_sizes(path)).items():
            try:
                node = _node(path, Stamp.of(path), name)
            except (ValueError, TypeError, KeyError) as error:  # such as an array of objects, beside sound ones
                refusal = Unreadable(f"zarr refuses it: {str(error)[:160]!r}")
                arrays[name or "traces"] = PICKLED if "pickle" in str(error) else refusal
                continue
            arrays |= arrays_among(name, node.attrs)
            if isinstance(node, zarr.Group):
                groups[name] = dict(node.attrs)
            else:
                opened = _opened(path, name, node, files)
                if not (names_columns or isinstance(opened, Unreadable) or role_of(name) in FIELDS):
                    opened = _absent_samples(name, node, files) or opened
                arrays |= record_fields(name or "traces", opened)
    for name, attributes in groups.items():
        arrays |= _rows_in_use(name, attributes, arrays)
    return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with reading(path, "a Zarr store"), warnings.catch_warnings(action="ignore"):
        yield


def _sizes(path: Path) -> dict[str, int]:
    """Of the store's files, by their names within it."""
    if path.is_dir():
        files = (Path(folder, name) for folder, _, names in os.walk(path) for name in sorted(names))
        return {file.relative_to(path).as_posix(): file.stat().st_size for file in files}
    root = zarr_root(path) or ""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.startswith(root)]
    return {member.filename.removeprefix(root): member.compress_size for member in members}


def _nodes(sizes: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """The files of each group and array. zarr's own walk ends at the first array that it refuses."""
    names = {name.rpartition("/")[0] for name in sizes if PurePosixPath(name).name in ZARR_NODES}
    files: dict[str, dict[str, int]] = defaultdict(dict)
    for name, size in sizes.items():
        holder = name.rpartition("/")[0]
        while holder and holder not in names:
            holder = holder.rpartition("/")[0]
        files[holder][name] = size
    return {name: files[name] for name in sorted(names)}


@lru_cache(4)
def _zip_store(path: Path, stamp: Stamp) -> tuple[ZipStore, str]:
    """Kept, since opening a zip takes as long as reading many of its chunks."""
    return ZipStore(path, mode="r"), zarr_root(path) or ""


def _node(path: Path, stamp: Stamp, name: str) -> Any:
    store, root = (LocalStore(path, read_only=True), "") if path.is_dir() else _zip_store(path, stamp)
    return zarr.open(store, path=root + name, mode="r")


def _opened(path: Path, name: str, array: Any, files: Mapping[str, int]) -> Rows | Unreadable:
    if _unpickles(array):
        return PICKLED
    if claims_too_much(array.nbytes, sum(files.values())):
        return Unreadable(f"it claims shape {array.shape} without the data")
    if isinstance(shape := matrix_shape(array.shape), Unreadable):
        return shape
    if array.dtype.kind not in "iuf" or array.size <= 1:
        values = np.atleast_1d(array[...])
        return values.astype(object) if values.dtype.kind == "T" else values
    return _ZarrRows(path, name, array, shape, [path / file for file in files] if path.is_dir() else [path])


def _absent_samples(name: str, array: Any, files: Mapping[str, int]) -> Unreadable | None:
    """A chunk without a file reads as zeros, so samples that a copy lost would pass for padding."""
    if array.ndim != 2:
        return None
    width = (array.shards or array.chunks)[1]
    keys = (file.removeprefix(name).strip("/") for file in files)
    stored = {int(found[1]) for key in keys if (found := _CHUNK_KEY.fullmatch(key))}
    first = next(column for column in count() if column not in stored) * width
    if not stored or first >= array.shape[1]:
        return None
    return Unreadable(
        f"no trace has a chunk at sample {first:,}; copy the store again or, if those samples were zeros, "
        "name the others as STORE:ARRAY[A:B]"
    )


def _unpickles(array: Any) -> bool:
    """Any array may name pickle among its codecs, whatever its type."""
    layout = array.metadata.to_dict()
    return any("pickle" in str(layout.get(part)).lower() for part in ("filters", "compressor", "codecs"))


def _rows_in_use(group: str, attributes: Mapping[str, Any], arrays: Arrays) -> Arrays:
    """ChipWhisperer's arrays grow ahead of the capture, and `len` says how far it came."""
    inside = {name: array for name, array in arrays.items() if name.rpartition("/")[0] == group}
    leaves = {name.rpartition("/")[2] for name in inside}
    used = attributes.get("len")
    if not isinstance(used, int) or used < 0 or "traces" not in leaves or not leaves & CHIPWHISPERER_FIELDS:
        return {}
    return {
        name: select_rows(array, slice(used))
        for name, array in inside.items()
        if not isinstance(array, Unreadable) and len(array) > used
    }


class _ZarrRows(ChunkedRows):
    def __init__(self, path: Path, name: str, array: Any, shape: tuple[int, int], files: list[Path]) -> None:
        super().__init__(path, array, shape, keep=True)
        self._name = name
        self._files = {file.resolve(): Stamp.of(file) for file in files}

    @property
    def files(self) -> Mapping[Path, Stamp]:
        return self._files

    @contextmanager
    def _stored(self) -> Iterator[Any]:
        with reading(self.path, "a Zarr store"):
            yield _node(self.path, self.stamp, self._name)
