"""The rank of a whole key, from scores of its bytes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import log2

import numpy as np

from evelab.algorithms.enumeration import sums_by_cost
from evelab.attacks.ranks import RankCurve
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import Array, FloatArray

ROUGH_BINS = 256


@dataclass(frozen=True)
class KeyRank:
    """0-based, like every rank here; keys that tie with the true one count half."""

    lower: float
    estimate: float
    upper: float

    @property
    def bits(self) -> tuple[float, float, float]:
        """log2 of the number of guesses, the right one included."""
        return log2(self.lower + 1), log2(self.estimate + 1), log2(self.upper + 1)


@with_python_numbers
def key_rank(scores: FloatArray, key: Array, bins: int = 4096) -> KeyRank:
    """Bounds on the number of keys whose total score beats that of `key`.

    Each byte's scores are binned by their distance from the true byte's score, and the histograms are
    convolved by shift-and-add. Rounding all distances up bounds the rank from below, and down from above.

    Args:
        scores: (parts, guesses) log-likelihoods, higher being better.
        key: (parts,) the right guesses.
        bins: more give tighter bounds.

    Returns:
        A `KeyRank`, with `lower`, `estimate` and `upper`, and the same as `bits`.

    >>> key_rank(np.array([[0.0, 1.0], [2.0, 0.0]]), np.array([0, 0])).estimate
    1.0
    """
    losses = scores[np.arange(len(key)), key, None].astype(float) - scores
    if losses.min() == 0:
        return KeyRank(*[(float(np.prod((losses == 0).sum(axis=1), dtype=float)) - 1) / 2] * 3)
    steps = np.minimum(losses * (bins / -losses.min(axis=1).sum()), 2 * bins)
    lower = _count(np.ceil(steps))
    upper = _count(np.floor(steps))
    low = lower[0] + (lower[1] - 1) / 2
    # Keys that land in the true key's bin when rounded down may be worse than it, or tie, but never beat it.
    high = upper[0] + (upper[1] - 1) / 2
    return KeyRank(low, ((low + 1) * (high + 1)) ** 0.5 - 1 if high > low else low, high)


def traces_for_search(curves: Sequence[RankCurve], bits: float) -> int | None:
    """The count from which, in half of the kept orders, the parts' joint rank is within 2^bits."""
    if not curves or not (runs := min(len(curve.totals) for curve in curves)):
        return None
    counts = max((curve.spread_traces for curve in curves), key=len)
    guesses = max(curve.totals.shape[2] for curve in curves)

    def is_enough(traces: int) -> bool:
        scores = np.full((runs, len(curves), guesses), -np.inf)
        for part, curve in enumerate(curves):
            scores[:, part, : curve.totals.shape[2]] = curve.totals[:runs, curve.mark_of(traces)]
        ranks = [key_rank(of_run, np.zeros(len(curves), np.intp), ROUGH_BINS).bits[1] for of_run in scores]
        return bool(np.median(ranks) <= bits)

    place = bisect_left(counts, True, key=is_enough)
    return int(counts[place]) if place < len(counts) else None


def _count(steps: FloatArray) -> tuple[float, float]:
    """How many keys have a negative sum of steps, and how many a sum of zero."""
    offsets = (steps - steps.min(axis=1, keepdims=True)).astype(np.intp)
    zero = int(-steps.min(axis=1).sum())
    counts = sums_by_cost(list(offsets), zero + 1)
    return float(counts[:-1].sum()), float(counts[-1])
