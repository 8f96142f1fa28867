"""Two independent sets: a leak counts where both show it, at the same samples and with the same sign."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence, decide
from evelab.preparation.capture import Capture
from evelab.preparation.sets import seen_before
from evelab.tvla.results import TTest

UNCONFIRMED = "the other set does not show it"


def confirmed_tests(tests: Sequence[TTest], others: Sequence[TTest]) -> list[TTest]:
    """The tests with only the hits that the other set has too. Those count even if the groups were measured apart."""
    return [replace(test.keeping(_agreement(test, others) > 0, UNCONFIRMED), apart=False) for test in tests]


def shown_by_both(first: Evidence, second: Evidence, tests: Sequence[TTest], others: Sequence[TTest]) -> Evidence:
    """The evidence of the two sets as one: the leaks that both show, and the doubts of either.

    Args:
        first, second: without their t-tests.
    """
    decisions = [decide(first), decide(second)]
    agreements = np.concatenate([np.empty(0), *(_agreement(test, others) for test in tests)])
    # A finding has no sign, so the t-tests speak for it.
    opposed = np.count_nonzero(agreements < 0) > np.count_nonzero(agreements > 0)
    findings = [one for one in decisions[0].findings if any(alike(one, other) for other in decisions[1].findings)]
    if opposed:
        findings = []
    # A model has no samples to compare, but its test is of the key itself.
    models = first.tests if all(any(test.leaks for test in one.tests) for one in (first, second)) else ()
    doubts = list(decisions[0].doubts)
    for doubt in decisions[1].doubts:
        if doubt not in decisions[0].doubts:
            doubts.append(replace(doubt, reason=f"in the second set, {doubt.reason}"))
    in_first = decisions[0].verdict == "leaks" or any(test.differs for test in tests)
    in_second = decisions[1].verdict == "leaks" or any(test.differs for test in others)
    if (in_first or in_second) and not (findings or models or (agreements > 0).any()):
        reason = f"only the {'first' if in_first else 'second'} set shows a leak"
        if in_first and in_second:
            reason = f"both sets show a leak, but {'with opposite signs' if opposed else 'not at the same samples'}"
        doubts.append(Doubt(Cause.UNCONFIRMED, f"{reason}; capture a third set, or more traces"))
    is_wide = first.any_dependence and second.any_dependence
    return replace(first, findings=tuple(findings), doubts=tuple(doubts), tests=models, any_dependence=is_wide)


def _agreement(test: TTest, others: Sequence[TTest]) -> Array:
    """For each hit: 1 where the other set has it, −1 where it has it with the other sign, and else 0."""
    twins = [other for other in others if (other.name, other.kind) == (test.name, test.kind)]
    if not twins or not test.differs:
        return np.zeros(len(test.hits))
    signs = np.zeros(test.scores.shape, np.int8)
    signs[*twins[0].hits.T] = np.sign(twins[0].at(twins[0].hits))
    return np.asarray(signs[*test.hits.T] * np.sign(test.at(test.hits)))


def alike(one: Finding, other: Finding) -> bool:
    """Whether they are of one order, and at the same samples."""
    if one.order != other.order:
        return False
    return all(
        any(first <= other_last and other_first <= last for other_first, other_last in other.sample_ranges)
        for first, last in one.sample_ranges
    )


def require_independent(first: Capture, second: Capture) -> None:
    for ours in first.sets:
        for theirs in second.sets:
            count = min(len(ours.data), len(theirs.data), 32)
            starts = [np.asarray(part.data.traces[:count], np.float32) for part in (ours, theirs)]
            same_start = np.array_equal(starts[0], starts[1])  # also after a change of type
            if same_start or seen_before(theirs, ours.fingerprints).any():
                raise InputError("the two sets share traces, so one cannot confirm the other; capture a second set")


def framed_alike(second: Capture, first: Capture) -> Capture:
    """Aligned on the first set's reference, so that a sample's number means the same in both."""
    if first.framings[0].alignment is None:
        return second
    return replace(second, framings=first.framings, attack_framings=())
