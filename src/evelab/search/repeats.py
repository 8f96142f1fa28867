"""Any dependence on the input: whether the traces of one input resemble each other beyond what the texts explain.

It needs no key, no cipher and no list of values. The inputs that occur once show how the texts leak.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, distinct_rows, evenly_spaced, spans
from evelab.core.bits import SIGNS
from evelab.core.words import numbered
from evelab.evidence.decoys import unit_rows
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.public_values import PublicValue, of_distances, of_texts, shape_scores
from evelab.evidence.tails import normal_scores
from evelab.evidence.text_model import fit_texts
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.design import FEWEST_INPUTS, Design, Repeats
from evelab.search.class_differences import (
    ClassScan,
    Difference,
    chances_between,
    in_random_order,
    large_classes,
    variances,
)
from evelab.search.clearing import without_public
from evelab.search.explain import CLEAR_Z
from evelab.search.features import Features
from evelab.search.few_keys import unlisted_finding
from evelab.search.hits import classes_z
from evelab.search.judging import corrected
from evelab.search.previous_row import after_the_same_input, with_new_texts, without_previous_texts
from evelab.search.reading import Reading
from evelab.search.stages import Size, Stage
from evelab.traces.dataset import TraceSet

FEWEST_REPEATED = 100
FEWEST_FIXED_INPUTS = 8
"""A value that leaks may be the same for fewer."""
MOST_SINGLES = 16_384
MOST_TEXT_BYTES = 256
BATCH = 64
MOST_EXAMINED = 16 * BATCH
MIXED_Z = 5


def has_repeats(data: TraceSet) -> bool:
    return repeated_rows(Design.of([data])) is not None


def repeated_rows(design: Design) -> IndexArray | None:
    """One trace of each run of equal inputs, if enough inputs come back, and in random order."""
    rows = design.new_inputs
    inputs = Repeats(design.input_numbers[rows])
    is_repeated = inputs.counts[inputs.numbers] > 1
    if np.count_nonzero(is_repeated) < FEWEST_REPEATED:
        return None
    return rows if in_random_order(Repeats(np.where(is_repeated, inputs.numbers, -1))) else None


@dataclass(frozen=True)
class _Rest:
    """What the texts leave unexplained of one feature, in the classes of a scan."""

    levels: FloatArray
    noise: FloatArray
    """The variance of each level, if only the texts leak."""
    freedom: int
    """Of the estimate of that."""

    def chance(self, groups: IndexArray) -> float:
        """Of such differences between the classes that have the same of these numbers."""
        means = np.bincount(groups, self.levels / self.noise)[groups] / np.bincount(groups, 1 / self.noise)[groups]
        if not (contrasts := len(groups) - len(np.unique(groups))):
            return 1.0
        return float(
            special.fdtrc(contrasts, self.freedom, (np.square(self.levels - means) / self.noise).sum() / contrasts)
        )


class RepeatedInputs:
    """
    Args:
        texts: the (traces, bytes) input and, if it is known, output.
        rows: from `repeated_rows`.
        share: the part of the stage's level that this view may spend.
    """

    def __init__(
        self, reading: Reading, texts: Sequence[ByteArray], design: Design, rows: IndexArray, share: float
    ) -> None:
        self._texts = texts
        self._inputs = design.input_numbers
        self._level = Stage.REPEATS.level * share
        self._rows = rows = with_new_texts(rows, texts)
        self._is_repeated = np.bincount(self._inputs[rows])[self._inputs[rows]] > 1
        singles = rows[~self._is_repeated]
        self._singles = singles[evenly_spaced(len(singles), MOST_SINGLES)] if len(singles) else singles
        self._reading = reading

    def evidence(self, *, key_additions_tested: bool) -> Evidence:
        """
        Args:
            key_additions_tested: whether keys vary, or the search has tested the text XOR a confirmed key.
        """
        if sum(text.shape[1] for text in self._texts) > MOST_TEXT_BYTES:
            return Evidence(not_tested=(f"repeated inputs, since the texts have over {MOST_TEXT_BYTES} bytes",))
        features, follow_previous = without_previous_texts(self._reading.features, self._texts, self._inputs)
        reading = replace(self._reading, features=features)
        rows = self._rows
        # The inputs that occur once are one more class.
        scan = ClassScan(rows, np.where(self._is_repeated, self._inputs[rows], -1), LEVEL)
        differences = scan.in_means(reading.features)
        evidence = self._judged(differences, scan)
        if not key_additions_tested and len(self._singles):
            evidence += Evidence(doubts=tuple(self._flipped_bits(differences)))
        rows = rows[large_classes(self._inputs[rows])]
        fixed_inputs = len(np.unique(self._inputs[rows]))
        if fixed_inputs < 2 or evidence != Evidence():
            return evidence
        scan = ClassScan(rows, self._inputs[rows], LEVEL)
        where_texts_leak = _loud_samples(reading.timeline, scan)
        thorough = Size(len(self._inputs), reading.length).is_small
        samples = self._without_loud_texts(reading.samples, where_texts_leak)
        evidence = self._judged(scan.beyond_means(samples, where_texts_leak, thorough=thorough), scan)
        others = reading.samples.take(np.setdiff1d(np.arange(reading.samples.count), follow_previous))
        evidence += Evidence(doubts=tuple(after_the_same_input(others, self._texts, self._inputs)))
        if evidence != Evidence() or fixed_inputs < FEWEST_FIXED_INPUTS or len(rows) < FEWEST_INPUTS:
            return evidence
        if loud := np.flatnonzero(where_texts_leak).tolist():
            words = f"by repeated inputs, shares in one sample where the texts leak loudly ({numbered('sample', loud)})"
            evidence = Evidence(not_tested=(words,))
        return evidence + Evidence(tested=(Stage.REPEATS.covers,), any_dependence=True)

    def unless_made_by(self, shifts: Array, proof: Evidence) -> Evidence:
        """Where the texts' leaks steer the alignment, each aligned sample is an odd function of both texts."""
        rows = self._rows[self._is_repeated]
        if chances_between(shifts[rows], Repeats(self._inputs[rows])).min() * shifts.shape[1] > LEVEL:
            return proof
        reason = (
            "traces of one input resemble each other once they are aligned, but their shifts depend on the input too; "
            "if the trigger is steady, run evaluate with --no-align"
        )
        return Evidence(doubts=(Doubt(Cause.PUBLIC_OR_KEY, reason),))

    def _without_loud_texts(self, samples: Features, is_loud: Array) -> Features:
        """A class loses its own mean, but in the inputs that occur once they would drown any product."""
        if len(self._singles) < FEWEST_INPUTS // 2:
            return samples
        return without_public(samples, np.flatnonzero(is_loud[samples.starts]), of_texts(self._texts), self._singles)

    def _judged(self, differences: Sequence[Difference], scan: ClassScan) -> Evidence:
        unexplained = []
        for batch in spans(min(len(differences), MOST_EXAMINED), BATCH):
            for difference, rest in zip(differences[batch], self._rests(differences[batch], scan), strict=True):
                if rest.chance(np.zeros(len(rest.levels), np.intp)) * difference.tests <= LEVEL:
                    unexplained.append((difference, rest))
            if findings := [finding for one in unexplained for finding in self._proof(*one, scan)]:
                return Evidence((max(findings, key=lambda finding: finding.z),))
        if unexplained:
            return Evidence(doubts=(self._doubt(min((one for one, _ in unexplained), key=lambda one: one.chance)),))
        if len(differences) > MOST_EXAMINED:
            return Evidence(not_tested=("all that repeated inputs share, since the texts leak in too many places",))
        return Evidence()

    def _rests(self, differences: Sequence[Difference], scan: ClassScan) -> Iterator[_Rest]:
        observed = np.column_stack([one.observed() for one in differences])
        firsts = scan.rows[scan.classes.firsts]
        means = scan.classes.averaged(observed[scan.rows])
        is_fixed = ~np.isin(firsts, self._rows[~self._is_repeated])
        inputs = np.concatenate([firsts[is_fixed], self._singles])
        levels = np.vstack([means[is_fixed], observed[self._singles]])
        fit = fit_texts(of_texts([text[inputs] for text in self._texts]), levels)
        fixed = int(is_fixed.sum())
        rests = np.zeros(means.shape)
        rests[is_fixed] = (levels - fit.predicted)[:fixed]
        repeated = scan.rows[is_fixed[scan.classes.numbers]]
        noise = variances(observed[repeated], Repeats(self._inputs[repeated]))[1] / scan.classes.counts[:, None] + 1e-6
        noise[is_fixed] += fit.uncertainty[:fixed]
        for column in range(len(differences)):
            yield _Rest(rests[:, column], noise[:, column], len(repeated) - fixed)

    def _proof(self, difference: Difference, rest: _Rest, scan: ClassScan) -> Iterator[Finding]:
        """Inputs with one plaintext differ, and so do those with one ciphertext: neither text alone is the cause."""
        if len(self._texts) < 2 or len(self._singles) < FEWEST_INPUTS // 2:
            return
        firsts = scan.rows[scan.classes.firsts]
        chance = max(rest.chance(distinct_rows(text[firsts])[1]) for text in self._texts) * difference.tests
        if chance > self._level:
            return
        observed = difference.observed()[self._singles]
        texts = [text[self._singles] for text in self._texts]
        if not _follows_both_texts(normal_scores(observed), texts) and not _has_an_odd_shape(observed, texts):
            method = f"{difference.method}, which differs between keys with one plaintext, and with one ciphertext"
            yield unlisted_finding(
                difference, "a value that depends on the key", method, corrected(chance, self._level)
            )

    def _doubt(self, difference: Difference) -> Doubt:
        near = " × ".join(str((first + last) // 2) for first, last in difference.bursts)
        cure = "the inputs of evelab plan without --key" if len(self._texts) == 2 else "the ciphertexts"
        reason = (
            f"traces of one input resemble each other in {difference.method} near sample {near}, beyond any ordinary "
            f"leak of the texts; to learn whether the key is the cause, capture with {cure}"
        )
        return Doubt(Cause.PUBLIC_OR_KEY, reason)

    def _flipped_bits(self, differences: Sequence[Difference]) -> Iterator[Doubt]:
        """Under one key, the text XOR the key is the text with other signs, which the fit takes for ordinary."""
        inputs = np.hstack(self._texts)[self._singles]
        signs = unit_rows(centred(SIGNS.astype(np.float32)[inputs].reshape(len(inputs), -1).T))
        for difference in differences[:MOST_EXAMINED]:
            z = (signs @ unit_rows(centred(difference.observed()[self._singles]))).reshape(-1, 8) * len(inputs) ** 0.5
            if ((z.max(axis=1) > MIXED_Z) & (z.min(axis=1) < -MIXED_Z)).any():
                reason = (
                    f"near sample {difference.bursts[0][0]} a text's bits leak with both signs, as they do under a "
                    "key's; give the key and both texts, or capture with the inputs of evelab plan without --key"
                )
                yield Doubt(Cause.PUBLIC_OR_KEY, reason)
                return


def _loud_samples(timeline: Features, scan: ClassScan) -> Array:
    """For each sample of a trace, whether the inputs move it more than the noise does."""
    loud = np.zeros(timeline.stops.max(), bool)
    for columns in spans(timeline.count, BATCH):
        between, within = variances(timeline.values[scan.rows, columns], scan.classes)
        for column in np.flatnonzero(between * len(scan.classes.counts) > within * len(scan.rows)) + columns.start:
            loud[timeline.starts[column] : timeline.stops[column]] = True
    return loud


def _follows_both_texts(scores: FloatArray, texts: Sequence[ByteArray]) -> bool:
    """In any shape, however faintly. Their sum would differ within both kinds of inputs."""

    def follows(values: list[PublicValue], table: ByteArray) -> bool:
        z = shape_scores(values, scores[:, None])[:, 0]
        pooled = z.sum() / len(z) ** 0.5
        return bool(max(z.max(), pooled, *(classes_z(byte, scores) for byte in table.T)) > CLEAR_Z)

    width = min(text.shape[1] for text in texts)
    changes = texts[0][:, :width] ^ texts[1][:, :width]
    return all(follows(of_texts([text]), text) for text in texts) or follows(of_distances(*texts), changes)


def _has_an_odd_shape(observed: FloatArray, texts: Sequence[ByteArray]) -> bool:
    """Of a byte of either text. It explains one kind of inputs, and would hide a fainter one of the other text."""
    rest = normal_scores(observed - fit_texts(of_texts(texts), observed[:, None]).predicted[:, 0])
    return any(classes_z(byte, rest) > CLEAR_Z for byte in np.hstack(texts).T)
