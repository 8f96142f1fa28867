"""Fitting components whose values are known: the secret itself, and pairs of a mask and a masked value."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from evelab.core.arrays import FloatArray
from evelab.models.gaussian.filters import FilterBank
from evelab.models.gaussian.profile import Profile, supported_sizes
from evelab.models.gaussian.regression import (
    FEATURES,
    RUNGS,
    ShareMoments,
    regress,
    strongest_dimensions,
    whitened_cross,
)
from evelab.models.gaussian.validation import Gain, best_of
from evelab.models.masking.component import Component

DIMENSIONS = (2, 4, 10, 16)


def fit_labelled(profile: Profile, columns: list[int], most_dimensions: int) -> Component | None:
    """Choose the filters, the rung, the dimension and the sharpness on validation traces, then refit on all."""
    training, validation = profile.training_moments(columns), profile.validation
    bases, widest = list(_bases(profile.bank, training)), min(most_dimensions, DIMENSIONS[-1])

    def fitted(moments: ShareMoments, basis: int, size: int) -> Component:
        within = strongest_dimensions(regress(moments.within(bases[basis]), size), widest)
        return replace(within, projection=bases[basis] @ within.projection)

    @cache
    def trained(basis: int, size: int) -> Component:
        return fitted(training, basis, size)

    def cut(component: Component, dimensions: int) -> Component:
        return _with_mask_prior(strongest_dimensions(component, dimensions), training)

    @cache
    def gain(basis: int, size: int, dimensions: int = 0) -> Gain:
        if dimensions >= trained(basis, size).tables.shape[2]:
            return gain(basis, size)
        return validation.gain(cut(trained(basis, size), dimensions or widest))

    sizes = [size for size in RUNGS.values() if size == 1 or training.traces >= 4 * size * len(columns)]
    usual = sizes[min(1, len(sizes) - 1)]
    basis = best_of(range(len(bases)), lambda option: gain(option, usual), errors=0.5)
    size = best_of([usual, *sizes], lambda option: gain(basis, option), errors=0.5)
    # Up to ten dimensions fit the published layout, so more must earn their place.
    options = sorted({min(count, widest) for count in DIMENSIONS}, key=lambda count: (count > 10, -count))
    dimensions = best_of(options, lambda option: gain(basis, size, option), errors=1)
    chosen = cut(trained(basis, size), dimensions)
    sharpness, added = validation.sharpness(chosen, gain(basis, size, dimensions))
    if not added.beats(errors=-1):
        return None
    validation.accept(chosen.sharpened(sharpness))
    return cut(fitted(profile.moments(columns), basis, size), dimensions).sharpened(sharpness)


def _bases(bank: FilterBank, moments: ShareMoments) -> Iterator[FloatArray]:
    """Few filters, more filters, and then matched filters over all samples."""
    crosses = [
        cross
        for size in supported_sizes(moments.traces)
        for sums, counts in zip(moments.sums, moments.margins(), strict=True)
        if (cross := whitened_cross(sums, counts, size)).size
    ]
    basis, most = np.zeros((len(bank.covariance), 0)), int(np.clip(moments.traces // 20, 1, 40))
    for level in (0.1 / bank.filters.shape[1], 3e-3):
        size = basis.shape[1]
        for cross in crosses:
            basis = bank.pursue(basis, cross, level if cross.shape[1] <= 8 else level**2, most)
        if basis.shape[1] > size:
            yield basis
    if moments.traces > 2 * len(bank.covariance):
        yield bank.orthonormal(bank.regularised_whitener())
    yield bank.orthonormal(bank.matched(np.concatenate(FEATURES[:, :1].T @ moments.sums).T) + 1e-9)


def _with_mask_prior(component: Component, moments: ShareMoments) -> Component:
    """Where masks are not uniform, one more dimension, in which u is 0, carries their log-prior."""
    counts = moments.margins()[0]
    if (
        len(component.tables) == 1
        or special.chdtrc(255, np.square(counts - counts.mean()).sum() / counts.mean()) > 1e-6
    ):
        return component
    prior = np.sqrt(-2 * np.log((counts + 0.01) / (counts.max() + 0.01)))
    tables = np.dstack([component.tables, np.array([prior, np.zeros(256)])])
    return Component(np.pad(component.projection, ((0, 0), (0, 1))), tables)
