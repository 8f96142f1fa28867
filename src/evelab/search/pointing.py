"""Leaks that, under one key, are leaks of the text as well: the text XOR the key, and its being zero.

Such a leak points at one value of the key byte, by the signs of the bits' slopes or by the one text that stands out.
A leak of the text alone points at the right one by chance in about 200 bytes, so several bytes must agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray, IndexArray, spans
from evelab.core.bits import SIGNS, VALUES
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.search.candidates import Candidate, fisher, z_at
from evelab.search.decoys import normal_scores
from evelab.search.first_order import BATCH_VARIABLES, ClassSummer, between_classes
from evelab.search.hypotheses import ZERO, Hypothesis
from evelab.search.judging import Budget, best_by_family
from evelab.search.naming import Namer
from evelab.search.population import Population

ALL_ONES = 0xFF
OPPOSED_Z = 3.5
"""How clearly the bits of each sign must leak, for a slope's signs to be more than noise on a leak of the weight."""
RECHECKED_Z = 5
FEWEST_TRACES = 200
_LINEAR = np.column_stack([SIGNS, np.ones(len(VALUES))]).astype(np.float32)


@dataclass(frozen=True)
class Pointer:
    """What one byte's features say of its key byte."""

    candidate: Candidate
    guess: int
    """The right one; of the two that differ in every bit, the smaller."""
    chance: float
    """Of a random guess ranking as high."""
    points_clearly: bool
    """At any guess."""
    hits: bool
    """Whether it points clearly, and at the right guess above all."""


def _public_and_guess(hypothesis: Hypothesis, population: Population) -> tuple[Array, int] | None:
    """The public byte of each trace, and the guess that the true key amounts to."""
    if hypothesis.variable.public is None:
        return None
    public, value = (part(population.states)[0, 0] for part in (hypothesis.variable.public, hypothesis.variable.value))
    rows = population.under_commonest_key
    if hypothesis.leakage is ZERO:
        zero_at = public[rows][value[rows] == 0]
        guess = int(zero_at[0]) if len(zero_at) else 0
    else:
        guess = int(public[rows[0]] ^ value[rows[0]])
        guess = min(guess, guess ^ ALL_ONES)
    # These two are the text's own weight, or its own extremes.
    return None if guess in (0, ALL_ONES) or len(rows) < FEWEST_TRACES else (public[rows], guess)


def _pointed(hypothesis: Hypothesis, counts: Array, sums: FloatArray) -> FloatArray:
    """(3, features): the guess that each points at, the z-score, and whether that explains most of the leak."""
    weighted = (_LINEAR * counts[:, None]).astype(np.float32)
    gram = (_LINEAR.T @ weighted).astype(float)
    if np.linalg.eigvalsh(gram)[0] < 0.01:
        return np.zeros((3, sums.shape[1]))
    inverse, cross = np.linalg.inv(gram).astype(np.float32), _LINEAR.T @ sums
    slopes = inverse @ cross
    linear, freedom = (slopes * cross).sum(axis=0), int(np.count_nonzero(counts)) - len(gram)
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
    return np.array(
        [guesses, np.abs(by_bit).sum(axis=0) / 8**0.5, (np.minimum(*sides) > OPPOSED_Z) & (linear > excess)]
    )


def _z_if_hit(candidate: Candidate, rows: IndexArray | slice, public: Array, guess: int) -> float:
    """On a normal version of the feature, since a few glitches in one class look like a zero value."""
    observed = normal_scores(candidate.observed()[rows])
    counts, sums = (np.bincount(public, weights, len(VALUES)) for weights in (None, observed))
    pointed_at, z, explains = _pointed(candidate.hypothesis, counts, sums[:, None])[:, 0]
    return float(z) if pointed_at == guess and explains else 0.0


def _guess_count(hypothesis: Hypothesis) -> int:
    return len(VALUES) - 2 if hypothesis.leakage is ZERO else len(VALUES) // 2 - 1


def pointers_of_samples(summer: ClassSummer, population: Population, hypotheses: Sequence[Hypothesis]) -> list[Pointer]:
    """The right guess is ranked among all guesses over all features, which is exact for a public leak of any shape.

    Args:
        summer: of the traces under the commonest key.
    """
    known = [(hypothesis, *pair) for hypothesis in hypotheses if (pair := _public_and_guess(hypothesis, population))]
    threshold = z_at(1e-4 / (len(VALUES) * summer.features.count * max(len(known), 1)))

    def of_batch(batch: Sequence[tuple[Hypothesis, Array, int]]) -> Iterator[Pointer]:
        labels = np.array([public for _, public, _ in batch])
        results = summer.reduced(
            labels, len(VALUES), lambda index, counts, sums: _pointed(batch[index][0], counts, sums)
        )
        for (hypothesis, public, guess), (guesses, z, explains) in zip(batch, results, strict=True):
            z, peaks = np.where((guesses == 0) | (guesses == ALL_ONES), 0, z), np.zeros(len(VALUES))
            np.maximum.at(peaks, guesses.astype(np.intp), z)
            rank = np.count_nonzero(peaks >= peaks[guess])
            clear, best = (explains > 0) & (z > threshold), int(np.argmax(z * (guesses == guess)))
            candidate = Candidate(hypothesis, summer.features, (best,), float(peaks[guess]))
            chance = min(rank / _guess_count(hypothesis), 1)
            hits = bool(rank == 1 and clear[best] and _z_if_hit(candidate, slice(None), public, guess) > RECHECKED_Z)
            yield Pointer(candidate, guess, chance, bool(clear.any()), hits)

    return [pointer for part in spans(len(known), BATCH_VARIABLES) for pointer in of_batch(known[part])]


def pointers_of_products(candidates: Sequence[Candidate], population: Population, budget: Budget) -> list[Pointer]:
    """Only the true key's best product is known, so each byte counts as a trial, and only a clear hit counts for it."""
    pointers, threshold = [], z_at(1e-3 / budget.features)
    for candidate in (member for family in best_by_family(candidates) for member in family):
        if (known := _public_and_guess(candidate.hypothesis, population)) is None:
            continue
        z = _z_if_hit(candidate, population.under_commonest_key, *known) if candidate.z > threshold else 0.0
        pointers.append(Pointer(replace(candidate, z=z), known[1], 1.0, True, z > threshold))
    return pointers


def judge_pointers(pointers: Sequence[Pointer], budget: Budget, namer: Namer) -> tuple[list[Finding], list[Doubt]]:
    families: dict[object, list[Pointer]] = {}
    for pointer in pointers:
        families.setdefault(pointer.candidate.hypothesis.family, []).append(pointer)
    findings, doubts, level = [], [], budget.level / 2 / max(len(families), 1)
    for family in families.values():
        # Bytes with equal keys would repeat the same luck.
        distinct = list({pointer.guess: pointer for pointer in family}.values())
        hits, trials = sum(pointer.hits for pointer in distinct), sum(pointer.points_clearly for pointer in distinct)
        by_hits = special.bdtrc(hits - 1, trials, 1 / _guess_count(family[0].candidate.hypothesis)) if hits else 1.0
        chance = min(float(by_hits), fisher([pointer.chance for pointer in distinct]))
        if chance <= level:
            named = [
                pointer.candidate
                for pointer in family
                if pointer.hits or pointer.chance <= max(0.02, min(other.chance for other in family)) < 1
            ]
            findings.append(
                namer.pooled_finding(named, budget.corrected(chance, level), "pointing at the key in several bytes")
            )
        elif clear := [
            pointer.candidate for pointer in family if pointer.hits and pointer.candidate.z > budget.threshold
        ]:
            variable, (start, _) = clear[0].hypothesis.variable, clear[0].ranges[0]
            reason = (
                f"a leak near sample {start} fits round {variable.round}, {variable.name}, but under one key "
                "a leak of the text could fit so few bytes by chance; capture with varying keys"
            )
            doubts.append(Doubt(Cause.PUBLIC_OR_KEY, reason))
    return findings, doubts
