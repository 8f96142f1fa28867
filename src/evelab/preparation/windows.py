"""A window of one or several ranges of samples.

Several ranges are prepared side by side, as one shorter trace. They then return to their places, with zeros between
them, so that every sample keeps its number.
"""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from evelab.core.arrays import Array, IndexArray, LazyRows, Rows
from evelab.core.errors import InputError

Range = tuple[int | None, int | None]
Window = Range | Sequence[Range]


def given_ranges(window: Window | None) -> list[Range]:
    """As they were asked for; None leaves an end open."""
    if window is None:
        return [(None, None)]
    pairs: Any = [window] if _is_range(window) else window
    if not (isinstance(pairs, Collection) and len(pairs) and all(map(_is_range, pairs))):
        raise InputError(f"a window is a start and a stop, or a list of such pairs, not {window!r}")
    return [(start, stop) for start, stop in pairs]


def _is_range(pair: Any) -> bool:
    is_pair = isinstance(pair, Collection) and len(pair) == 2
    return is_pair and all(end is None or isinstance(end, Integral) for end in pair)


def window_ranges(window: Window | None, samples: int) -> list[slice]:
    """In order, and merged where they overlap or meet."""
    merged: list[slice] = []
    ends = [(int(start or 0), samples if stop is None else int(stop)) for start, stop in given_ranges(window)]
    for start, stop in sorted(ends):
        if not 0 <= start < stop <= samples:
            raise InputError(
                f"the window {start}:{stop} is empty or outside the traces, which have {samples:,} samples"
            )
        if merged and start <= merged[-1].stop:
            merged[-1] = slice(merged[-1].start, max(merged[-1].stop, stop))
        else:
            merged.append(slice(start, stop))
    return merged


def samples_in(ranges: Sequence[slice]) -> IndexArray:
    return np.concatenate([np.arange(part.start, part.stop) for part in ranges])


def spelled(ranges: Sequence[slice]) -> str:
    """As --window takes them."""
    return ",".join(f"{part.start}:{part.stop}" for part in ranges)


def side_by_side(parts: Sequence[Rows]) -> Rows:
    return parts[0] if len(parts) == 1 else _SideBySide(parts)


class _SideBySide(LazyRows):
    def __init__(self, parts: Sequence[Rows]) -> None:
        super().__init__((len(parts[0]), sum(part.shape[1] for part in parts)), parts[0].dtype)
        self._parts = parts

    def read(self, rows: slice, columns: slice) -> Array:
        blocks = []
        first = 0
        for part in self._parts:
            start = max(columns.start - first, 0)
            stop = min(columns.stop - first, part.shape[1])
            if start < stop:
                blocks.append(part[rows, start:stop])
            first += part.shape[1]
        return np.hstack(blocks)


def in_place(traces: Rows, places: IndexArray) -> Rows:
    """Each column at its place, with zeros between them. The places ascend."""
    return traces if places[-1] == len(places) - 1 else _InPlace(traces, places)


class _InPlace(LazyRows):
    def __init__(self, source: Rows, places: IndexArray) -> None:
        super().__init__((len(source), int(places[-1]) + 1), source.dtype)
        self._source = source
        self._places = places

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.zeros((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        first, end = np.searchsorted(self._places, [columns.start, columns.stop]).tolist()
        if first < end:
            block[:, self._places[first:end] - columns.start] = self._source[rows, first:end]
        return block
