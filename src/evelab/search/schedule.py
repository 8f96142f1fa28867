"""In which order the stages run, and how far the search goes on once it has found a leak."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from evelab.core.progress import Progress
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence
from evelab.search import one_function, product_stages, single_stages, text_stages
from evelab.search.explain import are_near
from evelab.search.plan import SearchPlan
from evelab.search.result import Search
from evelab.search.stages import Stage

Steps: TypeAlias = dict[Stage, Callable[[SearchPlan], Evidence]]

_FIRST: Steps = {
    Stage.TEXT_LIKE: text_stages.texts,
    Stage.OUTER_ROUNDS: single_stages.outer_rounds,
    Stage.RECORDED_MASKS: single_stages.recorded_shares,
}
"""These always run on all traces. They name what models are fitted to, and are all that a glance tries."""
_OF_ORDER_ONE: Steps = {
    Stage.INNER_ROUNDS: single_stages.inner_rounds,
    Stage.PREVIOUS_BLOCK: single_stages.previous_block,
    Stage.DISTANCES: single_stages.distances,
    Stage.ONE_FUNCTION: one_function.on_samples,
    Stage.WINDOWS: single_stages.windows,
    Stage.FEW_KEYS: single_stages.few_keys,
}
_OF_PRODUCTS: Steps = {
    Stage.USUAL_PAIRS: product_stages.usual_pairs,
    Stage.OUTER_PAIRS: product_stages.outer_pairs,
    Stage.UNUSUAL_PAIRS: product_stages.unusual_pairs,
    Stage.ONE_FUNCTION_PAIRS: one_function.on_pairs,
    Stage.PERIODIC: product_stages.periodic,
    Stage.TRIPLES: product_stages.triples,
}
_UNTIL_A_LEAK: Steps = {
    Stage.OTHER_DIRECTION: text_stages.other_direction,
    Stage.OTHER_ROWS: text_stages.rows_out_of_step,
}
STEPS = _FIRST | _OF_ORDER_ONE | _OF_PRODUCTS | _UNTIL_A_LEAK
MOST_HANDS = len(STEPS) - len(_FIRST) - 1
CLEARLY_STRONGER = 1.1
"""One leak's correlation differs by less between two features that show it."""


def _first(plan: SearchPlan) -> list[Stage]:
    return [stage for stage in _FIRST if not (plan.options.masks_last and stage is Stage.RECORDED_MASKS)]


def glance(plan: SearchPlan) -> Search:
    evidence = sum((STEPS[stage](plan) for stage in _first(plan)), Evidence())
    return plan.result(replace(evidence, not_tested=("the rest of the search, since a glance showed a leak",)))


class Hand(NamedTuple):
    """Until a leak is known, no stage after the first few needs another's result. So they are dealt out to machines."""

    number: int = 0
    hands: int = 1

    def holds(self, stages: Sequence[Stage]) -> list[Stage]:
        return list(stages[self.number :: self.hands])


@dataclass(frozen=True)
class Played:
    """What one hand has shown. From its first leak on, it runs all stages, as if the others had shown none so far."""

    shown: Mapping[int, Evidence]
    """By the stages' places in their order."""
    result: Search
    """With the findings that stand, and what was left out, as its only evidence."""

    @property
    def first_leak(self) -> float:
        return min((place for place, evidence in self.shown.items() if evidence.findings), default=math.inf)


def run_stages(plan: SearchPlan, progress: Progress, hand: Hand) -> Played:
    """A leak ends nothing that could show a lower order, another part of the key, or a quicker attack."""
    first = _first(plan)
    stages = [*first, *_OF_ORDER_ONE, *_OF_PRODUCTS, *_UNTIL_A_LEAK]
    if not plan.size.is_small:  # the likeliest leak, after which the others need fewer traces
        stages.insert(len(first), stages.pop(stages.index(Stage.USUAL_PAIRS)))
    if plan.options.masks_last:
        stages.insert(-1, Stage.RECORDED_MASKS)
    # Every hand tries the likeliest stage, so that none searches on beside the usual leak.
    likely = stages[: len(first) + 1]
    held = likely + hand.holds(stages[len(likely) :])
    shown: dict[int, Evidence] = {}
    known: tuple[Finding, ...] = ()
    for place, stage in enumerate(stages):
        progress(f"Searching for leaks, stage {place + 1} of {len(stages)}", place / len(stages))
        if stage in first or (not known and stage in held):
            shown[place] = STEPS[stage](plan)
        elif known:
            shown[place] = _beside(known, stage, plan)
        known += shown.get(place, Evidence()).findings
        if known and stage in likely and hand.number:  # the first hand has found the same, and goes on alone
            break
        plan.release()
    findings = _best_named(known)
    left_out = plan.left_out_beside(findings) if findings else plan.blind_spots()
    return Played(shown, plan.result(Evidence(findings, not_tested=tuple(left_out))))


def _beside(known: Sequence[Finding], stage: Stage, plan: SearchPlan) -> Evidence:
    if stage in _OF_ORDER_ONE and min(finding.order for finding in known) > 1:
        return STEPS[stage](plan.beside(known, on_samples=True, for_any_value=True))
    if stage not in (*_OF_ORDER_ONE, *_OF_PRODUCTS):
        return Evidence()
    further = STEPS[stage](plan.beside(known, on_samples=stage in _OF_ORDER_ONE)).findings
    return Evidence(tuple(finding for finding in further if _is_news(finding, known)))


def joined_hands(hands: Sequence[Played]) -> Search:
    """What one machine would have found."""
    leader = min(hands, key=lambda hand: hand.first_leak)
    shown = {place: one for hand in hands for place, one in hand.shown.items() if place < leader.first_leak}
    shown |= leader.shown
    evidence = sum((shown[place] for place in sorted(shown)), Evidence())
    last = leader.result.evidence
    if last.findings:
        return replace(leader.result, evidence=replace(evidence, findings=last.findings, not_tested=last.not_tested))
    weakest = dict(sorted(claim for hand in hands for claim in hand.result.weakest_leak.items()))
    return replace(leader.result, evidence=evidence + last, weakest_leak=weakest)


def _best_named(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    return tuple(finding for finding in findings if not _is_named_better(finding, findings))


def _is_named_better(finding: Finding, findings: Sequence[Finding]) -> bool:
    """A later stage may show the same value in the same samples, on a finer feature."""
    return any(
        (other.variable, other.round, other.order) == (finding.variable, finding.round, finding.order)
        and other.correlation > finding.correlation
        and are_near(other.sample_ranges, finding.sample_ranges, reach=1)
        for other in findings
    )


def _is_news(finding: Finding, known: Sequence[Finding]) -> bool:
    """A leak shows again, more faintly, in its products and in functions of its value."""

    def is_outdone(part: int, by_lower_order: bool) -> bool:
        return any(
            other.round == finding.round
            and part in other.leaking_bytes
            and other.correlation * CLEARLY_STRONGER >= finding.correlation
            and other.order <= finding.order - by_lower_order
            for other in known
        )

    parts = finding.leaking_bytes
    if not parts:
        return finding.candidate is not None
    # A word follows each of its parts a little, whereas a distance follows neither.
    is_word = finding.candidate is not None and finding.candidate.is_word
    return not (any(is_outdone(part, not is_word) for part in parts) or all(is_outdone(part, False) for part in parts))
