"""Learning pairs of shares from the secret alone: start, grow the subspace, relax the prior, and repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, spans
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress
from evelab.core.whitening import whitener
from evelab.models.blind.hidden_pair import HiddenPair, Prior
from evelab.models.blind.spectral import BitCovariances
from evelab.models.templates.component import Component
from evelab.models.templates.filters import FilterBank
from evelab.models.templates.profile import Profile
from evelab.models.templates.regression import strongest_dimensions
from evelab.models.templates.validation import Gain, Validation

MOST_FILTERS = 96
NEAR_LEVEL = 1.5e-3
FAR_LEVEL = 0.01
LADDER = (Prior(0.3, 0.0), Prior(0.3, 0.03), Prior(0.5, 0.1), Prior(1.0, 0.4))


@dataclass(frozen=True)
class _Fit:
    pair: HiddenPair
    prior: Prior
    gain: Gain


def learn_pairs(
    profile: Profile,
    secret: ByteArray,
    validation: Validation,
    most_pairs: int,
    most_dimensions: int,
    progress: Progress,
) -> Iterator[tuple[Component, Component, float]]:
    """Pairs that each add to the evidence: as fitted without the validation traces, with them, and the bits added."""
    traces = profile.traces
    rows = np.delete(np.arange(len(traces)), profile.held_out)
    standardised = np.empty((len(rows), traces.shape[1]), np.float32)
    thread_map(
        lambda part: np.copyto(standardised[part], profile.scaling.apply(traces[rows[part]])), spans(len(rows), 1024)
    )
    bank = profile.bank
    learner = _Learner(standardised, secret[rows], bank, validation, most_dimensions)
    covariances = BitCovariances(standardised, secret[rows], bank)
    known = np.zeros((traces.shape[1], 0))
    for found in range(most_pairs):
        progress("Searching for shares", 1 - 0.5**found)
        fits = (learner.fit(start) for start in covariances.starts(known, validation))
        fit = next((fit for fit in fits if fit.gain.beats(errors=1)), None)
        if fit is None:
            return
        component = learner.component(fit.pair)
        validation.evidence.accept(validation.log_likelihood(component))
        known = bank.orthonormal(np.hstack([known, component.projection]))
        yield component, learner.component(learner.refitted(fit)), fit.gain.mean


class _Learner:
    def __init__(
        self, traces: FloatArray, secret: ByteArray, bank: FilterBank, validation: Validation, dimensions: int
    ) -> None:
        self._traces = traces
        self._secret = secret
        self._bank = bank
        self._validation = validation
        self._dimensions = dimensions

    def component(self, pair: HiddenPair) -> Component:
        return strongest_dimensions(pair.component(), self._dimensions)

    def fit(self, start: HiddenPair) -> _Fit:
        best = self._scored(start, LADDER[0])
        for _ in range(6):
            before = best
            best = self._climbed(self._grown(best))
            if not best.gain.beats(before.gain, -1):
                return before
            if best.pair.basis.shape[1] <= before.pair.basis.shape[1] or best.gain.mean < 1.01 * before.gain.mean:
                break
        return best

    def refitted(self, fit: _Fit) -> HiddenPair:
        """A few more steps, on the validation traces too."""
        held = self._validation
        points = np.concatenate([self._points(fit.pair), held.traces @ fit.pair.basis.astype(np.float32)])
        points -= points.mean(axis=0)
        rotation = whitener((points.T @ points).astype(float) / len(points), 1e-6, keep_all=True)
        pair = HiddenPair(
            fit.pair.basis @ rotation, fit.pair.patterns @ rotation, rotation.T @ fit.pair.noise @ rotation
        )
        return pair.improved(
            points @ rotation.astype(np.float32), np.concatenate([self._secret, held.secret]), fit.prior, 2
        )

    def _points(self, pair: HiddenPair) -> FloatArray:
        points = self._traces @ pair.basis.astype(np.float32)
        return np.asarray(points - points.mean(axis=0))

    def _scored(self, pair: HiddenPair, prior: Prior, cycles: int = 3) -> _Fit:
        pair = pair.improved(self._points(pair), self._secret, prior, cycles)
        return _Fit(pair, prior, self._validation.gain(self.component(pair)))

    def _climbed(self, fit: _Fit) -> _Fit:
        """Let the bits differ more, for as long as that predicts better."""
        latest = fit
        for prior in LADDER[LADDER.index(fit.prior) + 1 :]:
            latest = self._scored(latest.pair, prior)
            if fit.gain.beats(latest.gain, 1):
                break
            fit = latest if latest.gain.beats(fit.gain, 0.5) else fit
        return fit

    def _grown(self, fit: _Fit) -> _Fit:
        """Add the filters that predict the expected bits better. One beside a share needs less proof."""
        pair = fit.pair
        bank = self._bank
        bits = pair.posterior(self._points(pair), self._secret).bits
        bits -= bits.mean(axis=0)
        cross = (bits.T @ self._traces).T.astype(float) / len(bits)
        covariance = (bits.T @ bits).astype(float) / len(bits)
        shares = (slice(0, 8), slice(8, 16))

        def whitened(share: slice, weights: FloatArray) -> FloatArray:
            white = whitener(weights.T @ covariance[share, share] @ weights, 1e-7)
            return np.asarray(cross[:, share] @ weights @ white)

        by_signal = [whitened(share, np.linalg.svd(pair.patterns[share])[0][:, :1]) for share in shares]
        by_bit = [whitened(share, np.eye(8)) for share in shares]
        basis = pair.basis
        nearby = [bank.near(basis @ pair.patterns[share].T) for share in shares]
        for share_cross, near in [*zip(by_signal, nearby, strict=True), *zip(by_bit, nearby, strict=True)]:
            if share_cross.size:
                level = np.where(near, NEAR_LEVEL, FAR_LEVEL / len(near))
                basis = bank.pursue(basis, share_cross, level, MOST_FILTERS - basis.shape[1])
        return self._scored(pair.extended(basis, pair.basis.T @ bank.covariance @ basis), fit.prior)
