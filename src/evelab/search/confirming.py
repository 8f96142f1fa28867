"""Putting the hits of a scan to the test against decoy keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.values import Values
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, spans
from evelab.core.bits import BITS, BYTE_BITS
from evelab.core.chances import SMALLEST_P
from evelab.core.parallel import thread_map
from evelab.evidence.decoys import (
    DECOYS,
    are_many,
    chance_among_few,
    chance_among_many,
    chance_of_bits,
    unit_rows,
)
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.tails import normal_scores, two_sided_chance
from evelab.preparation.design import FEWEST_KEYS
from evelab.preparation.executions import Executions
from evelab.search.hits import Hit, ample_rows, class_means, classes_z, fitted_levels
from evelab.search.hypotheses import ANY_FUNCTION, ANY_WEIGHTS, ZERO

AMPLE_Z = 20
AMPLE_Z_AMONG_FEW = 100
"""A hit is tested on no more traces than give it this z-score. Student's law with few decoys has long tails."""
BATCH_VALUES = 1 << 18
BIT_DECOYS = 24
FEW_VALUES = 48
ROWS_A_VALUE = 8


@dataclass(frozen=True)
class Tested:
    hit: Hit
    chance: float
    """Of so high a score on this one feature, if only public data leaks."""
    among_few: bool = False
    """Whether its decoys were so few that even a true leak may get no proof."""


def against_decoys(hits: Sequence[Hit], executions: Executions, seed: int) -> list[Tested]:
    """
    Args:
        executions: one for each row of the hits' observations.
    """
    # Hits that need equally many rows share their decoys' states.
    groups: dict[tuple[int, bool], tuple[IndexArray, list[Hit]]] = {}
    tested: dict[Hit, Tested] = {}
    for hit in hits:
        rows = _rows(hit, executions, AMPLE_Z)
        if len(rows) < FEWEST_KEYS:  # a window may lie where the key stays the same
            tested[hit] = Tested(hit, 1.0)
        elif not _has_few_guesses(hit, executions):
            groups.setdefault((len(rows), hit.hypothesis.needs_rare_keys), (rows, []))[1].append(hit)
    for rows, group in groups.values():
        tested |= _among_many(group, executions, rows, seed)
    others = [hit for hit in hits if hit not in tested]
    tested |= zip(others, thread_map(lambda hit: _among_few(hit, executions, seed), others), strict=True)
    return [tested[hit] for hit in hits]


def _has_few_guesses(hit: Hit, executions: Executions) -> bool:
    return hit.candidate.has_few_guesses and not executions.key_varies(hit.candidate.variable)


def _rows(hit: Hit, executions: Executions, ample_z: float) -> IndexArray:
    design = executions.design
    usable = np.flatnonzero(design.has_rare_key) if hit.hypothesis.needs_rare_keys else np.arange(len(design))
    return np.asarray(usable[ample_rows(len(usable), hit.z, ample_z)])


def _decoy_batches(executions: Executions, seed: int) -> list[tuple[int, np.random.Generator]]:
    parts = spans(DECOYS, min(BATCH_VALUES // len(executions), DECOYS // 2))
    return [(part.stop - part.start, np.random.default_rng([seed, part.start])) for part in parts]


def _observed(hit: Hit, executions: Executions, rows: IndexArray) -> FloatArray:
    """Sums over a rare event are normal only if the feature is; weighted by a Hamming weight, they always are."""
    within_epochs = executions.design.within_epochs
    observed = within_epochs(hit.observed()[rows])
    if hit.hypothesis.resembles_text and hit.candidate.text is not None:
        # Under varying keys, no function of the text is one of the value.
        text = executions.values[hit.candidate.text]
        observed = observed - class_means(text, observed)
    elif hit.hypothesis.resembles_text:
        # Where the keys' bits are biased, a word's weight follows the bits of its text.
        observed = Nuisances(within_epochs(hit.candidate.public_bits(executions.values))).removed_from(observed)
    for byte in _telling_bytes(hit, executions):
        observed = observed - class_means(byte, observed)
    if hit.hypothesis.leakage in (ANY_FUNCTION, ZERO):
        return normal_scores(observed)
    return centred(observed)


def _telling_bytes(hit: Hit, executions: Executions) -> Iterator[ByteArray]:
    """Where few bytes vary, a rare key makes a value of many bytes follow a single one, as none of the decoys does.

    That happens for a byte with few values, and for a zero that one value of a byte brings about.
    """
    if len(hit.candidate.key_parts) == 1:
        return
    zeros = np.flatnonzero(hit.hypothesis.predict(executions.values)) if hit.hypothesis.leakage is ZERO else ()
    for byte, values in executions.varying_input:
        if values <= min(FEW_VALUES, len(byte) / ROWS_A_VALUE) or (
            len(zeros) > 2 and np.bincount(byte[zeros]).max() > len(zeros) / 2
        ):
            yield byte


class _Comparison:
    """Of one hit with predictions under any keys."""

    def __init__(self, hit: Hit, executions: Executions, rows: IndexArray) -> None:
        self._hypothesis = hit.hypothesis
        self._within_epochs = executions.design.within_epochs
        observed = _observed(hit, executions, rows)
        self._observed = observed / max(float(observed.std()), 1e-9)
        true = hit.hypothesis.predict(executions.values)
        self.dimensions = 1
        if hit.hypothesis.leakage is ANY_WEIGHTS:
            true = fitted_levels(ANY_WEIGHTS, true, self._observed)
            self.dimensions = BYTE_BITS
        self._true = unit_rows(self._within_epochs(true))
        self.score = float(self._true @ self._observed)
        if hit.hypothesis.leakage is ANY_FUNCTION:
            self.score = classes_z(true, self._observed)

    def under(self, values: Values) -> FloatArray:
        """(2, keys): the scores, and their likeness to the true key's."""
        predicted = np.atleast_2d(self._hypothesis.predict(values))
        if self._hypothesis.leakage is ANY_FUNCTION:
            return np.array([[classes_z(labels, self._observed) for labels in predicted], np.zeros(len(predicted))])
        if self._hypothesis.leakage is ANY_WEIGHTS:
            # Each bit alone: a parity of the text follows each bit as closely under any key, and their sum may cancel.
            predicted = np.vstack([predicted >> bit & 1 for bit in range(BYTE_BITS)])
        unit = self._within_epochs(predicted)
        lengths = np.maximum(np.sqrt(np.vecdot(unit, unit)), 1e-3)
        scores, likeness = np.array([unit @ self._observed, unit @ self._true]) / lengths
        # A constant prediction, as of a zero that never occurs, says as little about chance as the key's own.
        likeness[lengths <= 1e-3] = 1
        return np.array([scores, likeness])


def _among_many(hits: Sequence[Hit], whole: Executions, rows: IndexArray, seed: int) -> dict[Hit, Tested]:
    """Of those hits whose decoys turn out to be unlike enough."""
    executions = whole.take(rows) if len(rows) < len(whole) else whole
    comparisons = [_Comparison(hit, executions, rows) for hit in hits]

    def under_decoys(batch: tuple[int, np.random.Generator]) -> list[FloatArray]:
        values = executions.under_decoys(*batch)
        return [comparison.under(values) for comparison in comparisons]

    batches = thread_map(under_decoys, _decoy_batches(executions, seed))
    tested = {}
    for hit, comparison, *parts in zip(hits, comparisons, *batches, strict=True):
        decoys, likeness = np.hstack(parts)
        if are_many(likeness, len(rows)):
            chance = chance_among_many(comparison.score, decoys, likeness, dimensions=comparison.dimensions)
            tested[hit] = Tested(hit, max(chance, SMALLEST_P))
    return tested


def _among_few(hit: Hit, whole: Executions, seed: int) -> Tested:
    """Few decoys repeat, and resemble the true key and the public bits."""
    if hit.hypothesis.leakage is ANY_WEIGHTS:  # eight bits would span much of what so few decoys do
        return Tested(hit, 1.0)
    rows = _rows(hit, whole, AMPLE_Z_AMONG_FEW)
    executions = whole.take(rows)
    candidate = hit.candidate
    within_epochs = executions.design.within_epochs
    nuisances = Nuisances(within_epochs(_public_bits(hit, executions)))

    def cleared(values: Array) -> FloatArray:
        return nuisances.removed_from(within_epochs(values))

    predictions = []
    decoy_values: list[Array] = []
    for batch in _decoy_batches(executions, seed):
        values = executions.under_decoys(*batch)
        predictions += list(hit.hypothesis.predict(values))
        if candidate.in_detail and len(decoy_values) < BIT_DECOYS:
            decoy_values += list(values[candidate.variable])
    decoys = unit_rows(cleared(_distinct(predictions)))
    true = unit_rows(cleared(hit.hypothesis.predict(executions.values)))
    observed = unit_rows(cleared(_observed(hit, executions, rows))) * len(rows) ** 0.5
    score = float(true @ observed)
    of_shape = chance_among_few(score, decoys @ observed, decoys @ true, decoys @ decoys.T)
    if candidate.in_detail and of_shape < 1:

        def bits_of(values: Array) -> FloatArray:
            bits = BITS[values, : candidate.variable.domain.bits].transpose(0, 2, 1)
            return cleared(bits.reshape(-1, len(rows)))

        decoy_bits = bits_of(_distinct(decoy_values)[:BIT_DECOYS])
        as_predicted = chance_of_bits(true[None] * len(rows) ** 0.5, decoy_bits, observed)
        with_any_weights = chance_of_bits(bits_of(executions.values[candidate.variable][None]), decoy_bits, observed)
        of_shape = min(2 * as_predicted, 2 * with_any_weights, 1)
    return Tested(hit, max(two_sided_chance(score), of_shape, SMALLEST_P), among_few=True)


def _public_bits(hit: Hit, executions: Executions) -> Array:
    """Of a value in an attacked round; any other hangs on too many to matter."""
    if hit.candidate.key_parts and not hit.candidate.variable.is_key:
        return hit.candidate.public_bits(executions.values)
    return np.empty((0, len(executions)))


def _distinct(rows: Sequence[Array]) -> Array:
    return np.array(list({row.tobytes(): row for row in rows}.values()))
