"""The likelihood of one value, or of two that leak at the same time, from the samples in which they leak."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray
from evelab.models.templates.component import Component
from evelab.models.templates.profile import Profile, centred
from evelab.models.templates.samples import Samples


@dataclass(frozen=True, eq=False)
class Template:
    columns: IndexArray
    """The samples that it reads."""
    centre: FloatArray
    """Taken from those first, so that float32 is accurate on any offset."""
    component: Component

    @classmethod
    def of(cls, component: Component, profile: Profile, columns: IndexArray) -> Self:
        """From a component of the profile's standardised samples."""
        projection = component.projection * profile.scaling.scale[:, None]
        stored = Component(projection.astype(np.float32), component.tables.astype(np.float32))
        return cls(columns, profile.scaling.mean, stored)

    @property
    def identity(self) -> int:
        """Equal for copies in the models of several bytes."""
        return id(self.component.projection)

    def log_likelihood(self, samples: Samples) -> FloatArray:
        """(traces, 256), each row less its largest."""
        return self.component.block_log_likelihood(centred(samples.at(self.columns), self.centre))


def patterns_of(component: Component, profile: Profile, counts: FloatArray) -> list[FloatArray]:
    """For each table, (samples, dimensions) P such that its value adds the covariance P Pᵀ to the profile's samples.

    Args:
        counts: (tables, 256) how often each value occurs.
    """
    covariance = profile.covariance @ component.projection
    mixing = covariance @ np.linalg.pinv(component.projection.T @ covariance)
    patterns = []
    for table, weights in zip(component.tables, counts / counts.sum(axis=1, keepdims=True), strict=True):
        _, sizes, axes = np.linalg.svd((table - weights @ table) * np.sqrt(weights)[:, None], full_matrices=False)
        patterns.append(mixing @ axes.T * sizes)
    return patterns
