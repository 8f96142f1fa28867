"""Which evidence overrules which, and how the chance of a false alarm is shared."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from devices import Rig

import evelab
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import LEVEL, Evidence, decide
from evelab.search.stages import Stage

FINDING = Finding("S-box output 0", 1, 1, (3,), ((3, 3),), 1e-9, 9.0, "Hamming weight")
SMALL_FINDING = replace(FINDING, may_match_by_chance=True)
REFUTATION = Doubt(Cause.WRONG_KEY, "another key", frozenset([1]))


def doubts(*causes):
    return Evidence(doubts=tuple(Doubt(cause, cause.value) for cause in causes))


def test_the_shares_of_all_stages_add_up_to_the_level():
    assert sum(stage.level for stage in Stage) == pytest.approx(LEVEL)


def test_a_pass_has_run_each_stage_that_has_a_share():
    rig = Rig(0, 2000, 8)
    rig.repeat_inputs()
    rig.recorded = {"ciphertext": None, "masks": rig.bytes(2)}
    other = Rig(0, 600, 8)
    other.key = other.bytes()[other.rng.integers(0, 2, other.count)]
    tested = [name for one in (rig, other) for name in evelab.run_leakage(one.dataset()).to_dict()["tested"]]
    assert set(tested) == {stage.covers for stage in Stage if stage.share and stage is not Stage.LABELS}


def test_a_refuted_key_overrules_only_what_could_match_it_by_chance():
    refuted = Evidence(doubts=(REFUTATION,))
    assert decide(Evidence((SMALL_FINDING,)) + refuted).verdict == "inconclusive"
    assert decide(Evidence((FINDING,)) + refuted).verdict == "leaks"
    assert decide(Evidence((replace(SMALL_FINDING, round=16),)) + refuted).verdict == "leaks"
    assert decide(Evidence((SMALL_FINDING,)) + doubts(Cause.WRONG_KEY)).verdict == "leaks"


def test_groups_need_no_key():
    assert decide(doubts(Cause.UNKNOWN_KEY)).verdict == "inconclusive"
    assert decide(doubts(Cause.UNKNOWN_KEY) + Evidence(compares_groups=True)).verdict == "no-leak-found"
    assert decide(doubts(Cause.DEAD_SAMPLES) + Evidence(compares_groups=True)).verdict == "inconclusive"


def test_a_finding_settles_whose_the_leak_is_but_no_fault_of_the_capture():
    decision = decide(doubts(Cause.PUBLIC_OR_KEY, Cause.UNEXPLAINED_MASKS, Cause.DEAD_SAMPLES) + Evidence((FINDING,)))
    assert (decision.verdict, [doubt.cause for doubt in decision.doubts]) == ("leaks", [Cause.DEAD_SAMPLES])


def test_a_test_that_leaks_decides_and_one_that_does_not_clears_nothing():
    assert decide(doubts(Cause.DRIFT) + Evidence(tests=(SimpleNamespace(leaks=True),))).verdict == "leaks"
    assert decide(Evidence((FINDING,), tests=(SimpleNamespace(leaks=False),))).verdict == "leaks"


def test_the_order_of_the_evidence_does_not_matter():
    pieces = [Evidence((SMALL_FINDING,)), Evidence(doubts=(REFUTATION,)), doubts(Cause.PUBLIC_OR_KEY)]
    assert decide(sum(pieces, Evidence())) == decide(sum(reversed(pieces), Evidence()))
