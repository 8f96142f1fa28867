"""The stages that test values on products of samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from evelab.algorithms.candidates import Priority
from evelab.core.bits import BYTE_BITS
from evelab.evidence.verdict import Evidence
from evelab.search.features import whitened
from evelab.search.hypotheses import ANY_WEIGHTS, SINGLE_BITS, WEIGHT, ZERO, Hypothesis, hypotheses_of
from evelab.search.periodic import PERIODIC_VIEWS, periodic_features
from evelab.search.plan import SearchPlan, covered
from evelab.search.products import SHORT_TRACE, Products, affordable_features, bounded
from evelab.search.stages import TWO_SHARES, Stage

UNMASKED = 0.8
"""A moving peak or a carrier is no product of shares, and may correlate with its value by about so much."""
UNFILTERED_TRACES = 5
"""With fewer for each sample, no model fits filters that see through coloured noise, so the search whitens it."""


def usual_pairs(plan: SearchPlan) -> Evidence:
    hypotheses = hypotheses_of(plan.of(Priority.USUAL_TARGET), plan.inputs, WEIGHT, ZERO)
    return _products(plan, Stage.USUAL_PAIRS, hypotheses, 2, every_resolution=True)


def outer_pairs(plan: SearchPlan) -> Evidence:
    candidates = plan.of(Priority.OUTER_ROUND)
    if plan.inputs.is_whole:
        candidates += filter(plan.is_asked, plan.algorithm.lifetimes.attacked_changes)
    hypotheses = hypotheses_of(candidates, plan.inputs, WEIGHT, ZERO)
    return _products(plan, Stage.OUTER_PAIRS, hypotheses, 2, every_resolution=plan.size.is_small)


def unusual_pairs(plan: SearchPlan) -> Evidence:
    candidates = [one for one in plan.of(Priority.UNUSUAL) if len(one.key_parts) == 1 or not plan.known]
    hypotheses = hypotheses_of(candidates, plan.inputs, WEIGHT, ZERO)
    hypotheses += hypotheses_of(plan.of(Priority.USUAL_TARGET), plan.inputs, *SINGLE_BITS, ANY_WEIGHTS)
    return _products(plan, Stage.UNUSUAL_PAIRS, hypotheses, 2, every_resolution=False)


def triples(plan: SearchPlan) -> Evidence:
    if any(finding.correlation >= TWO_SHARES**2 for finding in plan.known):  # three shares cannot show more
        return Evidence()
    usual = plan.of(Priority.USUAL_TARGET)
    are_bytes = bool(usual) and all(one.variable.domain.bits >= BYTE_BITS for one in usual)
    # A short trace costs little, and poor masks show sooner.
    if plan.has_few_traces and are_bytes and plan.size.samples > SHORT_TRACE:
        return Evidence(not_tested=(f"{Stage.TRIPLES.covers}, which under sound masks takes far more traces",))
    others = [one for one in plan.of(Priority.OUTER_ROUND) if one.in_detail and plan.key_varies(one)]
    # Where one bit leaks, the weight finds the triple, but fits it too loosely to stand out from the decoys.
    hypotheses = [*map(Hypothesis, usual + others), *_words(plan), *hypotheses_of(usual, plan.inputs, ANY_WEIGHTS)]
    return _products(plan, Stage.TRIPLES, hypotheses, 3, every_resolution=plan.size.is_small)


def periodic(plan: SearchPlan) -> Evidence:
    candidates = [one for one in plan.of(Priority.USUAL_TARGET, Priority.OUTER_ROUND) if plan.may_add(one, UNMASKED)]
    if not (by_weight := [replace(candidate, in_detail=False) for candidate in candidates]):
        return Evidence()
    reading = plan.sweeps.reading
    views = chain(periodic_features(reading.timeline, in_segments=plan.size.is_small), [reading.extremes])
    tested = partial(plan.sweeps.first_order, plan.inputs, by_weight, plan.level(Stage.PERIODIC) / (PERIODIC_VIEWS + 1))
    shown = [evidence for evidence, _ in map(tested, views)]
    # One leak shows in several of these.
    clearer = max(shown, key=lambda evidence: max((finding.z for finding in evidence.findings), default=0))
    return clearer + covered(Stage.PERIODIC)


def _words(plan: SearchPlan) -> list[Hypothesis]:
    """Sums of the usual targets, where the capture is small enough to treat them like those."""
    candidates = plan.of(Priority.OUTER_ROUND) if plan.size.is_small else []
    return [Hypothesis(one) for one in candidates if one.is_word and not one.variable.is_linear]


def _products(
    plan: SearchPlan, stage: Stage, hypotheses: Sequence[Hypothesis], order: int, *, every_resolution: bool
) -> Evidence:
    if not (hypotheses := [hypothesis for hypothesis in hypotheses if plan.may_add(hypothesis.candidate)]):
        return Evidence()
    resolutions = plan.sweeps.resolutions
    most = affordable_features(plan.size, stage, hypotheses, order)
    views = resolutions.products(order, most, every_resolution=every_resolution)
    width = resolutions.complete_width(most)
    if stage is Stage.USUAL_PAIRS and width == 1 and len(plan.inputs) < UNFILTERED_TRACES * plan.size.samples:
        views.append(Products(bounded(whitened(plan.sweeps.reading.timeline)), order))
    evidence, budget = plan.sweeps.products(plan.inputs, hypotheses, views, plan.level(stage))
    if width != 1:
        varied = "the samples that vary most"
        instead = varied if width is None else f"sums of {width}, and {varied}"
        return evidence + Evidence(not_tested=(f"all of {stage.covers} (only {instead})",))
    if stage is Stage.USUAL_PAIRS:
        plan.note_weakest(2, budget)
    return evidence + covered(stage)
