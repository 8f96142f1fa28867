"""Array types, and reading anything that can be sliced by rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evelab.core.errors import InputError

Array: TypeAlias = NDArray[Any]
ByteArray: TypeAlias = NDArray[np.uint8]
FloatArray: TypeAlias = NDArray[Any]
IndexArray: TypeAlias = NDArray[np.intp]

CHUNK_VALUES = 1 << 22
CACHED_VALUES = 1 << 18
LONG_RUN = 8
"""Of neighbouring columns, on average."""


class Rows(Protocol):
    """A (traces, samples) matrix that can be sliced: an array, an HDF5 dataset or a `LazyRows`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class LazyRows(ABC):
    """A matrix that is read or computed only where it is sliced."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> Array:
        """The block at two non-empty slices, each with a start and a stop inside the matrix and no step."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        if not _is_span(columns):
            return self[rows][..., columns]
        columns = slice(*columns.indices(self.shape[1])[:2])
        if not _is_span(rows):
            chosen = np.arange(len(self))[rows]
            block = take_rows(self, chosen.reshape(-1), columns)
            return block[0] if chosen.ndim == 0 else block
        rows = slice(*rows.indices(len(self))[:2])
        shape = (max(rows.stop - rows.start, 0), max(columns.stop - columns.start, 0))
        return self.read(rows, columns) if all(shape) else np.empty(shape, self.dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        whole = np.empty(self.shape, dtype or self.dtype)
        for rows, block in chunks(self):
            whole[rows] = block
        return whole


@dataclass(frozen=True)
class Stamp:
    """What changes when a file is written to."""

    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns)


class FileRows(LazyRows):
    """A matrix that holds only the path of its file, so that it can be sent to another machine."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        super().__init__(shape, dtype)
        self.path = path.resolve()
        self.stamp = Stamp.of(path)

    @property
    def files(self) -> Mapping[Path, Stamp]:
        """All that it reads, as they were when it was opened."""
        return {self.path: self.stamp}


def _is_span(index: object) -> bool:
    return isinstance(index, slice) and index.step in (None, 1)


def spans(total: int, size: int) -> Iterator[slice]:
    """Cut range(total) into consecutive slices of at most `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, total)) for start in range(0, total, size))


def chunks(matrix: Rows, values: int = CHUNK_VALUES) -> Iterator[tuple[slice, Array]]:
    """Read a matrix in blocks of whole rows that hold about `values` numbers each."""
    for rows in spans(len(matrix), values // matrix.shape[1]):
        yield rows, np.asarray(matrix[rows])


def take_rows(matrix: Rows, rows: IndexArray, columns: slice = slice(None)) -> Array:
    """Read the given rows in few large reads, skipping long gaps."""
    width = len(range(*columns.indices(matrix.shape[1])))
    taken = np.empty((len(rows), width), matrix.dtype)
    order = np.argsort(rows, kind="stable")
    ascending = rows[order]
    block = ascending // max(CHUNK_VALUES // max(width, 1), 1)
    breaks = np.flatnonzero((np.diff(block) > 0) | (np.diff(ascending) > 16)) + 1
    for group in np.split(order, breaks) if len(rows) else []:
        first = int(rows[group[0]])
        last = int(rows[group[-1]])
        taken[group] = np.asarray(matrix[first : last + 1, columns])[rows[group] - first]
    return taken


def take_columns(block: Array, columns: IndexArray) -> Array:
    """Runs of neighbours are copied whole where they are long, as the bursts of a leak are."""
    breaks = np.flatnonzero(np.diff(columns) != 1) + 1
    if len(columns) < LONG_RUN * (len(breaks) + 1):
        return block.take(columns, axis=1)
    return np.hstack([block[:, run[0] : run[-1] + 1] for run in np.split(columns, breaks)])


def distinct_rows(table: ByteArray) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Of the distinct rows, sorted: where each first stands, which one each row is, and their counts."""
    rows = np.ascontiguousarray(table).view(f"V{table.shape[1]}")[:, 0]
    _, firsts, numbers, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    return firsts, numbers, counts


def evenly_spaced(total: int, most: int) -> IndexArray:
    """At most `most` indices, one from each of so many equal parts of range(total), and always the same.

    A fixed step would meet only one kind of trace where two kinds take turns, such as a fixed and a random text.
    """
    count = min(total, most)
    edges = np.arange(count + 1) * total // max(count, 1)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def centred(values: FloatArray) -> FloatArray:
    """Along the last axis, as float32."""
    result = values.astype(np.float32)
    result -= result.mean(axis=-1, keepdims=True)
    return result


def as_rows(traces: Any, name: str = "traces") -> Rows:
    """Check that `traces` is a non-empty matrix of real numbers, without reading or copying it."""
    matrix: Rows = traces if isinstance(getattr(traces, "dtype", None), np.dtype) else np.asarray(traces)
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"{name} must be a non-empty matrix with one trace a row, not of shape {matrix.shape}")
    if matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype}")
    return matrix


def as_bytes(values: Any, name: str) -> ByteArray:
    """Whole numbers from 0 to 255, of any numeric type, as uint8."""
    array = np.asarray(values)
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers from 0 to 255, not {array.dtype}")
    wrong = ~((array >= 0) & (array <= 255) & (array == np.round(array)))
    if wrong.any():
        where = np.argwhere(np.atleast_1d(wrong))[0]
        value = np.atleast_1d(array)[tuple(where)]
        raise InputError(f"{name} must hold whole numbers from 0 to 255, but row {where[0]} holds {value}")
    return array.astype(np.uint8)


def mask_width(values: Any, name: str) -> int:
    """The bytes that the widest mask needs, a negative one as its two's complement."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or array.dtype.itemsize == 1 or not array.size:
        return 1
    if array.dtype.kind == "f":
        # Past this, a float has lost the lowest bits of the mask.
        exact = np.abs(array) <= 2.0 ** (np.finfo(array.dtype).nmant + 1)
        wrong = ~(exact & (array == np.round(array)))
        if wrong.any():
            row = np.argwhere(np.atleast_1d(wrong))[0, 0]
            raise InputError(
                f"{name} must hold whole numbers, saved as integers if they are large, "
                f"but row {row} holds {array[wrong][0]}"
            )
    bits = max(int(array.max()), 1).bit_length()
    if (lowest := int(array.min())) < 0:
        bits = max(bits, (~lowest).bit_length() + 1)
    return -(-bits // 8)


def as_mask_bytes(values: Any, name: str, least_width: int = 1) -> ByteArray:
    """Masks as uint8. Where one needs more than a byte, each column becomes its bytes, lowest first.

    Args:
        values: (traces,) or (traces, columns) whole numbers. If all fit a byte, this is `as_bytes`.
        least_width: the bytes a column that another set of the same device needs.

    >>> as_mask_bytes([[0x0102, 3]], "masks").tolist()
    [[2, 1, 3, 0]]
    """
    array = np.asarray(values)
    width = max(mask_width(array, name), least_width)
    if width == 1:
        return as_bytes(array, name)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must hold one row a trace, not an array of shape {array.shape}")
    words = array.astype("<u8" if array.dtype.kind == "u" else "<i8", order="C")
    every_byte = words.view(np.uint8).reshape(len(array), -1, words.itemsize)
    return every_byte[:, :, :width].reshape(len(array), -1)


def require_rows(name: str, values: Rows, traces: int) -> None:
    if len(values) != traces:
        raise InputError(f"{name} has {len(values):,} rows, but there are {traces:,} traces")


def require_finite(block: Array, first_row: int = 0, first_column: int = 0) -> None:
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        row, column = np.argwhere(~np.isfinite(block))[0]
        raise InputError(
            f"trace {first_row + row} holds {block[row, column]} at sample {first_column + column}; "
            "remove that trace, or leave the sample out with --window"
        )


def in_memory_if_small(matrix: Rows, most_bytes: int = 256 << 20) -> Rows:
    """A matrix that is read many times, as an array where that costs little memory."""
    return np.asarray(matrix) if np.prod(matrix.shape) * matrix.dtype.itemsize <= most_bytes else matrix
