"""Perceived information."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.attacks.scoring.prior import Prediction, log_likelihood_of, posteriors
from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.parallel import thread_map
from evelab.models.predictions import FLOOR

MOST_VALUES = 1 << 16
MOST_TERMS = 1 << 26
"""Traces × values; of more traces, evenly spaced ones are used."""


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    """One standard error."""

    @classmethod
    def of_mean(cls, values: Array) -> "Estimate":
        spread = values.std(ddof=1, dtype=float) if len(values) > 1 else 0.0
        return cls(float(values.mean(dtype=float)), float(spread / np.sqrt(len(values))))


def perceived_information(log_proba: FloatArray, secret: Array, prior: FloatArray | None = None) -> Estimate:
    """Bits that a model learns about a secret from one trace; negative if it misleads.

    Args:
        log_proba: (traces, classes) natural-log probabilities for traces the model was not fitted on.
        secret: (traces,) true classes.
        prior: (classes,) the secret's distribution, by default uniform. The probabilities must allow for it.
    """
    traces, classes = log_proba.shape
    true = np.maximum(log_proba[np.arange(traces), secret].astype(float), FLOOR)
    before = 1 / classes if prior is None else np.maximum(prior[secret], np.exp(FLOOR))
    return Estimate.of_mean(true / np.log(2) - np.log2(before))


def information_about(predictions: Sequence[Prediction]) -> Estimate:
    """The perceived information about the target's value, whose bytes need not be independent.

    The likelihood of the true value is set against its mean over the values that the target takes. Where only a
    sample of those can be summed, the true one is counted among them, so that the figure is a lower bound.
    """
    log_likelihood, hypotheses = predictions[0]
    if len(predictions) == 1:
        return perceived_information(
            posteriors(log_likelihood, hypotheses.prior), hypotheses.secret(), hypotheses.prior
        )
    values, counts = np.unique(hypotheses.examples, return_counts=True)
    if len(values) > MOST_VALUES:
        sample = np.random.default_rng(0).choice(hypotheses.examples.ravel(), MOST_VALUES)
        values, counts = np.unique(sample, return_counts=True)
    assert hypotheses.truth is not None
    true_values = hypotheses.whole_value(hypotheses.truth)

    def nats(rows: IndexArray) -> FloatArray:
        true = log_likelihood_of(predictions, rows, true_values[rows, None])[:, 0]
        others = special.logsumexp(log_likelihood_of(predictions, rows, values[None]), axis=1, b=np.float32(counts))
        return np.asarray(np.maximum(true - np.logaddexp(true, others), FLOOR) + np.log(counts.sum() + 1))

    rows = evenly_spaced(len(hypotheses), MOST_TERMS // len(values))
    batches = [rows[part] for part in spans(len(rows), CHUNK_VALUES // len(values))]
    return Estimate.of_mean(np.concatenate(thread_map(nats, batches)) / np.log(2))
