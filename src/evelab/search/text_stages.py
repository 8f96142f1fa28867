"""The stages that concern the texts: their own leak, and other readings of them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from evelab.algorithms.candidates import Candidate, Priority
from evelab.core.arrays import Array, FloatArray
from evelab.core.parallel import thread_map
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.verdict import Evidence
from evelab.preparation.executions import Executions
from evelab.search.hypotheses import Hypothesis
from evelab.search.lags import strongest_lag
from evelab.search.plan import SearchPlan, covered, is_testable
from evelab.search.products import affordable_features
from evelab.search.public_leaks import text_bytes_near
from evelab.search.stages import Stage


def texts(plan: SearchPlan) -> Evidence:
    evidence = plan.sweeps.text_like(plan.candidates, plan.level(Stage.TEXT_LIKE))
    odd = plan.sweeps.odd_leaks(plan.candidates)
    plan.public = plan.sweeps.remove_public_leaks(text_bytes_near(plan.candidates, plan.inputs))
    doubts = list(_odd_texts(plan))
    for candidate, sample in list(odd.items())[:1]:
        doubts.insert(0, _public_or_key(candidate.full_name, sample))
    return evidence + Evidence(doubts=tuple(doubts)) + covered(Stage.TEXT_LIKE)


def _odd_texts(plan: SearchPlan) -> Iterator[Doubt]:
    """Under one key, a text's byte that leaks in no ordinary shape may do so through the key."""
    question = plan.options.question
    if all(plan.inputs.key_varies(candidate.variable) for candidate in plan.of(Priority.USUAL_TARGET)):
        return
    asked = question.key_bytes if plan.algorithm.target("first-round").is_text_byte else None
    samples: dict[str, dict[int, int]] = {}
    for index, leak in plan.public.items():
        field, byte = plan.text_byte(index)
        is_asked = (asked is None or byte in asked) and (question.target is None or question.target.field == field)
        if is_asked and leak.unexplained_at is not None:
            samples.setdefault(field, {})[byte] = leak.unexplained_at
    for field, by_byte in samples.items():
        name = f"{plan.algorithm.text_name(field)} {numbered('byte', by_byte)}"
        yield _public_or_key(name, min(by_byte.values()))


def _probe(plan: SearchPlan, inputs: Executions, stage: Stage, level: float) -> Evidence:
    """A short search of the usual targets, under another reading of the texts."""
    question = plan.options.question
    candidates = [one for one in inputs.candidates() if one.priority is Priority.USUAL_TARGET]
    candidates = [one for one in candidates if question.covers(one, inputs.algorithm) and is_testable(one, inputs)]
    findings = plan.sweeps.first_order(inputs, candidates, level / 2)[0].findings
    # The rows' order is only advice, for which so faint a hope is not worth a search.
    if candidates and not findings and not (stage is Stage.OTHER_ROWS and plan.has_few_traces):
        hypotheses = list(map(Hypothesis, candidates))
        most = affordable_features(plan.size, stage, hypotheses, 2)
        views = plan.sweeps.resolutions.products(2, most, every_resolution=False)
        findings = plan.sweeps.products(inputs, hypotheses, views, level / 2)[0].findings
    return Evidence(findings)


def other_direction(plan: SearchPlan) -> Evidence:
    if not (plan.options.either_direction and plan.inputs.is_whole):
        return Evidence()
    other = plan.algorithm.reversed
    inputs = Executions.of(plan.sets, other, plan.sweeps.traces.design).distinct()
    evidence = _probe(plan, inputs, Stage.OTHER_DIRECTION, plan.level(Stage.OTHER_DIRECTION))
    if evidence.findings:
        plan.algorithm = other
        return evidence
    untested = f"the inner rounds of {other.name}, which the texts do not rule out"
    return covered(Stage.OTHER_DIRECTION) + Evidence(not_tested=(untested,))


def rows_out_of_step(plan: SearchPlan) -> Evidence:
    if plan.inputs.design.is_one_byte or (lag := next(_lags(plan), None)) is None:
        return Evidence()
    how_far = f"{abs(lag):,} {'row' if abs(lag) == 1 else 'rows'} {'earlier' if lag > 0 else 'later'}"
    reason = f"the traces depend on the texts of {how_far}, so the rows are out of step"
    return Evidence(doubts=(Doubt(Cause.ROWS_OUT_OF_STEP, reason),))


def _predictions(plan: SearchPlan) -> list[Array]:
    # Where some text leaks in step, one of another row is being sent or received meanwhile.
    is_in_step = any(leak.linear_z.any() for leak in plan.public.values())
    of_texts = [] if is_in_step else list(np.bitwise_count(plan.sweeps.traces.texts[list(plan.public)]))
    return of_texts + thread_map(partial(_beyond_texts, plan), plan.of(Priority.USUAL_TARGET))


def _lags(plan: SearchPlan) -> Iterator[int]:
    traces = plan.sweeps.traces
    lag = strongest_lag(plan.sweeps.reading.samples, _predictions(plan))
    if lag is not None and not (plan.options.feeds_back and lag == -1):
        yield lag
    for lag in () if plan.sweeps.repeats.exist else (1, -1):
        plan.release()
        moved = traces.take(np.roll(np.arange(len(traces)), lag))
        # It raises only a doubt, so it spends none of the level; but it is no more hasty than a stage that does.
        if _probe(plan, moved, Stage.OTHER_ROWS, Stage.OTHER_DIRECTION.level).findings:
            yield lag


def _beyond_texts(plan: SearchPlan, candidate: Candidate) -> FloatArray:
    """Its weight, without what a text's leak in another row would follow: that text's bits, and repeated inputs."""
    predicted = np.zeros(len(plan.sweeps.traces), np.float32)
    weights = Hypothesis(candidate).predict(plan.inputs.values)
    predicted[plan.sweeps.repeats.firsts] = Nuisances(candidate.public_bits(plan.inputs.values)).removed_from(weights)
    return predicted


def _public_or_key(name: str, sample: int) -> Doubt:
    reason = (
        f"the traces depend on {name} near sample {sample} in a way that may or may not involve the key; "
        "check the key, or capture with varying keys"
    )
    return Doubt(Cause.PUBLIC_OR_KEY, reason)
