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
    is_uniform,
    regress,
    strongest_dimensions,
    supported_sizes,
    whitened_cross,
)
from evelab.models.templates.validation import Gain, best_of, tempered

AMPLE_EVIDENCE = 15
"""Traces × explained variance, for each sample that is fitted. With so much, sparse filters gain nothing."""


@dataclass(frozen=True)
class LabelledFit:
    trained: Component
    """Without the validation traces."""
    final: Component
    gain: Gain


def fit_labelled(profile: Profile, labels: ByteArray, most_dimensions: int) -> LabelledFit:
    """Choose the filters, the rung and the sharpness on validation traces, and then refit on all.

    Args:
        labels: (traces, 1), or (traces, 2) for values that leak at the same time.
    """
    (training, whole), held = profile.moments(labels), labels[profile.held_out]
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
    def gain(basis: int, size: int, sharpness: float = 1) -> Gain:
        return _gain(trained(basis, size).sharpened(sharpness), profile.validation, held, training.margins())

    sizes = [size for size in RUNGS.values() if size == 1 or training.traces >= 4 * size * labels.shape[1]]
    usual = sizes[min(1, len(sizes) - 1)]
    basis = best_of(range(len(bases)), lambda option: gain(option, usual), errors=0.5)
    size = best_of([usual, *_worth_trying(within(basis), sizes)], lambda option: gain(basis, option), errors=0.5)
    sharpness, best = tempered(lambda factor: gain(basis, size, factor), gain(basis, size))
    final = fitted(whole.within(bases[basis]), basis, size)
    return LabelledFit(trained(basis, size).sharpened(sharpness), final.sharpened(sharpness), best)


def _gain(component: Component, traces: FloatArray, labels: ByteArray, counts: FloatArray) -> Gain:
    """How much likelier each trace is given its labels than given none, if the tables' spread were Gaussian.

    Unlike the labels' own probability, this needs no sum over their values.
    """
    weights, points = counts / counts.sum(axis=1, keepdims=True), traces @ component.projection.astype(np.float32)
    spread = np.eye(points.shape[1]) + sum(
        table.T @ (table * weight[:, None]) for table, weight in zip(component.tables, weights, strict=True)
    )
    noise = points - sum(table[values] for table, values in zip(component.tables, labels.T, strict=True))
    nats = np.vecdot(points @ np.linalg.inv(spread), points) - np.vecdot(noise, noise) + np.linalg.slogdet(spread)[1]
    return Gain(np.clip(nats / (2 * np.log(2)), -40, None))


def _worth_trying(moments: ShareMoments, sizes: list[int]) -> Iterator[int]:
    """The weight, and the rungs past the bits whose further features explain more of some filter than chance."""
    yield sizes[0]
    energy = np.square(FEATURES.T @ moments.sums) / moments.traces
    uneven = not all(map(is_uniform, moments.margins()))
    unexplained = np.maximum(1 - energy[:, : RUNGS["bits"]].sum(axis=(0, 1)) / moments.traces, 1e-3)
    for size in sizes[2:]:
        further, freedom = energy[:, RUNGS["bits"] : size].sum(axis=1), size - RUNGS["bits"]
        chances = special.chdtrc(freedom, further / unexplained).min() * further.size
        together = special.chdtrc(freedom * further.shape[1], further.sum(axis=1).max())
        if uneven or min(chances, together) < 1e-3:
            yield size


def _bases(bank: FilterBank, moments: ShareMoments) -> Iterator[FloatArray]:
    """Orthonormal filters: a few, some more, all of them, and those matched to the weight."""
    samples, weight = len(bank.covariance), np.concatenate(FEATURES[:, :1].T @ moments.sums).T
    if np.square(weight).max(axis=0).min() / moments.traces < AMPLE_EVIDENCE * samples or moments.traces < 20 * samples:
        yield from _sparse_bases(bank, moments)
        yield bank.orthonormal(bank.matched(weight) + 1e-9)
    if moments.traces > 2 * samples:
        yield bank.principal_axes()


def _sparse_bases(bank: FilterBank, moments: ShareMoments) -> Iterator[FloatArray]:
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


def with_prior(component: Component, counts: FloatArray) -> Component:
    """Where the first table's values are not uniform, one more dimension, in which u is 0, carries their log-prior."""
    if is_uniform(counts):
        return component
    prior = np.zeros((len(component.tables), 256))
    prior[0] = np.sqrt(-2 * np.log((counts + 0.01) / (counts.max() + 0.01)))
    return Component(np.pad(component.projection, ((0, 0), (0, 1))), np.dstack([component.tables, prior]))
