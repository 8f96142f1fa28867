"""AdamW for the small networks that are trained in NumPy."""

import numpy as np

from evelab.core.arrays import FloatArray


def adam_step(state: FloatArray, gradient: FloatArray, step: int, rate: float, decay: float = 0.0) -> None:
    """Update state = (parameters, first moment, second moment) in place, with betas 0.9 and 0.99."""
    parameters, first, second = state
    first += 0.1 * (gradient - first + 1e-30)
    second += 0.01 * (gradient * gradient - second + 1e-30)
    parameters *= 1 - rate * decay
    parameters -= (rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)) * first / (np.sqrt(second) + 1e-8)
