"""Finding the stretch of a capture in which a value leaks, as while a generator of masks is stuck."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, centred, spans
from evelab.core.bits import SIGNS
from evelab.core.parallel import thread_map
from evelab.search.scan import Scan

SHORTEST_BLOCK = 48
"""A window is two blocks. In fewer rows, even a leak without any noise could not be told from chance."""
MOST_BLOCKS = 512
TILE_VALUES = 1 << 22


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
    blocks = -(-scan.traces // size)
    if blocks < 4:
        return None
    padding = ((0, blocks * size - scan.traces), (0, 0))
    signs = SIGNS.astype(np.float32)
    bits = [np.pad(centred(signs[value].T).T, padding).reshape(blocks, size, -1) for value in values]

    def best_in(columns: slice) -> Window:
        features = np.pad(scan.standardised(slice(None), columns), padding).reshape(blocks, size, -1)
        energies = _in_windows(np.square(features).sum(axis=1))
        return max(_best(_in_windows(_less_mean(one.mT @ features)), energies, size) for one in bits)

    return max(thread_map(best_in, spans(scan.count, TILE_VALUES // scan.traces))).rows


def _block_rows(traces: int) -> int:
    return max(SHORTEST_BLOCK, -(-traces // MOST_BLOCKS))


def _less_mean(sums: FloatArray) -> FloatArray:
    sums -= sums.mean(axis=0)
    return sums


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
