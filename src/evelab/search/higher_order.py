"""The sweep over products of two or three features, within a budget of work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evelab.core.arrays import FloatArray, evenly_spaced, spans
from evelab.core.parallel import thread_map
from evelab.search.candidates import Candidate, centred, z_scores
from evelab.search.features import CACHED_VALUES, UNIT, Features
from evelab.search.hypotheses import Hypothesis
from evelab.search.population import Population, Repeats
from evelab.statistics.product_sums import product_sums

POOLING = 3
FEWEST_POOLED = 12
LARGEST_FACTOR = 4 * UNIT
LARGEST_ENERGY = 4 * UNIT**2
"""The mean square above which a whole trace is a glitch, and is damped."""
SCREENED_DEVIATIONS = 0.95
"""Traces whose prediction lies further from the mean hold 80% of the signal in 30% of the work."""
VARIANCE_TRACES = 4096
FOLLOWED_UP = 3
PROMISING_Z = 4
"""Besides the best product, those that score so high on a part of the traces are judged on all."""


@dataclass(frozen=True)
class Products:
    """All products of `order` features."""

    features: Features
    order: int

    @property
    def count(self) -> int:
        return math.comb(self.features.count + self.order - 1, self.order)

    @cached_property
    def moments(self) -> tuple[FloatArray, FloatArray]:
        """Each product's mean, and one over its deviation."""
        values = self.features.values
        everything, some = np.arange(len(values)), evenly_spaced(len(values), VARIANCE_TRACES)
        mean = product_sums(values, everything, np.full(len(values), 1 / len(values)), self.order)
        squares = np.square(values[some], dtype=np.float32)
        second = product_sums(squares, np.arange(len(some)), np.full(len(some), 1 / len(some)), self.order)
        return mean, 1 / np.sqrt(np.maximum(second - np.square(mean), 0.05 * second + 1))

    def columns_at(self, row: int, column: int) -> tuple[int, ...]:
        if self.order == 2:
            return tuple(sorted((row, column)))
        first, second = self._pairs
        return tuple(sorted((int(first[row]), int(second[row]), column)))

    @cached_property
    def _pairs(self) -> tuple[FloatArray, ...]:
        return np.triu_indices(self.features.count)


class Resolutions:
    """The features summed over 1, 3, 9 and more, each bounded so that their products have no wild values."""

    def __init__(self, features: Features) -> None:
        levels = [features]
        while levels[-1].count >= POOLING * FEWEST_POOLED:
            levels.append(levels[-1].pooled(POOLING))
        self._levels, self._bounded = levels, dict[tuple[int, int, int], Products]()

    def products(self, order: int, most: int, *, every_resolution: bool = True) -> list[Products]:
        """Coarsest first. Of a resolution with more than `most` features, those that vary most are taken.

        Args:
            every_resolution: if not, only the finest, and the finest that is complete.
        """
        complete = next((index for index, level in enumerate(self._levels) if level.count <= most), 0)
        chosen = range(len(self._levels)) if every_resolution else {0, complete}
        return [self._at(index, order, most) for index in sorted(chosen, reverse=True)]

    def complete_width(self, most: int) -> int | None:
        """The fewest samples a feature at which all features are used."""
        return next((int(level.stops[0] - level.starts[0]) for level in self._levels if level.count <= most), None)

    def _at(self, index: int, order: int, most: int) -> Products:
        level = self._levels[index]
        count = level.count if level.count <= most else max(int(0.7 * most), 2)
        if (index, order, count) not in self._bounded:
            chosen = level if count == level.count else level.take(np.sort(np.argsort(-level.deviation)[:count]))
            self._bounded[index, order, count] = Products(_bounded(chosen), order)
        return self._bounded[index, order, count]


def _bounded(features: Features) -> Features:
    values = np.empty(features.values.shape, np.int8)

    def fill(rows: slice) -> None:
        block = np.clip(features.values[rows], -LARGEST_FACTOR, LARGEST_FACTOR).astype(np.float32)
        energy = np.vecdot(block, block) / features.count
        glitches = (energy > LARGEST_ENERGY) & (features.count >= FEWEST_POOLED)
        block[glitches] *= (LARGEST_ENERGY / 4 / energy[glitches, None]) ** 0.5
        values[rows] = block

    thread_map(fill, spans(len(values), CACHED_VALUES // features.count))
    return replace(features, values=values)


def sweep_products(
    products: Products, population: Population, repeats: Repeats, hypotheses: Sequence[Hypothesis]
) -> list[Candidate]:
    """Each hypothesis's best product. A part of the traces names the likeliest few, and all traces judge those.

    Args:
        population: one entry for each distinct input.
    """
    (mean, scale), features = products.moments, products.features

    def best_of(hypothesis: Hypothesis) -> list[Candidate]:
        predicted = centred(hypothesis.predict(population.states)[0])
        deviation = (predicted @ predicted / len(predicted)) ** 0.5
        if deviation == 0:
            return []
        weights = repeats.spread(predicted * (np.abs(predicted) >= SCREENED_DEVIATIONS * deviation))
        rows = np.flatnonzero(weights != 0)
        scores = product_sums(features.values, rows, weights[rows], products.order)
        scores -= weights.sum() * mean
        scores *= scale
        peaks = np.abs(scores, out=scores).max(axis=1)
        leading = np.argsort(-peaks)[: products.order * FOLLOWED_UP]
        leading = leading[peaks[leading] >= min(PROMISING_Z * np.linalg.norm(weights), peaks.max())].tolist()
        places = list(dict.fromkeys(products.columns_at(row, int(scores[row].argmax())) for row in leading))
        leads = [Candidate(hypothesis, features, columns, 0.0, repeats) for columns in places[:FOLLOWED_UP]]
        return [replace(lead, z=abs(float(z_scores(predicted, lead.observed())))) for lead in leads]

    _ = features.by_column  # before the threads would each make it
    return [candidate for found in thread_map(best_of, hypotheses) for candidate in found]
