"""What `leakage` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray
from evelab.evidence.doubts import Doubt
from evelab.evidence.verdict import Evidence, Verdict, decide
from evelab.preparation.axis import Axis
from evelab.search.result import Search
from evelab.tvla.between_groups import evidence_of
from evelab.tvla.confirmation import confirmed_tests, shown_by_both
from evelab.tvla.results import TTest


@dataclass(frozen=True)
class LeakageRun:
    """Sample numbers within `tests` and `snr` count from the start of the window."""

    dataset: str
    tests: Sequence[TTest]
    search: Search
    snr: Mapping[str, FloatArray]
    snr_by_chance: float
    """The peak that noise alone passes once in 1,000 runs."""
    notes: Sequence[str]
    settings: Mapping[str, Any]
    axis: Axis = field(default_factory=Axis)
    each_set: Sequence["LeakageRun"] = ()
    """With a set that confirms or is compared: the results of the first and of the second, each on its own."""
    confirming: bool = False
    """Whether the second set was to confirm, so that only what both show counts."""

    @property
    def threshold(self) -> float | None:
        """That of the lowest order. Each test has its own."""
        return max((test.threshold for test in self.tests if test.kind == self.tests[0].kind), default=None)

    def explained_by_texts(self, test: TTest) -> IndexArray:
        """Of its leaking samples, those that the texts alone explain, and that the search has not tied to the key."""
        if test.explained is None:
            return np.empty(0, np.intp)
        samples = np.intersect1d(test.leaking_samples, test.explained)
        numbers = samples + self.settings["window"][0]
        is_public = np.ones(len(samples), bool)
        for finding in self.search.findings:
            for first, last in chain(finding.sample_ranges, *finding.ranges_by_byte.values()):
                is_public &= (numbers < first) | (numbers > last)
        return samples[is_public]

    @cached_property
    def evidence(self) -> Evidence:
        return self.search.evidence + evidence_of(self.tests)

    @property
    def doubts(self) -> Sequence[Doubt]:
        return decide(self.evidence).doubts

    @property
    def not_tested(self) -> Sequence[str]:
        return self.search.not_tested

    @property
    def verdict(self) -> Verdict:
        return decide(self.evidence).verdict


def beside(first: LeakageRun, second: LeakageRun) -> LeakageRun:
    notes = [*first.notes, *(f"Second set: {note}" for note in second.notes if note not in first.notes)]
    return replace(first, notes=notes, each_set=(first, second))


def confirmed(first: LeakageRun, second: LeakageRun) -> LeakageRun:
    others = second.tests
    names = [{test.name for test in run.tests} for run in (first, second)]
    if len(names[0]) == len(names[1]) == 1:  # the same groups may be given for one set and be found in the other
        others = [replace(test, name=first.tests[0].name) for test in others]
    evidence = shown_by_both(first.search.evidence, second.search.evidence, first.tests, others)
    return replace(
        beside(first, second),
        tests=confirmed_tests(first.tests, others),
        search=replace(first.search, evidence=evidence),
        confirming=True,
    )
