"""Which inner values leak, and in which samples.

Under one profiling key, a value is a function of its twins: of the same value before a key byte is added, and of all
that follows from that alone. A template of the wrong twin would validate, and then mislead under any other key.
"""

from collections.abc import Sequence

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.masking import distinct_masks
from evelab.algorithms.values import Values
from evelab.algorithms.wiring import OuterRounds
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, evenly_spaced
from evelab.core.bits import SIGNS, VALUES
from evelab.models.plaintext_leak import CLEAR_MISFIT, has_one_sign
from evelab.models.screen import Screen
from evelab.search.masks import MOST_MASKS

FALSE_VALUE = 0.1
"""The chance that some value which does not leak is taken."""
MOST_VALUES = 256
COMPARED_TRACES = 600
TWIN_Z = 3


def own_samples(
    screen: Screen,
    rounds: OuterRounds,
    candidates: Sequence[Candidate],
    values: Values,
    masks: ByteArray | None,
    *,
    keys_vary: bool,
) -> dict[int, IndexArray]:
    """For each candidate that leaks, bare or under a recorded mask: the samples that its template may read.

    Args:
        values, masks: of the screen's traces.
    """
    bare = np.array(values.of([one.variable for one in candidates]))
    under = [np.zeros(screen.traces, np.uint8)]
    if masks is not None:
        under += list(masks.T[distinct_masks(masks)[: min(MOST_MASKS, screen.affordable // len(bare))]])
    threshold = (2 * np.log(len(bare) * len(under) * screen.count / FALSE_VALUE)) ** 0.5
    by_mask = np.array([_loudness(screen, bare ^ mask).max(axis=1) for mask in under])
    peaks = by_mask.max(axis=0)
    loudest = np.argsort(-peaks, kind="stable")[:MOST_VALUES]
    if not len(chosen := np.sort(loudest[peaks[loudest] > threshold])):
        return {}
    labels = bare[chosen] ^ np.array(under)[by_mask.argmax(axis=0)[chosen]]
    loudness = _loudness(screen, labels)
    is_own = np.ones(loudness.shape, bool)
    if not keys_vary:
        of_bytes = np.array(values.of(rounds.of_single_bytes))
        is_own = _without_twins(screen, [candidates[index] for index in chosen], labels, loudness, of_bytes)
    return {
        index: _samples_of(screen, own)
        for index, own, by_feature in zip(chosen.tolist(), is_own, loudness, strict=True)
        if by_feature[own].max(initial=0) > threshold
    }


def _loudness(screen: Screen, labels: ByteArray) -> FloatArray:
    """(values, features): how clearly the weight shows, in standard errors."""
    return np.abs(screen.scan.by_weight(np.bitwise_count(labels)))


def _without_twins(
    screen: Screen, candidates: Sequence[Candidate], labels: ByteArray, loudness: FloatArray, of_bytes: ByteArray
) -> Array:
    """(values, features): False where a twin shows about as well, or where the signs of the bits betray one."""
    rivals = np.vstack([loudness, _loudness(screen, of_bytes)])
    are_twins = _are_dependent(np.vstack([labels, of_bytes])[:, evenly_spaced(screen.traces, COMPARED_TRACES)])
    by_bit = screen.scan.by_class(labels, lambda _, __, sums: SIGNS.T @ sums / screen.traces**0.5)
    subkeys = [one.variable.subkeys.keys() for one in candidates]
    is_own = []
    for index, candidate in enumerate(candidates):
        are_twins[index, : len(labels)] &= [other != subkeys[index] for other in subkeys]
        twin = rivals[are_twins[index]].max(axis=0, initial=0)
        is_twins = (twin > TWIN_Z) & (np.square(twin) + CLEAR_MISFIT > np.square(loudness[index]))
        # No key byte is added to the distance of two S-boxes' values, so its bits may have any signs.
        is_own.append(~is_twins & (has_one_sign(by_bit[index]) | (len(candidate.key_parts) == 2)))
    return np.array(is_own)


def _are_dependent(labels: ByteArray) -> Array:
    """(values, values): whether one is a function of the other."""
    follows = np.empty((len(labels), len(labels)), bool)
    for index, own in enumerate(labels):
        example = np.zeros(len(VALUES), np.intp)
        example[own] = np.arange(len(own))
        follows[index] = (labels[:, example[own]] == labels).all(axis=1)
    return np.asarray(follows | follows.T)


def _samples_of(screen: Screen, is_own: Array) -> IndexArray:
    features = screen.features
    allowed = np.ones(features.stops.max(), bool)
    for start, stop in features.ranges(np.flatnonzero(~is_own).tolist()):
        allowed[start:stop] = False
    return np.flatnonzero(allowed)
