"""Where each hypothesis does best on products: among all of them, or on a shortlist where they are many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, spans
from evelab.core.bits import BYTE_BITS
from evelab.core.parallel import thread_count, thread_map
from evelab.evidence.decoys import unit_rows
from evelab.evidence.tails import chi_square_as_z
from evelab.preparation.design import Repeats
from evelab.preparation.executions import Executions
from evelab.search.features import UNIT
from evelab.search.hits import Hit, fitted_levels, z_scores
from evelab.search.hypotheses import ANY_WEIGHTS, Hypothesis
from evelab.search.products import Products, Ranked
from evelab.search.scan import HELD_WEIGHTS
from evelab.statistics.kernels.byte_products import CACHED_TRACES, add_row_moments
from evelab.statistics.kernels.transposing import transposed
from evelab.statistics.product_sums import multiplied
from evelab.statistics.weights import Weights, inverse_lengths

FOLLOWED_UP = 3
PROMISING_Z = 4
"""Besides the best product, those that score so high become hits too."""
SHORTLISTED_TRACES = 4000
SHORTLISTED_PRODUCTS = 15_000
"""A shortlist saves no work on fewer traces, or on fewer products."""
MOST_AVERAGED = 1 << 23
"""Up to so many values, all products can be averaged over the traces of each input."""
TILE_VALUES = 1 << 18
BATCH_SHORTLISTS = 8


def product_hits(
    products: Products, executions: Executions, repeats: Repeats, hypotheses: Sequence[Hypothesis]
) -> list[Hit]:
    """Each hypothesis's best products.

    Args:
        executions: one for each distinct input.
    """
    scanned = [hypothesis for hypothesis in hypotheses if hypothesis.has_product_scan]
    traces = len(products.features.values)
    is_shortlisted = products.count * (traces - SHORTLISTED_TRACES) > SHORTLISTED_PRODUCTS * traces
    is_shortlisted |= repeats.exist and products.count * traces > MOST_AVERAGED
    if is_shortlisted:
        products.prepare()
        rank = partial(_by_shortlist, products, repeats)
        size = min(BATCH_SHORTLISTS, -(-len(scanned) // thread_count()))
    else:
        rank = partial(_among_all, products, repeats, transposed(products.features.values))
        size = HELD_WEIGHTS // traces

    def hits_of(batch: slice) -> list[Hit]:
        predictions = np.array([hypothesis.predict(executions.values) for hypothesis in scanned[batch]])
        return [
            Hit(hypothesis, products.features, tuple(columns), z, repeats)
            for hypothesis, (choices, scores) in zip(scanned[batch], rank(predictions), strict=True)
            for place, (columns, z) in enumerate(zip(choices.tolist(), scores.tolist(), strict=True))
            if z > PROMISING_Z or (z and not place)
        ]

    batches = spans(len(scanned), size)
    by_batch = thread_map(hits_of, batches) if is_shortlisted else map(hits_of, batches)  # else threads take products
    hits = [hit for batch in by_batch for hit in batch]
    return hits + list(_with_any_weights(hits, executions, hypotheses))


def _by_shortlist(products: Products, repeats: Repeats, predictions: ByteArray) -> Iterator[Ranked]:
    """A shortlist's z-scores rest on some examples' deviations, so those that may matter are computed again."""
    weights = centred(predictions)
    varies = [predicted.any() for predicted in weights]
    ranked = iter(products.strongest([repeats.spread(predicted) for predicted in compress(weights, varies)]))
    for predicted, is_ranked in zip(weights, varies, strict=True):
        choices, z = next(ranked) if is_ranked else (np.empty((0, products.order), np.intp), np.empty(0))
        for place in np.flatnonzero(z[:FOLLOWED_UP] > PROMISING_Z):
            observed = centred(repeats.averaged(products.features.product(choices[place].tolist())))
            z[place] = abs(z_scores(predicted, observed))
        yield choices[:FOLLOWED_UP], z[:FOLLOWED_UP]


def _among_all(products: Products, repeats: Repeats, by_column: Array, predictions: ByteArray) -> Iterator[Ranked]:
    weights = Weights(predictions)
    choices = products.every_choice
    summed = len(repeats.numbers) if repeats.exist else min(weights.traces, CACHED_TRACES)
    size = min(TILE_VALUES // max(summed, len(predictions)), -(-len(choices) // thread_count()))

    def best_of(tile: slice) -> tuple[IndexArray, FloatArray]:
        places, z = _highest(np.abs(_z_scores(weights, by_column, choices[tile], repeats)))
        return tile.start + places, z

    places, scores = map(np.hstack, zip(*thread_map(best_of, spans(len(choices), size)), strict=True))
    best, z = _highest(scores)
    return zip(choices[np.take_along_axis(places, best, axis=1)], z, strict=True)


def _z_scores(weights: Weights, by_column: Array, choices: IndexArray, repeats: Repeats) -> FloatArray:
    """(variables, products)"""
    moments = np.zeros((2, len(choices)))

    def blocks() -> Iterator[tuple[int, Array]]:
        length = by_column.shape[1]
        for traces in spans(length, length if repeats.exist else CACHED_TRACES):
            block = multiplied(by_column, choices, traces.start, traces.stop)
            block = _averaged(block, repeats) if repeats.exist else block
            add_row_moments(block, moments)
            yield traces.start, block

    sums = weights.products(blocks(), len(choices))
    scale = inverse_lengths(moments, weights.traces) * weights.traces**0.5
    return weights.z_scores(sums, moments[0] / weights.traces, scale)


def _averaged(block: Array, repeats: Repeats) -> Array:
    """(products, padded inputs) from (products, padded traces)"""
    means = centred(repeats.averaged(block[:, : len(repeats.numbers)].T.astype(np.float32)).T)
    scaled = unit_rows(means) * np.float32(UNIT / 2 * means.shape[1] ** 0.5)
    return transposed(np.rint(np.clip(scaled, -127, 127)).astype(np.int8).T)


def _highest(scores: FloatArray) -> tuple[IndexArray, FloatArray]:
    """The places and the values of the few highest in each row, which are set to 0."""
    rows = np.arange(len(scores))
    places = np.empty((len(scores), FOLLOWED_UP), np.intp)
    highest = np.empty(places.shape, scores.dtype)
    for rank in range(FOLLOWED_UP):
        places[:, rank] = scores.argmax(axis=1)
        highest[:, rank] = scores[rows, places[:, rank]]
        scores[rows, places[:, rank]] = 0
    return places, highest


def _with_any_weights(hits: Sequence[Hit], executions: Executions, hypotheses: Sequence[Hypothesis]) -> Iterator[Hit]:
    """These have no scan of their own, and are tried where a single bit is promising."""
    fitted = {hypothesis.candidate: hypothesis for hypothesis in hypotheses if hypothesis.leakage is ANY_WEIGHTS}
    promising = [hit for hit in hits if hit.z > PROMISING_Z and hit.candidate in fitted]
    for hit in {(hit.candidate, hit.columns): hit for hit in promising}.values():
        observed = hit.observed()
        levels = fitted_levels(ANY_WEIGHTS, executions.values[hit.candidate.variable], observed)
        if (energy := z_scores(levels, observed) ** 2) > 2 * hit.z**2:
            yield replace(hit, hypothesis=fitted[hit.candidate], z=float(chi_square_as_z(energy, BYTE_BITS)))
