"""What a model tells of the values that it found."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray

BURST_LEVEL, EDGE_LEVEL = 0.15, 0.1
"""A burst rises to the first part of the share's peak, and ends where it falls below the second."""
BRIDGED = 2
"""A leak follows the clock, so it may dip for so many samples within one burst."""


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
    role: str = ""
    """`mask` if it holds no part of the secret, `index` or `multiplier`; empty for the secret, masked or not."""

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
        top = self.strength.max()
        high = np.flatnonzero(self.strength >= EDGE_LEVEL * top)
        runs = np.split(high, np.flatnonzero(np.diff(self.samples[high]) > BRIDGED + 1) + 1)
        return [
            (int(self.samples[run[0]]), int(self.samples[run[-1]]))
            for run in runs
            if self.strength[run].max() >= BURST_LEVEL * top
        ]
