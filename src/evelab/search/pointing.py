"""Leaks that, under one key, are leaks of the text as well: the text XOR the key, and its being zero.

Such a leak points at one value of the key byte, by the signs of the bits' slopes or by the one text that stands out.
A leak of the text alone points at the right one by chance in about 200 bytes, so several bytes must agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.bits import SIGNS, VALUES
from evelab.evidence.decoys import chance_of_ranks, surprise_of_ranks
from evelab.evidence.tails import normal_scores, z_at
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.executions import Executions
from evelab.search.explain import CLEAR_Z, Explanation
from evelab.search.hits import Hit
from evelab.search.hypotheses import ZERO, Hypothesis
from evelab.search.judging import Budget, best_by_family, clearest, corrected, too_few_guesses
from evelab.search.scan import Scan, between_classes

ALL_ONES = 0xFF
_LINEAR = np.column_stack([SIGNS, np.ones(len(VALUES))]).astype(np.float32)


@dataclass(frozen=True)
class KeyHint:
    """What one byte's features say of its key byte."""

    hit: Hit
    truth: int
    """The right guess; of two that differ in every bit, the smaller."""
    surprise: FloatArray
    """(guesses,): how well each ranks."""
    is_trial: bool
    """Whether it points clearly at any guess."""
    is_right: bool
    """Whether it points clearly, and at the right guess above all."""
    shows_right: bool
    """Whether some feature points clearly at the right guess, even if others point elsewhere more strongly."""


def hints_of_samples(scan: Scan, executions: Executions, hypotheses: Sequence[Hypothesis]) -> list[KeyHint]:
    """The right guess is ranked among all guesses over all features, which is exact for a public leak of any shape."""
    rows = executions.design.under_one_key
    features = scan.features
    if len(rows) < len(executions):
        scan = Scan(features.of_rows(rows))
    truths = {one: truth for one in hypotheses if (truth := _right_guess(one, executions)) is not None}
    known = list(truths)
    threshold = z_at(LEVEL / (len(VALUES) * scan.count * max(len(known), 1)))
    of_one_text = [list(group) for _, group in groupby(known, lambda hypothesis: hypothesis.candidate)]
    texts = np.array([_text(group[0], executions) for group in of_one_text])
    results = scan.by_class(
        texts, lambda index, counts, sums: np.array([_pointed(one, counts, sums) for one in of_one_text[index]])
    )
    hints = []
    for hypothesis, (guesses, z, explains) in zip(known, chain(*results), strict=True):
        truth = truths[hypothesis]
        z = np.where((guesses == 0) | (guesses == ALL_ONES), 0, z)
        peaks = np.zeros(_guess_count(hypothesis))
        np.maximum.at(peaks, guesses.astype(np.intp), z)
        is_clear = (explains > 0) & (z > threshold)
        best = int(np.argmax(z * (guesses == truth)))
        hit = Hit(hypothesis, features, (best,), float(peaks[truth]))
        shows_right = bool(is_clear[best] and _z_if_right(hit, executions, truth) > CLEAR_Z)
        is_right = shows_right and bool(peaks.argmax() == truth)
        hints.append(KeyHint(hit, truth, surprise_of_ranks(peaks), bool(is_clear.any()), is_right, shows_right))
    return hints


def hints_of_products(hits: Sequence[Hit], executions: Executions, budget: Budget) -> list[KeyHint]:
    """Only the true key's best product is known, so each byte counts as a trial, and none is ranked."""
    hints = []
    threshold = z_at(LEVEL / budget.features)
    for hit in (member for family in best_by_family(hits) for member in family):
        if (truth := _right_guess(hit.hypothesis, executions)) is not None:
            z = _z_if_right(hit, executions, truth) if hit.z > threshold else 0.0
            unranked = np.zeros(_guess_count(hit.hypothesis))
            hints.append(KeyHint(replace(hit, z=z), truth, unranked, True, z > threshold, z > threshold))
    return hints


def judge_hints(hints: Sequence[KeyHint], budget: Budget, explanation: Explanation) -> Evidence:
    """Each family has two tests: of the ranks in all its bytes, and of the bytes that point clearly."""
    families: dict[object, list[KeyHint]] = {}
    for hint in hints:
        families.setdefault(hint.hit.hypothesis.family, []).append(hint)
    level = budget.pool_level(len(families))
    evidence = Evidence()
    for family in families.values():
        by_ranks = chance_of_ranks(np.array([one.surprise for one in family]), np.array([one.truth for one in family]))
        chance = min(by_ranks, _chance_of_pointing_right(family))
        if chance <= level:
            chances = {one.hit: 0.0 if one.shows_right else float(np.exp(-one.surprise[one.truth])) for one in family}
            method = "pointing at the key in several bytes"
            evidence += Evidence((explanation.pooled_finding(clearest(chances), corrected(chance, level), method),))
        elif right := [one.hit for one in family if one.is_right and one.hit.z > budget.threshold]:
            evidence += Evidence(doubts=(too_few_guesses(right[0]),))
    return evidence


def _chance_of_pointing_right(family: Sequence[KeyHint]) -> float:
    trials = [hint for hint in family if hint.is_trial]
    if not any(hint.is_right for hint in trials):
        return 1.0
    pointed = np.zeros((len(trials), len(trials[0].surprise)))
    for row, hint in zip(pointed, trials, strict=True):
        row[hint.truth if hint.is_right else 0] = 1  # 0 is never a right guess
    return chance_of_ranks(pointed, np.array([hint.truth for hint in trials]))


def _guess_count(hypothesis: Hypothesis) -> int:
    return len(VALUES) if hypothesis.leakage is ZERO else len(VALUES) // 2


def _text(hypothesis: Hypothesis, executions: Executions) -> Array:
    assert hypothesis.candidate.text is not None
    return np.asarray(executions.values[hypothesis.candidate.text][executions.design.under_one_key])


def _right_guess(hypothesis: Hypothesis, executions: Executions) -> int | None:
    """None for the two that are the text's own weight, or its own extremes."""
    text = _text(hypothesis, executions)
    value = executions.values[hypothesis.candidate.variable][executions.design.under_one_key]
    if hypothesis.leakage is ZERO:
        zero_at = text[value == 0]
        guess = int(zero_at[0]) if len(zero_at) else 0
    else:
        guess = int(text[0] ^ value[0])
        guess = min(guess, guess ^ ALL_ONES)
    return None if guess in (0, ALL_ONES) else guess


def _pointed(hypothesis: Hypothesis, counts: Array, sums: FloatArray) -> FloatArray:
    """(3, features): the guess that each points at, the z-score, and whether that explains most of the leak."""
    weighted = (_LINEAR * counts[:, None]).astype(np.float32)
    gram = (_LINEAR.T @ weighted).astype(float)
    if np.linalg.eigvalsh(gram)[0] < 0.01:
        return np.zeros((3, sums.shape[1]))
    inverse = np.linalg.inv(gram).astype(np.float32)
    cross = _LINEAR.T @ sums
    slopes = inverse @ cross
    linear = (slopes * cross).sum(axis=0)
    freedom = int(np.count_nonzero(counts)) - len(gram)
    excess = between_classes(counts, sums) - linear - freedom - 3 * (2 * max(freedom, 0)) ** 0.5
    if hypothesis.leakage is ZERO:
        spikes = np.abs(sums - weighted @ slopes) / np.sqrt(np.maximum(counts, 1))[:, None]
        z = spikes.max(axis=0)
        return np.array([spikes.argmax(axis=0), z, np.square(z) > excess / 2])
    by_bit = slopes[:8] / np.sqrt(np.diag(inverse))[:8, None]
    flipped = (by_bit < 0) ^ (by_bit[7] < 0)
    sides = [
        (np.abs(by_bit) * side).sum(axis=0) / np.sqrt(np.maximum(side.sum(axis=0), 1)) for side in (flipped, ~flipped)
    ]
    guesses = np.where(np.minimum(*sides) > 1, (1 << np.arange(8)) @ flipped, 0)
    return np.array([guesses, np.abs(by_bit).sum(axis=0) / 8**0.5, (np.minimum(*sides) > CLEAR_Z) & (linear > excess)])


def _z_if_right(hit: Hit, executions: Executions, truth: int) -> float:
    """On a normal version of the feature, since a few glitches in one class look like a zero value."""
    text = _text(hit.hypothesis, executions)
    observed = normal_scores(hit.observed()[executions.design.under_one_key])
    counts = np.bincount(text, minlength=len(VALUES))
    sums = np.bincount(text, observed, len(VALUES))
    pointed_at, z, explains = _pointed(hit.hypothesis, counts, sums[:, None])[:, 0]
    return float(z) if pointed_at == truth and explains else 0.0
