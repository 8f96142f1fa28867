"""Noticing that the traces follow the texts of other rows."""

from collections.abc import Sequence

import numpy as np
import scipy

from evelab.core.arrays import Array, centred
from evelab.evidence.tails import z_at
from evelab.search.features import Features

WORK = 20_000_000
"""Values to transform; it decides how many features are looked at."""
FEWEST_FEATURES = 12
FALSE_ALARM = 1e-5
MOST_AUTOCORRELATION = 5


def strongest_lag(features: Features, predictions: Sequence[Array]) -> int | None:
    """By how many rows the traces come later than some prediction that they depend on, if they clearly do.

    Args:
        predictions: each (traces,)
    """
    traces = len(features.values)
    tests = max(len(predictions) * traces, 1)
    count = max(WORK // tests, FEWEST_FEATURES)
    relative = features.deviation / np.sqrt(features.stops - features.starts)
    observed = centred(features.values.take(np.argsort(-relative)[:count], axis=1).T)
    observed /= np.maximum(observed.std(axis=1, keepdims=True), 1e-9)
    size = scipy.fft.next_fast_len(traces, real=True)
    spectra = scipy.fft.rfft(observed, size)
    threshold = z_at(FALSE_ALARM / (tests * len(observed)))
    best = 1.0
    best_lag = None
    for predicted in map(centred, predictions):
        if not predicted.any():
            continue
        spectrum = scipy.fft.rfft(predicted / np.linalg.norm(predicted), size)
        z = np.abs(scipy.fft.irfft(spectra * spectrum.conj(), size))
        # Inputs that repeat or come in order match themselves at other rows, and spread the scores.
        z /= np.maximum(np.sqrt(np.vecdot(z, z) / size), 1)[:, None]
        peaks = z.max(axis=0) / threshold
        peaks[np.abs(scipy.fft.irfft(np.abs(spectrum) ** 2, size)) * traces**0.5 > MOST_AUTOCORRELATION] = 0
        if peaks.max() > best:
            best = float(peaks.max())
            best_lag = (int(peaks.argmax()) + size // 2) % size - size // 2
    return best_lag
