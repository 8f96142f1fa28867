"""A hypothesis with the feature, or product of features, on which it did best."""

from dataclasses import dataclass

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import Array, FloatArray, IndexArray, centred, evenly_spaced
from evelab.core.bits import SIGNS
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.tails import chi_square_as_z
from evelab.preparation.design import Repeats
from evelab.search.features import Features
from evelab.search.hypotheses import ANY_FUNCTION, ANY_WEIGHTS, Hypothesis, LeakageModel
from evelab.search.scan import between_classes

FEWEST_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Hit:
    hypothesis: Hypothesis
    features: Features
    columns: tuple[int, ...]
    z: float
    """The magnitude of the correlation, in standard errors."""
    repeats: Repeats | None = None
    """Where the features hold every trace: how to average them over each input."""

    @property
    def candidate(self) -> Candidate:
        return self.hypothesis.candidate

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return self.features.ranges(self.columns)

    def observed(self) -> FloatArray:
        """(inputs,) the centred feature."""
        product = self.features.product(self.columns)
        return centred(product if self.repeats is None else self.repeats.averaged(product))

    def observed_once(self) -> FloatArray:
        """The same from one trace of each input, which is what an attacker's count refers to."""
        if self.repeats is not None:
            return centred(self.features.product(self.columns)[self.repeats.firsts])
        return centred((self.features.of_firsts or self.features).product(self.columns))


def z_scores(predicted: FloatArray, observed: FloatArray) -> FloatArray:
    """The correlation of each row of `predicted` with `observed`, both centred, times the root of their length."""
    norms = np.sqrt(np.vecdot(predicted, predicted).astype(float) * float(observed @ observed) / len(observed))
    return np.asarray(np.vecdot(predicted, observed) / np.maximum(norms, 1e-30))


def ample_rows(traces: int, z: float, ample_z: float) -> IndexArray:
    """Evenly spaced rows, about as many as bring a z-score down to an ample one. Sizes are few, and so are shared."""
    needed = traces * (ample_z / max(z, 1)) ** 2
    size = FEWEST_ROWS
    while size < needed:
        size *= 2
    return evenly_spaced(traces, size)


def class_means(labels: Array, observed: FloatArray) -> FloatArray:
    """For each trace, the mean of those with its label."""
    return np.asarray((np.bincount(labels, observed) / np.maximum(np.bincount(labels), 1))[labels])


def fitted_levels(leakage: LeakageModel, predicted: Array, observed: FloatArray) -> FloatArray:
    """For each trace, what the model makes of its prediction, up to a factor. It is centred."""
    if leakage is ANY_FUNCTION:
        return centred(class_means(predicted, observed))
    if leakage is ANY_WEIGHTS:
        return centred(observed - Nuisances(SIGNS[predicted].T).removed_from(observed))
    return centred(predicted)


def classes_z(labels: Array, observed: FloatArray) -> float:
    """How clearly the class means of a standardised feature differ."""
    counts = np.bincount(labels)
    freedom = int(np.count_nonzero(counts)) - 1
    energy = between_classes(counts, np.bincount(labels, observed))
    return max(float(chi_square_as_z(energy, freedom)), 0) if freedom else 0.0
