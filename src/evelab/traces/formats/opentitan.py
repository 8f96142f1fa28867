"""The SQLite databases of OpenTitan's ot-sca: a table `traces` with a blob for each wave and text."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from evelab.core.arrays import Array, FileRows, Rows
from evelab.core.errors import InputError, reading
from evelab.traces.formats.channels import from_one_position
from evelab.traces.formats.contents import PICKLED, Arrays, Contents, ReadOptions, Unreadable
from evelab.traces.formats.uneven import with_lengths

SAMPLE_TYPE = "<u2"
"""The file does not say, and each of ot-sca's scripts writes this."""
BLOBS = ("wave", "plaintext", "ciphertext", "key")


def read_database(path: Path, options: ReadOptions) -> Contents:
    if options.dtype:
        return from_one_position(open_database(path, options.sample_type), options, path)
    contents = from_one_position(open_database(path), options, path)
    contents.notes.append("The database does not state its sample type, so uint16 was assumed.")
    return contents


def open_database(path: Path, sample_type: DTypeLike = SAMPLE_TYPE) -> Arrays:
    """Each column of blobs. Those of several positions of the probe are named X/Y/wave and so on."""
    with _connected(path) as database:
        # Reading a view or a virtual table would run the file's own code.
        tables = [name for (name,) in database.execute("select name from sqlite_master where rootpage > 0")]
        columns = [row[1] for row in database.execute("pragma table_info(traces)")] if "traces" in tables else []
        if "wave" not in columns:
            raise InputError(f"{path} is a database without OpenTitan's table `traces` and its column `wave`")
        blobs = [name for name in BLOBS if name in columns]
        position = "x_pos, y_pos" if {"x_pos", "y_pos"} <= set(columns) else "0, 0"
        sizes = ", ".join(f"iif(typeof({name}) = 'blob', length({name}), 0)" for name in blobs)
        by_position = defaultdict(list)
        for x, y, *row in database.execute(f"select {position}, rowid, {sizes} from traces order by rowid"):
            by_position[f"{float(x or 0):.10g}/{float(y or 0):.10g}/"].append(row)
    if not by_position:
        raise InputError(f"{path} holds no traces")
    arrays: Arrays = {"metadata": PICKLED} if "metadata" in tables else {}
    for prefix, rows in by_position.items():
        ids, *lengths = np.transpose(rows)
        for name, length in zip(blobs, lengths, strict=True):
            if length.any() or name == "wave":
                column = _column(path, name, ids, length, np.dtype(sample_type if name == "wave" else np.uint8))
                arrays[prefix + name if len(by_position) > 1 else name] = column
    return arrays


def _column(path: Path, name: str, ids: Array, sizes: Array, dtype: np.dtype[Any]) -> Rows | Unreadable:
    lengths, spare = np.divmod(sizes, dtype.itemsize)
    if not lengths.all():
        return Unreadable(f"the trace with the id {ids[lengths.argmin()]} has none")
    if spare.any():
        return Unreadable(f"{sizes[spare.argmax()]:,} bytes are no {dtype.name} samples; name their type with --dtype")
    return with_lengths(_Blobs(path, name, ids, int(lengths.min()), dtype), lengths)


@contextmanager
def _connected(path: Path) -> Iterator[sqlite3.Connection]:
    with (
        reading(path, "an SQLite database"),
        closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database,
    ):
        yield database


class _Blobs(FileRows):
    def __init__(self, path: Path, column: str, ids: Array, length: int, dtype: np.dtype[Any]) -> None:
        super().__init__(path, (len(ids), length), dtype)
        self._column = column
        self._ids = ids

    def read(self, rows: slice, columns: slice) -> Array:
        ids: Sequence[int] = self._ids[rows].tolist()
        block = np.empty((len(ids), columns.stop - columns.start), self.dtype)
        with _connected(self.path) as database:
            for row, trace in zip(block, ids, strict=True):
                with database.blobopen("traces", self._column, trace, readonly=True) as blob:
                    blob.seek(columns.start * self.dtype.itemsize)
                    row[:] = np.frombuffer(blob.read(row.nbytes), self.dtype)
        return block
