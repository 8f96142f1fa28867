"""The ranks that belief propagation gives the true key's bytes, along random orders of some traces."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from evelab.algorithms.wiring import KEY_NODES, PARTS
from evelab.attacks.joint.beliefs import Beliefs, Observations, are_settled, graph_of
from evelab.attacks.ranks import KEPT_RUNS, PERCENTILES, RankCurve, marks_up_to
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray
from evelab.core.bits import VALUES, XOR
from evelab.core.parallel import thread_map
from evelab.models.inner.values import InnerValues

RESTARTED_TRACES = 8
"""Up to here each count is an attack of its own. Later traces add to the beliefs, as in a long capture."""
HELD_LIKELIHOODS = 1 << 25
FEWEST_RUNS = 8
HELPING_SHARE = 0.95
RESAMPLINGS = 200


@dataclass(frozen=True)
class Pool:
    """Traces with known keys. Scores are of each guess XOR the true byte, so that the first is the right one."""

    inner: InnerValues
    of_bytes: FloatArray
    """(traces, 16, 256) log-likelihoods."""
    observations: Observations

    @classmethod
    def of(cls, inner: InnerValues, of_bytes: FloatArray, seen: Observations, round_keys: ByteArray) -> Self:
        """
        Args:
            of_bytes: of the guesses themselves.
            round_keys: (traces, KEY_NODES)
        """
        shifted = np.take_along_axis(of_bytes, XOR[round_keys[:, :PARTS]].astype(np.intp), axis=2)
        return cls(inner, shifted, Observations(seen.of_values, seen.texts, round_keys))

    def __len__(self) -> int:
        return len(self.of_bytes)

    def along(self, order: IndexArray, marks: IndexArray, until: Array | None = None) -> tuple[FloatArray, int]:
        """The (marks, 16, 256) scores after so many traces of an order, and the work that they took.

        Args:
            until: (16,) the bytes whose settling ends the run. Later marks repeat the last scores.
        """
        scores = np.empty((len(marks), PARTS, len(VALUES)), np.float32)
        beliefs = Beliefs(self.inner)
        done = 0
        work = 0
        for index, mark in enumerate(marks):
            if done and mark <= RESTARTED_TRACES:
                beliefs = Beliefs(self.inner)
                done = 0
            rows = order[done:mark]
            beliefs.add_scores(self.of_bytes[rows].sum(axis=0))
            beliefs.add(self.observations.take(rows))
            scores[index:] = beliefs.scores[:PARTS]
            work += graph_of(self.inner).work(len(rows))
            done = mark
            if until is not None and _are_right(scores[index])[until].all():
                break
        return scores, work

    def alone(self, order: IndexArray, marks: IndexArray) -> FloatArray:
        """The same scores by the models of single bytes."""
        return np.cumsum([self.of_bytes[rows].sum(axis=0) for rows in np.split(order[: marks[-1]], marks[:-1])], axis=0)


def _are_right(scores: FloatArray) -> Array:
    return np.asarray(are_settled(scores) & (scores.argmax(axis=1) == 0))


def pool_size(inner: InnerValues, work: int) -> int:
    """The most traces that memory holds, and that the fewest runs can go through."""
    held = HELD_LIKELIHOODS // ((len(inner.values) + KEY_NODES) * len(VALUES))
    return min(held, work // (FEWEST_RUNS * graph_of(inner).work_a_trace))


def ranks_in(scores: FloatArray) -> FloatArray:
    """Of the first of (..., 256) scores. Ties count half."""
    true = scores[..., :1]
    return np.asarray((scores > true).sum(axis=-1) + ((scores == true).sum(axis=-1) - 1) / 2)


@dataclass(frozen=True)
class Runs:
    marks: IndexArray
    ranks: FloatArray
    """(runs, marks, 16)"""
    ranks_alone: FloatArray
    """The same by the models of single bytes."""
    scores: FloatArray
    """(some runs, marks, 16, 256)"""
    gains: FloatArray
    """(marks, 16, 256): what joining adds to the scores, in the stored order."""
    settled: Array
    """(16,): whether the true byte ends far ahead there."""

    @classmethod
    def of(cls, pool: Pool, most_runs: int, work: int, seed: int, *, only_to_settle: bool = False) -> Self:
        """As many as the work pays for.

        Args:
            only_to_settle: make none if no byte settles in the stored order.
        """
        marks = marks_up_to(len(pool))
        in_order = np.arange(len(pool))
        stored, spent = pool.along(in_order, marks, np.ones(PARTS, bool))
        settled = _are_right(stored[-1])
        if only_to_settle and not settled.any():
            most_runs = 0
        rng = np.random.default_rng(seed)
        ranks: list[FloatArray] = []
        ranks_alone = []
        kept: list[FloatArray] = []
        run = partial(pool.along, marks=marks, until=settled if settled.any() else None)
        while len(ranks) < most_runs and (spent < work or not ranks):
            orders = [rng.permutation(len(pool)) for _ in range(min(FEWEST_RUNS, most_runs - len(ranks)))]
            for order, (scores, cost) in zip(orders, thread_map(run, orders), strict=True):
                spent += cost
                ranks.append(ranks_in(scores))
                ranks_alone.append(ranks_in(pool.alone(order, marks)))
                if len(kept) < KEPT_RUNS:
                    kept.append(scores)
        return cls(
            marks, np.array(ranks), np.array(ranks_alone), np.array(kept), stored - pool.alone(in_order, marks), settled
        )

    @property
    def beat_single_bytes(self) -> bool:
        """Whether clearly fewer bits of the key are open on the way, and no more at the end."""
        saved = np.log2((self.ranks_alone + 1) / (self.ranks + 1)).sum(axis=2)
        by_run = saved.sum(axis=1)
        return bool(by_run.mean() > 2 * by_run.std() / len(by_run) ** 0.5 and saved[:, -1].sum() >= 0)

    def helps(self, byte: int) -> bool:
        """Whether it settles, and on the same orders leaves clearly fewer bits open than its own model does."""
        if not self.settled[byte]:
            return False
        joined, alone = (np.log2(ranks[:, :, byte] + 1).sum() for ranks in (self.ranks, self.ranks_alone))
        return bool(joined < HELPING_SHARE * alone)

    def gains_after(self, traces: IndexArray) -> FloatArray:
        return self.gains[np.searchsorted(self.marks, traces, side="right") - 1]

    def curve(self, byte: int, length: int) -> RankCurve:
        """At least so long. Between the marks it is a line, and after the last it stays as it ends."""
        ranks = self.ranks[:, :, byte]
        counts = np.arange(1, max(length, self.marks[-1]) + 1)
        return RankCurve(
            np.interp(counts, self.marks, ranks.mean(axis=0)),
            np.interp(counts, self.marks, (ranks == 0).mean(axis=0)),
            self.marks,
            np.percentile(ranks, PERCENTILES, axis=0),
            ranks == 0,
            self.scores[:, :, byte],
        )

    def disclosure_range(self, byte: int, seed: int) -> tuple[int, int | None]:
        """A 90% interval, from resampling the runs."""
        draws = np.random.default_rng(seed).integers(0, len(self.ranks), (RESAMPLINGS, len(self.ranks)))
        is_high = self.ranks[:, :, byte][draws].mean(axis=1) >= 1
        last_high = np.sort(np.where(is_high, np.arange(len(self.marks)), -1).max(axis=1))
        early, late = last_high[[RESAMPLINGS // 20, -RESAMPLINGS // 20]]
        fewest = 1 if early < 0 else int(self.marks[early]) + 1
        return fewest, int(self.marks[late + 1]) if late + 1 < len(self.marks) else None
