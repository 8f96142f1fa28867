"""The stages that line up the bytes at both ends of the cipher, on samples and on pairs of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import ByteArray, IndexArray
from evelab.core.bits import VALUES
from evelab.core.words import numbered
from evelab.evidence.findings import Finding
from evelab.evidence.tails import z_at
from evelab.evidence.verdict import Evidence
from evelab.preparation.executions import Executions
from evelab.search.features import Features
from evelab.search.judging import corrected
from evelab.search.lineup import Agreement, Columns, Lineup, paired_columns, single_columns
from evelab.search.plan import SearchPlan, covered
from evelab.search.products import Resolutions
from evelab.search.stages import Stage
from evelab.search.sweeps import Sweeps

FEWEST_BYTES = 4
"""Each adds at most a factor of 256 to the evidence."""
LEAST_FILLED = 0.75
"""Of a byte's values. Where more are missing, tables overlap far better under some keys than under others."""
MOST_EQUAL = 4 / len(VALUES)
"""The share of the traces in which two S-boxes have one input. Past it, their tables would share their noise."""
NAMED_Z = 3.2
MOST_COLUMNS = 4096
POOLING = 4


def on_samples(plan: SearchPlan) -> Evidence:
    if not _families(plan):
        return Evidence()
    timeline = plan.sweeps.scan.features.take(slice(plan.sweeps.reading.length))
    return _lined_up(plan, Stage.ONE_FUNCTION, partial(_single_views, timeline))


def on_pairs(plan: SearchPlan) -> Evidence:
    most = plan.size.work(Stage.ONE_FUNCTION_PAIRS) / plan.size.traces
    return _lined_up(plan, Stage.ONE_FUNCTION_PAIRS, partial(_paired_views, plan.sweeps.resolutions, most))


def _families(plan: SearchPlan) -> list[list[Candidate]]:
    families = _alike_bytes(plan.candidates, plan.inputs)
    return [family for family in families if any(map(plan.may_add, family))]


def _lined_up(plan: SearchPlan, stage: Stage, views_for: Callable[[int], Sequence[Columns]]) -> Evidence:
    evidence = Evidence()
    views = cache(views_for)
    for family in (families := _families(plan)):
        findings = _function_findings(family, views(len(family)), plan.sweeps, plan.level(stage) / len(families))
        evidence += Evidence(tuple(findings)) + covered(stage)
    return evidence


def _alike_bytes(candidates: Sequence[Candidate], inputs: Executions) -> list[list[Candidate]]:
    """For each end of the cipher, the bytes of the text XOR the key that vary freely."""
    families: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        if candidate.in_detail and candidate.variable.is_linear and candidate.text is not None:
            earlier = families.setdefault(candidate.family, [])
            if _varies_freely(inputs.values[candidate.variable], [inputs.values[one.variable] for one in earlier]):
                earlier.append(candidate)
    return [family for family in families.values() if len(family) >= FEWEST_BYTES]


def _varies_freely(values: ByteArray, others: Sequence[ByteArray]) -> bool:
    is_filled = np.count_nonzero(np.bincount(values)) >= LEAST_FILLED * len(VALUES)
    return bool(is_filled and all(np.mean(values == other) <= MOST_EQUAL for other in others))


def _single_views(timeline: Features, parts: int) -> list[Columns]:
    """The finest sums that can be held, and wider ones for leaks that are spread."""
    views = [timeline if timeline.count <= MOST_COLUMNS else timeline.pooled(-(-timeline.count // MOST_COLUMNS))]
    while views[-1].count >= POOLING * 2 * parts:
        views.append(views[-1].pooled(POOLING))
    return [single_columns(features, parts) for features in views]


def _paired_views(resolutions: Resolutions, work: float, parts: int) -> list[Columns]:
    """All pairs of the finest sums that can be afforded and of the samples that vary most, and near samples.

    Args:
        work: for each trace.
    """
    most = int(np.clip(work / parts, MOST_COLUMNS / 4, MOST_COLUMNS))
    views = resolutions.products(2, int((2 * most) ** 0.5) - 1, every_resolution=False)
    if resolutions.complete_width(most) == 1 and len(views) > 1:
        views += resolutions.products(2, most, every_resolution=False)
    return [paired_columns(products.features, parts, most) for products in views]


def _function_findings(
    family: Sequence[Candidate], views: Sequence[Columns], sweeps: Sweeps, level: float
) -> Iterator[Finding]:
    """That of the first view which shows one."""
    inputs = sweeps.inputs
    keyed = np.array(inputs.values.of([one.variable for one in family]))
    texts = np.array(inputs.values.of([one.text for one in family if one.text]))
    for columns in views:
        if len(columns.features.values) > len(inputs):  # products cannot be averaged beforehand
            columns = replace(columns, features=columns.features.of_rows(sweeps.repeats.firsts))
        lineup = Lineup(columns, keyed, texts)
        agreement = lineup.best()
        if agreement.chance <= level / len(views):
            finding = _finding(family, columns, agreement, corrected(agreement.chance, level / len(views)), inputs)
            # The median of those that are named, since the best of many is partly luck.
            typical = int(np.argsort(-agreement.z)[len(finding.leaking_bytes) // 2])
            yield replace(finding, guess_scores=lineup.guess_scores(agreement, typical))
            return


def _finding(
    family: Sequence[Candidate], columns: Columns, agreement: Agreement, p_value: float, inputs: Executions
) -> Finding:
    def ranges(places: IndexArray) -> tuple[tuple[int, int], ...]:
        features = columns.features
        factors = columns.factors[places].T
        return tuple((int(features.starts[one].min()), int(features.stops[one].max()) - 1) for one in factors)

    named = np.flatnonzero(agreement.z >= min(NAMED_Z, agreement.z.max())).tolist()
    by_byte = {family[index].key_parts[0]: ranges(agreement.columns[index]) for index in named}
    clearest = agreement.columns[agreement.z.argmax()]
    first = family[0]
    assert first.target is not None
    z = z_at(agreement.chance)
    return Finding(
        f"a function of {numbered(first.kind, [family[index].place or 0 for index in named])}",
        first.round,
        columns.factors.shape[1],
        tuple((start + last) // 2 for start, last in ranges(clearest[[agreement.peak]])),
        ranges(clearest),
        p_value,
        z,
        "one function for all bytes, lined up by the key",
        tuple(sorted(by_byte)),
        inputs.algorithm.target("first-round" if first.target.field == "plaintext" else "last-round-value"),
        ranges_by_byte=by_byte,
        correlation=z / len(inputs) ** 0.5,
    )
