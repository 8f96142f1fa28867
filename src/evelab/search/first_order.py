"""Where each candidate does best on single features."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.bits import BYTE_BITS
from evelab.core.parallel import thread_map
from evelab.evidence.tails import chi_square_as_z
from evelab.preparation.executions import Executions
from evelab.search.hits import Hit
from evelab.search.hypotheses import ANY_FUNCTION, ANY_WEIGHTS, SINGLE_BITS, Hypothesis, LeakageModel, leakages_of
from evelab.search.scan import BATCH_VARIABLES, Scan, between_classes, unit_tables

STRETCHES = 4
"""A hypothesis is followed up in so many parts of the trace, lest a public leak in one hide a weaker one."""


def first_order_hits(scan: Scan, executions: Executions, candidates: Sequence[Candidate], floor: float) -> list[Hit]:
    """Each hypothesis's best feature, and its best in other parts of the trace where the z-score passes `floor`."""
    detailed = [candidate for candidate in candidates if candidate.in_detail]
    by_weight = [Hypothesis(candidate) for candidate in candidates if not candidate.in_detail]

    def in_detail(batch: slice) -> list[Hit]:
        leakages = [leakages_of(candidate, executions) for candidate in detailed[batch]]
        labels = np.array(executions.values.of([candidate.variable for candidate in detailed[batch]]))
        scores = scan.by_class(labels, partial(_of_candidate, leakages))
        return [
            hit
            for candidate, models, z in zip(detailed[batch], leakages, scores, strict=True)
            for hit in _peaks(scan, [Hypothesis(candidate, model) for model in models], z, floor)
        ]

    def of_weights(batch: slice) -> list[Hit]:
        weights = np.array([hypothesis.predict(executions.values) for hypothesis in by_weight[batch]])
        return list(_peaks(scan, by_weight[batch], np.abs(scan.by_weight(weights)), floor))

    batches = thread_map(in_detail, spans(len(detailed), BATCH_VARIABLES))
    batches += thread_map(of_weights, scan.batches(len(by_weight)))
    return [hit for batch in batches for hit in batch]


def _of_candidate(models: Sequence[Sequence[LeakageModel]], index: int, counts: Array, sums: FloatArray) -> FloatArray:
    return z_scores_of_classes(models[index], counts, sums)


def z_scores_of_classes(models: Sequence[LeakageModel], counts: Array, sums: FloatArray) -> FloatArray:
    """(models, features) magnitudes."""
    scores = np.abs(unit_tables(np.array([model.table for model in models]), counts) @ sums)
    if ANY_WEIGHTS in models:
        # It counts only where it explains far more than the weight, or than any one bit, does.
        simpler = scores[[not model.is_fitted for model in models]].max(axis=0)
        energy = np.square(scores[[model in SINGLE_BITS for model in models]]).sum(axis=0)
        scores[models.index(ANY_WEIGHTS)] = np.where(energy > 2 * simpler**2, chi_square_as_z(energy, BYTE_BITS), 0)
    if models[-1] is ANY_FUNCTION:
        freedom = max(int(np.count_nonzero(counts)) - 1, 1)
        scores[-1] = np.maximum(chi_square_as_z(between_classes(counts, sums), freedom), 0)
    return np.asarray(scores)


def _peaks(scan: Scan, hypotheses: Sequence[Hypothesis], z: FloatArray, floor: float) -> Iterator[Hit]:
    for hypothesis, row, best in zip(hypotheses, z, z.argmax(axis=1).tolist(), strict=True):
        columns = {best}
        if row[best] > floor:
            peaks = (part.start + int(row[part].argmax()) for part in spans(len(row), -(-len(row) // STRETCHES)))
            columns |= {column for column in peaks if row[column] > floor}
        yield from (Hit(hypothesis, scan.features, (column,), float(row[column])) for column in sorted(columns))
