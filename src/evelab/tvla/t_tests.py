"""Many t-tests in one pass, and those of pairs, with thresholds that are corrected for their number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from evelab.core.arrays import Array, FloatArray, Rows
from evelab.core.chances import SMALLEST_P
from evelab.core.progress import Progress
from evelab.evidence.tails import two_sided_chance
from evelab.preparation.filters import Summed
from evelab.statistics.moments import GroupMoments
from evelab.statistics.pairs import pair_estimates
from evelab.statistics.streaming import Pass, Runner, column_blocks, stages
from evelab.statistics.ttest import MeanAndVariance, corrected_threshold, estimate, t_between, welch
from evelab.tvla.checks import rechecked
from evelab.tvla.groups import Grouping
from evelab.tvla.results import TTest, past

STAGES = 12
MOST_PAIRED = 2000
"""Of longer traces, sums of neighbouring samples are paired."""
NINE_IN_TEN = 1.4
"""The normal quantile, 1.28, with a margin for the check of each hit's tail."""


@dataclass(frozen=True)
class TTestOptions:
    orders: Sequence[int]
    pairs: bool
    level: float
    """The chance of a false alarm in all the tests together."""
    threshold: float | None
    """Replaces the corrected one of single samples."""
    runner: Runner
    progress: Progress


class _Battery:
    def __init__(self, tests: int, powers: int) -> None:
        self.moments = [GroupMoments(powers) for _ in range(tests)]

    def update(self, traces: Array, groups: Array) -> Self:
        for moments, column in zip(self.moments, groups.T, strict=True):
            moments.update(traces, column)
        return self

    def merge(self, other: Self) -> Self:
        for moments, theirs in zip(self.moments, other.moments, strict=True):
            moments.merge(theirs)
        return self


def run_t_tests(traces: Rows, groupings: Sequence[Grouping], options: TTestOptions) -> list[TTest]:
    if not groupings:
        return []
    level = options.level / (len(groupings) * (len(options.orders) + options.pairs))
    tests = _of_single_samples(traces, groupings, level, options)
    if options.pairs and traces.shape[1] > 1:
        tests += [_of_pairs(traces, grouping, level, options) for grouping in groupings]
    return tests


def _of_single_samples(traces: Rows, groupings: Sequence[Grouping], level: float, options: TTestOptions) -> list[TTest]:
    count, samples = traces.shape
    orders = options.orders
    steps = stages(count, STAGES)
    powers = 2 * max(orders)
    growth = np.zeros((len(groupings), len(orders), len(steps)))
    estimates = np.zeros((len(groupings), len(orders), 2, 2, samples))  # by group, then the mean and its variance
    start = partial(_Battery, len(groupings), powers)
    for columns in column_blocks(samples, 16 * (powers + 1) * len(groupings)):
        battery = start()
        for index, rows in enumerate(steps):
            done = columns.start + (columns.stop - columns.start) * rows.start / count
            options.progress("Running t-tests", done / samples)
            labels = np.array([grouping.groups[rows] for grouping in groupings]).T
            battery.merge(options.runner(Pass(start, traces, rows, columns, labels)))
            for grown, moments in zip(growth, battery.moments, strict=True):
                if min(group.count for group in moments.groups) >= (2 if rows.stop == count else 20):
                    largest = [np.abs(welch(moments, order)).max() for order in orders]
                    grown[:, index] = np.maximum(grown[:, index], largest)
        for by_order, moments in zip(estimates, battery.moments, strict=True):
            found = [[estimate(group, order) for group in moments.groups] for order in orders]
            by_order[..., columns] = [[(part.mean, part.variance) for part in both] for both in found]
    tests = []
    for grouping, by_order, growths in zip(groupings, estimates, growth, strict=True):
        for order, by_group, grown in zip(orders, by_order, growths, strict=True):
            both = [MeanAndVariance(*parts) for parts in by_group]
            limit = options.threshold or corrected_threshold(grouping.sizes, order, level / samples)
            test = _judged(grouping, order, both, t_between(*both), limit, samples)
            test = replace(test, growth_traces=np.array([rows.stop for rows in steps]), growth=grown)
            chance = level / samples if not options.threshold else _chance_at(options.threshold, order)
            tests.append(rechecked(test, grouping, both, traces, chance))
    return tests


def _chance_at(threshold: float, order: int) -> float | None:
    """Under a user's threshold only order 3 has its tails checked, since a few spikes are enough to inflate its t."""
    return max(two_sided_chance(threshold), 2 * SMALLEST_P) if order == 3 else None


def _of_pairs(traces: Rows, grouping: Grouping, level: float, options: TTestOptions) -> TTest:
    options.progress("Running t-tests of pairs", 0)
    width = -(-traces.shape[1] // MOST_PAIRED)
    features = traces if width == 1 else Summed(traces, width)
    both = pair_estimates(features, grouping.groups[:, None], options.runner)
    # A sample times itself is the test of order 2, but a sum times itself holds pairs.
    scores = np.triu(t_between(*both).astype(np.float32), int(width == 1))
    chance = level / (len(scores) * (len(scores) + 1) / 2)
    limit = max(corrected_threshold(grouping.sizes, 2, chance), options.threshold or 0)
    test = _judged(grouping, 2, both, scores, limit, traces.shape[1])
    return rechecked(test, grouping, both, features, chance)


def _judged(
    grouping: Grouping, order: int, both: Sequence[MeanAndVariance], scores: FloatArray, limit: float, samples: int
) -> TTest:
    test = TTest(
        grouping.name, order, scores, limit, grouping.sizes, past(scores, limit), samples, apart=grouping.apart
    )
    if order == 1:
        variances = np.average(
            [part.variance * size for part, size in zip(both, test.sizes, strict=True)], 0, test.sizes
        )
        test = replace(test, deviation=_typical(variances, np.ones(samples)) ** 0.5)
    return replace(test, smallest_effect=_smallest_effect(test, both))


def _smallest_effect(test: TTest, both: Sequence[MeanAndVariance]) -> float | None:
    """None where the smaller group is too small to show any."""
    needed = test.threshold + NINE_IN_TEN
    first, second = test.sizes
    if test.order == 1:
        return float(needed * (1 / first + 1 / second) ** 0.5)
    spread = both[0].variance + both[1].variance
    if test.order == 3:
        return _smallest_skewness(needed**2 * _typical(spread, np.ones(len(spread))), max(test.sizes) / sum(test.sizes))
    variances = np.average([part.mean.diagonal() if test.of_pairs else part.mean for part in both], 0, test.sizes)
    if test.of_pairs:
        # A correlation r raises the variance of the product by r², in the group that has it.
        noise = _typical(spread[::7], np.outer(variances, variances)[::7])
        room = 1 - needed**2 / min(test.sizes)
        effect = needed * (noise / room) ** 0.5 if room > 0 else np.inf
        return float(effect) if effect < 1 else None
    # A variance that is greater by δ is also measured less well: δ² = a · (1 + δ)² + b.
    noise = needed**2 * _typical(spread, variances**2)
    a = noise * max(test.sizes) / (first + second)
    b = noise * min(test.sizes) / (first + second)
    return float((a + (a + b - a * b) ** 0.5) / (1 - a)) if a < 1 else None


def _smallest_skewness(noise: float, share: float) -> float | None:
    """A skewness g is measured less well than none, in a gamma distribution by (1 + g²/4)(1 + 5g²/4) in variance.

    So g² = noise · (1 + share · (3g²/2 + 5g⁴/16)), where the skewed group has that share of the noise.
    """
    room = 1 - 1.5 * noise * share
    discriminant = room**2 - 1.25 * noise**2 * share
    return float((2 * noise / (room + discriminant**0.5)) ** 0.5) if room > 0 and discriminant >= 0 else None


def _typical(values: FloatArray, units: FloatArray) -> float:
    live = (values > 0) & (units > 0)
    return float(np.median(values[live] / units[live])) if live.any() else 0.0
