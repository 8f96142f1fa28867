"""Perceived information."""

from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, FloatArray

FLOOR = -40 * np.log(2)
"""Ranks and information count a smaller probability as 2^-40, so one wrong row costs a bounded amount."""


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
