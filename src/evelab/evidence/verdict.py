"""The evidence of a command, which only grows, and the one function that decides."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding

Verdict: TypeAlias = Literal["leaks", "no-leak-found", "inconclusive"]
Scope: TypeAlias = Literal["any-dependence", "listed-values", "groups"]

LEVEL = 0.001
"""The chance of a false `leaks` that a whole command may take. `search/stages.py` shares it out."""


class Test(Protocol):
    """A model's test, a t-test, or a key that was tried on a pair of texts."""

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
    any_dependence: bool = False
    """Whether repeated inputs were tested for any dependence, which needs no key and no cipher."""
    controlled: frozenset[Cause] = frozenset()
    """The doubts that a control capture, or a confirmed key, has answered."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.findings + other.findings,
            self.doubts + other.doubts,
            self.tests + other.tests,
            self.tested + other.tested,
            self.not_tested + other.not_tested,
            self.compares_groups or other.compares_groups,
            self.any_dependence or other.any_dependence,
            self.controlled | other.controlled,
        )


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    findings: list[Finding]
    """Those that stand: an attack first, and then the strongest of the lowest order."""
    doubts: list[Doubt]
    """Those that remain, the likeliest root cause first."""
    scope: Scope | None = None
    """Of a pass."""


def decide(evidence: Evidence) -> Decision:
    """Only here does one piece of evidence overrule another:

    1. An attack that refutes a round's stated key overrules the findings that could have matched it by chance.
    2. A control overrules the doubts that it answers.
    3. A comparison of groups overrules the doubts that the key is unknown or unconfirmed.
    4. A test for any dependence overrules those, and all others that only the values may be wrong.
    5. A finding that stands overrules the doubts that only ask whose some leak is.
    6. Any leak overrules every doubt for the verdict. Faults of the capture are still reported.
    """
    refuted = {round for doubt in evidence.doubts for round in doubt.refuted_rounds}
    findings = [one for one in evidence.findings if not (one.may_match_by_chance and one.round in refuted)]
    findings.sort(key=lambda finding: (not finding.is_attack, finding.order, -finding.z))
    leaks = bool(findings) or any(test.leaks for test in evidence.tests)
    settled = set(evidence.controlled)
    if evidence.compares_groups:
        settled |= {Cause.UNKNOWN_KEY, Cause.UNCONFIRMED_KEY}
    if findings:
        settled |= {Cause.UNKNOWN_KEY, Cause.PUBLIC_OR_KEY, Cause.UNEXPLAINED_MASKS}
    if leaks:
        settled |= {Cause.NO_CONTROL, Cause.UNCONFIRMED_KEY}
    doubts = [doubt for doubt in dict.fromkeys(evidence.doubts) if doubt.cause not in settled]
    doubts = [doubt for doubt in doubts if not (doubt.of_values and evidence.any_dependence)]
    doubts.sort(key=lambda doubt: list(Cause).index(doubt.cause))
    if leaks or doubts:
        return Decision("leaks" if leaks else "inconclusive", findings, doubts)
    return Decision("no-leak-found", findings, doubts, _scope(evidence))


def _scope(evidence: Evidence) -> Scope:
    if evidence.any_dependence:
        return "any-dependence"
    doubted = any(doubt.of_values and doubt.cause not in evidence.controlled for doubt in evidence.doubts)
    return "groups" if doubted else "listed-values"
