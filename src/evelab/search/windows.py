"""Finding the stretch of a capture in which a value leaks, as while a generator of masks is stuck."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, spans
from evelab.core.bits import BYTE_BITS, SIGNS
from evelab.core.parallel import thread_map
from evelab.search.scan import Scan

SHORTEST_BLOCK = 48
"""A window is two blocks. In fewer rows, even a leak without any noise could not be told from chance."""
MOST_BLOCKS = 512
TILE_VALUES = 1 << 21


class Window(NamedTuple):
    energy: float
    rows: slice


def window_count(traces: int) -> int:
    """An upper bound."""
    return 2 * traces // _block_rows(traces)


def likeliest_window(scan: Scan, values: ByteArray) -> slice | None:
    """The rows in which the bits of one of the (values, traces) follow some feature best, with any signs.

    Windows of every length overlap by half. What a value shows over the whole capture does not count.
    """
    size = _block_rows(scan.traces)
    blocks = list(spans(scan.traces, size))
    if len(blocks) < 4:
        return None
    signs = SIGNS.astype(np.float32)

    def best_in(columns: slice) -> Window:
        sums = np.empty((len(values), len(blocks), BYTE_BITS, columns.stop - columns.start), np.float32)
        energies = np.empty(sums.shape[1::2], np.float32)
        for index, rows in enumerate(blocks):
            features = scan.standardised(rows, columns)
            bits = signs.take(values[:, rows].T, axis=0).reshape(len(features), -1)
            sums[:, index] = (bits.T @ features).reshape(len(values), BYTE_BITS, -1)
            energies[index] = np.vecdot(features.T, features.T)
        sums -= sums.mean(axis=1, keepdims=True)
        in_windows = _in_windows(energies)
        return max(_best(_in_windows(of_value), in_windows, size) for of_value in sums)

    return max(thread_map(best_in, spans(scan.count, TILE_VALUES // (len(values) * len(blocks))))).rows


def _block_rows(traces: int) -> int:
    return max(SHORTEST_BLOCK, -(-traces // MOST_BLOCKS))


def _in_windows(blocks: FloatArray) -> list[FloatArray]:
    """The sums over two blocks, four, eight and so on, along the first axis."""
    lengths = []
    while len(blocks) > 2:
        lengths.append(blocks[:-1] + blocks[1:])
        blocks = lengths[-1][::2]
    return lengths


def _best(sums: Sequence[FloatArray], energies: Sequence[FloatArray], size: int) -> Window:
    windows = []
    for doublings, (by_bit, energy) in enumerate(zip(sums, energies, strict=True)):
        scores = (np.einsum("wbf,wbf->wf", by_bit, by_bit) / (energy + 1)).max(axis=1)
        step = size << doublings
        start = int(scores.argmax()) * step
        windows.append(Window(float(scores.max()), slice(start, start + 2 * step)))
    return max(windows)
