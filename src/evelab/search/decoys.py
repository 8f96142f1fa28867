"""Confirming a candidate against decoy keys.

Public data leaks too, and correlates with hypotheses. But if only public data leaks, then the true key is one
more decoy, whatever the shape of that leak, the drift or the repeats.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.bits import BITS
from evelab.core.chances import SMALLEST_P
from evelab.core.parallel import thread_map
from evelab.search.candidates import Candidate, centred, chi_square_as_z, two_sided_chance, z_scores
from evelab.search.hypotheses import ANY_FUNCTION, ZERO
from evelab.search.population import Population
from evelab.search.shape import bits_chance, fit_of, span, unit_rows, without

DECOYS = 100
AMPLE_Z = 20
"""A candidate is confirmed on no more traces than give it this z-score."""
FEWEST_TRACES = 2048
BATCH_VALUES = 1 << 17
CLEARLY_PUBLIC = 1.2
"""Decoys whose z-scores are so spread show a public leak, whose size is then only an estimate."""
NORMAL_KURTOSIS = 3.3
FITS, FITS_NOISE = 2e-3, 2e-7
"""A narrow value that fits so well is worth a doubt."""
AMPLE_SHAPE_Z = 100
BIT_DECOYS, MOST_BIT_VALUES = 24, 1 << 26


@dataclass(frozen=True)
class Confirmed:
    candidate: Candidate
    chance: float
    """Of so high a score on this one feature, if only public data leaks."""
    fits: bool = False
    """Whether it has too few decoys for a proof, and yet the shape of a leak of the key."""


def confirm(candidates: Sequence[Candidate], population: Population, seed: int) -> list[Confirmed]:
    groups: dict[tuple[int, bool], list[Candidate]] = {}
    narrow = [] if population.keys_vary else [one for one in candidates if one.hypothesis.variable.public_bits]
    by_shape = dict(zip(narrow, thread_map(lambda one: _by_shape(one, population, seed), narrow), strict=True))
    for candidate in (candidate for candidate in candidates if candidate not in by_shape):
        rare_keys_only = candidate.hypothesis.resembles_text
        needed = len(population) * (AMPLE_Z / max(candidate.z, 1)) ** 2
        size = FEWEST_TRACES * 4 ** int(np.ceil(np.log2(max(needed / FEWEST_TRACES, 1)) / 2))
        if candidate.hypothesis.leakage in (ANY_FUNCTION, ZERO):
            size *= 8
        groups.setdefault((min(size, len(population)), rare_keys_only), []).append(candidate)
    chances: dict[Candidate, float] = {}
    for (size, rare_keys_only), group in groups.items():
        rows = np.flatnonzero(population.has_rare_key) if rare_keys_only else np.arange(len(population))
        chances |= zip(group, _chances(group, population, rows[evenly_spaced(len(rows), size)], seed), strict=True)
    return [by_shape.get(one) or Confirmed(one, max(chances[one], SMALLEST_P)) for one in candidates]


def _by_shape(candidate: Candidate, whole: Population, seed: int) -> Confirmed:
    """Decoys for a value with few guesses repeat, and resemble the true key and the public bits."""
    hypothesis, variable = candidate.hypothesis, candidate.hypothesis.variable
    assert variable.public_bits is not None
    rows = evenly_spaced(len(whole), max(int(len(whole) * (AMPLE_SHAPE_Z / max(candidate.z, 1)) ** 2), FEWEST_TRACES))
    population, predictions, bits = whole.take(rows), [], []
    public = span(np.vstack([np.ones(len(rows)), variable.public_bits(population.states)]).astype(np.float32))
    for part in spans(DECOYS, 8 * BATCH_VALUES // len(rows)):
        states = population.decoy_states(part.stop - part.start, np.random.default_rng([seed, part.start]))
        predictions.append(hypothesis.predict(states))
        bits.append(variable.value(states)[0, : max(BIT_DECOYS - part.start, 0)])
    distinct = {row.tobytes(): row for row in np.vstack(predictions)}
    decoys = unit_rows(without(public, np.array(list(distinct.values()))))
    true = unit_rows(without(public, hypothesis.predict(population.states)))[0]
    observed = unit_rows(without(public, candidate.observed()[None, rows]))[0]
    noise = two_sided_chance(float(true @ observed) * len(rows) ** 0.5)
    fit = fit_of(float(true @ observed), decoys @ observed, decoys @ true, decoys @ decoys.T)
    if variable.in_detail and len(rows) * BIT_DECOYS * variable.bits <= MOST_BIT_VALUES:
        own, rivals = (
            without(public, BITS[values, : variable.bits].transpose(0, 2, 1).reshape(-1, len(rows)))
            for values in (variable.value(population.states)[0], np.vstack(bits))
        )
        alone = bits_chance(true[None] * len(rows) ** 0.5, rivals, observed)
        fit = replace(fit, any_shape=min(2 * alone, 2 * bits_chance(own, rivals, observed), 1))
    fits = noise <= FITS_NOISE and fit.any_shape <= FITS and fit.like_a_guess < 0.5
    return Confirmed(candidate, max(noise, fit.chance, SMALLEST_P), fits)


def _chances(candidates: Sequence[Candidate], whole: Population, rows: IndexArray, seed: int) -> list[float]:
    population = whole.take(rows) if len(rows) < len(whole) else whole
    tests = [_Test(candidate, population, candidate.observed()[rows]) for candidate in candidates]

    def under_decoys(part: slice) -> list[FloatArray]:
        states = population.decoy_states(part.stop - part.start, np.random.default_rng([seed, part.start]))
        return [test.scores(test.hypothesis.predict(states)) for test in tests]

    batches = thread_map(under_decoys, spans(DECOYS, BATCH_VALUES // len(rows)))
    return [test.chance(np.concatenate(scores)) for test, *scores in zip(tests, *batches, strict=True)]


def normal_scores(values: FloatArray) -> FloatArray:
    """Values of the same order that are normally distributed. Ties fall at random."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    scores = np.empty(len(values), np.float32)
    scores[shuffled[np.argsort(values[shuffled])]] = special.ndtri((np.arange(len(values)) + 0.5) / len(values))
    return scores


def class_energy(labels: Array, observed: FloatArray) -> float:
    """The χ² of the class means of a standardised feature."""
    return float((np.square(np.bincount(labels, observed)) / np.maximum(np.bincount(labels), 1)).sum())


def has_long_tails(predicted: FloatArray) -> bool:
    """Sums weighted by a rare event are normal only if the feature is; by a Hamming weight, they always are."""
    squares = np.square(predicted)
    return bool(np.mean(np.square(squares)) > NORMAL_KURTOSIS * np.mean(squares) ** 2)


class _Test:
    def __init__(self, candidate: Candidate, population: Population, observed: FloatArray) -> None:
        self.hypothesis, self._by_class = candidate.hypothesis, candidate.hypothesis.leakage is ANY_FUNCTION
        labels = self.hypothesis.predict(population.states)
        predicted = centred(labels[0])
        self._observed = normal_scores(observed) if self._by_class or has_long_tails(predicted) else centred(observed)
        self._true = float(self.scores(labels)[0])
        self._freedom = int(np.count_nonzero(np.bincount(labels[0]))) - 1
        # A decoy shares a 256th of a true leak's variance. That is taken out where the feature has room to spare.
        variable = self.hypothesis.variable
        plain = not (self._by_class or self.hypothesis.resembles_text or variable.is_key or variable.public_bits)
        if plain and population.inputs_are_varied and self._freedom:
            self._observed = self._observed - predicted * (predicted @ self._observed / (predicted @ predicted))

    def scores(self, labels: Array) -> FloatArray:
        if not self._by_class:
            return z_scores(centred(labels), self._observed)
        return np.array([class_energy(row, self._observed) for row in labels])

    def chance(self, decoys: FloatArray) -> float:
        if not self._freedom:
            return 1.0
        if self._by_class:
            inflation = max(float(decoys.max()) / (1.35 * self._freedom), float(decoys.mean()) / self._freedom, 1)
            return float(special.ndtr(-chi_square_as_z(np.array(self._true / inflation), self._freedom)))
        # One decoy in 256 has the true key byte.
        same = np.isclose(np.abs(decoys), abs(self._true), rtol=1e-4)
        kept = decoys[~same] if same.mean() < 0.05 else decoys
        spread = float(np.sqrt(np.mean(np.square(kept))))
        if spread > CLEARLY_PUBLIC:
            return float(2 * special.stdtr(len(kept), -abs(self._true) / spread))
        return two_sided_chance(self._true / max(spread, 1))
