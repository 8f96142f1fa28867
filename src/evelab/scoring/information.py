"""Perceived information."""

from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.scoring.predictions import FLOOR


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    """One standard error."""

    @classmethod
    def of_mean(cls, values: Array) -> "Estimate":
        spread = values.std(ddof=1, dtype=float) if len(values) > 1 else 0.0
        return cls(float(values.mean(dtype=float)), float(spread / np.sqrt(len(values))))


def perceived_information(log_proba: FloatArray, secret: Array) -> Estimate:
    """Bits that a model learns about a uniform secret from one trace; negative if it misleads.

    Args:
        log_proba: (traces, classes) natural-log probabilities for traces the model was not fitted on.
        secret: (traces,) true classes.
    """
    traces, classes = log_proba.shape
    true = np.maximum(log_proba[np.arange(traces), secret].astype(float), FLOOR)
    return Estimate.of_mean(np.log2(classes) + true / np.log(2))
