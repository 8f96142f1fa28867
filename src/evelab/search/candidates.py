"""A hypothesis with the feature, or product of features, on which it did best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.core.arrays import FloatArray
from evelab.core.chances import SMALLEST_P
from evelab.search.features import Features
from evelab.search.hypotheses import Hypothesis
from evelab.search.population import Repeats


@dataclass(frozen=True, eq=False)
class Candidate:
    hypothesis: Hypothesis
    features: Features
    columns: tuple[int, ...]
    z: float
    """The magnitude of the correlation, in standard errors."""
    repeats: Repeats | None = None
    """Where the features hold every trace: how to average them over each input."""

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return [(int(self.features.starts[column]), int(self.features.stops[column])) for column in self.columns]

    def observed(self) -> FloatArray:
        """(inputs,) the centred feature."""
        product = self.features.by_column[self.columns[0]].astype(np.float32)
        for column in self.columns[1:]:
            product *= self.features.by_column[column]
        return centred(product if self.repeats is None else self.repeats.averaged(product))


def centred(values: FloatArray) -> FloatArray:
    """Along the last axis, as float32."""
    result = values.astype(np.float32)
    result -= result.mean(axis=-1, keepdims=True)
    return result


def z_scores(predicted: FloatArray, observed: FloatArray) -> FloatArray:
    """The correlation of each row of `predicted` with `observed`, both centred, times the root of their length."""
    norms = np.sqrt(np.vecdot(predicted, predicted).astype(float) * float(observed @ observed) / len(observed))
    return np.asarray(np.vecdot(predicted, observed) / np.maximum(norms, 1e-30))


def two_sided_chance(z: float) -> float:
    return float(2 * special.ndtr(-abs(z)))


def fisher(chances: Sequence[float]) -> float:
    """The chance of independent p-values whose product is so small."""
    return float(special.chdtrc(2 * len(chances), -2 * np.log(np.maximum(chances, SMALLEST_P)).sum()))


def z_at(chance: float) -> float:
    """The inverse of `two_sided_chance`."""
    return float(-special.ndtri(chance / 2))


def chi_square_as_z(statistic: FloatArray, freedom: float) -> FloatArray:
    """The normal score with the same upper tail, after Wilson and Hilferty."""
    spread = 2 / (9 * freedom)
    return np.asarray((np.cbrt(statistic / freedom) - 1 + spread) / spread**0.5)
