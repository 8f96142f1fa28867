"""A model's 256 probabilities, as they bear on a secret that takes fewer values, or some more often than others."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from evelab.algorithms.domain import BYTE
from evelab.algorithms.hypotheses import Hypotheses
from evelab.core.arrays import Array, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.information import FLOOR
from evelab.models.predictions import LOWEST_LOG

BALANCING_ROWS = 8192
BALANCING_STEPS = 30


class Prediction(NamedTuple):
    """Of a secret: the target's value or, where that is wider, its weight or one of its bytes."""

    log_likelihood: FloatArray
    """(traces, 256)"""
    hypotheses: Hypotheses


def predictions_of(log_proba: FloatArray, hypotheses: Hypotheses, *, may_hold_prior: bool = True) -> list[Prediction]:
    """One for each block of 256 columns. Only many traces can show a prior, and so let it be removed."""
    blocks = [log_proba[:, block] for block in spans(log_proba.shape[1], BYTE.size)]
    secrets = [hypotheses]
    if len(blocks) > 1:
        _ = hypotheses.examples  # so that the bytes share them
        secrets = [hypotheses.of_byte(byte) for byte in range(len(blocks))]
    if not may_hold_prior:
        return list(map(Prediction, blocks, secrets))
    return [
        Prediction(likelihoods(block, secret.prior, is_lopsided=secret.is_lopsided), secret)
        for block, secret in zip(blocks, secrets, strict=True)
    ]


def log_likelihood_of(predictions: Sequence[Prediction], rows: IndexArray | slice, values: Array) -> FloatArray:
    """Of (rows or 1, any number) values of the target."""
    terms = (np.take_along_axis(logs[rows], secret.secrets_of(values), axis=1) for logs, secret in predictions)
    return np.asarray(reduce(np.add, terms))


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
    logs = np.maximum(_normalised(log_proba[:, taken]), np.float32(FLOOR))
    prior = prior[taken]
    if is_lopsided:
        odds = np.exp(logs[evenly_spaced(len(logs), BALANCING_ROWS)], dtype=float)
        weights = np.ones(len(prior))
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
