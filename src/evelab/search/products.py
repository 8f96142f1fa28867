"""The one scan of products of two or three features, for the search and for the models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from evelab.core.arrays import CACHED_VALUES, Array, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.parallel import thread_map
from evelab.evidence.tails import z_at
from evelab.preparation.design import Repeats
from evelab.search.features import UNIT, Features
from evelab.search.hypotheses import ZERO, Hypothesis
from evelab.search.stages import Size, Stage
from evelab.statistics.product_sums import LARGEST_FACTOR, chosen_product_sums, product_sums

POOLING = 3
FEWEST_POOLED = 12
LARGEST_ENERGY = 4 * UNIT**2
"""The mean square above which a whole trace is a glitch, and is damped."""
SCREENED_DEVIATIONS = 1.8
"""Traces whose prediction lies further from the mean hold a third of the signal, for 7% of the work."""
SHORTLIST = 2000
SHORTLIST_SHARES = (0.008, 0.15)
"""About so many products, and between these shares of all, go on from those traces to all."""
EXAMPLE_TRACES = 4096
OVERHEAD_TRACES = 2000
"""Scanning one hypothesis's products costs as much as summing so many traces."""
MOST_FEATURES = 2048
SHORT_TRACE = 64
"""Up to this length, all pairs and triples of samples are tested whatever the work."""

Ranked: TypeAlias = tuple[IndexArray, FloatArray]
"""The (products, order) columns of a prediction's best products, and their z-scores."""


@dataclass(frozen=True)
class Products:
    """All products of `order` features."""

    features: Features
    order: int

    @property
    def count(self) -> int:
        return math.comb(self.features.count + self.order - 1, self.order)

    def strongest(self, weights: Sequence[FloatArray]) -> list[Ranked]:
        """For each of the centred (traces,) weights: the products that follow them best, the best first.

        A part of the traces makes a shortlist, and all traces judge it.
        """
        shortlists = [self._shortlist(of_one) for of_one in weights]
        choices = [self._columns_at(places) for places in shortlists]
        sums = chosen_product_sums(self.features.values, choices, weights)
        ranked = []
        for of_one, places, columns, products in zip(weights, shortlists, choices, sums, strict=True):
            z = np.abs(products) * self._scale[places] / np.linalg.norm(of_one)
            order = np.argsort(-z)
            ranked.append((columns[order], z[order]))
        return ranked

    @cached_property
    def every_choice(self) -> IndexArray:
        """The (products, order) columns of all."""
        return self._columns_at(np.flatnonzero(self._is_first))

    def differing(self, classes: Repeats, floor: float) -> IndexArray:
        """The (products, order) columns whose χ² between the classes' means passes `floor`, the highest first."""
        total = np.zeros(len(self._scale))
        squares = np.zeros(len(self._scale))
        for number, count in enumerate(classes.counts.tolist()):
            rows = np.flatnonzero(classes.numbers == number)
            sums = product_sums(self.features.values, rows, np.ones(count), self.order).ravel() * self._scale
            total += sums
            squares += np.square(sums, dtype=float) / count
        scores = squares - np.square(total) / len(classes.numbers)
        places = np.flatnonzero(scores > floor)
        return self._columns_at(places[np.argsort(-scores[places])[:SHORTLIST]])

    def _shortlist(self, weights: FloatArray) -> IndexArray:
        rows = np.flatnonzero(np.abs(weights) >= SCREENED_DEVIATIONS * np.sqrt(weights @ weights / len(weights)))
        if np.square(weights[rows]).sum() < weights @ weights / 4:  # a single bit has no outliers
            rows = np.arange(0, len(weights), 3)
        screened = weights[rows]
        # Weights of both signs are centred, so that a product's own mean cancels. Those of a rare event cannot be.
        is_rare_event = abs(screened.mean()) > screened.std()
        if not is_rare_event:
            screened = screened - screened.mean()
        scores = product_sums(self.features.values, rows, screened, self.order).ravel()
        if is_rare_event:
            scores -= screened.sum() * self._example_means
        scores *= self._scale
        np.abs(scores, out=scores)
        share = float(np.clip(SHORTLIST / self.count, *SHORTLIST_SHARES))
        places = np.flatnonzero(scores >= min(z_at(share) * np.linalg.norm(screened), scores.max()))
        return np.asarray(places[np.argsort(-scores[places])[: int(2 * share * self.count) + 1]])

    def _mean_products(self, values: Array) -> FloatArray:
        weights = np.full(len(values), 1 / len(values))
        return product_sums(values, np.arange(len(values)), weights, self.order).ravel()

    @cached_property
    def _examples(self) -> Array:
        traces = len(self.features.values)
        return self.features.values[evenly_spaced(traces, max(EXAMPLE_TRACES, traces // 16))]

    @cached_property
    def _example_means(self) -> FloatArray:
        return self._mean_products(self._examples)

    @cached_property
    def _scale(self) -> FloatArray:
        """One over each product's deviation; 0 where a product stands again with its factors in another order."""
        second = self._mean_products(np.square(self._examples, dtype=np.int16))
        scale = 1 / np.sqrt(np.maximum(second - np.square(self._example_means), 0.05 * second + 1))
        return np.asarray(scale * self._is_first)

    @property
    def _is_first(self) -> Array:
        last_factor = np.arange(self.features.count) if self.order == 2 else self._pairs[1]
        return np.asarray(np.arange(self.features.count) >= last_factor[:, None]).ravel()

    def _columns_at(self, places: IndexArray) -> IndexArray:
        """(places, order): the features behind places in the flattened sums."""
        rows, columns = np.divmod(places, self.features.count)
        factors = [rows] if self.order == 2 else [side[rows] for side in self._pairs]
        return np.column_stack([*factors, columns])

    @cached_property
    def _pairs(self) -> tuple[FloatArray, ...]:
        return np.triu_indices(self.features.count)

    def prepare(self) -> None:
        """Compute what all weights share, before threads could each do so."""
        _ = self._scale


class Resolutions:
    """The features summed over 1, 3, 9 and more, each bounded so that their products have no wild values."""

    def __init__(self, features: Features) -> None:
        levels = [features]
        while levels[-1].count >= POOLING * FEWEST_POOLED:
            levels.append(levels[-1].pooled(POOLING))
        for level in levels[1:]:  # in place, since a copy of each would add half the traces' size
            _bound(level.values, level.values)
        self._levels = levels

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
        if level.count > most:
            level = level.take(np.sort(np.argsort(-level.deviation)[: max(int(0.7 * most), 2)]))
        return Products(level if level is self._levels[index] and index else bounded(level), order)


def bounded(features: Features) -> Features:
    values = np.empty(features.values.shape, np.int8)
    _bound(features.values, values)
    return replace(features, values=values)


def _bound(values: Array, out: Array) -> None:
    blocks = spans(len(values), 4 * CACHED_VALUES // values.shape[1])
    thread_map(lambda rows: np.copyto(out[rows], bounded_rows(values[rows])), blocks)


def bounded_rows(values: Array) -> Array:
    block = np.clip(values, -LARGEST_FACTOR, LARGEST_FACTOR)
    if block.shape[1] >= FEWEST_POOLED:
        energy = np.square(block, dtype=np.int16).sum(axis=1, dtype=np.int32) / block.shape[1]
        glitches = np.flatnonzero(energy > LARGEST_ENERGY)
        block[glitches] = block[glitches] * (LARGEST_ENERGY / 4 / energy[glitches, None]) ** 0.5
    return np.asarray(block)


def affordable_features(size: Size, stage: Stage, hypotheses: Sequence[Hypothesis], order: int) -> int:
    """How many features at one resolution a stage may multiply."""
    scanned = [hypothesis for hypothesis in hypotheses if hypothesis.has_product_scan]
    # A zero is rare, so its products are summed over few traces.
    cost = sum(OVERHEAD_TRACES + (0 if hypothesis.leakage is ZERO else size.traces) for hypothesis in scanned)
    affordable = min(int((size.work(stage) / max(cost, 1) / (order - 1)) ** (1 / order)), MOST_FEATURES)
    # The traces' level may be one more feature.
    return max(affordable, size.samples + 1) if size.samples <= SHORT_TRACE else affordable
