"""CPA of plaintext XOR key. Each key bit only sets the sign with which its bit of the plaintext leaks.

A device also XORs the plaintext with other constants, whenever it overwrites an address, a counter or a zero, and
no trace tells those from the key. Nor does one tell a key from its complement. So each constant that shows is a
candidate, with either sign, and only a pair of texts makes one count as found.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from evelab.attacks.cpa.by_products import correlations
from evelab.attacks.cpa.round_key import Cpa
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows
from evelab.core.bits import BITS, VALUES

FEWEST_TRACES = 20
SHOWING_CHANCE = 0.01
"""Of noise passing for a leak of one byte's bits, at any sample."""
SLACK = 2
"""Samples by which a byte's leak may miss its usual lag."""
MOST_LAGS = 32
MOST_CANDIDATES = 4
UNEVEN_CHANCE = 0.001
"""A constant whose bits are less evenly spread than a random key's are so often is tried last."""
COMPLEMENT = 255


@dataclass(frozen=True)
class Constant:
    """What the plaintext seems to be XORed with at one step of the device."""

    samples: IndexArray
    """(parts,)"""
    z: FloatArray
    """(parts, bits): positive where the bit of the constant is 0."""

    @property
    def bits(self) -> Array:
        return self.z < 0

    @property
    def strength(self) -> float:
        return float(np.log1p(np.square(np.abs(self.z).sum(axis=1))).sum())

    @property
    def is_blank(self) -> bool:
        """Whether most bytes are within one bit of 00 or ff, so that this is the plaintext's own leak."""
        weights = self.bits.sum(axis=1)
        return bool(np.mean((weights <= 1) | (weights >= 7)) > 0.5)

    @property
    def looks_random(self) -> bool:
        counts = self.bits.sum(axis=0)
        unevenness = np.square(2 * counts - len(self.z)).sum() / len(self.z)
        return bool(scipy.special.chdtrc(len(counts), unevenness) > UNEVEN_CHANCE)

    def scores(self) -> FloatArray:
        """(parts, guesses) log-likelihoods, if the bits of a byte leak equally."""
        signs = 1.0 - 2 * BITS
        return np.asarray(np.abs(self.z).mean(axis=1, keepdims=True) * (self.z @ signs.T))

    def complement(self) -> "Constant":
        return replace(self, z=-self.z)


def candidates(traces: Rows, plaintext: ByteArray, parts: Sequence[int]) -> list[Constant]:
    """The likeliest first, and each with the sign that the plaintext's own leak has."""
    if len(traces) < FEWEST_TRACES:
        return []
    z = _bit_scores(traces, plaintext[:, parts])
    energy = np.square(z).sum(axis=1)
    threshold = 8 * scipy.special.fdtri(8, len(traces) - 9, 1 - SHOWING_CHANCE / traces.shape[1])
    if np.mean(energy.max(axis=1) > threshold) < 0.5:
        return []
    fits = np.square(np.abs(z).sum(axis=1)) / 8
    places = [*_at_common_lags(fits, np.log(np.maximum(2 * energy / threshold, 1))), _best_not_blank(z, fits)]
    constants = [Constant(samples, z[np.arange(len(z)), :, samples]) for samples in places]
    constants = [one for one in constants if np.median(np.square(one.z).sum(axis=1)) > threshold / 2]
    # Addresses and counters are small numbers too.
    plain = [one for one in constants if one.is_blank] or [one for one in constants if not one.looks_random]
    if plain and max(plain, key=lambda one: one.strength).bits.mean() > 0.5:
        constants = [one.complement() for one in constants]
    # The last is pieced together from any steps, so it comes after those that line up.
    lined_up = sorted(constants, key=lambda one: (not one.looks_random, one.samples is places[-1], -one.strength))
    distinct = {one.bits.tobytes(): None for one in lined_up if not one.is_blank}
    return [next(one for one in lined_up if one.bits.tobytes() == bits) for bits in distinct][:MOST_CANDIDATES]


def with_best_constant(swept: Cpa, constants: Sequence[Constant], completed: Callable[[Cpa], Cpa]) -> Cpa:
    """The constant that a pair of texts confirms, or else the likeliest, whose bytes tie with their complements.

    Args:
        swept: the plain CPA of the same target, for its curves.
        completed: gives a result its key.
    """
    signed = (one for constant in constants for one in (constant, constant.complement()))
    first = None
    for constant in signed:
        result = completed(_guessing(swept, constant))
        if result.confirmed:
            return result
        first = first or result
        if result.confirmed is None:
            break
    assert first is not None
    classes = np.minimum(VALUES, VALUES ^ COMPLEMENT).astype(np.intp)
    return replace(first, bytes=[replace(part, classes=classes) for part in first.bytes])


def _guessing(swept: Cpa, constant: Constant) -> Cpa:
    parts = [
        replace(part, best_guess=int(scores.argmax()), found=False, p_value=1.0, sample=int(sample), scores=scores)
        for part, scores, sample in zip(swept.bytes, constant.scores(), constant.samples, strict=True)
    ]
    return replace(swept, bytes=parts)


def _bit_scores(traces: Rows, texts: ByteArray) -> FloatArray:
    """(parts, bits, samples): Student's t of each bit, in a regression of each sample on a byte's bits."""
    bits = BITS[texts].transpose(1, 2, 0).astype(float)
    with_samples = correlations(bits.reshape(-1, len(traces)), traces).reshape(*bits.shape[:2], -1)
    inverses = np.linalg.pinv([correlations(part, part.T) for part in bits], 1e-4, hermitian=True)
    slopes = inverses @ with_samples
    left = np.maximum(1 - (slopes * with_samples).sum(axis=1, keepdims=True), 1e-4) / (len(traces) - 9)
    return np.asarray(slopes / np.sqrt(left * np.maximum(np.diagonal(inverses, axis1=1, axis2=2), 1)[..., None]))


def _at_common_lags(fits: FloatArray, profiles: FloatArray) -> Iterator[IndexArray]:
    """A device treats its bytes alike, so each one's leaks come at the same lags from wherever it starts.

    Args:
        fits: (parts, samples): how well the best constant fits.
        profiles: the same shape: how much of a byte leaks.
    """
    parts, samples = fits.shape
    spectra = scipy.fft.rfft(profiles, 2 * samples)
    likeness = scipy.fft.irfft(spectra * spectra[profiles.sum(axis=1).argmax()].conj())
    starts = (likeness.argmax(axis=1) + samples) % (2 * samples) - samples
    places = np.clip(np.arange(samples) + starts[:, None], 0, samples - 1)
    together = np.take_along_axis(profiles, places, axis=1).sum(axis=0)
    peaks = np.flatnonzero((together > 0) & (together == scipy.ndimage.maximum_filter1d(together, 2 * SLACK + 1)))
    for lag in peaks[np.argsort(-together[peaks])][:MOST_LAGS]:
        near = np.clip(places[:, lag, None] + np.arange(-SLACK, SLACK + 1), 0, samples - 1)
        yield near[np.arange(parts), np.take_along_axis(fits, near, axis=1).argmax(axis=1)]


def _best_not_blank(z: FloatArray, fits: FloatArray) -> IndexArray:
    """For bytes that do not line up: each one's best sample at which its bits do not all leak with one sign."""
    is_blank = np.abs(np.sign(z).sum(axis=1)) == z.shape[1]
    return np.asarray(np.where(is_blank, 0, fits).argmax(axis=1))
