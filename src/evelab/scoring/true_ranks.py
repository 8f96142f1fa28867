"""Whether the stated key ranks too well in CPA, over all its parts, for any leak of the text alone.

If only public data leaks, the key is independent of the traces, so each part's rank is uniform whatever the shape
of that leak. One part of 16 guesses proves nothing that way, and several do.
"""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.scoring.tail import sum_tail
from evelab.search.cpa import ByteGuess

TIE = 1e-4
"""Peaks that differ by less than this part are equal."""
MOST_OFFSETS = 256


def _surprise(part: ByteGuess) -> FloatArray:
    """(guesses,): −log of the share of the guesses that do as well as each."""
    peaks = part.history[-1]
    # Nothing is left of a linear target without the public bits. Its guess 0 is the text itself, and the guesses
    # near that do well on any device, so only another guess that comes first counts.
    is_linear = not peaks.partial.any()
    own = peaks.plain if is_linear else peaks.partial
    as_good = len(own) - np.searchsorted(np.sort(own), own * (1 - TIE))
    surprise = -np.log(as_good / len(own))
    if is_linear:
        return np.asarray(surprise * (as_good == as_good.min()) * (as_good[0] > as_good.min()))
    return np.asarray(surprise)


def _chance(surprise: FloatArray, truth: Array) -> float:
    """Parts with equal subkeys would repeat the same luck under a leak that is alike in all, so they count as one."""
    values, group = np.unique(truth, return_inverse=True)
    grouped = np.array([surprise[group == index].sum(axis=0) for index in range(len(values))])
    uniform = np.full(surprise.shape[1], 1 / surprise.shape[1])
    observed = float(surprise[np.arange(len(truth)), truth].sum()) - 1e-3
    return max(sum_tail(terms.astype(np.float32), uniform, observed) for terms in (surprise, grouped))


def pooled_ranks(parts: Sequence[ByteGuess], truth: Array) -> tuple[float, list[ByteGuess]]:
    """The p-value, and the parts in which the stated key comes first.

    A device may leak another function of the text XOR the key than the target. CPA then misses the key by the same
    XOR in every part, so the best such offset is tested too.

    Args:
        truth: (parts,) the right guesses.
    """
    surprise, rows, truth = np.array([_surprise(part) for part in parts]), np.arange(len(parts)), truth.astype(np.intp)
    guesses, options = surprise.shape[1], [(2 * _chance(surprise, truth), truth)]
    if guesses.bit_count() == 1 and guesses <= MOST_OFFSETS:
        missed = truth ^ surprise[rows, truth ^ np.arange(guesses)[:, None]].sum(axis=1).argmax()
        options.append((2 * guesses * _chance(surprise, missed), missed))
    chance, chosen = min(options, key=lambda option: option[0])
    first = (surprise[rows, chosen] == surprise.max(axis=1)) & surprise.any(axis=1)
    return min(chance, 1.0), [part for part, is_first in zip(parts, first, strict=True) if is_first]
