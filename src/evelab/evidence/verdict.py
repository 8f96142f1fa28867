"""The evidence of a command, which only grows, and the one function that decides."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding

Verdict: TypeAlias = Literal["leaks", "no-leak-found", "inconclusive"]

LEVEL = 0.001
"""The chance of a false `leaks` that a whole command may take. `search/stages.py` shares it out."""


class Test(Protocol):
    """A model's test, or a t-test."""

    @property
    def leaks(self) -> bool: ...


@dataclass(frozen=True)
class Evidence:
    """What some steps have shown. Each step returns its own, and they are added up."""

    findings: tuple[Finding, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    tests: tuple[Test, ...] = ()
    tested: tuple[str, ...] = ()
    not_tested: tuple[str, ...] = ()
    compares_groups: bool = False
    """Whether t-tests compared groups, which needs no key."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.findings + other.findings,
            self.doubts + other.doubts,
            self.tests + other.tests,
            self.tested + other.tested,
            self.not_tested + other.not_tested,
            self.compares_groups or other.compares_groups,
        )


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    findings: list[Finding]
    """Those that stand: an attack first, and then the strongest."""
    doubts: list[Doubt]
    """Those that remain, the likeliest root cause first."""


def decide(evidence: Evidence) -> Decision:
    """Only here does one piece of evidence overrule another:

    1. An attack that refutes a round's stated key overrules the findings that could have matched it by chance.
    2. A comparison of groups overrules the doubt that the key is unknown.
    3. A finding that stands overrules that too, and the doubts that only ask whose some leak is.
    4. Any leak overrules every doubt for the verdict. The others are still reported.
    """
    refuted = {round for doubt in evidence.doubts for round in doubt.refuted_rounds}
    findings = [one for one in evidence.findings if not (one.may_match_by_chance and one.round in refuted)]
    findings.sort(key=lambda finding: (not finding.is_attack, -finding.z))
    settled = set()
    if evidence.compares_groups:
        settled.add(Cause.UNKNOWN_KEY)
    if findings:
        settled |= {Cause.UNKNOWN_KEY, Cause.PUBLIC_OR_KEY, Cause.UNEXPLAINED_MASKS}
    doubts = [doubt for doubt in dict.fromkeys(evidence.doubts) if doubt.cause not in settled]
    doubts.sort(key=lambda doubt: list(Cause).index(doubt.cause))
    if findings or any(test.leaks for test in evidence.tests):
        return Decision("leaks", findings, doubts)
    return Decision("inconclusive" if doubts else "no-leak-found", findings, doubts)
