"""Whether the stated key ranks too well in CPA, over all its parts, for any leak of the text alone.

If only public data leaks, the key is independent of the traces, so each part's rank is uniform whatever the shape
of that leak. One part of 16 guesses proves nothing that way, and several do.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from evelab.attacks.cpa.round_key import ByteGuess
from evelab.core.arrays import Array, FloatArray
from evelab.evidence.tails import sum_tail

TIE = 1e-4
"""Peaks that differ by less than this part are equal."""
MOST_OFFSETS = 256


def _surprise(part: ByteGuess, *, plain: bool) -> FloatArray:
    """(guesses,): −log of the share of the guesses that do as well as each."""
    peaks = part.history[-1]
    # Nothing is left of a linear target without the public bits. Its guess 0 is the text itself, and the guesses
    # near that do well on any device, so only another guess that comes first counts.
    is_linear, own = not peaks.partial.any(), peaks.plain if plain else peaks.partial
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
    XOR in every part, so the best such offset is tested too; and all that with and without the public bits.

    Args:
        truth: (parts,) the right guesses.
    """
    options = [option for plain in (False, True) for option in _options(parts, truth.astype(np.intp), plain=plain)]
    chance, first = min(options, key=lambda option: option[0])
    return min(chance * len(options), 1.0), [part for part, is_first in zip(parts, first, strict=True) if is_first]


def _options(parts: Sequence[ByteGuess], truth: Array, *, plain: bool) -> Iterator[tuple[float, Array]]:
    surprise, rows = np.array([_surprise(part, plain=plain) for part in parts]), np.arange(len(parts))
    guesses, tried = surprise.shape[1], [(1, truth)]
    if guesses.bit_count() == 1 and guesses <= MOST_OFFSETS:
        tried.append((guesses, truth ^ surprise[rows, truth ^ np.arange(guesses)[:, None]].sum(axis=1).argmax()))
    for tests, chosen in tried:
        yield tests * _chance(surprise, chosen), (surprise[rows, chosen] == surprise.max(axis=1)) & surprise.any(axis=1)
