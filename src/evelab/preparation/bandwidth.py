"""Undoing a second device's other bandwidth, by the spectrum of what varies between traces."""

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, evenly_spaced

BANDS = 24
SHORTEST_TRACE = 2 * BANDS
MOST_VALUES = 1 << 20
LOUDNESS_WIDTH = 3
SMALLEST_CHANGE = 1.3
"""Between the bands' amplitudes. A fixed key changes them less, and so little does a model no harm."""
MOST_GAIN = 4
"""Beyond that, a band holds mostly rounding errors."""


def power_spectrum(traces: Array, mean: FloatArray | float = 0.0) -> FloatArray | None:
    """The mean power about that mean, in each of `BANDS` equal bands."""
    if traces.shape[1] < SHORTEST_TRACE:
        return None
    few = traces[evenly_spaced(len(traces), max(MOST_VALUES // traces.shape[1], 16))] - mean
    # Loud stretches are muted, since a fixed key silences some of them in one set only.
    loudness = scipy.ndimage.gaussian_filter1d(np.square(few, dtype=float).mean(axis=0), LOUDNESS_WIDTH)
    usual = np.median(loudness)
    if not usual:
        return None
    muted = few * (usual / np.maximum(loudness, usual)) ** 2
    # The cosine transform adds no step where a trace's ends differ.
    power = np.square(scipy.fft.dct(muted, norm="ortho")).mean(axis=0)
    return np.array([band.mean() for band in np.array_split(power, BANDS)])


def equaliser(wanted: FloatArray | None, centred: FloatArray, chance: float) -> FloatArray | None:
    """For each band, the factor that gives these traces the wanted spectrum. None where they have its shape.

    Args:
        chance: the relative error of a deviation.
    """
    present = power_spectrum(centred)
    if wanted is None or present is None or min(wanted.min(), present.min()) <= 0:
        return None
    factors = np.sqrt(wanted / present)
    if factors.max() / factors.min() < SMALLEST_CHANGE + 4 * chance:
        return None
    usual = np.median(factors)
    return np.asarray(np.clip(factors, usual / MOST_GAIN, usual * MOST_GAIN))


def equalised(centred: FloatArray, factors: FloatArray) -> FloatArray:
    """No phase changes, so no leak moves."""
    samples = centred.shape[1]
    middles = [band.mean() for band in np.array_split(np.arange(samples), BANDS)]
    response = np.interp(np.arange(samples), middles, factors)
    return np.asarray(scipy.fft.idct(scipy.fft.dct(centred) * response))
