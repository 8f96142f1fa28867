"""In which order the stages run, and how far the search goes on once it has found a leak."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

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
CLEARLY_STRONGER = 1.1
"""One leak's correlation differs by less between two features that show it."""


def _first(*, masks: bool) -> list[Stage]:
    return [stage for stage in _FIRST if masks or stage is not Stage.RECORDED_MASKS]


def glance(plan: SearchPlan, *, masks: bool) -> Search:
    evidence = sum((STEPS[stage](plan) for stage in _first(masks=masks)), Evidence())
    return plan.result(replace(evidence, not_tested=("the rest of the search, since a glance showed a leak",)))


def run_stages(plan: SearchPlan, progress: Progress, *, masks_last: bool) -> Search:
    """A leak ends nothing that could show a lower order, another part of the key, or a quicker attack.

    Args:
        masks_last: use recorded masks only where nothing is found without them.
    """
    first = _first(masks=not masks_last)
    stages = [*first, *_OF_ORDER_ONE, *_OF_PRODUCTS, *_UNTIL_A_LEAK]
    if not plan.size.is_small:  # the likeliest leak, after which the others need fewer traces
        stages.insert(len(first), stages.pop(stages.index(Stage.USUAL_PAIRS)))
    if masks_last:
        stages.insert(-1, Stage.RECORDED_MASKS)
    evidence = Evidence()
    for index, stage in enumerate(stages):
        progress("Searching for leaks", index / len(stages))
        known = evidence.findings
        if not known or stage in first:
            evidence += STEPS[stage](plan)
        elif stage in _OF_ORDER_ONE and min(finding.order for finding in known) > 1:
            evidence += STEPS[stage](plan.beside(known, on_samples=True, for_any_value=True))
        elif stage in (*_OF_ORDER_ONE, *_OF_PRODUCTS):
            further = STEPS[stage](plan.beside(known, on_samples=stage in _OF_ORDER_ONE)).findings
            evidence += Evidence(tuple(finding for finding in further if _is_news(finding, known)))
    if evidence.findings:
        findings = tuple(one for one in evidence.findings if not _is_named_better(one, evidence.findings))
        return plan.result(replace(evidence, findings=findings, not_tested=tuple(plan.left_out_beside(findings))))
    return plan.result(evidence + Evidence(not_tested=tuple(plan.blind_spots())))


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
