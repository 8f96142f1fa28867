"""The chances of large scores."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.chances import SMALLEST_P
from evelab.core.parallel import thread_map

BERRY_ESSEEN = 0.56


def two_sided_chance(z: float) -> float:
    return float(2 * special.ndtr(-abs(z)))


def fisher(chances: Sequence[float]) -> float:
    """The chance of independent p-values whose product is so small."""
    return float(special.chdtrc(2 * len(chances), -2 * np.log(np.maximum(chances, SMALLEST_P)).sum()))


def z_at(chance: float) -> float:
    """The inverse of `two_sided_chance`."""
    return float(-special.ndtri(chance / 2))


def chi_square_as_z(statistic: FloatArray, freedom: float | Array) -> FloatArray:
    """The normal score with the same upper tail, after Wilson and Hilferty."""
    spread = 2 / (9 * freedom)
    return np.asarray((np.cbrt(statistic / freedom) - 1 + spread) / spread**0.5)


def normal_scores(values: FloatArray) -> FloatArray:
    """Values of the same order that are normally distributed. Ties fall at random."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    scores = np.empty(len(values), np.float32)
    scores[shuffled[np.argsort(values[shuffled])]] = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    return scores


def sum_tail(terms: FloatArray, weights: FloatArray, observed: float) -> float:
    """An upper bound on P(Σ_i terms[i, V_i] ≥ observed), with each V_i drawn from `weights`.

    It holds for few and lopsided terms too.
    For any tilt t > 0, the probability is exp(K(t) − t·observed) · E_t[exp(−t(S − observed)); S ≥ observed].
    The expectation is at most 1, and within twice Berry and Esseen's distance of its normal value.
    Newton's method looks for the tilt that centres S on `observed`, where the bound is tightest.
    """
    log_weights = np.log(np.maximum(weights, 1e-30)).astype(np.float32)
    tilt = 0.0
    best = 0.0
    for _ in range(12):
        cumulant, mean, variance, third = _tilted_moments(terms, log_weights, tilt)
        if variance <= 0 or (tilt == 0 and observed <= mean):
            break
        deviation = variance**0.5
        gap = observed - mean
        log_normal = tilt * gap + tilt**2 * variance / 2 + special.log_ndtr(-gap / deviation - tilt * deviation)
        factor = np.exp(min(log_normal, 0)) + 2 * BERRY_ESSEEN * third / deviation**3
        best = min(best, cumulant - tilt * observed + np.log(min(factor, 1)))
        if best < np.log(SMALLEST_P) or (tilt > 0 and abs(gap) < 0.2 * deviation):
            break
        tilt = float(np.clip(tilt + gap / variance, tilt / 2, 3 * tilt or np.inf))
    return max(float(np.exp(best)), SMALLEST_P)


def _tilted_moments(terms: FloatArray, log_weights: FloatArray, tilt: float) -> FloatArray:
    """Summed over rows: the cumulant function, and the mean, variance and third absolute moment."""

    def moments(rows: slice) -> list[float]:
        block = terms[rows]
        tilted = block * np.float32(tilt) + log_weights
        top = tilted.max(axis=1, keepdims=True)
        tilted -= top
        np.exp(np.maximum(tilted, -70, out=tilted), out=tilted)
        mass = tilted.sum(axis=1, dtype=float)
        mean = np.vecdot(tilted, block) / mass
        distance = np.abs(block - mean[:, None].astype(np.float32))
        tilted *= distance * distance
        parts = (np.log(mass) + top[:, 0], mean, tilted.sum(axis=1) / mass, np.vecdot(tilted, distance) / mass)
        return [part.sum() for part in parts]

    return np.asarray(np.sum(thread_map(moments, spans(len(terms), 512)), axis=0))
