"""The rank of the true key against the number of traces, over random orders of the traces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.attacks.scoring.prior import Prediction, log_likelihood_of
from evelab.core.arrays import Array, FloatArray, IndexArray, chunks
from evelab.core.information import FLOOR
from evelab.core.parallel import thread_count, thread_map
from evelab.core.simd import kernel, random_word

USUAL_LENGTH = 1000
MOST_RUNS = 100_000
KEPT_RUNS = 15
"""Their scores give the rank of the whole key. Of more guesses than a byte has, none are kept."""
PERCENTILES = (5, 50, 95)
_MARKS = np.geomspace(1, 1e8, 161).round().astype(np.intp)
SURE = 1e-9
RIVALS_LUCK = 0.15
RUNS_LUCK = 0.6
"""Relative errors of the lead: where the whole pool is needed, and from a single run."""


@dataclass(frozen=True)
class RankCurve:
    """Entry i of a curve is the state after i + 1 traces. Ranks start at 0, and ties count half."""

    mean_rank: FloatArray
    success_rate: FloatArray
    """The chance that the best guess is right, with ties broken at random."""
    spread_traces: IndexArray
    spread: FloatArray
    """(3, len(spread_traces)): the 5th, 50th and 95th percentile of the rank over the runs."""
    first: Array
    """(runs, len(spread_traces)): whether the true key ranks first. A run's order is the same for every byte."""
    totals: FloatArray
    """(a few runs, len(spread_traces), guesses): the scores, with the true guess first."""

    @property
    def traces_to_disclosure(self) -> int | None:
        """The count from which the mean rank stays below 1."""
        high = np.flatnonzero(self.mean_rank >= 1)
        count = int(high[-1]) + 2 if len(high) else 1
        return count if count <= len(self.mean_rank) else None

    def mark_of(self, traces: IndexArray | int) -> IndexArray:
        """The place in `spread_traces` of the last count up to so many."""
        return np.asarray(np.searchsorted(self.spread_traces, traces, side="right") - 1)

    def cut(self, length: int) -> "RankCurve":
        kept = self.spread_traces <= length
        return RankCurve(
            self.mean_rank[:length],
            self.success_rate[:length],
            self.spread_traces[kept],
            self.spread[:, kept],
            self.first[:, kept],
            self.totals[:, kept],
        )


def key_scores(predictions: Sequence[Prediction]) -> FloatArray:
    """(traces, classes of guesses): each trace's log-probability of each, in the order of `hypotheses.classes`."""
    log_proba, hypotheses = predictions[0]
    scores = np.empty((len(log_proba), len(hypotheses.classes)), np.float32)
    for rows in hypotheses.batches():
        np.maximum(log_likelihood_of(predictions, rows, hypotheses.by_class(rows)), FLOOR, out=scores[rows])
    return scores


def rank_curve(scores: FloatArray, truth: int, runs: int, length: int, seed: int) -> RankCurve:
    """A run's order depends only on the seed and the number of traces, so all models meet the same batches."""
    marks = marks_up_to(min(length, len(scores)))
    seeds = np.random.default_rng(seed).integers(0, 2**64, runs, np.uint64)
    totals = np.empty((min(runs, KEPT_RUNS if scores.shape[1] <= 256 else 0), len(marks), scores.shape[1]), np.float32)
    batches = np.array_split(np.arange(runs), min(runs, 4 * thread_count()))
    settled = _settled_after(scores, truth, runs * int(marks[-1]))
    by_run = np.zeros((runs, len(marks)), np.float32)

    def attack(some: IndexArray) -> FloatArray:
        sums = np.zeros((2, marks[-1]))
        order = np.arange(len(scores))
        _attack(scores, truth, seeds[some], marks, settled, order, sums, by_run[some[0] :], totals[some[0] :])
        return sums

    mean_rank, success_rate = np.sum(thread_map(attack, batches), axis=0) / runs
    spread = np.percentile(by_run, PERCENTILES, axis=0)
    totals = np.roll(totals, -truth, axis=2)
    return RankCurve(mean_rank, success_rate, marks, spread, by_run == 0, totals)


def _settled_after(scores: FloatArray, truth: int, looks: int) -> int:
    """From so many traces on, the true key is first in all these looks at its rank, but for the chance of SURE.

    By Chernoff's bound, which Hoeffding showed to hold without replacement too, a rival has caught up after n traces
    with a chance of at most rⁿ, where r is the mean over the traces of √(its likelihood / the true key's).
    """
    if looks < len(scores):  # the bound would cost more than the looks
        return len(scores)
    sums = np.zeros(scores.shape[1])
    for _, block in chunks(scores, 1 << 17):
        sums += np.exp(np.minimum(block - block[:, truth, None], 160) / 2).sum(axis=0, dtype=float)
    closest = np.delete(sums, truth).max(initial=0) / len(scores)
    if not 0 < closest < 1:
        return len(scores)
    return min(math.ceil(math.log(SURE / looks / len(sums)) / math.log(closest)), len(scores))


def marks_up_to(length: int) -> IndexArray:
    """The counts of traces at which all curves keep each run's state."""
    marks = np.unique(np.append(_MARKS, length))
    return marks[marks <= length]


def curve_to_disclosure(scores: FloatArray, truth: int, runs: int, seed: int) -> RankCurve:
    """A curve that goes on well past the disclosure, or to the last trace."""
    length = USUAL_LENGTH
    while True:
        curve = rank_curve(scores, truth, runs, length, seed)
        if length >= len(scores) or (curve.traces_to_disclosure or length) <= length // 3:
            return curve
        length *= 4


def disclosure_range(scores: FloatArray, truth: int, traces: int, runs: int) -> tuple[int, int | None]:
    """A 90% interval for what this model would need on fresh traces, given the `traces` that it needs on these.

    The count goes with the inverse square of the true key's mean lead, which the attack traces only estimate.
    To that come the luck of the strongest wrong guesses in this pool, and the limited number of runs.
    """
    lead = scores[:, truth] - scores.mean(axis=1)
    if lead.mean() <= 0:
        return traces, None
    variance = lead.var() / len(lead) / lead.mean() ** 2 + RIVALS_LUCK**2 * traces / len(lead) + RUNS_LUCK**2 / runs
    margin = float(special.ndtri(0.95) * variance**0.5)
    fewest = max(math.floor(traces / (1 + margin) ** 2), 1)
    most = math.ceil(traces / (1 - margin) ** 2) if margin < 0.9 else None
    return fewest, most


def success_of_all(curves: Sequence[RankCurve]) -> tuple[IndexArray, FloatArray]:
    """Counts of traces, and in how many of the orders every byte ranks first after them.

    A curve ends well past its disclosure, and is taken to stay as it ends.
    """
    counts = max((curve.spread_traces for curve in curves), key=len)
    runs = min(len(curve.first) for curve in curves)
    first = [curve.first[:runs, curve.mark_of(counts)] for curve in curves]
    return counts, np.all(first, axis=0).mean(axis=0)


@kernel
def _attack(
    scores: FloatArray,
    truth: int,
    seeds: Array,
    marks: IndexArray,
    settled: int,
    order: IndexArray,
    sums: FloatArray,
    marked: FloatArray,
    kept: FloatArray,
) -> None:
    """Adds each step's rank and win to `sums`. At the marks, each run's rank is noted, and the first runs' scores."""
    traces, guesses = scores.shape
    length = marks[-1]
    ranks = sums[0]
    wins = sums[1]
    swaps = np.empty(length, np.intp)
    totals = np.empty(guesses)
    for run in range(len(seeds)):
        state = seeds[run:]
        steps = length if run < len(kept) else min(length, settled)
        for step in range(steps, length):
            wins[step] += 1
        for step in range(steps):  # the first steps of Fisher and Yates's shuffle
            draw = (random_word(state) >> np.uint64(32)) * np.uint64(traces - step) >> np.uint64(32)
            swaps[step] = other = step + np.intp(draw)
            order[step], order[other] = order[other], order[step]
        totals[:] = 0
        mark = 0
        for step in range(steps):
            row = scores[order[step]]
            true_total = totals[truth] + row[truth]
            above = 0
            level = 0
            for guess in range(guesses):
                totals[guess] += row[guess]
                above += totals[guess] > true_total
                level += totals[guess] == true_total
            rank = above + (level - 1) / 2
            ranks[step] += rank
            wins[step] += (above == 0) / level
            if step + 1 == marks[mark]:
                marked[run, mark] = rank
                if run < len(kept):
                    for guess in range(guesses):
                        kept[run, mark, guess] = totals[guess] - true_total
                mark += 1
        for step in range(steps):
            order[step] = step
            order[swaps[step]] = swaps[step]
