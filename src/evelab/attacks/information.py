"""The perceived information about a target."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from evelab.attacks.scoring.prior import Prediction, log_likelihood_of, posteriors
from evelab.core.arrays import CHUNK_VALUES, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.information import FLOOR, Estimate, perceived_information
from evelab.core.parallel import thread_map

MOST_VALUES = 1 << 16
MOST_TERMS = 1 << 26
"""Traces × values; of more traces, evenly spaced ones are used."""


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
