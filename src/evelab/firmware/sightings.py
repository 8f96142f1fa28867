"""What a test saw, before it is put into the words of the source."""

import math
from dataclasses import dataclass, field

import numpy as np

from evelab.core.chances import SMALLEST_P


@dataclass(frozen=True)
class Sighting:
    row: np.void
    statistic: float
    """The square of a z, which chance reaches with a probability of at most 2·exp(−statistic / 2)."""
    bit: int | None = None
    """None for the weight."""
    partner: np.void | None = None
    """At order 2, the other row of the pair."""


@dataclass
class Sightings:
    """The strongest of each operation. Among equals, the first stays."""

    by_operation: dict[int, Sighting] = field(default_factory=dict)
    tests: int = 0
    runs: int = 0
    comparisons: int = 0
    most_runs: int = 0
    """In one group of any test."""
    has_met_masks: bool = False
    skipped: list[str] = field(default_factory=list)
    """The special inputs that the firmware could not run, and why."""

    def add(self, sighting: Sighting) -> None:
        operation = int(sighting.row["operation"])
        if operation not in self.by_operation or sighting.statistic > self.by_operation[operation].statistic:
            self.by_operation[operation] = sighting

    def merge(self, other: "Sightings") -> None:
        for sighting in other.by_operation.values():
            self.add(sighting)
        self.tests += other.tests
        self.runs += other.runs
        self.comparisons += other.comparisons
        self.most_runs = max(self.most_runs, other.most_runs)
        self.has_met_masks |= other.has_met_masks
        self.skipped += other.skipped

    def p_value(self, sighting: Sighting) -> float:
        """Corrected for all the tests."""
        return min(max(2 * self.tests * math.exp(-sighting.statistic / 2), SMALLEST_P), 1.0)

    def significant(self, level: float) -> list[Sighting]:
        return [sighting for sighting in self.by_operation.values() if self.p_value(sighting) < level]
