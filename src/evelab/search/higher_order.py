"""The sweep over products of two or three features, within a budget of work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.parallel import thread_map
from evelab.search.candidates import Candidate, centred, z_at, z_scores
from evelab.search.features import CACHED_VALUES, UNIT, Features
from evelab.search.hypotheses import Hypothesis
from evelab.search.population import Population, Repeats
from evelab.statistics.product_sums import chosen_product_sums, product_sums

POOLING = 3
FEWEST_POOLED = 12
LARGEST_FACTOR = 4 * UNIT
LARGEST_ENERGY = 4 * UNIT**2
"""The mean square above which a whole trace is a glitch, and is damped."""
SCREENED_DEVIATIONS = 1.8
"""Traces whose prediction lies further from the mean hold a third of the signal, for 7% of the work."""
SHORTLIST, SHORTLIST_SHARES = 2000, (0.008, 0.15)
"""About so many products, and between these shares of all, go on from those traces to all."""
VARIANCE_TRACES = 4096
FOLLOWED_UP = 3
PROMISING_Z = 4
"""Besides the best product, those that score so high become candidates too."""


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

    def columns_at(self, places: IndexArray) -> IndexArray:
        """(places, order): the features behind places in the flattened sums."""
        rows, columns = np.divmod(places, self.features.count)
        factors = [rows] if self.order == 2 else [side[rows] for side in self._pairs]
        return np.column_stack([*factors, columns])

    @cached_property
    def screening_scale(self) -> FloatArray:
        """As in `moments`, but 0 where a product stands again with its factors in another order."""
        last_factor = np.arange(self.features.count) if self.order == 2 else self._pairs[1]
        return np.asarray(self.moments[1] * (np.arange(self.features.count) >= last_factor[:, None]))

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
    """Each hypothesis's best product. A part of the traces makes a shortlist, and all traces judge it.

    Args:
        population: one entry for each distinct input.
    """
    features, mean, scale = products.features, products.moments[0].ravel(), products.screening_scale.ravel()
    by_column, share = features.by_column, float(np.clip(SHORTLIST / products.count, *SHORTLIST_SHARES))

    def shortlist(weights: FloatArray) -> IndexArray:
        rows = np.flatnonzero(np.abs(weights) >= SCREENED_DEVIATIONS * np.sqrt(weights @ weights / len(weights)))
        if np.square(weights[rows]).sum() < weights @ weights / 4:  # a single bit has no outliers
            rows = np.arange(0, len(weights), 3)
        screened = weights[rows]
        scores = product_sums(features.values, rows, screened, products.order).ravel()
        scores -= screened.sum() * mean
        scores *= scale
        np.abs(scores, out=scores)
        places = np.flatnonzero(scores >= min(z_at(share) * np.linalg.norm(screened), scores.max()))
        return np.asarray(places[np.argsort(-scores[places])[: int(2 * share * products.count) + 1]])

    def best_of(hypothesis: Hypothesis) -> list[Candidate]:
        predicted = centred(hypothesis.predict(population.states)[0])
        if not predicted.any():
            return []
        weights = repeats.spread(predicted)
        places = shortlist(weights)
        choices = products.columns_at(places)
        z = np.abs(chosen_product_sums(by_column, choices, weights)) * scale[places] / np.linalg.norm(weights)
        best, *others = np.argsort(-z)[:FOLLOWED_UP].tolist()
        followed = [best, *(index for index in others if z[index] > PROMISING_Z)]
        leads = [Candidate(hypothesis, features, tuple(choices[index].tolist()), 0.0, repeats) for index in followed]
        return [replace(lead, z=abs(float(z_scores(predicted, lead.observed())))) for lead in leads]

    batches = [hypotheses[part] for part in spans(len(hypotheses), max(len(hypotheses) // 16, 1))]
    found = thread_map(lambda batch: [candidate for hypothesis in batch for candidate in best_of(hypothesis)], batches)
    return [candidate for batch in found for candidate in batch]
