"""The least noise under which every Eve needs so many traces."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from evelab.core.arrays import FloatArray
from evelab.hardening.forecast import Forecast, fewest_traces

STEPS = 60
PRICE_STEPS = 20
STEP_SIZE = 0.7
LARGEST_STEP = 1
"""In the logarithm of a variance or of a price."""
VANISHED = 1e-5
"""Of the largest variance that the same Eve meets."""
NEGLIGIBLE_POWER = 0.01
LARGEST_SCALE = 60.0
"""As a logarithm."""


def least_noise(forecasts: Sequence[Forecast], traces: float, start: FloatArray) -> FloatArray:
    """The variance to add to each sample, with the least sum. Samples where `start` is 0 stay free of noise.

    At the optimum, one more unit of power buys the same at each noisy sample, where each Eve's gain has a price.
    So each step multiplies a variance by a power of what it buys, at the prices that just meet all targets.
    """
    variances = scaled_to(forecasts, traces, start)
    prices = np.full(len(forecasts), variances.sum() / len(forecasts))
    for _ in range(STEPS):
        noisy = np.flatnonzero(variances)
        levels, slopes = zip(*(forecast.log_traces(variances) for forecast in forecasts), strict=True)
        steps, prices = _step(np.log(traces) - np.array(levels), np.array(slopes)[:, noisy], variances[noisy], prices)
        variances[noisy] *= np.exp(steps)
        needed = np.zeros(len(variances), bool)
        for columns in (forecast.leakage.columns for forecast in forecasts):
            needed[columns] |= variances[columns] > VANISHED * variances[columns].max()
        variances[~needed] = 0
    return _without_crumbs(forecasts, traces, scaled_to(forecasts, traces, variances))


def _step(
    gaps: FloatArray, slopes: FloatArray, variances: FloatArray, prices: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Changes to the log variances, and the prices at which they close each Eve's gap in log traces."""
    leverage = STEP_SIZE * np.maximum(slopes.sum(axis=1), 1e-300)
    for _ in range(PRICE_STEPS):
        bought = np.maximum(prices @ slopes / variances, 1e-300)
        steps = np.clip(STEP_SIZE * np.log(bought), -LARGEST_STEP, LARGEST_STEP)
        prices = prices * np.exp(np.clip((gaps - slopes @ steps) / leverage, -LARGEST_STEP, LARGEST_STEP))
        prices = np.clip(prices, 1e-9 * variances.sum(), 1e3 * variances.sum())
    return steps, prices


def _without_crumbs(forecasts: Sequence[Forecast], traces: float, variances: FloatArray) -> FloatArray:
    """Leave out the faintest samples, if the rest make up for them at little cost."""
    order = np.argsort(variances)
    tidy = variances.copy()
    tidy[order[np.cumsum(variances[order]) < NEGLIGIBLE_POWER * variances.sum()]] = 0
    if fewest_traces(forecasts, tidy * (1 + 5 * NEGLIGIBLE_POWER)) < traces:
        return variances
    return scaled_to(forecasts, traces, tidy)


def scaled_to(forecasts: Sequence[Forecast], traces: float, shape: FloatArray) -> FloatArray:
    """The multiple of these variances at which the best Eve needs so many traces."""

    def excess(log_scale: float) -> float:
        return float(np.log(fewest_traces(forecasts, shape * np.exp(log_scale)) / traces))

    step = -2.0 if excess(0) > 0 else 2.0
    end = 0.0
    while abs(end := end + step) < LARGEST_SCALE:
        if excess(end) * step >= 0:
            return np.asarray(shape * np.exp(optimize.brentq(excess, end - step, end, xtol=1e-3)))
    return np.asarray(shape * np.exp(end))
