"""In which order the stages run, and how far the search goes on once it has found a leak."""

from collections.abc import Sequence
from dataclasses import replace

from evelab.core.progress import Progress
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence
from evelab.search.plan import SearchPlan
from evelab.search.result import Search
from evelab.search.stages import Stage

_FIRST = (Stage.TEXT_LIKE, Stage.OUTER_ROUNDS, Stage.RECORDED_MASKS)
"""These always run on all traces. They name what models are fitted to, and are all that a glance tries."""
_OF_ORDER_ONE = (
    Stage.INNER_ROUNDS,
    Stage.PREVIOUS_BLOCK,
    Stage.DISTANCES,
    Stage.ONE_FUNCTION,
    Stage.WINDOWS,
    Stage.FEW_KEYS,
)
_OF_PRODUCTS = (
    Stage.USUAL_PAIRS,
    Stage.OUTER_PAIRS,
    Stage.UNUSUAL_PAIRS,
    Stage.ONE_FUNCTION_PAIRS,
    Stage.PERIODIC,
    Stage.TRIPLES,
)
_UNTIL_A_LEAK = (Stage.OTHER_DIRECTION, Stage.OTHER_ROWS)


def _first(*, masks: bool) -> list[Stage]:
    return [stage for stage in _FIRST if masks or stage is not Stage.RECORDED_MASKS]


def glance(plan: SearchPlan, *, masks: bool) -> Search:
    evidence = sum(map(plan.run, _first(masks=masks)), Evidence())
    return plan.result(replace(evidence, not_tested=("the rest of the search, since a glance showed a leak",)))


def run_stages(plan: SearchPlan, progress: Progress, *, masks_last: bool) -> Search:
    """A leak ends nothing that could show a lower order, another part of the key, or a quicker attack.

    Args:
        masks_last: use recorded masks only where nothing is found without them.
    """
    first = _first(masks=not masks_last)
    stages = [*first, *_OF_ORDER_ONE, *_OF_PRODUCTS, *_UNTIL_A_LEAK]
    if masks_last:
        stages.insert(-1, Stage.RECORDED_MASKS)
    evidence = Evidence()
    for index, stage in enumerate(stages):
        progress("Searching for leaks", index / len(stages))
        known = evidence.findings
        if not known or stage in first or (stage in _OF_ORDER_ONE and min(finding.order for finding in known) > 1):
            evidence += plan.run(stage)
        elif stage in (*_OF_ORDER_ONE, *_OF_PRODUCTS):
            further = plan.beside(known).run(stage).findings
            evidence += Evidence(tuple(finding for finding in further if _is_news(finding, known)))
    if evidence.findings:
        return plan.result(replace(evidence, not_tested=tuple(plan.left_out_beside(evidence.findings))))
    return plan.result(evidence + Evidence(not_tested=tuple(plan.blind_spots())))


def _is_news(finding: Finding, known: Sequence[Finding]) -> bool:
    """A leak shows again, more faintly, in its products and in functions of its value."""

    def is_outdone(part: int, by_lower_order: bool) -> bool:
        return any(
            other.round == finding.round
            and part in other.leaking_bytes
            and other.correlation >= finding.correlation
            and other.order <= finding.order - by_lower_order
            for other in known
        )

    parts = finding.leaking_bytes
    if not parts:
        return finding.candidate is not None
    return not (any(is_outdone(part, True) for part in parts) or all(is_outdone(part, False) for part in parts))
