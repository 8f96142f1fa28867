"""Working out the order of a shuffled loop that was not recorded, from the values that its slots leak.

While profiling, all sixteen candidates for a slot's value are labelled, so each leak of it points to its byte.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.models.graph.labels import Label, LabelledTraces, Mask, Place
from evelab.models.graph.shuffling import PLACES, slot_posteriors
from evelab.models.screen import Screen

MOST_EVENTS = 256


@dataclass(frozen=True)
class _Event:
    """One leak of one slot."""

    log_likelihood: FloatArray
    """(traces, 16), for each byte that the slot may hold."""
    nats: float


def hidden_order(screen: Screen, labelled: LabelledTraces, masks: list[Mask], seed: int) -> ByteArray | None:
    """(the scan's traces, slots) bytes, drawn from their posterior; None if nothing looks shuffled.

    The likeliest bytes would fit the noise, and make templates overconfident.

    Args:
        masks: the recorded ones that leak.
    """
    slots: list[FloatArray] = []
    for event in sorted(_events(screen, labelled, masks), key=lambda event: -event.nats):
        links = [_nats(special.log_softmax(slot, axis=1) + event.log_likelihood) for slot in slots]
        alone = _nats(event.log_likelihood - np.log(PLACES))
        if links and max(links) > alone:
            slots[int(np.argmax(links))] += event.log_likelihood
        elif len(slots) < PLACES:
            slots.append(event.log_likelihood.copy())
    if not slots:
        return None
    chances = slot_posteriors(slots, screen.traces).cumsum(axis=2)
    draws = np.random.default_rng(seed).random((len(slots), screen.traces, 1))
    return np.asarray(np.minimum((chances < draws).sum(axis=2), PLACES - 1).T, np.uint8)


def _nats(log_terms: FloatArray) -> float:
    top = log_terms.max(axis=1)
    return float((top + np.log(np.exp(log_terms - top[:, None]).sum(axis=1))).sum(dtype=float))


def _candidates(labelled: LabelledTraces, masks: list[Mask]) -> Iterator[list[Label]]:
    """For each kind of value, its label for each byte."""
    per_byte: list[list[tuple[Mask, ...]]] = [
        [(Mask(first + byte),) for byte in range(PLACES)] for first in labelled.first_columns
    ]
    yield from ([Label(masks=mask) for mask in by_byte] for by_byte in per_byte)
    multipliers = [mask for mask in masks if labelled.mask(mask).all()]
    shared: list[tuple[Mask, ...]] = [(), *((mask,) for mask in masks)]
    for multiplier in (None, *multipliers):
        for by_byte in (*per_byte, *([mask] * PLACES for mask in shared)):
            for form in labelled.profiling.forms[:2]:
                yield [Label(Place(byte), form, mask, multiplier) for byte, mask in enumerate(by_byte)]


def _events(screen: Screen, labelled: LabelledTraces, masks: list[Mask]) -> Iterator[_Event]:
    kinds = list(_candidates(labelled, masks))

    def weights(kind: int) -> Array:
        return np.asarray(np.bitwise_count([labelled.values(label) for label in kinds[kind]]))

    sums = np.array([weights(kind).sum(axis=0, dtype=np.uint8) for kind in range(len(kinds))])
    scores = screen.linear_scores(sums)[:, : screen.count]
    peaks = (scores == ndimage.maximum_filter1d(scores, 5)) & (scores > np.log(scores.size * 1e3))
    found = np.argwhere(peaks)
    found = found[np.argsort(-scores[tuple(found.T)], kind="stable")[:MOST_EVENTS]]
    for kind in np.unique(found[:, 0]):
        by_byte = weights(kind).T.astype(np.float32)
        by_byte -= by_byte.mean()
        for feature in found[found[:, 0] == kind, 1]:
            if event := _event(screen.scan.standardised(slice(None), slice(feature, feature + 1)), by_byte):
                yield event


def _event(sample: FloatArray, weights: FloatArray) -> _Event | None:
    """If a (traces, 1) sample leaks one of the (traces, 16) weights at random, and not the same one or their sum."""
    correlations = (sample * weights).mean(axis=0) / np.maximum(weights.std(axis=0), 1e-6)
    slope = np.clip(correlations.sum(), -0.97, 0.97) / weights.std()
    if np.abs(correlations).max() > 0.35 * abs(correlations.sum()) + 3 / len(sample) ** 0.5:
        return None
    for _ in range(5):
        variance = max(1 - slope**2 * weights.var(), 0.02)
        logs = (sample**2 - (sample - slope * weights) ** 2 / variance - np.log(variance)) / 2
        expected = special.softmax(logs, axis=1) * weights
        slope = float((expected * sample).sum() / (expected * weights).sum())
    nats = _nats(logs - np.log(PLACES))
    of_sum = -len(sample) / 2 * np.log1p(-min(np.square(correlations).sum(), 0.99))
    return _Event(logs.astype(np.float32), nats) if nats > 0.7 * of_sum else None
