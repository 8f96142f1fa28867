"""What a model tells of the values that it found."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray

FAINTEST_SHOWN = 0.1
"""Of a share's peak; weaker samples are left out of its ranges."""


@dataclass(frozen=True)
class Share:
    """Where one value leaks."""

    name: str
    samples: IndexArray
    strength: FloatArray
    """The part of the variance of each of those samples that the value explains."""
    patterns: FloatArray = field(default_factory=lambda: np.empty((0, 0)))
    """(samples, dimensions) P, in the traces' units, such that the value adds the covariance P Pᵀ."""
    factor: tuple[int, ...] = ()
    """The factors that it is part of. The shares of one factor together say something about the secret."""
    part: float | None = None
    """Of the model's information: each factor's is divided among its shares by what the traces show of each."""

    def moved(self, by: int) -> Self:
        return replace(self, samples=self.samples + by)

    def facts(self) -> dict[str, object]:
        """For JSON."""
        return {
            "name": self.name,
            "peak_sample": self.peak,
            "sample_ranges": self.ranges,
            "factors": self.factor,
            "part_of_information": self.part,
        }

    @property
    def peak(self) -> int:
        return int(self.samples[self.strength.argmax()])

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """The first and last sample of each burst."""
        shown = self.samples[self.strength >= FAINTEST_SHOWN * self.strength.max()]
        return [(int(run[0]), int(run[-1])) for run in np.split(shown, np.flatnonzero(np.diff(shown) > 2) + 1)]
