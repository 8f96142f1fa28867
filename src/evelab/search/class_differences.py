"""Where classes of traces differ in any way: in their means, their products, their skewness or their spectrum."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, IndexArray, spans
from evelab.evidence.tails import normal_scores, z_at
from evelab.evidence.verdict import LEVEL
from evelab.preparation.design import Repeats
from evelab.search.features import UNIT, Derivation, Features, requantised
from evelab.search.periodic import PERIODIC_VIEWS, periodic_features
from evelab.search.products import SHORT_TRACE, Products, Resolutions, bounded
from evelab.statistics.trends import slow_waves

LARGE_CLASS = 8
"""So many traces give a class a mean of its own, without which products would show its means again."""
MOST_LARGE_CLASSES = 256
MOST_PAIRED = 1024
KINDS = 5
"""Means, pairs, triples, cubes, and lags with spectra. Each has the same chance of a false alarm."""


@dataclass(frozen=True, eq=False)
class Difference:
    """A feature, or a product of features, that tells some classes apart."""

    features: Features
    columns: tuple[int, ...]
    tests: int
    """What its p-values are multiplied by, for all the others that were tried."""
    chance: float = 1.0
    """So corrected."""

    @property
    def order(self) -> int:
        return self.features.order * len(self.columns)

    @property
    def z(self) -> float:
        return z_at(max(self.chance / self.tests, 1e-300))

    @property
    def bursts(self) -> tuple[tuple[int, int], ...]:
        """The first and last sample of each factor."""
        return tuple((start, stop - 1) for start, stop in self.features.ranges(self.columns))

    @property
    def method(self) -> str:
        if self.features.derivation:
            return self.features.derivation.name(self.columns[0])
        return "the mean" if self.order == 1 else "the product"

    def observed(self) -> FloatArray:
        return self.features.product(self.columns)


def variances(values: Array, classes: Repeats) -> tuple[FloatArray, FloatArray]:
    """The mean squares between the classes and within them, of (traces, features)."""
    values = values - values.mean(axis=0, dtype=np.float32)
    means = classes.averaged(values)
    within = np.square(values - means[classes.numbers]).sum(axis=0) / max(len(values) - len(means), 1)
    return classes.counts @ np.square(means) / max(len(means) - 1, 1), within


def chances_between(values: Array, classes: Repeats) -> FloatArray:
    """Fisher's analysis of variance, for each of the (traces, features)."""
    blocks = (variances(values[:, columns], classes) for columns in spans(values.shape[1], CHUNK_VALUES // len(values)))
    ratios = np.concatenate([between / (within + 1e-6 * between + 1e-30) for between, within in blocks])
    return np.asarray(special.fdtrc(len(classes.counts) - 1, len(values) - len(classes.counts), ratios))


def in_random_order(classes: Repeats) -> bool:
    """If not, the classes differ by any drift too."""
    traces = len(classes.numbers)
    by_chance = classes.counts @ (classes.counts - 1) / traces
    neighbours = np.count_nonzero(np.diff(classes.numbers) == 0)
    chances = [special.pdtrc(neighbours - 1, by_chance) if neighbours else 1.0]
    return bool(min(*chances, *chances_between(slow_waves(traces, 8), classes)) > LEVEL**2)


def large_classes(numbers: IndexArray) -> Array:
    """For each trace, whether its class is one of those that are compared beyond their means."""
    counts = np.bincount(numbers)
    largest = np.argsort(-counts, kind="stable")[:MOST_LARGE_CLASSES]
    return np.isin(numbers, largest[counts[largest] >= LARGE_CLASS])


class ClassScan:
    """
    Args:
        rows: those of the features that are compared.
        numbers: the class of each of those.
    """

    def __init__(self, rows: IndexArray, numbers: IndexArray, level: float) -> None:
        self.rows = rows
        self.classes = Repeats(numbers)
        self._level = level

    def in_means(self, features: Features) -> list[Difference]:
        """The narrowest first. A sum is left out where a part of it differs by itself."""
        differing = np.zeros(features.stops.max(), bool)
        kept = []
        for one in sorted(self._of_features(features, 1), key=lambda one: np.ptp(one.bursts)):
            samples = differing[slice(*features.ranges(one.columns)[0])]
            if not samples.any():
                kept.append(one)
                samples[:] = True
        return kept

    def beyond_means(self, samples: Features, ignored: Array, *, thorough: bool) -> list[Difference]:
        """
        Args:
            ignored: for each sample of a trace, whether its variance may follow its mean. The powers of such a
                sample do not count.
        """
        centred = self._within_classes(samples)
        resolutions = Resolutions(centred)
        found: list[Difference] = []
        for order, most in ((2, MOST_PAIRED), (3, SHORT_TRACE + 1)):
            views = resolutions.products(order, most, every_resolution=thorough or order == 2)
            tests = KINDS * sum(view.count for view in views)
            found = found or [one for view in views[::-1] for one in self._of_products(view, tests, ignored)]
        if found:  # all that follows is made of those
            return found
        single = centred.stops - centred.starts <= centred.stops[0] - centred.starts[0]
        timeline = centred.take(np.flatnonzero(single))
        timeline.values[:, ignored[timeline.starts]] = 0
        found = list(self._of_features(_cubes(timeline), 1))
        for features in periodic_features(timeline, in_segments=thorough):
            found += self._of_features(features, PERIODIC_VIEWS)
        return found

    def _within_classes(self, samples: Features) -> Features:
        """Less each class's mean. The other rows stay as they are."""
        means = np.vstack([self.classes.averaged(samples.values[self.rows]), np.zeros(samples.count)], dtype=np.float32)
        numbers = np.full(len(samples.values), -1)
        numbers[self.rows] = self.classes.numbers
        values, unit = requantised(
            len(numbers), samples.count, lambda rows: samples.values[rows] - means[numbers[rows]]
        )
        return replace(samples, values=values, deviation=samples.deviation * unit / UNIT)

    def _of_features(self, features: Features, views: int) -> Iterator[Difference]:
        tests = KINDS * views * features.count
        suspects = np.flatnonzero(chances_between(features.values[self.rows], self.classes) * tests <= self._level)
        return self._confirmed([Difference(features, (column,), tests) for column in suspects.tolist()])

    def _of_products(self, view: Products, tests: int, ignored: Array) -> Iterator[Difference]:
        compared = Products(view.features.of_rows(self.rows), view.order)
        floor = special.chdtri(len(self.classes.counts) - 1, self._level / tests)
        suspects = [
            Difference(view.features, tuple(one), tests) for one in compared.differing(self.classes, floor).tolist()
        ]
        return self._confirmed([one for one in suspects if not _is_a_power(one, ignored)])

    def _confirmed(self, suspects: list[Difference]) -> Iterator[Difference]:
        """On normal scores, since a few glitches in one class would pass for a difference."""
        for one in suspects:
            scores = normal_scores(one.observed()[self.rows])
            if (chance := float(chances_between(scores[:, None], self.classes)[0]) * one.tests) <= self._level:
                yield replace(one, chance=chance)


def _is_a_power(difference: Difference, samples: Array) -> bool:
    """Whether all its factors touch each other, at one of these samples."""
    firsts, lasts = zip(*difference.bursts, strict=True)
    return max(firsts) <= min(lasts) + 1 and bool(samples[min(firsts) : max(lasts) + 1].any())


def _cubes(samples: Features) -> Features:
    limited = bounded(samples).values
    values, unit = requantised(len(limited), samples.count, lambda rows: limited[rows].astype(np.float32) ** 3)
    return replace(samples, values=values, deviation=unit, derivation=Derivation("the cube", samples.starts, 3))
