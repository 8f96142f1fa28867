"""Removing what the last fraction of a sample of jitter adds to aligned traces.

A clock's pattern is often far larger than the leak, and too sharp to interpolate. So the pattern is learned as a
polynomial in the remaining delay, and each stretch of a trace loses the part that its own delay explains.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evelab.core.arrays import FloatArray, Rows
from evelab.core.store import Stored
from evelab.preparation.filters import Transformed

DEGREE = 3
DELAYS = np.linspace(-1.5, 1.5, 193)
POWERS = DELAYS[:, None] ** np.arange(DEGREE + 1)
RIDGE = np.diag([0] + [1e-3] * DEGREE)
STRETCHES = (400, 100, 25, 12)
FEWEST_EXAMPLES = 24
"""Fewer would lend their own noise and leak to the shapes."""
SLOPE_SHARE = 0.25
"""Of the variance between traces. Where the pattern's slope explains less, this could only cost some of the leak."""


@dataclass(frozen=True)
class FineTiming:
    shapes: FloatArray
    """(DEGREE + 1, samples): the pattern is the sum of these times the powers of the delay."""
    stretches: int
    """Each has its delay."""

    @property
    def edges(self) -> list[int]:
        return [int(edge) for edge in np.linspace(0, self.shapes.shape[1], self.stretches + 1)]

    def apply(self, traces: Rows) -> Rows:
        return _Steadied(traces, self)


def with_fine_timing(stored: Stored, fine: FineTiming | None) -> Stored:
    if fine is None:
        return stored
    return Stored({**stored.tensors, "fine_timing": fine.shapes}, {**stored.settings, "stretches": fine.stretches})


def stored_fine_timing(stored: Stored, samples: int) -> FineTiming | None:
    if not (stretches := stored.settings.get("stretches")):
        return None
    shapes = stored.tensors["fine_timing"]
    if shapes.shape != (DEGREE + 1, samples) or not 0 < stretches <= samples:
        raise ValueError("its fine timing is impossible")
    return FineTiming(shapes, stretches)


def find_fine_timing(aligned: FloatArray, pieces: int) -> FineTiming | None:
    """From aligned examples. Stretches nest in the alignment's pieces, at whose ends the delay jumps."""
    if len(aligned) < FEWEST_EXAMPLES:
        return None
    mean = aligned.mean(axis=0)
    samples = aligned.shape[1]
    shapes = np.vstack([mean, -np.gradient(mean), np.zeros((DEGREE - 1, samples))])
    best = None
    share = 0.0
    for count in sorted({pieces * max(samples // pieces // length, 1) for length in (samples, *STRETCHES)}):
        plain = FineTiming(shapes, count)
        explained = float(np.mean([_slope_share(aligned, shapes, edges) for edges in pairwise(plain.edges)]))
        if explained > max(SLOPE_SHARE, 4 * count / samples) and 1 - explained < 0.85 * (1 - share):
            best = plain
            share = explained
    if best is None:
        return None
    for start, stop in pairwise(best.edges):
        block = aligned[:, start:stop]
        part = shapes[:, start:stop]
        # Where the pattern is flat, the fit would take the leak for it.
        if _slope_share(aligned, shapes, (start, stop)) < SLOPE_SHARE:
            part[1:] = 0
            continue
        part[1] *= 2  # a difference over two samples understates a sharp slope
        for _ in range(2):
            powers = _powers_of_delay(block, part)
            part[:] = np.linalg.solve(powers.T @ powers + RIDGE, powers.T @ block)
    return best


def _slope_share(aligned: FloatArray, shapes: FloatArray, edges: tuple[int, int]) -> float:
    rest = aligned[:, slice(*edges)] - shapes[0, slice(*edges)]
    slope = shapes[1, slice(*edges)]
    rest = rest - rest.mean(axis=1, keepdims=True)
    slope = slope - slope.mean()
    return float(np.square(rest @ slope).sum() / max(slope @ slope * np.square(rest).sum(), 1e-300))


def _powers_of_delay(block: FloatArray, shapes: FloatArray) -> FloatArray:
    """(traces, DEGREE + 1), of the delay that fits each trace best, whatever its level."""
    moving = shapes[1:] - shapes[1:].mean(axis=1, keepdims=True)
    sizes = np.vecdot(POWERS[:, 1:] @ (moving @ moving.T), POWERS[:, 1:])
    return np.asarray(POWERS[(sizes - 2 * (block - shapes[0]) @ moving.T @ POWERS[:, 1:].T).argmin(axis=1)])


class _Steadied(Transformed):
    def __init__(self, source: Rows, timing: FineTiming) -> None:
        super().__init__(source)
        self._shapes = timing.shapes
        self._edges = np.array(timing.edges)

    def _needed(self, columns: slice) -> tuple[slice, int]:
        start = self._edges[self._edges <= columns.start][-1]
        stop = self._edges[self._edges >= columns.stop][0]
        return slice(int(start), int(stop)), int(start)

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        for start, stop in pairwise(self._edges[(self._edges >= columns.start) & (self._edges <= columns.stop)]):
            part = block[:, start - columns.start : stop - columns.start]
            shapes = self._shapes[:, start:stop]
            part -= _powers_of_delay(part, shapes)[:, 1:] @ shapes[1:]
        return block
