"""Fitting the likelihood of values that are known while profiling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from evelab.core.arrays import ByteArray, FloatArray
from evelab.models.templates.component import Component
from evelab.models.templates.filters import FilterBank
from evelab.models.templates.profile import Profile
from evelab.models.templates.regression import (
    FEATURES,
    RUNGS,
    ShareMoments,
    feature_whitener,
    regress,
    strongest_dimensions,
)
from evelab.models.templates.validation import Gain, best_of
from evelab.statistics.uniformity import is_uniform

AMPLE_EVIDENCE = 15
"""Traces × explained variance, for each sample that is fitted. With so much, sparse filters gain nothing."""
FALSE_FILTER = 0.1
"""The chance that some filter which predicts nothing is taken."""
MOST_FILTERS = 40


@dataclass(frozen=True)
class LabelledFit:
    trained: Component
    """Without the validation traces."""
    final: Component
    gain: Gain


def fit_labelled(profile: Profile, labels: ByteArray, most_dimensions: int) -> LabelledFit:
    """Choose the filters and the rung on validation traces, and then refit on all.

    Args:
        labels: (traces, 1), or (traces, 2) for values that leak at the same time.
    """
    training, whole = profile.moments(labels)
    held = labels[profile.held_out]
    bases = list(_bases(profile.bank, training))

    @cache
    def within(basis: int) -> ShareMoments:
        return training.within(bases[basis])

    def fitted(moments: ShareMoments, basis: int, size: int) -> Component:
        component = strongest_dimensions(regress(moments, size), most_dimensions)
        return replace(component, projection=bases[basis] @ component.projection)

    @cache
    def trained(basis: int, size: int) -> Component:
        return fitted(within(basis), basis, size)

    @cache
    def gain(basis: int, size: int) -> Gain:
        return _gain(trained(basis, size), profile.validation, held, training.margins())

    basis = best_of(range(len(bases)), lambda option: gain(option, RUNGS["bits"]), errors=0.5)
    sizes = [RUNGS["bits"], RUNGS["weight"], *_higher_rungs(within(basis))]
    size = best_of(sizes, lambda option: gain(basis, option), errors=0.5)
    return LabelledFit(trained(basis, size), fitted(whole.within(bases[basis]), basis, size), gain(basis, size))


def _gain(component: Component, traces: FloatArray, labels: ByteArray, counts: FloatArray) -> Gain:
    """How much likelier each trace is given its labels than given none, if the tables' spread were Gaussian.

    Unlike the labels' own probability, this needs no sum over their values.
    """
    weights = counts / counts.sum(axis=1, keepdims=True)
    points = traces @ component.projection.astype(np.float32)
    spread = np.eye(points.shape[1]) + sum(
        table.T @ (table * weight[:, None]) for table, weight in zip(component.tables, weights, strict=True)
    )
    noise = points - sum(table[values] for table, values in zip(component.tables, labels.T, strict=True))
    nats = np.vecdot(points @ np.linalg.inv(spread), points) - np.vecdot(noise, noise) + np.linalg.slogdet(spread)[1]
    return Gain(nats / (2 * np.log(2)))


def _higher_rungs(moments: ShareMoments) -> Iterator[int]:
    """Those past the bits whose further features explain more of some filter than chance. Their fit is dear."""
    bits = RUNGS["bits"]
    energy = np.square(FEATURES.T @ moments.sums) / moments.traces
    unexplained = np.maximum(1 - energy[:, :bits].sum(axis=(0, 1)) / moments.traces, 1e-3)
    for size in (RUNGS["pairs"], RUNGS["values"]):
        further = energy[:, bits:size].sum(axis=1) / unexplained
        if special.chdtrc(size - bits, further.max()) * further.size < 1e-3:
            yield size


def _bases(bank: FilterBank, moments: ShareMoments) -> list[FloatArray]:
    """Orthonormal filters: those that show the values, and all of them."""
    bases = [bank.principal_axes()]
    weight = np.concatenate(FEATURES[:, :1].T @ moments.sums)
    if np.square(weight).max(axis=1).min() / moments.traces < AMPLE_EVIDENCE * len(bank.covariance):
        sparse = _sparse_basis(bank, moments)
        if sparse.size:
            bases.insert(0, sparse)
    return bases


def _sparse_basis(bank: FilterBank, moments: ShareMoments) -> FloatArray:
    basis = np.zeros((len(bank.covariance), 0))
    for size in (RUNGS["weight"], RUNGS["bits"], RUNGS["values"]):
        for sums, counts in zip(moments.sums, moments.margins(), strict=True):
            cross = sums.T @ feature_whitener(counts, size) / moments.traces
            if cross.size and size < moments.traces:
                basis = bank.pursue(basis, cross, FALSE_FILTER / bank.filters.shape[1], MOST_FILTERS)
    return basis


def with_prior(component: Component, counts: FloatArray) -> Component:
    """Where the first table's values are not uniform, one more dimension, in which u is 0, carries their log-prior."""
    if is_uniform(counts):
        return component
    prior = np.zeros((len(component.tables), 256))
    prior[0] = np.sqrt(-2 * np.log((counts + 0.01) / (counts.max() + 0.01)))
    return Component(np.pad(component.projection, ((0, 0), (0, 1))), np.dstack([component.tables, prior]))
