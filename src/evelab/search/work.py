"""How many features a sweep of products can afford, so that its time grows no faster than the capture."""

from collections.abc import Sequence
from dataclasses import dataclass

from evelab.search.hypotheses import ZERO, Hypothesis

SMALL_VALUES = 5_000_000
LEAST_WORK, WORK_A_VALUE, WORK_SAMPLES = 3e11, 35_000, 7000
"""A sweep's hypotheses × traces × features² grow with the capture, up to so many samples a trace."""
OVERHEAD_TRACES = 2000
"""Scanning one hypothesis's products costs as much as summing so many traces."""
MOST_FEATURES = 2048
SHORT_TRACE = 64
"""Up to this length, all pairs and triples of samples are tested whatever the work."""


@dataclass(frozen=True)
class Work:
    traces: int
    samples: int

    @property
    def is_small(self) -> bool:
        """Whether a sweep is so quick that none needs to hurry."""
        return self.traces * self.samples <= SMALL_VALUES

    def most_features(self, hypotheses: Sequence[Hypothesis], order: int, share: float) -> int:
        work = share * WORK_A_VALUE * self.traces * min(self.samples, WORK_SAMPLES)
        work = max(work, LEAST_WORK * (1 if self.is_small else share))
        # A zero is rare, so its products are summed over few traces.
        cost = sum(OVERHEAD_TRACES + self.traces * (hypothesis.leakage is not ZERO) for hypothesis in hypotheses)
        affordable = min(int((work / max(cost, 1) / (order - 1)) ** (1 / order)), MOST_FEATURES)
        # The traces' level may be one more feature.
        return max(affordable, self.samples + 1) if self.samples <= SHORT_TRACE else affordable
