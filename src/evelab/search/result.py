"""What is known of a capture before any model is fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from evelab.algorithms.algorithm import Algorithm
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Decision, Evidence, decide


@dataclass(frozen=True)
class Search:
    algorithm: Algorithm
    evidence: Evidence = field(default_factory=Evidence)
    traces: int = 0
    weakest_leak: dict[int, float] = field(default_factory=dict)
    """By order: the correlation of a usual target's weight with a sample, or a product, that is found 9 times in 10."""
    nonlinear_bytes: frozenset[tuple[str, int]] = frozenset()
    """The field and the part of each public byte that leaks in a way that a model could learn to invert."""

    def adding(self, evidence: Evidence) -> Self:
        return replace(self, evidence=self.evidence + evidence)

    @cached_property
    def decision(self) -> Decision:
        return decide(self.evidence)

    @property
    def findings(self) -> list[Finding]:
        """Those that stand."""
        return self.decision.findings

    @property
    def not_tested(self) -> list[str]:
        return list(dict.fromkeys(self.evidence.not_tested))
