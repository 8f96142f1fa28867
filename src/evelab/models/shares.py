"""What a model tells of the values that it found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray

BURST_LEVEL = 0.15
EDGE_LEVEL = 0.1
"""A burst rises to the first part of the share's peak, and ends where it falls below the second."""
BRIDGED = 2
"""A leak follows the clock, so it may dip for so many samples within one burst."""
TRACES_A_SAMPLE = (100, 3000)
"""What a network needs for an unmasked value, and to learn the products of shares."""
FEWEST_SAMPLES = 6
MAIN_PART = 0.1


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


def strongest_samples(shares: Sequence[Share], traces: int) -> IndexArray:
    """As many as a network can learn from with so many traces: each main share's peak, and then the next best."""
    if not shares:
        return np.empty(0, np.intp)
    factors = [factor for share in shares for factor in share.factor]
    is_split = len(set(factors)) < len(factors)
    samples = []
    worth = []
    for share in shares:
        shown = share.strength >= EDGE_LEVEL * share.strength.max()
        part = share.part or 0
        relative = share.strength[shown] / max(share.strength.max(), 1e-12)
        samples.append(share.samples[shown])
        worth.append(part * relative + (relative == 1) * (part >= MAIN_PART))
    ranked = dict.fromkeys(np.concatenate(samples)[np.argsort(-np.concatenate(worth), kind="stable")].tolist())
    return np.sort(list(ranked)[: max(traces // TRACES_A_SAMPLE[is_split], FEWEST_SAMPLES)])
