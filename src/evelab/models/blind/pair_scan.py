"""Finding, without masks, the samples whose products depend on a secret, so that long traces need no window."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.parallel import thread_map
from evelab.models.templates.scan import NEIGHBOURS
from evelab.search.features import Features

Key = TypeVar("Key")

BLOCK = 2560
"""So many features are paired at once."""
MOST_WORK = 3e12
"""Products summed over all secrets, in one view of the traces."""
MOST_PARTNERS, MOST_BURSTS = 4, 16


def paired_samples(features: Features, secrets: Mapping[Key, ByteArray]) -> dict[Key, IndexArray]:
    """For each (traces,) secret that shows in some products: the samples of those, with their neighbours."""
    for view in _views(features, len(secrets)):
        threshold = np.sqrt(2 * np.log(10.0 * view.count**2 * len(secrets)))
        moments = view.values.mean(axis=0, dtype=np.float32), view.values[:2000].std(axis=0, dtype=np.float32) + 0.1
        pairs = thread_map(lambda secret: _pairs(view, *moments, secret, threshold), secrets.values())  # noqa: B023
        if any(pairs):
            return {key: _around(view, own) for key, own in zip(secrets, pairs, strict=True) if own}
    return {}


def _views(features: Features, secrets: int) -> Iterator[Features]:
    """A clock cycle's leak makes a peak in the variance, so those peaks come first. Then all, from coarse to fine."""
    if features.count > BLOCK:
        peaks = np.flatnonzero(features.deviation == ndimage.maximum_filter1d(features.deviation, 3))
        yield features.take(np.sort(peaks[np.argsort(-features.deviation[peaks], kind="stable")[:BLOCK]]))
    most = (MOST_WORK / len(features.values) / secrets) ** 0.5
    finest = max(int(np.ceil(features.count / most)), 1)
    for width in dict.fromkeys((max(finest, 4), finest)) if features.count > 16 else (1,):
        yield features.pooled(width) if width > 1 else features


def _pairs(
    view: Features, mean: FloatArray, deviation: FloatArray, secret: ByteArray, threshold: float
) -> list[tuple[float, int, int]]:
    """The z-score and the features of each product that passes; traces of the mean weight would add nothing."""
    weights = HAMMING_WEIGHT[secret] - HAMMING_WEIGHT[secret].mean()
    rows = np.argsort(weights, kind="stable")
    rows = rows[np.abs(weights[rows]) > 0.3]
    if not len(rows):
        return []
    weights = weights[rows] - weights[rows].mean()
    roots = np.sqrt(np.abs(weights) / (np.linalg.norm(weights) or 1)).astype(np.float32)[:, None]
    below = int(np.searchsorted(weights, 0))

    def scaled(columns: slice) -> FloatArray:
        block = np.subtract(view.values[rows, columns], mean[columns], dtype=np.float32)
        block *= roots
        return block

    pairs, blocks = [], list(spans(view.count, min(BLOCK, max(30_000_000 // len(rows), 256))))
    for index, left in enumerate(blocks):
        first = scaled(left)
        for right in blocks[index:]:
            second = first if right == left else scaled(right)
            scores = first[below:].T @ second[below:]
            scores -= first[:below].T @ second[:below]
            scores /= deviation[left, None]
            scores /= deviation[right]
            pairs += _passing(np.abs(scores, out=scores), left.start, right.start, threshold)
    return pairs


def _passing(scores: Array, top: int, left: int, threshold: float) -> list[tuple[float, int, int]]:
    rows, columns = np.nonzero(scores > threshold)
    z, rows, columns = scores[rows, columns], rows + top, columns + left
    # Neighbours are correlated, which doubles the variance of their product.
    z = np.where(columns - rows < 4, z / 2**0.5, z)
    kept = np.flatnonzero((rows <= columns) & (z > threshold))
    kept = kept[np.argsort(-z[kept], kind="stable")[:2000]]
    return list(zip(z[kept].tolist(), rows[kept].tolist(), columns[kept].tolist(), strict=True))


def _around(view: Features, pairs: Sequence[tuple[float, int, int]]) -> IndexArray:
    """A mask that all bytes share leaks in many places, of which a few are enough."""
    bursts: list[range] = []
    links: set[tuple[range, range]] = set()
    partners: Counter[range] = Counter()

    def burst_of(feature: int) -> range:
        start, stop = int(view.starts[feature]), int(view.stops[feature])
        known = (
            burst for burst in bursts if burst.start + NEIGHBOURS // 2 < stop and start < burst.stop - NEIGHBOURS // 2
        )
        return next(known, range(start - NEIGHBOURS, stop + NEIGHBOURS))

    for _, *features in sorted(pairs, reverse=True):
        first, second = map(burst_of, features)
        new = [burst for burst in dict.fromkeys((first, second)) if burst not in bursts]
        has_room = len(bursts) + len(new) <= MOST_BURSTS and max(partners[first], partners[second]) < MOST_PARTNERS
        if has_room and (first, second) not in links:
            bursts += new
            links.add((first, second))
            partners.update((first, second))
    samples = np.unique(np.concatenate(bursts))
    return np.asarray(samples[(samples >= 0) & (samples < view.stops.max())])
