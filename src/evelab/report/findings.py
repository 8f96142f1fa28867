"""The search's findings, its doubts and its limits, as `evaluate` and `leakage` both report them."""

from collections.abc import Sequence
from typing import Any

from evelab.core.words import numbered, sentence
from evelab.evidence.doubts import Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence, decide
from evelab.preparation.axis import Axis
from evelab.report.document import Table, chance, counted, doubts_data
from evelab.search.result import Search

SHOWN = 6
IN_HEADLINE = 3
CLEARLY_FEWER = 1.5
_TO_PLAN = "to test for any dependence, capture with the inputs of evelab plan."
_SCOPES = {
    "any-dependence": "Traces of one input resemble each other no more than the texts explain.",
    "listed-values": f"That holds for the listed values; {_TO_PLAN}",
    "groups": f"That holds for these groups; {_TO_PLAN}",
}
_ORDERS = {1: "one sample", 2: "the product of two"}


def search_data(found: Search, evidence: Evidence, axis: Axis) -> dict[str, Any]:
    decision = decide(evidence)
    doubts = decision.doubts
    return {
        "scope": decision.scope,
        **doubts_data(doubts),
        "tested": list(dict.fromkeys(evidence.tested)),
        "not_tested": list(dict.fromkeys(evidence.not_tested)),
        "screen": [_finding_data(finding) | lines_data(axis, *finding.samples) for finding in found.findings],
        "weakest_correlation": {} if doubts or found.findings else found.weakest_leak,
    }


def lines_data(axis: Axis, *positions: int) -> dict[str, list[str]]:
    return {"source_lines": axis.lines(*positions)} if axis.source_lines else {}


def _finding_data(finding: Finding) -> dict[str, Any]:
    names = ("test", "leaks", "leaking_bytes", "key", "variable", "round", "order", "samples", "sample_ranges")
    return {name: getattr(finding, name) for name in (*names, "method", "z", "p_value", "aligned", "traces_needed")}


def leak_sentence(found: Search, axis: Axis) -> str:
    named = [finding for finding in found.findings if not finding.is_attack] or found.findings
    if not named:
        return f"{found.algorithm.name} leaks."
    more = f", and {counted(len(named) - 1, 'more value')}" if len(named) > 1 else ""
    at_lines = f", at {' and '.join(lines)}" if (lines := axis.lines(*named[0].samples)) else ""
    return f"{found.algorithm.name} leaks at order {named[0].order}: {named[0].test}{at_lines}{more}."


def attack_sentence(found: Search) -> str:
    """What CPA achieved, if it did."""
    if (attack := next((finding for finding in found.findings if finding.is_attack), None)) is None:
        return ""
    what = (
        f"{len(attack.leaking_bytes)} of the {counted(found.algorithm.parts, found.algorithm.part_name)} of a round key"
    )
    if attack.key:
        what = f"the whole key, {attack.key},"
    if attack.traces_needed is None:
        return f"Without profiling, {attack.method} finds {what} with all the traces and a search among the best keys."
    return f"Without profiling, {attack.method} finds {what} from about {counted(attack.traces_needed, 'trace')}."


def feature_sentence(found: Search, by_models: float) -> str:
    """What an attack on a single feature achieves, where that beats the models' fewest traces."""
    counted_ones = [one for one in found.findings if one.traces_needed and not one.is_attack]
    best = min(counted_ones, key=lambda finding: finding.traces_needed or 0, default=None)
    if best is None or (needed := best.traces_needed or 0) * CLEARLY_FEWER >= by_models:
        return ""
    noun = found.algorithm.part_name
    parts = numbered(noun, best.leaking_bytes) if len(best.leaking_bytes) <= 2 else f"one {noun}"
    need = f"from about {counted(needed, 'trace')}"
    return f"A template of one leak alone ({best.test}) finds {parts} of its round key {need}."


def doubt_sentence(found: Search, doubts: Sequence[Doubt]) -> str:
    subject = f" of {found.algorithm.name}" if found.traces else ""
    reasons = ". Also, ".join(doubt.reason for doubt in doubts[:IN_HEADLINE])
    return f"No leak{subject} was found, but the data cannot rule one out: {reasons}."


def pass_sentence(found: Search) -> str:
    if not found.traces:
        return "No leak was found."
    words = f"No leak of {found.algorithm.name} was found in {counted(found.traces, 'trace')}."
    if not found.weakest_leak:
        return words
    limits = " or ".join(f"{value:.2g} with {_ORDERS[order]}" for order, value in found.weakest_leak.items())
    value = "a first-round S-box output or a last-round input"
    return f"{words} A correlation of {limits}, by the weight of {value}, would have been found 9 times in 10."


def scope_sentence(evidence: Evidence) -> str:
    return _SCOPES[decide(evidence).scope or "listed-values"]


def not_tested_sentence(not_tested: Sequence[str]) -> str:
    return f"Not tested: {'; '.join(not_tested)}. This is no proof that the device is secure."


def evidence_tables(found: Search, doubts: Sequence[Doubt], *, leaks: bool, axis: Axis | None = None) -> list[Table]:
    """The strongest findings, and the doubts that the headline leaves out. The page also lists all findings."""
    header = ["round", "value", "order", "samples", "peak at", "z", "p", "found by"]
    rows = [
        [
            str(finding.round or "–"),
            finding.variable,
            str(finding.order),
            finding.place.partition(" ")[2],
            (axis or Axis()).beside(" × ".join(map(str, finding.samples)), *finding.samples) or "–",
            f"{finding.z:.1f}",
            chance(finding.p_value),
            f"{finding.method}, aligned" if finding.aligned else finding.method,
        ]
        for finding in found.findings
    ]
    more = []
    if len(rows) > SHOWN:
        more.append(["", f"and {len(rows) - SHOWN:,} more", *[""] * (len(header) - 2)])
    return [
        Table("What leaks", header, [*rows[:SHOWN], *more]),
        Table("Doubts", ["doubt"], [[sentence(doubt.reason)] for doubt in doubts[0 if leaks else IN_HEADLINE :]]),
        Table("Everything that leaks", header, rows if more else [], in_terminal=False),
    ]
