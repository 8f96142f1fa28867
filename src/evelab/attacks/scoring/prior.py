"""A model's 256 probabilities, as they bear on a secret that takes fewer values, or some more often than others."""

import numpy as np

from evelab.core.arrays import FloatArray, evenly_spaced
from evelab.models.predictions import FLOOR, LOWEST_LOG

BALANCING_ROWS, BALANCING_STEPS = 8192, 30


def _normalised(logs: FloatArray) -> FloatArray:
    shifted = logs - logs.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def likelihoods(log_proba: FloatArray, prior: FloatArray, *, is_lopsided: bool) -> FloatArray:
    """(traces, 256) log-likelihoods, normalised over the values that the secret takes.

    Predictions of a lopsided secret may hold a prior, which would tell a model's profiling key without any trace.
    So each value gets the one offset under which the posteriors average to the prior. That leaves true likelihoods
    as they are, and looks at no secret.
    """
    taken = prior > 0
    if taken.all() and not is_lopsided:
        return log_proba
    logs, prior = np.maximum(_normalised(log_proba[:, taken]), np.float32(FLOOR)), prior[taken]
    if is_lopsided:
        odds, weights = np.exp(logs[evenly_spaced(len(logs), BALANCING_ROWS)], dtype=float), np.ones(len(prior))
        for _ in range(BALANCING_STEPS):
            weights = prior / (1 / (odds @ weights) @ odds / len(odds))
        logs = _normalised(logs + np.log(weights / prior).astype(np.float32))
    result = np.full(log_proba.shape, LOWEST_LOG, np.float32)
    result[:, taken] = logs
    return result


def posteriors(log_likelihoods: FloatArray, prior: FloatArray) -> FloatArray:
    if not np.ptp(prior[prior > 0]):
        return log_likelihoods
    return _normalised(log_likelihoods + np.log(np.maximum(prior, np.exp(FLOOR))).astype(np.float32))
