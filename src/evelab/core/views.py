"""Lazy parts of matrices, and matrices joined from parts."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, IndexArray, LazyRows, Rows, spans, take_columns, take_rows


def select_rows(matrix: Rows, rows: IndexArray | slice) -> Rows:
    if isinstance(matrix, np.ndarray) and isinstance(rows, slice):
        return matrix[rows]
    chosen = np.arange(len(matrix))[rows]
    whole = len(chosen) == len(matrix) and bool((np.diff(chosen) == 1).all())
    return matrix if whole else _SelectedRows(matrix, chosen)


def select_columns(matrix: Rows, columns: IndexArray | slice) -> Rows:
    """The given columns, which must ascend."""
    if isinstance(matrix, np.ndarray) and isinstance(columns, slice):
        return matrix[:, columns]
    chosen = np.arange(matrix.shape[1])[columns]
    return matrix if len(chosen) == matrix.shape[1] else _SelectedColumns(matrix, chosen)


def stack_rows(parts: Sequence[Rows]) -> Rows:
    return parts[0] if len(parts) == 1 else _StackedRows(parts)


def transposed(matrix: Rows) -> Rows:
    if isinstance(matrix, _Transposed):
        return matrix.source
    return matrix.T if isinstance(matrix, np.ndarray) else _Transposed(matrix)


class _Transposed(LazyRows):
    def __init__(self, source: Rows) -> None:
        super().__init__(source.shape[::-1], source.dtype)
        self.source = source

    def read(self, rows: slice, columns: slice) -> Array:
        return np.ascontiguousarray(np.transpose(self.source[columns, rows]))


class _SelectedRows(LazyRows):
    def __init__(self, source: Rows, rows: IndexArray) -> None:
        super().__init__((len(rows), source.shape[1]), source.dtype)
        self._source = source
        self._rows = rows

    def read(self, rows: slice, columns: slice) -> Array:
        chosen = self._rows[rows]
        if (np.diff(chosen) == 1).all():
            return np.asarray(self._source[int(chosen[0]) : int(chosen[-1]) + 1, columns])
        return take_rows(self._source, chosen, columns)


class _SelectedColumns(LazyRows):
    def __init__(self, source: Rows, columns: IndexArray) -> None:
        super().__init__((len(source), len(columns)), source.dtype)
        self._source = source
        self._columns = columns

    def read(self, rows: slice, columns: slice) -> Array:
        chosen = self._columns[columns]
        first = int(chosen[0])
        end = int(chosen[-1]) + 1
        if end - first == len(chosen):
            return np.asarray(self._source[rows, first:end])
        block = np.empty((rows.stop - rows.start, len(chosen)), self.dtype)
        for part in spans(len(block), 4 * CHUNK_VALUES // (end - first)):
            wide = self._source[rows.start + part.start : rows.start + part.stop, first:end]
            block[part] = take_columns(np.asarray(wide), chosen - first)
        return block


class _StackedRows(LazyRows):
    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__((int(self._starts[-1]), parts[0].shape[1]), dtype)

    def read(self, rows: slice, columns: slice) -> Array:
        first, last = np.searchsorted(self._starts, [rows.start, rows.stop - 1], side="right") - 1
        if first == last:
            start = int(self._starts[first])
            return np.asarray(self._parts[first][rows.start - start : rows.stop - start, columns], self.dtype)
        # Copied one by one, since each mapped part holds a descriptor.
        block = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        for index in range(first, last + 1):
            start, stop = self._starts[index : index + 2].tolist()
            top = max(start, rows.start)
            bottom = min(stop, rows.stop)
            block[top - rows.start : bottom - rows.start] = self._parts[index][top - start : bottom - start, columns]
        return block
