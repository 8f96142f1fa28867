"""Two independent sets: a leak counts where both show it, at the same samples and with the same sign."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding, Search
from evelab.tvla.results import TTest

UNCONFIRMED = "the other set does not show it"


def confirmed_tests(tests: Sequence[TTest], others: Sequence[TTest]) -> list[TTest]:
    """The tests, with only the hits that the other set has too."""
    confirmed = []
    for test in tests:
        shared = _agreement(test, others) > 0
        confirmed.append(replace(test, hits=test.hits[shared]) if shared.any() else test.without_hits(UNCONFIRMED))
    return confirmed


def confirmed_search(found: Search, other: Search, tests: Sequence[TTest], others: Sequence[TTest]) -> Search:
    """The findings that both sets show, with the doubts of both and one for a leak that only one shows."""
    agreements = np.concatenate([np.empty(0), *(_agreement(test, others) for test in tests)])
    # A finding has no sign, so the t-tests speak for it.
    opposed = np.count_nonzero(agreements < 0) > np.count_nonzero(agreements > 0)
    findings = [one for one in found.findings if not opposed and any(_alike(one, two) for two in other.findings)]
    doubts = [
        *found.doubts,
        *(
            replace(doubt, reason=f"in the second set, {doubt.reason}")
            for doubt in other.doubts
            if doubt not in found.doubts
        ),
    ]
    first, second = (
        bool(one.findings) or any(test.leaks for test in some) for one, some in ((found, tests), (other, others))
    )
    if (first or second) and not findings and not (agreements > 0).any():
        reason = f"only the {'first' if first else 'second'} set shows a leak"
        if first and second:
            reason = f"both sets show a leak, but {'with opposite signs' if opposed else 'not at the same samples'}"
        doubts.insert(0, Doubt(Cause.UNCONFIRMED, f"{reason}; capture a third set, or more traces"))
    return replace(found, findings=findings, doubts=doubts)


def _agreement(test: TTest, others: Sequence[TTest]) -> Array:
    """For each hit: 1 where the other set has it, −1 where it has it with the other sign, and else 0."""
    twins = [other for other in others if (other.name, other.kind) == (test.name, test.kind)]
    if not twins or not test.leaks:
        return np.zeros(len(test.hits))
    signs = np.zeros(test.scores.shape, np.int8)
    signs[*twins[0].hits.T] = np.sign(twins[0].at(twins[0].hits))
    return np.asarray(signs[*test.hits.T] * np.sign(test.at(test.hits)))


def _alike(one: Finding, other: Finding) -> bool:
    if one.order != other.order:
        return False
    if not one.sample_ranges or not other.sample_ranges:
        return one.variable == other.variable
    return all(
        any(first <= other_last and other_first <= last for other_first, other_last in other.sample_ranges)
        for first, last in one.sample_ranges
    )
