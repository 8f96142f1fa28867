"""The one scan of products of two or three features, for the search and for the models."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, centred, evenly_spaced, spans
from evelab.core.bits import BYTE_BITS
from evelab.core.parallel import thread_map
from evelab.evidence.decoys import unit_rows
from evelab.evidence.tails import chi_square_as_z, z_at
from evelab.preparation.design import Repeats
from evelab.preparation.executions import Executions
from evelab.search.features import CACHED_VALUES, UNIT, Features
from evelab.search.hits import Hit, fitted_levels, z_scores
from evelab.search.hypotheses import ANY_WEIGHTS, ZERO, Hypothesis
from evelab.search.stages import Size, Stage
from evelab.statistics.product_sums import chosen_product_sums, product_sums

POOLING = 3
FEWEST_POOLED = 12
LARGEST_FACTOR = 4 * UNIT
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
FOLLOWED_UP = 3
PROMISING_Z = 4
"""Besides the best product, those that score so high become hits too."""
HELD_PRODUCTS = 1 << 23
"""Up to so many values, all products are computed once, for all hypotheses."""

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

    def strongest(self, weights: FloatArray, repeats: Repeats | None = None) -> tuple[IndexArray, FloatArray]:
        """The (products, order) columns that follow centred weights best, and their z-scores, the highest first.

        A part of the traces makes a shortlist, and all traces judge it.
        """
        weights = weights if repeats is None else repeats.spread(weights)
        places = self._shortlist(weights)
        choices = self._columns_at(places)
        sums = chosen_product_sums(self.features.by_column, choices, weights)
        z = np.abs(sums) * self._scale[places] / np.linalg.norm(weights)
        order = np.argsort(-z)
        return choices[order], z[order]

    def held(self, repeats: Repeats) -> tuple[IndexArray, FloatArray]:
        """The (products, order) columns of all, and their standardised (products, inputs) values."""
        choices = self._columns_at(np.flatnonzero(self._scale))
        first, *others = (self.features.by_column[factor] for factor in choices.T)
        values = centred(repeats.averaged(math.prod(others, start=first.astype(np.float32)).T).T)
        return choices, unit_rows(values) * np.float32(values.shape[1] ** 0.5)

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
        second = self._mean_products(np.square(self._examples, dtype=np.float32))
        scale = 1 / np.sqrt(np.maximum(second - np.square(self._example_means), 0.05 * second + 1))
        last_factor = np.arange(self.features.count) if self.order == 2 else self._pairs[1]
        return np.asarray(scale * (np.arange(self.features.count) >= last_factor[:, None]).ravel())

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
        _ = self._scale, self.features.by_column


class Resolutions:
    """The features summed over 1, 3, 9 and more, each bounded so that their products have no wild values."""

    def __init__(self, features: Features) -> None:
        levels = [features]
        while levels[-1].count >= POOLING * FEWEST_POOLED:
            levels.append(levels[-1].pooled(POOLING))
        self._levels = levels
        self._bounded = dict[tuple[int, int, int], Products]()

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
            self._bounded[index, order, count] = Products(bounded(chosen), order)
        return self._bounded[index, order, count]


def bounded(features: Features) -> Features:
    values = np.empty(features.values.shape, np.int8)

    def fill(rows: slice) -> None:
        block = np.clip(features.values[rows], -LARGEST_FACTOR, LARGEST_FACTOR).astype(np.float32)
        energy = np.vecdot(block, block) / features.count
        glitches = (energy > LARGEST_ENERGY) & (features.count >= FEWEST_POOLED)
        block[glitches] *= (LARGEST_ENERGY / 4 / energy[glitches, None]) ** 0.5
        values[rows] = block

    thread_map(fill, spans(len(values), CACHED_VALUES // features.count))
    return replace(features, values=values)


def product_hits(
    products: Products, executions: Executions, repeats: Repeats, hypotheses: Sequence[Hypothesis]
) -> list[Hit]:
    """Each hypothesis's best products.

    Args:
        executions: one for each distinct input.
    """

    scanned = [hypothesis for hypothesis in hypotheses if hypothesis.leakage is not ANY_WEIGHTS]
    products.prepare()
    rank = partial(_by_shortlist, products, repeats)
    if products.count * len(products.features.values) <= HELD_PRODUCTS:
        rank = partial(_among_all, *products.held(repeats))

    def hits_of(batch: slice) -> list[Hit]:
        predictions = (hypothesis.predict(executions.values) for hypothesis in scanned[batch])
        return [
            Hit(hypothesis, products.features, tuple(columns), z, repeats)
            for hypothesis, (choices, scores) in zip(scanned[batch], rank(predictions), strict=True)
            for place, (columns, z) in enumerate(zip(choices.tolist(), scores.tolist(), strict=True))
            if z > PROMISING_Z or (z and not place)
        ]

    batches = spans(len(scanned), int(np.clip(len(scanned) // 16, 1, HELD_PRODUCTS // len(executions))))
    hits = [hit for batch in thread_map(hits_of, batches) for hit in batch]
    return hits + list(_with_any_weights(hits, executions, hypotheses))


def _by_shortlist(products: Products, repeats: Repeats, predictions: Iterable[Array]) -> Iterator[Ranked]:
    for predicted in map(centred, predictions):
        if not predicted.any():
            yield np.empty((0, products.order), np.intp), np.empty(0)
            continue
        choices = products.strongest(predicted, repeats)[0][:FOLLOWED_UP]
        observed = (centred(repeats.averaged(products.features.product(columns))) for columns in choices.tolist())
        yield choices, np.abs([z_scores(predicted, feature) for feature in observed])


def _among_all(choices: IndexArray, standardised: FloatArray, predictions: Iterable[Array]) -> Iterator[Ranked]:
    z = np.abs(unit_rows(centred(np.array(list(predictions)))) @ standardised.T)
    for row in z:
        best = np.argpartition(-row, min(FOLLOWED_UP, len(row) - 1))[:FOLLOWED_UP]
        best = best[np.argsort(-row[best])]
        yield choices[best], row[best]


def _with_any_weights(hits: Sequence[Hit], executions: Executions, hypotheses: Sequence[Hypothesis]) -> Iterator[Hit]:
    """These have no scan of their own, and are tried where a single bit is promising."""
    fitted = {hypothesis.candidate: hypothesis for hypothesis in hypotheses if hypothesis.leakage is ANY_WEIGHTS}
    promising = [hit for hit in hits if hit.z > PROMISING_Z and hit.candidate in fitted]
    for hit in {(hit.candidate, hit.columns): hit for hit in promising}.values():
        observed = hit.observed()
        levels = fitted_levels(ANY_WEIGHTS, executions.values[hit.candidate.variable], observed)
        if (energy := z_scores(levels, observed) ** 2) > 2 * hit.z**2:
            yield replace(hit, hypothesis=fitted[hit.candidate], z=float(chi_square_as_z(energy, BYTE_BITS)))


def affordable_features(size: Size, stage: Stage, hypotheses: Sequence[Hypothesis], order: int) -> int:
    """How many features at one resolution a stage may multiply."""
    # A zero is rare, so its products are summed over few traces.
    cost = sum(OVERHEAD_TRACES + (0 if hypothesis.leakage is ZERO else size.traces) for hypothesis in hypotheses)
    affordable = min(int((size.work(stage) / max(cost, 1) / (order - 1)) ** (1 / order)), MOST_FEATURES)
    # The traces' level may be one more feature.
    return max(affordable, size.samples + 1) if size.samples <= SHORT_TRACE else affordable
