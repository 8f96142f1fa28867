"""How far apart two captures are: one fit of a gain, an offset and a delay, to a fraction of a sample."""

from dataclasses import dataclass

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray

PHASES = 8
"""The delay is first sought in steps of one sample over this."""
SIGNIFICANT = 4
"""Standard errors."""
ALIKE = 0.9
"""The correlation from which two mean traces show the same pattern."""
EDGE = 2
"""Samples at each end where interpolation is poor."""
INVERSION_COST = 3.0
"""An inverted probe must fit so many times better than half a clock cycle's delay."""


@dataclass(frozen=True)
class Outline:
    """Of each sample of a capture."""

    mean: FloatArray
    deviation: FloatArray


@dataclass(frozen=True)
class Mismatch:
    """The second capture gives `gain` times the first one's trace plus `offset`, `delay` samples later."""

    gain: float
    offset: float
    delay: float


def fit_mismatch(first: Outline, second: FloatArray, reach: int, chance: float, *, inputs_vary: bool) -> Mismatch:
    """The delay is 0 unless another, of at most `reach`, is clearly better.

    Args:
        second: traces of the second capture.
        chance: by how many standard deviations the means may differ without any difference of the devices.
        inputs_vary: whether they do in both captures. If not, the spreads cannot be compared.
    """
    mean = second.mean(axis=0, dtype=float)
    centred = (second - mean).astype(np.float32)
    delay = 0.0
    if reach:
        delay = _coarse_delay(first, mean, centred if inputs_vary else None, reach, chance)
    shared = shared_samples(first, delay)
    pattern = _smoothed(first.mean)[shared]
    second_mean = _smoothed(mean)
    second_pattern = advanced_mean(second_mean, delay)[shared]
    deviation = first.deviation[shared]
    if not _same_pattern(pattern, second_pattern, SIGNIFICANT * chance * np.median(deviation)):
        # Only a last resort, since added noise widens the spread too.
        gain = 1.0
        if inputs_vary:
            gain = float(np.median(advanced(centred, delay).std(axis=0)[shared] / deviation))
        return Mismatch(gain, float(np.median(second_pattern - gain * pattern)), delay)

    def errors(changes: FloatArray) -> FloatArray:
        gain, level, later = changes
        moved = advanced_mean(second_mean, delay + later)[shared] if delay else second_pattern
        expected = second_pattern.mean() + gain * (pattern - pattern.mean()) + level * deviation.mean()
        return np.asarray((moved - expected) / deviation)

    # A robust loss ignores the few samples at which a fixed key or text moves the mean.
    limits = np.array([np.inf, np.inf, 0.5])
    fitted = scipy.optimize.least_squares(errors, [1, 0, 0], bounds=(-limits, limits), loss="soft_l1", f_scale=chance)
    gain = float(fitted.x[0])
    if delay:
        delay = round(delay + float(fitted.x[2]), 2)
    return Mismatch(gain, float(np.median(advanced_mean(second_mean, delay)[shared] - gain * pattern)), delay)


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


def shared_samples(first: Outline, delay: float) -> Array:
    """Whether each sample varies in the first capture, and was recorded in the second too."""
    later = np.arange(len(first.mean)) + delay
    return np.asarray((later >= 0) & (later <= len(later) - 1) & (first.deviation > 0))


def _smoothed(mean: FloatArray) -> FloatArray:
    """Without the highest frequency, which no interpolation can move."""
    return np.asarray(scipy.ndimage.convolve1d(mean, [0.25, 0.5, 0.25], mode="nearest"))


def _same_pattern(first: FloatArray, second: FloatArray, least_swing: float) -> bool:
    return bool(first.std() > least_swing and np.ptp(second) and abs(np.corrcoef(first, second)[0, 1]) >= ALIKE)


def _coarse_delay(first: Outline, mean: FloatArray, centred: FloatArray | None, reach: int, chance: float) -> float:
    """Minimises the product of two misfits, that of the mean traces and that of the logarithms of the deviations.

    So each counts against its own size, as in a likelihood with an unknown variance.
    """
    phases = np.arange(PHASES) / PHASES
    delays = np.arange(-reach * PHASES, (reach + 1) * PHASES) / PHASES
    inner = slice(EDGE, -EDGE) if len(mean) > 16 * EDGE else slice(None)
    means = [advanced_mean(_smoothed(mean), phase)[inner] for phase in phases]
    noise = chance**2 * np.mean(first.deviation**2)
    cost = _misfits(_smoothed(first.mean)[inner], means, reach, noise)
    tried = _dips(cost) | (delays == 0)
    if centred is not None:
        # Under heavy tails, single traces would lift the deviations of some samples.
        centred = np.clip(centred, *np.quantile(centred, [0.03, 0.97], axis=0, method="nearest"))
        floor = 0.1 * np.mean(first.deviation)  # for dead samples
        spread = np.log(first.deviation + floor)
        spreads = [np.log(advanced(centred, phase).std(axis=0, dtype=float) + floor) for phase in phases]
        noise = chance**2 / 2
        tried |= _dips(_misfits(spread, spreads, reach, noise))
        cost[tried] += np.log1p(_excess(spread, spreads, delays[tried]) / noise)
    cost[~tried] = np.inf
    # Some delay fits better by chance, the more so on few samples, and a periodic trace fits a whole cycle later too.
    as_good = cost <= cost.min() + np.log(1.3 + 40 / len(mean))
    nearest = min(delays[as_good], key=abs)
    if not nearest:
        return 0.0
    around = np.abs(delays - nearest) <= 1
    return float(delays[around][np.argmin(cost[around])])


def _dips(misfits: FloatArray) -> Array:
    return np.asarray(misfits == scipy.ndimage.minimum_filter1d(misfits, 3))


def _misfits(first: FloatArray, by_phase: list[FloatArray], reach: int, noise: float) -> FloatArray:
    """At each phase of each whole delay from −reach on: log(1 + what the second curve leaves of `first` / noise).

    That variance is scaled to the whole curve, so that a delay gains nothing by moving the pattern out of sight.
    """
    samples = len(first)
    first = first[None] - first.mean()
    second = np.array(by_phase) - np.mean(by_phase)
    ones = np.ones_like(first)
    lags = np.arange(-reach, reach + 1)
    size = scipy.fft.next_fast_len(samples + reach, real=True)

    def average(of_first: FloatArray, of_second: FloatArray) -> FloatArray:
        # Not by scipy.signal, whose import takes longer than the whole fit.
        sums = scipy.fft.irfft(scipy.fft.rfft(of_second, size) * scipy.fft.rfft(of_first, size).conj(), size)
        return np.asarray(sums[:, lags] / (samples - np.abs(lags)))

    first_level = average(first, ones)
    second_level = average(ones, second)
    variances = (average(first**2, ones) - first_level**2) * (average(ones, second**2) - second_level**2)
    covariance = average(first, second) - first_level * second_level
    share = np.clip(1 - covariance**2 / np.maximum(variances, 1e-300), 0, 1)
    misfit = first.var() * share + noise
    misfit = np.where(covariance < 0, np.minimum(INVERSION_COST * misfit, first.var() + noise), misfit)
    return np.asarray(np.log(misfit / noise).T.reshape(-1))


def _excess(first: FloatArray, by_phase: list[FloatArray], delays: FloatArray) -> FloatArray:
    """At each delay, the mean square by which the second spread exceeds the first.

    An attack set may vary less for a real reason, such as its fixed key, but it has no reason to vary more.
    """
    usual = np.median(first)
    gains = [np.median(second) - usual for second in by_phase]
    padded = np.pad(first, len(first), constant_values=usual)
    squares = []
    for delay in delays:
        whole, phase = divmod(round(delay * PHASES), PHASES)
        excess = by_phase[phase] - gains[phase] - padded[len(first) - whole :][: len(first)]
        squares.append(np.mean(np.maximum(excess, 0) ** 2))
    return np.array(squares)
