"""From confirmed hits to findings: which candidate explains the others, and where it lies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.domain import BYTE
from evelab.core.arrays import CHUNK_VALUES, FloatArray, IndexArray, centred, spans
from evelab.core.bits import SIGNS
from evelab.core.words import numbered
from evelab.evidence.findings import Finding, LeakingFeature
from evelab.evidence.nuisances import Nuisances
from evelab.preparation.design import Repeats
from evelab.preparation.executions import Executions
from evelab.search.features import Features
from evelab.search.hits import Hit, ample_rows, classes_z, fitted_levels, z_scores
from evelab.search.hypotheses import ANY_FUNCTION, WEIGHT, ZERO

NEAR = 12
"""Samples. A leak spreads about so far."""
MOST_EXPLAINING = 24
LOCATING_Z = 30
"""A finding is located and explained on no more traces than give it this z-score."""
CLEAR_Z = 3.5
WORD_HANDICAP = 0.75
"""A sum over neighbouring samples fits a word as well as each sample fits its byte, so a word must do better."""

Burst = tuple[int, tuple[int, int]]
"""Its peak, and its first and last sample."""


class Explanation:
    """The hits that have been named so far.

    Args:
        samples: a row for each trace.
        executions: one for each distinct input, or without `repeats` for each trace.
        with_common_noise: the samples as they were, if such noise was taken out of them.
    """

    def __init__(
        self,
        samples: Features,
        executions: Executions,
        repeats: Repeats | None = None,
        with_common_noise: Features | None = None,
    ) -> None:
        self._samples = samples
        self._executions = executions
        self._repeats = repeats
        self._with_common_noise = with_common_noise
        self.named: list[Hit] = []

    def unexplained(self, hits: Sequence[Hit], threshold: float) -> list[Hit]:
        """One for each candidate, strongest first. A strong leak lifts related hypotheses too; those are left out."""
        kept: dict[Candidate, Hit] = {}
        for hit in sorted(hits, key=_precedence):
            if hit.candidate in kept:
                continue
            stronger = [other for other in self.named if other.z >= WORD_HANDICAP * hit.z]
            nearby = [other for other in (*stronger, *kept.values()) if are_near(hit.ranges, other.ranges, NEAR)]
            if not nearby or self._adds_to(hit, nearby, threshold):
                kept[hit.candidate] = hit
        return list(kept.values())

    def _adds_to(self, hit: Hit, others: Sequence[Hit], threshold: float) -> bool:
        values = self._executions.values
        rows = ample_rows(len(self._executions), hit.z, LOCATING_Z)
        observed = centred(hit.observed()[rows])
        regressors = []
        for other in sorted(others, key=lambda other: abs(other.ranges[0][0] - hit.ranges[0][0]))[:MOST_EXPLAINING]:
            shapes = other.hypothesis.predict(values)[None, rows]
            if other.candidate.variable.domain.size <= len(SIGNS) and not other.candidate.is_word:
                shapes = np.vstack([shapes, SIGNS[values[other.candidate.variable][rows]].T])
            if np.abs(z_scores(centred(shapes), observed)).max() > CLEAR_Z:
                regressors.append(centred(shapes))
        if not regressors:
            return True
        residual = Nuisances(*regressors).removed_from(observed)
        if hit.hypothesis.leakage is ANY_FUNCTION:  # its fitted table would follow the noise that is left
            labels = hit.hypothesis.predict(values)[rows]
            before, left = (classes_z(labels, feature / (feature.std() + 1e-30)) for feature in (observed, residual))
        else:
            predicted = self._predicted(hit, observed, rows)
            before, left = (abs(float(z_scores(predicted, feature))) for feature in (observed, residual))
        return left > max(threshold, before / 2)

    def _predicted(self, hit: Hit, observed: FloatArray, rows: IndexArray | slice) -> FloatArray:
        """Centred, for the observations of the given rows."""
        return fitted_levels(hit.hypothesis.leakage, hit.hypothesis.predict(self._executions.values)[rows], observed)

    def finding(self, hit: Hit, p_value: float) -> Finding:
        candidate = hit.candidate
        self.named.append(hit)
        peaks, ranges = zip(*sorted(self._burst(hit, factor) for factor in range(len(hit.columns))), strict=True)
        method = hit.hypothesis.leakage.name
        if derivation := hit.features.derivation:
            method += f", on {derivation.name(hit.columns[0])}"
        return Finding(
            candidate.name,
            candidate.round,
            hit.features.order * len(hit.columns),
            peaks,
            ranges,
            p_value,
            hit.z,
            method,
            tuple(sorted(set(candidate.key_parts))),
            candidate.target,
            rare=hit.hypothesis.leakage is ZERO,
            may_match_by_chance=candidate.target is not None and candidate.target.guesses < BYTE.size,
            candidate=candidate,
            correlation=hit.z / len(self._executions) ** 0.5,
            feature=self._feature(hit),
        )

    def _feature(self, hit: Hit) -> LeakingFeature | None:
        """Of a leak that an attacker can guess at."""
        if not hit.candidate.key_parts or hit.candidate.variable.is_key:
            return None
        rows = ample_rows(len(self._executions), hit.z, LOCATING_Z)
        leakage = hit.hypothesis.leakage
        shapes = SIGNS if leakage.is_fitted else leakage.table[:, None]
        fields = self._executions.take(rows).fields
        return LeakingFeature(hit.observed_once()[rows], fields, None if leakage is WEIGHT else shapes)

    def pooled_finding(self, members: Sequence[Hit], p_value: float, method: str) -> Finding:
        """Of several bytes that are significant only together; the samples are those of the strongest."""
        candidates = [member.candidate for member in members]
        self.named += members
        strongest = self.finding(max(members, key=lambda member: member.z), p_value)
        if places := [candidate.place for candidate in candidates if candidate.place is not None]:
            name = numbered(candidates[0].kind, places)
        else:
            name = f"{candidates[0].kind} {'; '.join(candidate.places for candidate in candidates[:4])}"
        by_byte = {
            byte: tuple((start, stop - 1) for start, stop in member.ranges)
            for member in members
            for byte in member.candidate.key_parts
        }
        return replace(
            strongest,
            variable=name,
            method=f"{strongest.method}, {method}",
            leaking_bytes=tuple(sorted(by_byte)),
            ranges_by_byte=by_byte,
            feature=None,
        )

    def _burst(self, hit: Hit, factor: int) -> Burst:
        start, stop = hit.ranges[factor]
        if hit.features.derivation:
            return (start + stop - 1) // 2, (start, stop - 1)
        weights = self._predicted(hit, hit.observed(), slice(None))
        if self._repeats is not None:
            weights = self._repeats.spread(weights)
        for column in hit.columns[:factor] + hit.columns[factor + 1 :]:
            weights = weights * hit.features.column(column)
        rows = ample_rows(len(weights), hit.z, LOCATING_Z)
        weights = centred(weights[rows])
        if (as_read := self._with_common_noise) is not None:
            # A leak over much of the trace shows, once the common noise is out, in the samples that lack it.
            span = (start, stop) if len(hit.columns) > 1 else (0, int(as_read.stops[-1]))
            z, burst = _burst_near(as_read, rows, weights, *span)
            if z * (len(as_read.values) / len(rows)) ** 0.5 > hit.z / 3 and z > 2 * CLEAR_Z:
                return burst
        return _burst_near(self._samples, rows, weights, start, stop)[1]


def _precedence(hit: Hit) -> tuple[bool, float]:
    strength = hit.z * (WORD_HANDICAP if hit.candidate.is_word else 1)
    # Under one key, two values may be the same up to a constant. The one that names parts of the key then wins.
    return hit.hypothesis.leakage is ANY_FUNCTION, -strength * (1.001 if hit.candidate.key_parts else 1)


def are_near(first: Sequence[tuple[int, int]], second: Sequence[tuple[int, int]], reach: int) -> bool:
    """Whether, share by share, each range of samples starts less than `reach` past the other's end."""
    return len(first) == len(second) and all(
        start < other_end + reach and other_start < end + reach
        for (start, end), (other_start, other_end) in zip(first, second, strict=True)
    )


def _burst_near(samples: Features, rows: IndexArray, weights: FloatArray, start: int, stop: int) -> tuple[float, Burst]:
    """The z-score of the best sample from `start` up to `stop`, and the burst to which it belongs."""
    widths = samples.stops - samples.starts
    reach = 4 * NEAR * widths[0]
    near = np.flatnonzero((samples.stops > start - reach) & (samples.starts < stop + reach) & (widths <= widths[0]))
    blocks = (
        samples.values[rows, near[part][0] : near[part][-1] + 1] for part in spans(len(near), CHUNK_VALUES // len(rows))
    )
    z = np.abs(np.concatenate([z_scores(centred(block.T), weights) for block in blocks]))
    starts = samples.starts[near]
    stops = samples.stops[near]
    peak = int(np.argmax(np.where((stops > start) & (starts < stop), z, -1)))
    if z[peak] < CLEAR_Z:
        return float(z[peak]), (int(starts[peak]), (start, stop - 1))
    outside = np.flatnonzero(z < max(z[peak] / 2, CLEAR_Z))
    first = outside[outside < peak].max(initial=-1) + 1
    last = outside[outside > peak].min(initial=len(z)) - 1
    peak = first + int(z[first : last + 1].argmax())
    return float(z[peak]), (int((starts[peak] + stops[peak] - 1) // 2), (int(starts[first]), int(stops[last]) - 1))
