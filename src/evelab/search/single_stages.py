"""The stages that test values on single samples and their sums."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import Priority
from evelab.algorithms.domain import BYTE
from evelab.core.arrays import evenly_spaced
from evelab.evidence.verdict import Evidence
from evelab.search.distances import hypothesis_count
from evelab.search.few_keys import between_keys
from evelab.search.hits import FEWEST_ROWS
from evelab.search.plan import MOST_KEPT_INPUTS, SearchPlan, covered, is_testable
from evelab.search.stages import Stage
from evelab.search.sweeps import Sweeps
from evelab.search.windows import likeliest_window, window_count


def outer_rounds(plan: SearchPlan) -> Evidence:
    candidates = plan.of(Priority.USUAL_TARGET, Priority.OUTER_ROUND)
    evidence, budget = plan.sweeps.first_order(plan.inputs, candidates, plan.level(Stage.OUTER_ROUNDS))
    if plan.width == 1:
        plan.note_weakest(1, budget)
    return evidence + covered(Stage.OUTER_ROUNDS)


def inner_rounds(plan: SearchPlan) -> Evidence:
    if not (candidates := plan.of(Priority.UNUSUAL, Priority.SINGLE_SAMPLES_ONLY)):
        return Evidence()
    evidence, _ = plan.sweeps.first_order(plan.inputs, candidates, plan.level(Stage.INNER_ROUNDS))
    return evidence + covered(Stage.INNER_ROUNDS)


def recorded_shares(plan: SearchPlan) -> Evidence:
    if (first := plan.sets[0].masks) is None:
        return Evidence()
    tables = [part.masks for part in plan.sets if part.masks is not None and part.masks.shape[1] == first.shape[1]]
    shares = plan.sweeps.shares(np.concatenate(tables), plan.level(Stage.RECORDED_MASKS))
    is_large = plan.width > 1 or not plan.size.is_small
    if is_large and (findings := shares.findings(plan.candidates, in_detail=False)):
        return Evidence(tuple(findings))
    # Any byte may explain the masks, also one that was not asked about.
    findings = shares.findings(plan.testable, in_detail=True)
    asked = tuple(finding for finding in findings if finding.candidate in plan.candidates)
    return Evidence(asked, () if findings else shares.doubts()) + covered(Stage.RECORDED_MASKS)


def distances(plan: SearchPlan) -> Evidence:
    return _meetings(plan, Stage.DISTANCES, plan.algorithm.lifetimes.meetings, plan.sweeps, 1)


def previous_block(plan: SearchPlan) -> Evidence:
    """Traces of one input had other blocks before them, so one trace stands for each input, and for each before."""
    if not plan.inputs.is_whole or len(plan.inputs) < 3:
        return Evidence()
    lifetimes = plan.algorithm.lifetimes
    repeats = plan.sweeps.repeats
    sweeps = plan.sweeps
    if repeats.exist:
        rows = repeats.firsts[repeats.firsts > 0]  # what came before the very first is unknown
        _, distinct = np.unique(repeats.numbers[rows - 1], return_index=True)
        sweeps = sweeps.of_rows(rows[np.sort(distinct)])
    evidence = _meetings(plan, Stage.PREVIOUS_BLOCK, lifetimes.meetings_with_previous, sweeps, 1 / 2)
    plan.release()
    candidates = [one for one in lifetimes.of_previous if plan.is_asked(one) and is_testable(one, plan.inputs)]
    return evidence + sweeps.first_order(sweeps.inputs, candidates, plan.level(Stage.PREVIOUS_BLOCK) / 2)[0]


def _meetings(plan: SearchPlan, stage: Stage, meetings: Sequence[Meeting], sweeps: Sweeps, share: float) -> Evidence:
    """
    Args:
        share: of the stage's level.
    """
    meetings = [one for one in meetings if plan.inputs.is_whole and _is_worth_a_scan(plan, one)]
    if not meetings:
        return Evidence()
    evidence = covered(stage)
    work = plan.size.work(stage) * len(plan.sweeps.traces) / plan.size.traces
    affordable = int(work / hypothesis_count(meetings) / sweeps.scan.count)
    most = max(affordable, FEWEST_ROWS)
    # A copy of most of a large capture would cost more memory than it saves time.
    if most < len(sweeps.inputs) and most <= max(MOST_KEPT_INPUTS, len(sweeps.inputs) / 2):
        sweeps = sweeps.of_rows(sweeps.repeats.firsts[evenly_spaced(len(sweeps.inputs), most)])
        evidence = Evidence(not_tested=(f"{stage.covers}, on more than {most:,} traces",))
    return evidence + sweeps.distances(meetings, plan.level(stage) * share, plan.is_asked)


def _is_worth_a_scan(plan: SearchPlan, meeting: Meeting) -> bool:
    """Under one key, a distance to the key only gives a value's bits other signs, which is tested already."""
    example = meeting.example
    with_key = any(state.variables[0].is_key for state in (meeting.first, meeting.second))
    # Beside a leak, only those are of use that name bytes of the key, and so get a count.
    needs_parts = plan.options.question.is_narrowed or bool(plan.known)
    if example.variable.is_public or (needs_parts and not example.key_parts):
        return False
    return plan.inputs.design.keys_vary or not (with_key or example.variable.is_linear)


def windows(plan: SearchPlan) -> Evidence:
    candidates = plan.of(Priority.USUAL_TARGET, Priority.OUTER_ROUND)
    candidates = [one for one in candidates if len(one.key_parts) == 1 and one.variable.domain.size <= BYTE.size]
    candidates = [one for one in candidates if plan.may_add(one) and not one.variable.is_linear]
    values = np.array(plan.inputs.values.of([candidate.variable for candidate in candidates]))
    if not candidates or (window := likeliest_window(plan.sweeps.scan, values)) is None:
        return Evidence()
    rows = plan.sweeps.repeats.firsts[window]
    sweeps = plan.sweeps.of_rows(rows)
    level = plan.level(Stage.WINDOWS) / window_count(len(plan.inputs))
    whole = sum(map(len, plan.sets)) / len(plan.sweeps.traces)
    where = f"in about the traces {rows[0] * whole:,.0f} to {rows[-1] * whole:,.0f}"
    findings = sweeps.first_order(sweeps.inputs, candidates, level)[0].findings
    return Evidence(tuple(replace(one, method=f"{one.method}, {where}") for one in findings)) + covered(Stage.WINDOWS)


def few_keys(plan: SearchPlan) -> Evidence:
    if plan.known or plan.options.question.is_narrowed:
        return Evidence()
    level = plan.level(Stage.FEW_KEYS)
    evidence = between_keys(plan.sweeps.reading, plan.sweeps.traces, level, thorough=plan.size.is_small)
    return Evidence() if evidence is None else evidence + covered(Stage.FEW_KEYS)
