"""Many t-tests in one pass, with a threshold that is corrected for their number."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, in_memory_if_small
from evelab.core.progress import Progress
from evelab.core.views import select_columns, select_rows
from evelab.jobs.groups import Grouping, comes_in_blocks
from evelab.models.plaintext_leak import hide_public
from evelab.statistics.moments import GroupMoments
from evelab.statistics.streaming import Pass, Runner, column_blocks, stages
from evelab.statistics.ttest import ttest, welch

STAGES = 12
MOST_RECHECKED = 2000


@dataclass(frozen=True)
class TTest:
    name: str
    order: int
    t: FloatArray
    growth_traces: IndexArray
    growth: FloatArray
    """The largest |t| after each of `growth_traces`."""
    leaking_samples: IndexArray
    dismissed: str | None = None
    """Why samples past the threshold were not counted."""

    @property
    def leaks(self) -> bool:
        return bool(len(self.leaking_samples))

    @property
    def largest_t(self) -> float:
        return float(np.abs(self.t).max())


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


def threshold(groupings: Sequence[Grouping], orders: Sequence[int], samples: int, level: float) -> float:
    """The |t| that some test passes with the chance `level`, where nothing leaks."""
    sizes = np.array([np.bincount(grouping.groups, minlength=2) for grouping in groupings], float)
    bound = -special.stdtrit(sizes.min() - 1, level / (2 * len(groupings) * len(orders) * samples))
    if 2 in orders:  # squares are skewed, which between unequal groups lengthens one tail (Cornish and Fisher)
        skew = 8**0.5 * np.abs(sizes[:, 0] ** -2 - sizes[:, 1] ** -2) / (1 / sizes).sum(axis=1) ** 1.5
        bound += skew.max() * (2 * bound**2 + 1) / 6
    return float(min(bound, 1e8))


def run_t_tests(
    traces: Rows,
    groupings: Sequence[Grouping],
    orders: Sequence[int],
    limit: float,
    seed: int,
    runner: Runner,
    progress: Progress,
) -> list[TTest]:
    count, samples = traces.shape
    steps, powers = stages(count, STAGES), 2 * max(orders)
    t = np.zeros((len(groupings), len(orders), samples))
    growth = np.zeros((len(groupings), len(orders), len(steps)))
    start = partial(_Battery, len(groupings), powers)
    for columns in column_blocks(samples, 16 * (powers + 1) * len(groupings)):
        battery = start()
        for index, rows in enumerate(steps):
            progress("Running t-tests", (columns.start + (columns.stop - columns.start) * rows.start / count) / samples)
            labels = np.array([grouping.groups[rows] for grouping in groupings]).T
            battery.merge(runner(Pass(start, traces, rows, columns, labels)))
            for test, moments in enumerate(battery.moments):
                if min(group.count for group in moments.groups) >= (2 if rows.stop == count else 20):
                    t[test, :, columns] = [welch(moments, order) for order in orders]
                    growth[test, :, index] = np.maximum(growth[test, :, index], np.abs(t[test, :, columns]).max(axis=1))
    ends = np.array([rows.stop for rows in steps])
    return [
        _rechecked(
            TTest(grouping.name, order, scores, ends, grown, np.flatnonzero(np.abs(scores) > limit)),
            grouping,
            traces,
            limit,
            seed,
        )
        for grouping, by_order, growths in zip(groupings, t, growth, strict=True)
        for order, scores, grown in zip(orders, by_order, growths, strict=True)
    ]


def _rechecked(test: TTest, grouping: Grouping, traces: Rows, limit: float, seed: int) -> TTest:
    """Take back what the plaintext's own leak, or a drift, explains."""
    if not len(test.leaking_samples):
        return test
    strongest = np.sort(test.leaking_samples[np.argsort(-np.abs(test.t[test.leaking_samples]))[:MOST_RECHECKED]])
    if comes_in_blocks(grouping.groups):
        suspects = select_columns(traces, strongest)
        for group in (0, 1):
            rows = np.flatnonzero(grouping.groups == group)
            for parts in (2, 8) if len(rows) >= 16 else ():
                drift = ttest(select_rows(suspects, rows), np.arange(len(rows)) * parts // len(rows) % 2, test.order)
                if np.abs(drift).max() > limit:
                    reason = "the groups were measured in blocks and the traces drift; interleave the groups at random"
                    return replace(test, leaking_samples=strongest[:0], dismissed=reason)
    if (hypotheses := grouping.hypotheses) is not None and not hypotheses.key_varies:
        suspects = in_memory_if_small(select_columns(traces, strongest))
        hidden = hide_public(suspects, hypotheses.public, hypotheses.secret(), seed)
        if hidden is not suspects:
            explained = strongest[np.abs(ttest(hidden, grouping.groups, test.order)) <= limit]
            return replace(test, leaking_samples=np.setdiff1d(test.leaking_samples, explained))
    return test
