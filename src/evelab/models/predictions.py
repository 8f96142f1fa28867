"""Any tool's predictions, as checked and normalised log-probabilities."""

from typing import Any

import numpy as np

from evelab.core.arrays import FloatArray, as_rows, chunks
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.errors import InputError

WEIGHT_PRIOR = np.bincount(HAMMING_WEIGHT) / 256
LOWEST_LOG = -1e4
"""Stands for a probability of zero."""


def as_log_proba(predictions: Any) -> FloatArray:
    """(traces, 256) float32 from probabilities, log-probabilities (base e, 2 or 10) or logits.

    Nine columns are the chances of the Hamming weights h = 0 to 8. Each is split evenly among the C(8, h) values of
    that weight, so the perceived information is that about the weight: 2.54 bits at most.
    """
    matrix = as_rows(predictions, "predictions")
    if matrix.shape[1] not in (256, len(WEIGHT_PRIOR)):
        raise InputError(
            "predictions must have 256 columns, one for each value, or 9, one for each Hamming weight, "
            f"not {matrix.shape[1]:,}"
        )
    lowest = np.inf
    highest = -np.inf
    for rows, block in chunks(matrix):
        if not (top := block.max()) < np.inf:
            row = rows.start + int(np.argmin(block.max(axis=1) < np.inf))
            raise InputError(
                f"row {row} of the predictions holds {'NaN' if np.isnan(matrix[row]).any() else 'infinity'}"
            )
        lowest = min(lowest, block.min())
        highest = max(highest, top)
    probabilities = lowest >= 0 and highest > 0
    if probabilities and highest > 1.001:
        raise InputError(
            "the predictions are never negative but exceed 1, so they could be weights or logits; "
            "save probabilities or log-probabilities"
        )
    scale = 1.0 if probabilities or highest > 0 else _log_of_base(np.asarray(matrix[:1000], float))
    result = np.empty((len(matrix), 256), np.float32)
    for rows, block in chunks(matrix, 1024 * matrix.shape[1]):
        with np.errstate(divide="ignore", over="ignore"):
            logs = np.log(block, dtype=float) if probabilities else block.astype(float) * scale
        logs = np.maximum(logs, -1e300, out=logs)
        if logs.shape[1] == len(WEIGHT_PRIOR):
            logs = (logs - np.log(WEIGHT_PRIOR))[:, HAMMING_WEIGHT]
        shifted = np.maximum(logs - logs.max(axis=1, keepdims=True), LOWEST_LOG).astype(np.float32)
        result[rows] = shifted - np.log(np.exp(np.maximum(shifted, -80)).sum(axis=1, keepdims=True))
    return result


def _log_of_base(logs: FloatArray) -> float:
    normalising = (base for base in (np.e, 2, 10) if np.allclose(np.power(base, logs).sum(axis=1), 1, atol=0.01))
    return float(np.log(next(normalising, np.e)))
