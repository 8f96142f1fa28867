"""Taking back the hits of a t-test that rare values, the set-up, a drift or the text's own leak explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, evenly_spaced, in_memory_if_small
from evelab.core.views import select_columns
from evelab.jobs.groups import Grouping, comes_in_blocks
from evelab.jobs.t_results import TTest, past
from evelab.models.plaintext_leak import hide_public
from evelab.preparation.alignment import Alignment
from evelab.preparation.delays import advanced_mean
from evelab.scoring.tail import sum_tail
from evelab.statistics.ttest import Estimate, ttest

MOST_TAILS, MOST_DRIFTS, MOST_HIDDEN = 16, 200, 2000
"""So many of the strongest hits are checked."""
HELD_VALUES = 1 << 24
FEWEST_SAMPLES = 8
"""In fewer, what they all share cannot be told from a leak."""
SHAPE_ERROR = 0.05
DRIFT_PARTS = 8
WANDER = 4
"""The means of two blocks of a random walk differ by so many times the variance within one."""
TREND_TO_DIFFERENCE = 5
"""What a drift adds to the squared t between two blocks, for what it adds to that of the slope within one."""
INTERLEAVE = "interleave the groups at random"


def rechecked(
    test: TTest, grouping: Grouping, both: Sequence[Estimate], features: Rows, chance: float | None, seed: int
) -> TTest:
    """
    Args:
        features: what `test.hits` are columns of.
        chance: that of a false alarm at one place; None where the user has set the threshold.
    """
    if test.leaks and chance is not None:
        test = _with_true_tails(test, grouping.groups, both, features, chance)
    if not test.leaks:
        return test
    if grouping.hypotheses is None and test.order == 1:
        test = _with_offset(test, both)
    if comes_in_blocks(grouping.groups):
        test = _beyond_drift(_beyond_the_set_up(test, both), grouping.groups, features)
    if (
        test.leaks
        and (hypotheses := grouping.hypotheses) is not None
        and not hypotheses.key_varies
        and not test.of_pairs
    ):
        strongest = np.sort(test.hits[:MOST_HIDDEN, 0])
        suspects = in_memory_if_small(select_columns(features, strongest))
        hidden = hide_public(suspects, hypotheses.public, hypotheses.secret(), seed)
        if hidden is not suspects:
            explained = strongest[np.abs(ttest(hidden, grouping.groups, test.order)) <= test.threshold]
            test = _keeping(test, ~np.isin(test.hits[:, 0], explained), "the text itself leaks there")
    return test


def beyond_timing(test: TTest, alignment: Alignment | None) -> TTest:
    """For misaligned groups that were measured apart: only aligned samples count, and none filled in at the ends."""
    samples, reach = test.hits * test.width, test.samples if alignment is None else alignment.reach
    inside = (samples.min(axis=1) >= reach) & (samples.max(axis=1) < test.samples - reach)
    doubt = f"the groups were measured apart and differ only in timing, which the trigger can cause; {INTERLEAVE}"
    return _keeping(test, inside, "the timing differs", doubt)


def _keeping(test: TTest, kept: Array, why: str, doubt: str | None = None) -> TTest:
    if not kept.any():
        return test.without_hits(why, doubt)
    return test if kept.all() else replace(test, hits=test.hits[kept], discounted=why)


def _tested_values(test: TTest, places: IndexArray, groups: Array, features: Rows) -> FloatArray:
    """(places, traces): the numbers whose means the test compared."""
    columns, where = np.unique(places, return_inverse=True)
    samples = np.asarray(select_columns(features, columns)).T.astype(float)
    for rows in (groups == 0, groups == 1) if test.order > 1 else ():
        centred = samples[:, rows] - samples[:, rows].mean(axis=1, keepdims=True)
        samples[:, rows] = centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300) ** (test.order == 3)
    factors = samples[where.reshape(places.shape)]
    return np.asarray(factors.prod(axis=1) if test.of_pairs else factors[:, 0] ** test.order)


def _with_true_tails(test: TTest, groups: Array, both: Sequence[Estimate], features: Rows, chance: float) -> TTest:
    """Student's tail holds for normal noise. With spikes or few levels, a group that happens to lack the rare values
    has a tiny variance and a huge t. So some hit must also be rare among random divisions of the same values."""
    sizes, places = np.array(test.sizes), tuple(test.hits.T)
    pooled = sum(part.variance[places] * size**2 for part, size in zip(both, sizes, strict=True))
    strength = np.abs(both[0].mean[places] - both[1].mean[places]) / np.sqrt(pooled + 1e-300)
    strongest = test.hits[np.argsort(-strength, kind="stable")[: np.clip(HELD_VALUES // len(groups), 1, MOST_TAILS)]]
    for values in _tested_values(test, strongest, groups, features):
        values = (values - values.mean()) / (values.std() or 1)
        observed = values[groups == 1].sum()
        terms = np.column_stack([np.zeros(len(values)), np.sign(observed) * values]).astype(np.float32)
        if 2 * sum_tail(terms, sizes / len(groups), abs(observed)) <= chance:
            return test
    return test.without_hits("a few rare values explain it")


def _with_offset(test: TTest, both: Sequence[Estimate]) -> TTest:
    difference, error = _difference(both)
    if (fitted := _shared_part(difference, error, [np.ones(len(error))], 0.5)) is None:
        return test
    remaining = (difference - fitted) / error
    if np.median(np.abs(remaining)) > 1.5:  # more than noise, so the samples differ each in their own way
        return test
    return replace(test, offset=float(fitted[0]), only_offset=not len(past(remaining, test.threshold)))


def _beyond_the_set_up(test: TTest, both: Sequence[Estimate]) -> TTest:
    """Between two sessions, the level, the gain, the noise and the trigger may each change a little."""
    difference, error = _difference(both)
    usual = np.average([part.mean for part in both], 0, test.sizes)
    if len(usual) < FEWEST_SAMPLES:
        return test
    if test.only_offset:
        what, remaining = "one offset over the whole trace", np.zeros(len(test.hits))
    elif (fitted := _shared_part(difference, error, _set_up_shapes(usual, difference), 0.25)) is not None:
        what = "a change of level, gain, noise or timing over the whole trace"
        # The shapes are only so exact, and least so at the ends.
        inner = np.minimum(test.hits, len(usual) - 1 - test.hits).min(axis=1) >= 2
        inexact = SHAPE_ERROR * fitted.std() * np.where(inner, 1, 10)
        remaining = (difference - fitted)[*test.hits.T] / np.hypot(error[*test.hits.T], inexact)
    else:
        return test
    doubt = f"the groups were measured apart and differ only by {what}, which the set-up can cause; {INTERLEAVE}"
    return _keeping(test, np.abs(remaining) > test.threshold, what, doubt)


def _set_up_shapes(usual: FloatArray, difference: FloatArray) -> list[FloatArray]:
    if usual.ndim == 1:
        return [np.ones(len(usual)), usual, np.gradient(usual), advanced_mean(usual, 0.1) - advanced_mean(usual, -0.1)]
    # More noise raises the product of two samples by an amount that follows from their distance.
    distance = np.abs(np.subtract.outer(*[np.arange(len(usual))] * 2))
    by_distance = np.bincount(distance.reshape(-1), difference.reshape(-1)) / np.bincount(distance.reshape(-1))
    by_distance[-FEWEST_SAMPLES:] = 0  # too few pairs to tell from a leak
    return [np.ones(usual.shape), usual, np.add(*np.gradient(usual)), by_distance[distance]]


def _difference(both: Sequence[Estimate]) -> tuple[FloatArray, FloatArray]:
    """With its standard error, which is never 0."""
    difference, error = both[0].mean - both[1].mean, np.sqrt(both[0].variance + both[1].variance)
    return difference, np.maximum(error, 1e-6 * max(error.max(), np.abs(difference).max()))


def _shared_part(
    difference: FloatArray, error: FloatArray, shapes: Sequence[FloatArray], share_of_trace: float
) -> FloatArray | None:
    """The mix of the shapes that most of the differences follow. None unless it shows over that share of the trace."""
    if len(difference) < FEWEST_SAMPLES:
        return None
    chosen = evenly_spaced(difference.size, 50_021)
    scores = (difference / error).reshape(-1)[chosen]
    design = np.column_stack([(shape / error).reshape(-1)[chosen] for shape in shapes])
    scales = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    design, weights = design / scales, np.ones(len(scores))
    for round in range(30):  # least absolute deviations first, and then Cauchy's weights, which ignore a leak
        mix = np.linalg.lstsq(design * weights[:, None], scores * weights)[0]
        misfit = np.abs(scores - design @ mix)
        weights = np.maximum(misfit, 1) ** -0.5 if round < 20 else (1 + (misfit / 2.5) ** 2) ** -0.5
    fitted = np.asarray(sum(shape * share for shape, share in zip(shapes, mix / scales, strict=True)))
    shown = np.abs(fitted / error) > 2
    # Of pairs, those of neighbours may be all that changes.
    widespread = shown.any(axis=1).mean() > 0.5 if shown.ndim == 2 else shown.mean() > share_of_trace
    return fitted if widespread else None


def _beyond_drift(test: TTest, groups: Array, features: Rows) -> TTest:
    """Where a hit's value wanders within the groups, the difference between them must be far larger than that."""
    if not test.leaks or min(test.sizes) < 2 * DRIFT_PARTS:
        return test
    count = int(np.clip(HELD_VALUES // len(groups) // 2, 1, MOST_DRIFTS))
    strongest, spaced = test.hits[:count], evenly_spaced(len(test.scores), count)
    others = np.column_stack([spaced, np.roll(spaced, 1)][: test.scores.ndim])
    values, usual = np.split(_tested_values(test, np.vstack([strongest, others]), groups, features), [len(strongest)])
    common = usual.mean(axis=0, keepdims=True)
    if test.order == 1 and len(usual) >= FEWEST_SAMPLES and _Wander.of(common, groups).shows[0]:
        values, usual = values - common, usual - common
    own = _Wander.of(values, groups)
    # A drift too slight to show in any one sample still shows in all together, and lifts the t of some.
    excess = max(float(_Wander.of(usual, groups).trend.mean()) / 2 - 1 - len(usual) ** -0.5, 0)
    # Among many hits that drift, a few look steady by chance.
    steady = ~own.shows & (own.shows.mean() < 0.25)
    variance = np.maximum(own.noise * (1 + TREND_TO_DIFFERENCE * excess), own.noise + WANDER * own.variance * ~steady)
    stands = (np.abs(own.difference) > test.threshold * np.sqrt(variance)) | (variance == own.noise)
    kept = np.concatenate([stands, np.full(len(test.hits) - len(stands), stands.all())])
    doubt = f"the groups were measured in blocks and the traces drift; {INTERLEAVE}"
    return _keeping(test, kept, "the traces drift", doubt)


@dataclass(frozen=True)
class _Wander:
    """How the means of some values move from one part of a group to the next."""

    difference: FloatArray
    """Between the groups."""
    noise: FloatArray
    """The variance of that, if nothing wanders."""
    variance: FloatArray
    """Of the parts' means, beyond their noise."""
    trend: FloatArray
    """χ² of both groups' slopes."""
    shows: Array

    @classmethod
    def of(cls, values: FloatArray, groups: Array) -> Self:
        parts = [np.array_split(values[:, groups == group], DRIFT_PARTS, axis=1) for group in (0, 1)]
        means = np.array([[part.mean(axis=1) for part in one] for one in parts])
        noise = np.array([np.mean([part.var(axis=1, ddof=1) / part.shape[1] for part in one], axis=0) for one in parts])
        noise = np.maximum(noise, 1e-12 * np.mean(means**2, axis=1) + 1e-300)
        scatter, times = means.var(axis=1, ddof=1), np.arange(DRIFT_PARTS) - (DRIFT_PARTS - 1) / 2
        trend = np.sum((times @ means) ** 2 / noise, axis=0) / (times @ times)
        spread = np.sum(scatter / noise, axis=0) * (DRIFT_PARTS - 1)
        chance = np.minimum(scipy.special.chdtrc(2, trend), scipy.special.chdtrc(2 * (DRIFT_PARTS - 1), spread))
        difference, beyond = means[0].mean(axis=0) - means[1].mean(axis=0), np.maximum(scatter - noise, 0)
        return cls(difference, noise.sum(axis=0) / DRIFT_PARTS, beyond.mean(axis=0), trend, chance < 0.02)
