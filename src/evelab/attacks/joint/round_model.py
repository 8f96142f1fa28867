"""The models of a round key's parts and of the values between them, as one attacker."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evelab.algorithms.aes.targets import ByteTarget
from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.target import Target
from evelab.algorithms.wiring import PARTS
from evelab.attacks.joint.beliefs import Beliefs, Observations, are_settled
from evelab.attacks.scoring.prior import log_likelihood_of, predictions_of
from evelab.core.arrays import FloatArray, spans
from evelab.core.information import FLOOR
from evelab.core.parallel import one_blas_thread
from evelab.core.progress import Progress
from evelab.core.views import select_columns
from evelab.models.base import Model, columns_read
from evelab.models.inner.values import InnerValues
from evelab.models.templates.samples import Samples
from evelab.traces.dataset import TraceSet

MOST_JOINED_TRACES = 4096
"""Further ones count only for single parts, which is a hundred times quicker."""
JOINED_AT_ONCE = 256
SCORES_AT_ONCE = 1 << 25


class KeyScores(NamedTuple):
    chain: list[FloatArray]
    """(parts, guesses) log-likelihoods of the attacked round key and, where a long key needs that, of the next."""
    inner: InnerValues | None
    """What was joined. Single parts that settle the key need nothing."""


@dataclass(frozen=True)
class RoundModel:
    """It takes traces that are already in the models' framing."""

    models: Mapping[int, Model]
    """Of one kind, by part."""
    targets: Mapping[int, Target]
    """Of one text."""
    inner: InnerValues | None = None
    sees_key: bool = True
    """Matching a device takes the mean of its traces away, and one key's leak with it."""

    @property
    def target(self) -> Target:
        return next(iter(self.targets.values()))

    def completes_long_key(self, algorithm: Algorithm) -> bool:
        """Whether the key needs the next round key too, and the inner values tell of that."""
        target = self.target
        # At the schedule's end, the next attack is on a mixture of a round key's bytes, and no node holds that.
        if self.inner is None or not isinstance(target, ByteTarget) or target.ends_schedule:
            return False
        return len(algorithm.needed_parts(target)) > 1 and self.inner.wiring.reaches_next_key

    def part_scores(self, data: TraceSet) -> FloatArray:
        """(traces, parts, guesses) log-likelihoods, by the models of single parts."""
        models = list(self.models.values())
        hypotheses = [data.hypotheses(self.targets[part], part) for part in self.models]
        publics = [one.public if self.sees_key else None for one in hypotheses]
        columns = columns_read(models, data.samples)
        by_model = models[0].predict_together(models, select_columns(data.traces, columns), columns, publics)
        scores = np.zeros((len(data), self.target.parts, self.target.guesses), np.float32)
        for part, log_proba, of_part in zip(self.models, by_model, hypotheses, strict=True):
            predictions = predictions_of(log_proba, of_part, may_hold_prior=not models[0].gives_likelihoods)
            scores[:, part] = log_likelihood_of(predictions, slice(None), of_part.whole_values())
        return np.maximum(scores, np.float32(FLOOR), out=scores)

    def observations(self, data: TraceSet) -> Observations:
        assert self.inner is not None
        samples = Samples(self.inner.columns, np.asarray(select_columns(data.traces, self.inner.columns)))
        with one_blas_thread():
            logs = self.inner.log_likelihoods(samples)
        if not self.sees_key:
            logs[[value.is_key for value in self.inner.values]] = 0
        return Observations(logs, data.public(self.target))

    def key_scores(self, data: TraceSet, algorithm: Algorithm, progress: Progress) -> KeyScores:
        """
        Args:
            data: traces of one key, which is not stated.
        """
        target = self.target
        wants_next = self.completes_long_key(algorithm)
        totals = np.zeros((target.parts, target.guesses))
        for rows in spans(len(data), max(SCORES_AT_ONCE // totals.size, 1)):
            progress("Scoring the traces", rows.start / len(data))
            totals += self.part_scores(data.take(rows)).sum(axis=0, dtype=float)
        if self.inner is None or (are_settled(totals).all() and not wants_next):
            return KeyScores([totals], None)
        beliefs = Beliefs(self.inner)
        beliefs.add_scores(totals)
        joined = min(len(data), MOST_JOINED_TRACES)
        for rows in spans(joined, JOINED_AT_ONCE):
            progress("Joining the bytes", rows.start / joined)
            beliefs.add(self.observations(data.take(rows)))
            if are_settled(beliefs.scores[: None if wants_next else PARTS]).all():
                break
        return KeyScores(np.split(beliefs.scores.astype(float), 2)[: 1 + wants_next], self.inner)
