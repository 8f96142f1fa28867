"""Taking back the hits of a t-test that rare values, the set-up, a drift or the text's own leak explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, evenly_spaced, in_memory_if_small
from evelab.core.views import select_columns
from evelab.evidence.tails import sum_tail
from evelab.models.plaintext_leak import hide_public
from evelab.preparation.alignment import Alignment
from evelab.statistics.ttest import Estimate, ttest
from evelab.tvla.groups import Grouping, comes_in_blocks
from evelab.tvla.results import TTest
from evelab.tvla.set_up import FEWEST_SAMPLES, INTERLEAVE, beyond_the_set_up, with_offset

MOST_TAILS, MOST_DRIFTS, MOST_HIDDEN = 16, 200, 2000
"""So many of the strongest hits are checked."""
HELD_VALUES = 1 << 24
DRIFT_PARTS = 8
WANDER = 4
"""The means of two blocks of a random walk differ by so many times the variance within one."""
TREND_TO_DIFFERENCE = 5
"""What a drift adds to the squared t between two blocks, for what it adds to that of the slope within one."""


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
        test = with_offset(test, both)
    if comes_in_blocks(grouping.groups):
        test = _beyond_drift(beyond_the_set_up(test, both, grouping.groups, features), grouping.groups, features)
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
            test = test.keeping(~np.isin(test.hits[:, 0], explained), "the text itself leaks there")
    return test


def beyond_timing(test: TTest, alignment: Alignment | None) -> TTest:
    """For misaligned groups that were measured apart: only aligned samples count, and none filled in at the ends."""
    samples, reach = test.hits * test.width, test.samples if alignment is None else alignment.reach
    inside = (samples.min(axis=1) >= reach) & (samples.max(axis=1) < test.samples - reach)
    doubt = f"the groups were measured apart and differ only in timing, which the trigger can cause; {INTERLEAVE}"
    return test.keeping(inside, "the timing differs", doubt)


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
    return test.keeping(kept, "the traces drift", doubt)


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
