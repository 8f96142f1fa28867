"""One template for all bytes, where they leak the same function at once or in a loop.

A byte's class means are held as their Walsh transform, in units of its noise. The bytes' mean has a sixteenth of one
byte's noise, which is what lets each sample have any function of the value.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, IndexArray
from evelab.core.bits import HADAMARD, HAMMING_WEIGHT
from evelab.models.templates.component import Component
from evelab.models.templates.regression import ShareMoments

CLEAR_Z = 4
SPREADS = np.array([0, *4.0 ** np.arange(-1, 7)], np.float32)
"""The variances that a coefficient may have been drawn with, in units of its noise."""
EM_STEPS = 20
KEPT_ENERGY = 0.995
LEAST_NOISE = 0.01
"""Of the variance in any direction."""


def spectrum_of(sums: FloatArray, traces: float) -> FloatArray:
    """From the (256, samples) class sums of standardised traces, whose classes are equally likely."""
    return np.asarray((HADAMARD / traces**0.5).astype(np.float32) @ sums.astype(np.float32, copy=False))


def agreement(spectra: FloatArray) -> FloatArray:
    """(samples,): how far (bytes, 256, samples) spectra agree, in standard errors. One loud byte adds nothing."""
    own = np.einsum("bws,bws->bs", spectra, spectra)
    products = np.square(spectra.sum(axis=0)).sum(axis=0) - own.sum(axis=0)
    variance = 2 * (np.square(own.sum(axis=0)) - np.square(own).sum(axis=0)) / spectra.shape[1]
    return np.asarray(products / np.sqrt(np.maximum(variance, 1e-9)))


def loop_shifts(spectra: FloatArray, *, hides_text: bool) -> IndexArray | None:
    """How many samples after the first each byte leaks as the loudest does; None unless most clearly do.

    Args:
        hides_text: whether single bits are left out, since under one key they may be the text's.
    """
    spectra = spectra[:, hides_text < HAMMING_WEIGHT]
    samples = spectra.shape[2]
    energies = np.einsum("bws,bws->bs", spectra, spectra) / spectra.shape[1]
    loudest = int(energies.max(axis=1).argmax())
    is_loud = energies[loudest] > 1 + CLEAR_Z * (2 / spectra.shape[1]) ** 0.5
    if not is_loud.any():
        return None
    pattern = spectra[loudest] * np.where(is_loud, 1 - 1 / np.maximum(energies[loudest], 1), 0)
    size = scipy.fft.next_fast_len(2 * samples, real=True)
    wanted = scipy.fft.rfft(pattern / np.linalg.norm(pattern), size).conj()
    matches = np.array([scipy.fft.irfft((scipy.fft.rfft(one, size) * wanted).sum(axis=0), size) for one in spectra])
    if np.median(matches.max(axis=1)) < 1 + (2 * np.log(size)) ** 0.5:
        return None
    shifts = (matches.argmax(axis=1) + samples) % size - samples
    return np.asarray(shifts - shifts.min()) if 0 < np.ptp(shifts) < samples else None


def pooled_component(moments: Sequence[ShareMoments], texts: Sequence[ShareMoments] = ()) -> Component | None:
    """From each byte's moments at its own samples. None if the bytes share nothing.

    Args:
        texts: under one key, the same by the text's byte, whose own leak must not be learned.
    """
    variances, axes = np.linalg.eigh(np.mean([one.covariance for one in moments], axis=0))
    # Each whitened sample stays near its own, so that a gate's function stays in few of them.
    whitening = axes / np.sqrt(variances + variances.mean() / moments[0].traces) @ axes.T

    def whitened(by_byte: Sequence[ShareMoments]) -> FloatArray:
        return np.array([spectrum_of(one.sums[0] @ whitening, one.traces) for one in by_byte])

    spectra = whitened(moments)
    pooled = spectra.sum(axis=0) / len(spectra) ** 0.5
    is_shared = _is_shared(spectra, whitened(texts) if texts else None)
    coefficients = _shrunk(pooled * is_shared) / (len(spectra) * moments[0].traces) ** 0.5
    _, sizes, directions = np.linalg.svd(coefficients, full_matrices=False)
    if not sizes.any():
        return None
    count = int(np.searchsorted(np.cumsum(sizes**2), KEPT_ENERGY * np.sum(sizes**2))) + 1
    # The value's own part of the variance is no noise.
    kept = directions[:count].T / np.sqrt(np.maximum(1 - sizes[:count] ** 2, LEAST_NOISE))
    return Component(whitening @ kept, (HADAMARD @ coefficients @ kept)[None])


def _is_shared(spectra: FloatArray, of_texts: FloatArray | None) -> Array:
    """False where a loud coefficient is that of a few bytes only, or lines up as well by the text."""
    mean = spectra.mean(axis=0)
    is_loud = np.square(spectra).mean(axis=0) > 1 + CLEAR_Z * (2 / len(spectra)) ** 0.5
    is_clear = len(spectra) * mean**2 > CLEAR_Z**2 * spectra.var(axis=0, ddof=1)
    if of_texts is None:
        return np.asarray(is_clear | ~is_loud)
    by_text = np.abs(of_texts.mean(axis=0))
    is_the_texts = (by_text * len(spectra) ** 0.5 > CLEAR_Z) & (1.1 * by_text > np.abs(mean))
    return np.asarray((is_clear | ~is_loud) & ~is_the_texts)


def _shrunk(coefficients: FloatArray) -> FloatArray:
    """Posterior means of (256, samples) coefficients with unit noise, under a mixture that is fitted to each sample.

    A gate has a few large coefficients, and an S-box's bit many small ones.
    """
    logs = -0.5 * (np.square(coefficients.T)[..., None] / (1 + SPREADS) + np.log1p(SPREADS))
    likelihoods = np.exp(np.maximum(logs - logs.max(axis=2, keepdims=True), -30))
    weights = np.full((len(likelihoods), len(SPREADS), 1), 1 / len(SPREADS), np.float32)
    for _ in range(EM_STEPS):
        weights *= likelihoods.swapaxes(1, 2) @ (1 / (likelihoods @ weights)) / len(coefficients)
        weights += np.float32(1e-12)
    kept = likelihoods @ (weights * (SPREADS / (1 + SPREADS))[:, None]) / (likelihoods @ weights)
    return np.asarray(coefficients * kept[..., 0].T)
