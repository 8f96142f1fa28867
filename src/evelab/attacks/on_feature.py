"""The traces that an attack on a finding's own feature needs. So a leak has a count even where no model takes it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.values import Values
from evelab.algorithms.variable import Variable, side_by_side, xor_of
from evelab.attacks.ranks import curve_to_disclosure, rank_curve
from evelab.core.arrays import Array, FloatArray, centred
from evelab.core.bits import SIGNS
from evelab.core.parallel import thread_map
from evelab.evidence.findings import Finding, LeakingFeature
from evelab.search.result import Search

RUNS = 100
PAIR_RUNS = 16
MOST_PAIRS = 4
"""Of the leaks that hang on two subkeys, so many of the strongest are attacked."""
MOST_VALUES = 1 << 24
AMPLE_Z = 10
"""An attack goes on until the feature has this z-score. It mostly succeeds at 3 to 6."""
STEP = 1.15


def with_counts(found: Search, seed: int) -> Search:
    """With `traces_needed` on the strongest finding of each part of the key, or pair of parts."""
    strongest: dict[object, Finding] = {}
    for finding in sorted(found.evidence.findings, key=lambda finding: -finding.correlation):
        if finding.feature is not None:
            strongest.setdefault((finding.round, finding.leaking_bytes), finding)
    pairs = [finding for finding in strongest.values() if len(_attacked(finding).subkeys) > 1]
    chosen = [finding for finding in strongest.values() if finding not in pairs[MOST_PAIRS:]]
    chosen += [finding for finding in found.evidence.findings if finding.guess_scores is not None]
    counts = dict(zip(map(id, chosen), thread_map(lambda finding: _count(finding, seed), chosen), strict=True))
    findings = [replace(one, traces_needed=counts.get(id(one), one.traces_needed)) for one in found.evidence.findings]
    return replace(found, evidence=replace(found.evidence, findings=tuple(findings)))


def _attacked(finding: Finding) -> Variable:
    """Of a word, one part; the others are noise to it."""
    assert finding.candidate is not None
    variable = finding.candidate.variable
    return variable.operands[0] if variable.operation is side_by_side else variable


def _count(finding: Finding, seed: int) -> int | None:
    if finding.guess_scores is not None:
        return curve_to_disclosure(finding.guess_scores, 0, RUNS, seed).traces_to_disclosure
    assert finding.feature is not None
    variable = _attacked(finding)
    if len(variable.subkeys) == 1:
        return _of_one_subkey(variable, finding.feature, seed)
    parts = variable.operands
    if variable.operation is xor_of and [len(part.subkeys) for part in parts] == [1, 1]:
        return _of_two_subkeys(parts, finding.feature, seed)
    return None


def _under_guesses(variable: Variable, feature: LeakingFeature) -> Array:
    """(guesses, traces), the right guess first; of very many guesses, the first traces only."""
    (guessed,) = variable.subkeys.values()
    rows = MOST_VALUES // guessed.domain.size
    fields = {name: table[:rows] for name, table in feature.fields.items()}
    true = Values(fields)
    offsets = np.arange(guessed.domain.size, dtype=guessed.domain.dtype)[:, None]
    return Values(fields, lambda subkey: subkey.domain.add(true[subkey], offsets))[variable]


def _length(predicted: FloatArray, observed: FloatArray) -> int:
    """From the centred prediction of the right guess."""
    explained = float(predicted @ observed) ** 2 / max(float(predicted @ predicted) * float(observed @ observed), 1e-30)
    return int(min(AMPLE_Z**2 / max(explained, 1e-12), len(observed)))


def _of_one_subkey(variable: Variable, feature: LeakingFeature, seed: int) -> int | None:
    """A Gaussian template of the leakage model that was found."""
    values = _under_guesses(variable, feature)
    observed = centred(feature.observed[: values.shape[1]])
    shapes = feature.shapes
    if shapes is None:
        values = np.bitwise_count(values)
        shapes = np.arange(values.max() + 1)[:, None]
    design = np.column_stack([np.ones(len(shapes)), shapes])
    levels = (design @ np.linalg.lstsq(design[values[0]], observed)[0]).astype(np.float32)[values]
    is_rival = (levels != levels[0]).any(axis=1)
    if is_rival.mean() <= 1 / 2:  # such as one bit of a text XOR the key, which tells one bit
        return None
    errors = observed - np.vstack([levels[0], levels[is_rival]])
    scores = np.ascontiguousarray(-np.square(errors.T))
    return rank_curve(scores, 0, RUNS, _length(levels[0], observed), seed).traces_to_disclosure


def _of_two_subkeys(parts: Sequence[Variable], feature: LeakingFeature, seed: int) -> int | None:
    """The covariance with the distance, which for all pairs of guesses is one matrix product of the parts' bits."""
    first, second = (_under_guesses(part, feature) for part in parts)
    observed = centred(feature.observed[: first.shape[1]])
    predicted = centred(np.bitwise_count(first[0] ^ second[0]))
    weights = -np.sign(predicted @ observed) * observed
    length = _length(predicted, observed)
    counts = np.unique(np.geomspace(1, length, int(np.log(length + 1) / np.log(STEP)) + 1).round().astype(int)).tolist()
    signs = SIGNS[:, : parts[0].domain.bits].astype(np.float32)
    rng = np.random.default_rng(seed)
    ranks = np.zeros(len(counts))
    for _ in range(PAIR_RUNS):
        scores = np.zeros((len(first), len(second)), np.float32)
        for step, rows in enumerate(np.split(rng.permutation(len(observed))[:length], counts[:-1])):
            weighted = signs[first[:, rows]] * weights[rows, None]
            scores += weighted.reshape(len(first), -1) @ signs[second[:, rows]].reshape(len(second), -1).T
            ranks[step] += (np.count_nonzero(scores >= scores[0, 0]) - 1) / PAIR_RUNS
    settled = max(np.flatnonzero(ranks >= 1), default=-1) + 1
    return counts[settled] if settled < len(counts) else None
