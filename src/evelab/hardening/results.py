"""What `harden` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evelab.attacks.profiled.results import Evaluation
from evelab.core.arrays import FloatArray
from evelab.hardening.ranges import ProtectedRange
from evelab.preparation.axis import Axis

SHORTFALL = 0.65
"""Of the factor. A check is only as exact as its few thousand traces allow."""


@dataclass(frozen=True)
class NoisyAttack:
    """The evaluations under one noise, by their weakest leak."""

    factor: float
    """That the noise was planned for."""
    power: float
    held_out: bool
    """True for a check, and False for a move of the game, which uses the profiling traces alone."""
    attack_traces: int
    byte: int | None = None
    traces: int | None = None
    """To disclosure; None where the attack traces disclose no byte."""
    traces_range: tuple[int, int | None] | None = None
    leak: str | None = None
    """In words."""
    unweakened: tuple[str, ...] = ()
    """Leaks without a count that are hardly weaker than they were."""


@dataclass(frozen=True)
class NoisePlan:
    noise: FloatArray
    """The standard deviation to add to each sample, in the traces' units."""
    samples: int
    """How many of those were evaluated, and so would get even noise."""
    traces: float
    """The forecast for the weakest byte."""
    ranges: Sequence[ProtectedRange]
    trace_power: float
    """The sum of the samples' variances without noise."""
    even_power: float
    """What noise of one deviation on all samples is forecast to need for the same factor."""
    powers: FloatArray
    traces_with_plan: FloatArray
    traces_with_even_noise: FloatArray
    """Forecasts at each of `powers`."""
    attempts: Sequence[NoisyAttack]

    @property
    def power(self) -> float:
        return float(self.noise @ self.noise)


@dataclass(frozen=True)
class Hardening:
    dataset: str
    factor: float
    before: Evaluation
    """Of the traces as they are."""
    byte: int | None
    """The weakest."""
    traces_before: int | None
    """To its disclosure, by any leak; None where the attack traces are too few for that."""
    plan: NoisePlan | None
    """None where no model learns about the key."""
    unprotected: Sequence[str]
    """Leaks that the search found and no model covers."""
    axis: Axis
    notes: Sequence[str]
    settings: Mapping[str, Any]

    @property
    def noise(self) -> FloatArray | None:
        return self.plan.noise if self.plan else None

    @property
    def check(self) -> NoisyAttack | None:
        """The last, which is for a smaller factor where the file is too small."""
        attempts = self.plan.attempts if self.plan else ()
        return next((attempt for attempt in reversed(attempts) if attempt.held_out), None)

    @property
    def checked_factor(self) -> float | None:
        """How many times as many traces the check needed; None if it could not measure that for this plan."""
        check = self.check
        if check is None or check.factor != self.factor or not (check.traces and self.traces_before):
            return None
        return check.traces / self.traces_before

    @property
    def remaining(self) -> list[str]:
        """The leaks by which the check falls short."""
        if (check := self.check) is None:
            return []
        needed = SHORTFALL * check.factor * (self.traces_before or 0)
        if check.leak and check.traces and check.traces < needed:
            return [check.leak, *check.unweakened]
        return list(check.unweakened)

    @property
    def verdict(self) -> Literal["checked", "falls-short", "not-checked", "no-plan"]:
        if self.plan is None:
            return "no-plan"
        if (check := self.check) is None or self.traces_before is None:
            return "not-checked"
        if self.remaining:
            return "falls-short"
        return "checked" if check.factor == self.factor else "not-checked"
