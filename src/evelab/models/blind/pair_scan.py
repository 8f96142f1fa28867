"""Finding, without masks, the samples whose products depend on a secret, so that long traces need no window."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import TypeVar

import numpy as np
from scipy import ndimage

from evelab.core.arrays import ByteArray, IndexArray, centred
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.parallel import thread_count, thread_map
from evelab.search.explain import NEAR
from evelab.search.features import Features
from evelab.search.products import Products, bounded
from evelab.search.stages import Stage

Key = TypeVar("Key")

BLOCK = 2560
"""So many features are paired at once."""
MOST_PARTNERS = 4
MOST_BURSTS = 16


def paired_samples(features: Features, secrets: Mapping[Key, ByteArray]) -> dict[Key, IndexArray]:
    """For each (traces,) secret that shows in some products: the samples of those, with their neighbours."""
    weights = {key: centred(HAMMING_WEIGHT[secret]) for key, secret in secrets.items()}
    weights = {key: values for key, values in weights.items() if values.any()}
    for view in _views(features, len(secrets)):
        threshold = np.sqrt(2 * np.log(10.0 * view.count**2 * len(secrets)))
        pairs: dict[Key, list[tuple[float, int, int]]] = {}
        for columns in _blocks(view.count):
            products = Products(bounded(view.take(columns)), 2)
            products.prepare()
            batches = np.array_split(np.array(list(weights.values())), thread_count())
            ranked = chain(*thread_map(products.strongest, map(list, batches)))
            for key, (choices, z) in zip(weights, ranked, strict=True):
                if (passing := z > threshold).any():
                    pairs.setdefault(key, []).extend(zip(z[passing], *columns[choices[passing]].T, strict=True))
        if pairs:
            return {key: _around(view, of_secret) for key, of_secret in pairs.items()}
    return {}


def _views(features: Features, secrets: int) -> Iterator[Features]:
    """A clock cycle's leak makes a peak in the variance, so those peaks come first. Then all, from coarse to fine."""
    if features.count > BLOCK:
        peaks = np.flatnonzero(features.deviation == ndimage.maximum_filter1d(features.deviation, 3))
        yield features.take(np.sort(peaks[np.argsort(-features.deviation[peaks], kind="stable")[:BLOCK]]))
    most = (Stage.MODEL_PAIRS.work / len(features.values) / secrets) ** 0.5
    finest = max(int(np.ceil(features.count / most)), 1)
    for width in dict.fromkeys((max(finest, 4), finest)) if features.count > 16 else (1,):
        yield features.pooled(width) if width > 1 else features


def _blocks(count: int) -> list[IndexArray]:
    """Sets of columns in which every two meet."""
    halves = np.array_split(np.arange(count), max(-(-2 * count // BLOCK), 2))
    return [np.concatenate(pair) for pair in combinations(halves, 2)]


def _around(view: Features, pairs: Sequence[tuple[float, int, int]]) -> IndexArray:
    """A mask that all bytes share leaks in many places, of which a few are enough."""
    bursts: list[range] = []
    links: set[tuple[range, range]] = set()
    partners: Counter[range] = Counter()

    def burst_of(feature: int) -> range:
        start = int(view.starts[feature])
        stop = int(view.stops[feature])
        known = (burst for burst in bursts if burst.start + NEAR // 2 < stop and start < burst.stop - NEAR // 2)
        return next(known, range(start - NEAR, stop + NEAR))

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
