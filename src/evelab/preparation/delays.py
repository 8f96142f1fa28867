"""How much later one device's traces come than another's, to a fraction of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from evelab.core.arrays import FloatArray

PHASES = 8
INVERSION_COST = 2.0
"""An inverted probe must fit so much better than half a clock cycle's delay."""
CANDIDATES = 16
AS_GOOD = 0.25
"""In the logarithm of the misfits' product."""
EDGE = 2
"""Samples at each end where interpolation is poor."""


@dataclass(frozen=True)
class Outline:
    """What a delay moves."""

    mean: FloatArray
    deviation: FloatArray


def advanced(block: FloatArray, delay: float) -> FloatArray:
    """Each row moved earlier, by its Fourier phase. What leaves at one end enters at the other, so nothing is lost."""
    if delay == round(delay):
        return np.roll(block, -round(delay), axis=-1)
    samples = block.shape[-1]
    spectrum = scipy.fft.rfft(block)
    spectrum *= np.exp(2j * np.pi * delay * scipy.fft.rfftfreq(samples))
    return np.asarray(scipy.fft.irfft(spectrum, samples))


def advanced_mean(mean: FloatArray, delay: float) -> FloatArray:
    """The same for a curve whose ends need not meet."""
    return advanced(np.concatenate([mean, mean[::-1]]), delay)[: len(mean)]


def overlap(samples: int, delay: float, margin: int = 0) -> slice:
    """The samples that both devices recorded."""
    margin = min(margin, samples // 16)
    return slice(max(int(np.ceil(-delay)), 0) + margin, samples - max(int(np.ceil(delay)), 0) - margin)


def smoothed(mean: FloatArray) -> FloatArray:
    """Without the highest frequency, which no interpolation can move."""
    return np.asarray(scipy.ndimage.convolve1d(mean, [0.25, 0.5, 0.25], mode="nearest"))


def find_delay(first: Outline, mean: FloatArray, centred: FloatArray | None, reach: int, chance: float) -> float:
    """The delay at which the second device's outline fits the first's, or 0 unless that is clearly better.

    Args:
        mean, centred: the second device's mean trace, and its traces less that. None where their spread says nothing.
        chance: by how many standard deviations the means may differ without any difference of the devices.
    """
    phases, floor = np.arange(PHASES) / PHASES, 0.1 * float(np.median(first.deviation)) + 1e-30
    means = _Curves(
        smoothed(first.mean),
        [advanced_mean(smoothed(mean), phase) for phase in phases],
        chance**2 * float(np.mean(first.deviation**2)),
        any_gain=True,
    )
    curves = [means]
    if centred is not None:
        spreads = [np.log(advanced(centred, phase).std(axis=0, dtype=float) + floor) for phase in phases]
        curves.append(_Curves(np.log(first.deviation + floor), spreads, chance**2 / 4, any_gain=False))
    # Each misfit counts against its own size, as in a likelihood with an unknown variance.
    rough = np.sum([np.log(curve.rough_misfits(reach) + curve.noise) for curve in curves], axis=0)
    padded = np.pad(rough, 1, constant_values=np.inf)
    dips = np.flatnonzero((rough <= padded[:-2]) & (rough <= padded[2:]))
    delays = dips / PHASES - reach
    best, nearest = delays[np.argsort(rough[dips])[:CANDIDATES]], delays[np.argsort(np.abs(delays))[:CANDIDATES]]
    candidates = np.array(sorted({0.0, *best, *nearest}, key=abs))
    misfits = np.array([[curve.misfit(delay) for delay in candidates] for curve in curves])
    noise = np.array([curve.noise for curve in curves])
    cost = np.log(misfits + noise[:, None]).sum(axis=0)
    # A periodic trace fits about as well a whole cycle later, so the nearest of the good delays is taken.
    chosen = np.flatnonzero(cost <= cost.min() + AS_GOOD)[0]
    delay, before, after = float(candidates[chosen]), misfits[:, 0], misfits[:, chosen]
    helped = before - after > noise * (1 if centred is None else 0.5 + 60 / len(mean))
    if not helped.any():
        return 0.0
    if not helped[0] or after[0] > before[0] / 4:
        return delay
    shared = overlap(len(mean), delay, EDGE)
    closest = scipy.optimize.minimize_scalar(
        lambda tried: -abs(np.corrcoef(means.first[shared], advanced_mean(means.second[0], tried)[shared])[0, 1]),
        bounds=(delay - 1 / PHASES, delay + 1 / PHASES),
    )
    return round(float(closest.x), 3)


@dataclass(frozen=True)
class _Curves:
    """The mean traces of both devices, or the logarithms of their deviations."""

    first: FloatArray
    second: Sequence[FloatArray]
    """Advanced by each phase."""
    noise: float
    """The misfit that chance alone gives."""
    any_gain: bool

    def rough_misfits(self, reach: int) -> FloatArray:
        """At every phase of every whole delay from −reach on."""
        by_phase = [_misfits(self.first, second, reach, self.any_gain) for second in self.second]
        return np.column_stack(by_phase).reshape(-1)

    def misfit(self, delay: float) -> float:
        whole, phase = divmod(round(delay * PHASES), PHASES)
        shared = overlap(len(self.first), delay, EDGE)
        first, second = self.first[shared], np.roll(self.second[phase], -whole)[shared]
        if self.any_gain:
            (variance, covariance), (_, other_variance) = np.cov(first, second)
            return float(_unexplained(self.first.var(), variance, other_variance, covariance))
        # An attack set may vary less for a real reason, such as its fixed key, but it has no reason to vary more.
        expected = np.full(len(self.first), np.median(first))
        recorded = overlap(len(expected), delay)
        expected[recorded] = self.first[recorded]
        excess = np.roll(self.second[phase], -whole) - expected - np.median(second - first)
        return float(np.mean(np.maximum(excess, 0) ** 2))


def _unexplained(whole: float, variance: FloatArray, other_variance: FloatArray, covariance: FloatArray) -> FloatArray:
    """As a share of the whole trace's variance, so that a delay gains nothing by moving the pattern out of sight."""
    share = np.clip(1 - covariance**2 / np.maximum(variance * other_variance, 1e-300), 0, 1)
    return np.asarray(whole * np.where(covariance < 0, np.minimum(INVERSION_COST * share, 1), share))


def _misfits(first: FloatArray, second: FloatArray, reach: int, any_gain: bool) -> FloatArray:
    """For each whole delay: the variance of `first` that `second` leaves unexplained, where they overlap."""
    samples, ones = len(first), np.ones(len(first))
    first, second = first - first.mean(dtype=float), second - second.mean(dtype=float)

    def average(of_first: FloatArray, of_second: FloatArray) -> FloatArray:
        sums = scipy.signal.correlate(of_second, of_first)[samples - 1 - reach : samples + reach]
        return np.asarray(sums / (samples - np.abs(np.arange(-reach, reach + 1))))

    level, other_level = average(first, ones), average(ones, second)
    variance, other_variance = average(first**2, ones) - level**2, average(ones, second**2) - other_level**2
    covariance = average(first, second) - level * other_level
    if not any_gain:
        return np.asarray(np.maximum(variance + other_variance - 2 * covariance, 0))
    return _unexplained(first.var(), variance, other_variance, covariance)
