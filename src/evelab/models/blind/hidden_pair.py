"""EM for one pair of shares whose mask is hidden, within a small subspace of the traces."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, spans
from evelab.core.bits import SIGNS
from evelab.core.parallel import thread_count, thread_map
from evelab.models.blind.posterior_kernel import mask_posterior
from evelab.models.templates.component import Component
from evelab.models.templates.regression import noise_whitener

_SIGNS = SIGNS.astype(np.float32)
_SIGN_PAIRS = np.einsum("va,vb->vab", _SIGNS, _SIGNS).reshape(256, 64)
_FLIPS = np.array([np.ones_like(_SIGNS), -_SIGNS])
_FLIP_PAIRS = np.einsum("isa,jsb->ijsab", _FLIPS, _FLIPS).reshape(4, 256, 64)
"""For each two shares and each secret: what the product of two of their bits is, over that of the mask's bits."""


class Prior(NamedTuple):
    """How far a share's bits may differ, as deviations relative to the leak of a mean bit."""

    weights: float
    """In strength, along the direction in which the share leaks."""
    shapes: float
    """In every other direction."""


class Posterior(NamedTuple):
    bits: FloatArray
    """(traces, 16): the expected signs of the bits of the mask and of the masked value."""
    second_moment: FloatArray
    """(16, 16) of those signs."""


@dataclass(frozen=True)
class HiddenPair:
    """points = [σ(r), σ(r ^ s)] @ patterns + noise, for points of zero mean and unit covariance."""

    basis: FloatArray
    """(samples, dimensions): the filters that turn a standardised trace into a point."""
    patterns: FloatArray
    """(16, dimensions)"""
    noise: FloatArray
    """(dimensions, dimensions) covariance."""

    def component(self) -> Component:
        whitener = noise_whitener(self.noise)
        return Component(self.basis @ whitener, SIGNS @ (self.patterns @ whitener).reshape(2, 8, -1))

    def extended(self, basis: FloatArray, overlap: FloatArray) -> Self:
        """The same model in another basis, given overlap[old, new], the covariance of the two sets of points."""
        noise = np.eye(basis.shape[1]) - overlap.T @ (np.eye(len(overlap)) - self.noise) @ overlap
        return replace(self, basis=basis, patterns=self.patterns @ overlap, noise=noise)

    def posterior(self, points: FloatArray, secret: ByteArray) -> Posterior:
        whitener = noise_whitener(self.noise)
        white = self.patterns @ whitener
        # Both shares' signs are those of r times a sign that s fixes, so every moment is one of pairs of r's bits.
        weights = (0.5 * white @ white.T).astype(np.float32).reshape(2, 8, 2, 8).transpose(0, 2, 1, 3).reshape(4, 1, 64)
        energy = ((_FLIP_PAIRS * weights).sum(axis=0) @ _SIGN_PAIRS.T).ravel()
        filters = (whitener @ white.T).astype(np.float32)
        bits = np.empty((len(points), 16), np.float32)

        def fill(rows: slice) -> FloatArray:
            # σ(r ^ s) = −σ(r)·σ(s), so both shares pull on the bits of r.
            pulls = points[rows] @ filters
            flips = -_SIGNS[secret[rows]]
            means = np.empty_like(flips)
            mass = mask_posterior((pulls[:, :8] + flips * pulls[:, 8:]).ravel(), secret[rows], energy, means.ravel())
            bits[rows, :8] = means
            bits[rows, 8:] = means * flips
            return mass

        mass = sum(thread_map(fill, spans(len(points), max(-(-len(points) // thread_count()), 4096))))
        moments = (_FLIP_PAIRS * (np.reshape(mass, (256, 256)) @ _SIGN_PAIRS)).sum(axis=1, dtype=float) / len(points)
        return Posterior(bits, moments.reshape(2, 2, 8, 8).transpose(0, 2, 1, 3).reshape(16, 16))

    def step(self, points: FloatArray, secret: ByteArray, prior: Prior) -> Self:
        posterior = self.posterior(points, secret)
        cross = (posterior.bits.T @ points).astype(float) / len(points)
        gram = posterior.second_moment
        patterns = np.linalg.solve(gram + 1e-6 * np.eye(16), cross)
        whitener = noise_whitener(self.noise)
        white = [_shrunk(share, prior, len(points)) for share in (patterns @ whitener).reshape(2, 8, -1)]
        patterns = np.concatenate(white) @ np.linalg.inv(whitener)
        explained = cross.T @ patterns
        noise = np.eye(points.shape[1]) - explained - explained.T + patterns.T @ gram @ patterns
        return replace(self, patterns=patterns, noise=noise)

    def improved(self, points: FloatArray, secret: ByteArray, prior: Prior, cycles: int) -> Self:
        """EM, with Varadhan and Roland's extrapolation, since most of the mask stays hidden and EM crawls."""
        pair = self
        for _ in range(cycles):
            once = pair.step(points, secret, prior)
            twice = once.step(points, secret, prior)
            change = once.patterns - pair.patterns
            bend = twice.patterns - 2 * once.patterns + pair.patterns
            stride = float(np.clip(np.linalg.norm(change) / (np.linalg.norm(bend) + 1e-12), 1, 12))
            patterns = pair.patterns + 2 * stride * change + stride**2 * bend
            noise = twice.noise + twice.patterns.T @ twice.patterns - patterns.T @ patterns
            sound = np.linalg.eigvalsh(noise)[0] > 0.5 * np.linalg.eigvalsh(twice.noise)[0]
            pair = (replace(twice, patterns=patterns, noise=noise) if sound else twice).step(points, secret, prior)
        return pair


def _shrunk(patterns: FloatArray, prior: Prior, traces: int) -> FloatArray:
    """The most probable (8, dimensions) patterns of one share, given estimates in units of the noise."""
    _, strengths, right = np.linalg.svd(patterns, full_matrices=False)
    direction = right[:1]
    along = patterns @ direction.T
    # Flipping a bit of the mask flips that bit's sign in both shares, so the mean bit has a sign for each.
    typical = np.where(along < 0, -1, 1) * np.abs(along).mean()

    def kept(deviation: float) -> float:
        precision = traces * (deviation * strengths[0]) ** 2 / 8
        return float(precision / (1 + precision))

    return np.asarray(
        (typical + kept(prior.weights) * (along - typical)) @ direction
        + kept(prior.shapes) * (patterns - along @ direction)
    )
