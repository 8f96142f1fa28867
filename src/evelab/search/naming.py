"""From confirmed candidates to findings: which variable explains the others, and where it lies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, FloatArray, IndexArray, evenly_spaced, spans
from evelab.core.bits import SIGNS
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.search.candidates import Candidate, centred, z_scores
from evelab.search.decoys import Confirmed
from evelab.search.features import Features
from evelab.search.hypotheses import ANY_FUNCTION, ZERO, Hypothesis
from evelab.search.population import Population, Repeats

NEAR = 12
MOST_EXPLAINING = 24
LOCATING_Z = 30
"""A finding is located and explained on no more traces than give it this z-score."""
CLEAR_Z = 3.5
WORD_HANDICAP = 0.75

Burst = tuple[int, tuple[int, int]]
"""Its peak, and its first and last sample."""


def few_guesses_doubt(variable: str, sample: int) -> Doubt:
    reason = (
        f"a leak near sample {sample} fits {variable}, but under one key a leak of the text could fit one of so few "
        "guesses by chance; capture more traces, or with varying keys"
    )
    return Doubt(Cause.PUBLIC_OR_KEY, reason)


def _ample_rows(traces: int, z: float) -> IndexArray:
    return evenly_spaced(traces, max(int(traces * (LOCATING_Z / max(z, 1)) ** 2), 4096))


def _are_near(first: Candidate, second: Candidate) -> bool:
    return len(first.columns) == len(second.columns) and all(
        start < other_stop + NEAR and other_start < stop + NEAR
        for (start, stop), (other_start, other_stop) in zip(first.ranges, second.ranges, strict=True)
    )


def _predicted(hypothesis: Hypothesis, population: Population, observed: FloatArray, rows: IndexArray) -> FloatArray:
    """Centred, on the given rows."""
    labels = hypothesis.predict(population.states)[0, rows]
    if hypothesis.leakage is not ANY_FUNCTION:
        return centred(labels)
    return centred((np.bincount(labels, observed[rows]) / np.maximum(np.bincount(labels), 1))[labels])


def unexplained(
    confirmed: Sequence[Confirmed], known: Sequence[Candidate], population: Population, threshold: float
) -> list[Confirmed]:
    """One for each variable, strongest first. A strong leak lifts related hypotheses too; those are left out.

    Args:
        known: what earlier sweeps have named.
    """
    kept: list[Confirmed] = []
    for entry in sorted(confirmed, key=lambda entry: _precedence(entry.candidate, population)):
        candidate = entry.candidate
        if any(other.candidate.hypothesis.variable is candidate.hypothesis.variable for other in kept):
            continue
        stronger = [other for other in known if other.z >= WORD_HANDICAP * candidate.z]
        nearby = [other for other in (*stronger, *(named.candidate for named in kept)) if _are_near(candidate, other)]
        if not nearby or _adds_to(candidate, nearby, population, threshold):
            kept.append(entry)
    return kept


def _precedence(candidate: Candidate, population: Population) -> tuple[bool, float]:
    """A sum over neighbouring samples fits a word as well as each sample fits its byte, so a word must do better."""
    is_word = len(candidate.hypothesis.variable.value(population.states)) > 1
    return candidate.hypothesis.leakage is ANY_FUNCTION, -candidate.z * (WORD_HANDICAP if is_word else 1)


def _adds_to(candidate: Candidate, others: Sequence[Candidate], population: Population, threshold: float) -> bool:
    if candidate.hypothesis.leakage is ANY_FUNCTION and any(other.ranges == candidate.ranges for other in others):
        return False
    rows, observed = _ample_rows(len(population), candidate.z), candidate.observed()
    predicted, observed = _predicted(candidate.hypothesis, population, observed, rows), centred(observed[rows])
    regressors = []
    for other in sorted(others, key=lambda other: abs(other.ranges[0][0] - candidate.ranges[0][0]))[:MOST_EXPLAINING]:
        value = other.hypothesis.variable.value(population.states)
        parts = [centred(other.hypothesis.predict(population.states)[:, rows])]
        if len(value) == 1 and value.shape[-1] > 1:
            parts.append(centred(SIGNS.T.take(value[0, 0, rows], axis=1)))
        if np.abs(z_scores(stacked := np.vstack(parts), observed)).max() > CLEAR_Z:
            regressors.append(stacked)
    if not regressors:
        return True
    design = np.vstack(regressors)
    fit = np.linalg.pinv((design @ design.T).astype(float), 1e-5, hermitian=True) @ (design @ observed)
    left = abs(float(z_scores(predicted, observed - fit.astype(np.float32) @ design)))
    return left > threshold and left > abs(float(z_scores(predicted, observed))) / 2


class Namer:
    """Makes findings of candidates, with the burst of single samples behind each factor, and remembers them."""

    def __init__(
        self, samples: Features, population: Population, repeats: Repeats | None, unlevelled: Features | None = None
    ) -> None:
        self._samples, self._population, self._repeats = samples, population, repeats
        self._unlevelled = unlevelled
        self.named: list[Candidate] = []
        self.unproven: list[Candidate] = []
        """Those that have the shape of a leak of the key, though too few guesses exist to prove it."""

    def doubts(self) -> list[Doubt]:
        if not self.unproven:
            return []
        best = max(self.unproven, key=lambda candidate: candidate.z)
        return [few_guesses_doubt(best.hypothesis.variable.name, best.ranges[0][0])]

    def finding(self, candidate: Candidate, p_value: float) -> Finding:
        hypothesis, variable = candidate.hypothesis, candidate.hypothesis.variable
        self.named.append(candidate)
        peaks, ranges = zip(
            *sorted(self._burst(candidate, factor) for factor in range(len(candidate.columns))), strict=True
        )
        return Finding(
            variable.name,
            variable.round,
            len(candidate.columns),
            peaks,
            ranges,
            min(p_value, 1),
            candidate.z,
            hypothesis.leakage.name,
            tuple(sorted(variable.key_bytes)),
            variable.target,
            rare=hypothesis.leakage is ZERO,
        )

    def pooled_finding(self, members: Sequence[Candidate], p_value: float, method: str) -> Finding:
        """Of several bytes that are significant only together; the samples are those of the strongest."""
        variables = [member.hypothesis.variable for member in members]
        self.named += members
        strongest = self.finding(max(members, key=lambda member: member.z), p_value)
        parts = [variable.part for variable in variables]
        name = (
            numbered(variables[0].kind, map(int, parts))
            if all(map(str.isdigit, parts))
            else f"{variables[0].kind} {'; '.join(parts[:4])}"
        )
        key_bytes = tuple(sorted({byte for variable in variables for byte in variable.key_bytes}))
        by_byte = {
            byte: tuple((start, stop - 1) for start, stop in member.ranges)
            for member in members
            for byte in member.hypothesis.variable.key_bytes
        }
        return replace(
            strongest,
            variable=name,
            method=f"{strongest.method}, {method}",
            leaking_bytes=key_bytes,
            ranges_by_byte=by_byte,
        )

    def _burst(self, candidate: Candidate, factor: int) -> Burst:
        start, stop = candidate.ranges[factor]
        everything = np.arange(len(self._population))
        weights = _predicted(candidate.hypothesis, self._population, candidate.observed(), everything)
        weights = weights if self._repeats is None else self._repeats.spread(weights)
        for column in candidate.columns[:factor] + candidate.columns[factor + 1 :]:
            weights = weights * candidate.features.by_column[column]
        rows = _ample_rows(len(weights), candidate.z)
        weights = centred(weights[rows])
        if self._unlevelled is not None:
            # A leak over much of the trace shows, once the level is out, in the samples that lack it.
            span = (start, stop) if len(candidate.columns) > 1 else (0, int(self._unlevelled.stops[-1]))
            z, burst = _burst_near(self._unlevelled, rows, weights, *span)
            if z * (len(self._unlevelled.values) / len(rows)) ** 0.5 > candidate.z / 3 and z > 2 * CLEAR_Z:
                return burst
        return _burst_near(self._samples, rows, weights, start, stop)[1]


def _burst_near(samples: Features, rows: IndexArray, weights: FloatArray, start: int, stop: int) -> tuple[float, Burst]:
    """The z-score of the best sample from `start` up to `stop`, and the burst to which it belongs."""
    widths = samples.stops - samples.starts
    reach = 4 * NEAR * widths[0]
    near = np.flatnonzero((samples.stops > start - reach) & (samples.starts < stop + reach) & (widths <= widths[0]))
    blocks = (
        samples.values[rows, near[part][0] : near[part][-1] + 1] for part in spans(len(near), CHUNK_VALUES // len(rows))
    )
    z = np.abs(np.concatenate([z_scores(centred(block.T), weights) for block in blocks]))
    starts, stops = samples.starts[near], samples.stops[near]
    peak = int(np.argmax(np.where((stops > start) & (starts < stop), z, -1)))
    if z[peak] < CLEAR_Z:
        return float(z[peak]), (int(starts[peak]), (start, stop - 1))
    outside = np.flatnonzero(z < max(z[peak] / 2, CLEAR_Z))
    first, last = outside[outside < peak].max(initial=-1) + 1, outside[outside > peak].min(initial=len(z)) - 1
    peak = first + int(z[first : last + 1].argmax())
    return float(z[peak]), (int((starts[peak] + stops[peak] - 1) // 2), (int(starts[first]), int(stops[last]) - 1))
