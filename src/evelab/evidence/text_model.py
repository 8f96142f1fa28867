"""What the texts' ordinary leaks predict of a feature, so that only the rest is put down to anything else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, centred
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.public_values import PublicValue, shape_scores

KEPT_Z = 3
"""A shape that is kept in error costs little, and one that is missed may raise a false alarm."""
SURE_Z = 4
MISSED_ENERGY = 3 * KEPT_Z**2
"""Where the texts surely leak, as when pulses overlap, a few more of their shapes may lie just under that."""
ROUNDS = 4
"""Faint shapes show only once the loud ones are out."""
ROWS_A_REGRESSOR = 4
MISFIT = 0.1
"""The part of the texts' leak, in variance, that may have no ordinary shape, as when a probe saturates."""


@dataclass(frozen=True)
class TextFit:
    predicted: FloatArray
    """(rows, features)"""
    uncertainty: FloatArray
    """The variance by which a row's true level may differ from that, if only the texts leak."""
    kept: Array
    """(features, groups): whether each of the values' `bases` was used."""


def fit_texts(values: Sequence[PublicValue], features: Array) -> TextFit:
    """Each of the (rows, features) is regressed on the shapes that it follows.

    Give one row for each distinct input, with the mean of its traces. An input that repeats then weighs no more than
    any other, and so its own level hardly sways what is predicted for it.
    """
    groups = [(value, basis) for value in values for basis in value.bases]
    sizes = np.array([basis.shape[1] for _, basis in groups], np.intp)
    residuals = centred(features.T)
    leverages = np.full(residuals.shape, 1 / len(features), np.float32)
    kept = np.zeros((len(residuals), len(groups)), bool)
    growing = np.arange(len(residuals))
    is_public = np.zeros(len(residuals), bool)
    for _ in range(ROUNDS):
        scores = shape_scores(values, np.ascontiguousarray(residuals[growing].T))
        is_public[growing] |= (scores > SURE_Z).any(axis=0)
        grown = []
        for column, z in zip(growing.tolist(), scores.T, strict=True):
            clearest = np.argsort(-z)[: np.count_nonzero(z > KEPT_Z)]
            room = len(features) / ROWS_A_REGRESSOR - sizes[kept[column]].sum()
            if len(added := clearest[np.cumsum(sizes[clearest]) <= room]):
                kept[column, added] = True
                shapes = _regressors([groups[index] for index in np.flatnonzero(kept[column])])
                residuals[column] = shapes.removed_from(residuals[column])
                leverages[column] = np.square(shapes.basis).sum(axis=0)
                grown.append(column)
        if not len(growing := np.array(grown, np.intp)):
            break
    predicted = features.T - residuals
    leverages += is_public[:, None] * MISSED_ENERGY / len(features)
    leak = np.square(centred(predicted))
    uncertainty = leverages * residuals.var(axis=1, keepdims=True) + MISFIT * (leak + leak.mean(axis=1, keepdims=True))
    return TextFit(predicted.T, uncertainty.T, kept)


def predicted_from(rows: IndexArray, values: Sequence[PublicValue], features: Array) -> FloatArray:
    """The same prediction for all (rows, features), learned from some of the rows."""
    known = [value.of_rows(rows) for value in values]
    groups = [(value, basis) for value, part in zip(values, known, strict=True) for basis in part.bases]
    predicted = np.zeros(features.shape, np.float32)
    for column, kept in enumerate(fit_texts(known, features[rows]).kept):
        if kept.any():
            shapes = _regressors([groups[index] for index in np.flatnonzero(kept)]).basis.T
            predicted[:, column] = shapes @ np.linalg.lstsq(shapes[rows], features[rows, column])[0]
    return predicted


def _regressors(groups: Sequence[tuple[PublicValue, FloatArray]]) -> Nuisances:
    return Nuisances(*(basis.T[:, value.labels] * len(value.labels) ** 0.5 for value, basis in groups))
