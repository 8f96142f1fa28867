"""What else can lift a t past its threshold: rare values, one offset, and the text's own leak."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.hypotheses import Hypotheses
from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, centred
from evelab.core.views import select_columns
from evelab.evidence.decoys import DECOYS, are_many, chance_among_many, unit_rows
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.tails import sum_tail
from evelab.statistics.ttest import MeanAndVariance, skewness_influence, ttest
from evelab.tvla.groups import Grouping
from evelab.tvla.results import TTest, past

MOST_TAILS = 16
"""So many of the strongest hits are checked."""
HELD_VALUES = 1 << 24
FEWEST_SAMPLES = 8
"""In fewer, what they all share cannot be told from a leak."""


def rechecked(
    test: TTest, grouping: Grouping, both: Sequence[MeanAndVariance], features: Rows, chance: float | None
) -> TTest:
    """
    Args:
        features: what `test.hits` are columns of.
        chance: that of a false alarm at one place; None leaves the tails unchecked.
    """
    if test.differs and chance is not None:
        test = _with_true_tails(test, grouping.groups, both, features, chance)
    if not test.differs:
        return test
    if grouping.hypotheses is None:
        return _with_offset(test, both) if test.order == 1 else test
    test = _without_text_leak(test, grouping.groups, grouping.hypotheses, features)
    if not test.differs or grouping.is_found:
        return test
    # The search has tested the bit at order 1, but it pairs and cubes only so many samples.
    is_of_key = test.order > 1 and _among_decoys(test, grouping, features) <= (chance or 0)
    return test.keeping(is_of_key, "the text's own leak could explain it")


def _with_offset(test: TTest, both: Sequence[MeanAndVariance]) -> TTest:
    """Names an offset that most samples show, and that leaves them only noise."""
    difference = both[0].mean - both[1].mean
    error = np.sqrt(both[0].variance + both[1].variance) + 1e-6 * np.abs(difference).max()
    offset = float(np.median(difference))
    remaining = (difference - offset) / error
    if len(error) < FEWEST_SAMPLES or abs(offset) < 2 * np.median(error) or np.median(np.abs(remaining)) > 1.5:
        return test
    return replace(test, offset=offset, only_offset=not len(past(remaining, test.threshold)))


def _without_text_leak(test: TTest, groups: Array, hypotheses: Hypotheses, features: Rows) -> TTest:
    """Under one key, a bit of the secret correlates a little with those of the text."""
    if hypotheses.key_varies:
        return test
    samples = np.sort(test.hits[: max(HELD_VALUES // len(groups), 1), 0])
    suspects = np.asarray(select_columns(features, samples)).T
    left = Nuisances(hypotheses.public_bits().T).removed_from(suspects - suspects[:, :1].astype(float))
    explained = samples[np.abs(ttest(left.T, groups, test.order)) <= test.threshold]
    return test.keeping(~np.isin(test.hits[:, 0], explained), "the text itself leaks there")


def _among_decoys(test: TTest, grouping: Grouping, features: Rows) -> float:
    """The chance of the strongest hit, if only the text leaks."""
    hypotheses = grouping.hypotheses
    assert hypotheses is not None
    guesses = np.random.default_rng(0).permutation(hypotheses.guesses)[:DECOYS].tolist()
    bits = [grouping.groups, *(hypotheses.secret(guess) >> grouping.bit & 1 for guess in guesses)]
    predicted = unit_rows(centred(np.array(bits)))
    observed = tested_values(test, test.hits[:1], grouping.groups, features)[0]
    scores = predicted @ centred(observed / observed.std())
    likeness = predicted[1:] @ predicted[0]
    return chance_among_many(float(scores[0]), scores[1:], likeness) if are_many(likeness, len(observed)) else 1.0


def tested_values(test: TTest, places: IndexArray, groups: Array, features: Rows) -> FloatArray:
    """(places, traces): the numbers whose means the test compared."""
    columns, where = np.unique(places, return_inverse=True)
    samples = np.asarray(select_columns(features, columns)).T.astype(float)
    if test.order == 3:
        # In one unit for both groups: in its own, a group that lacks the rare values would seem to have another shape.
        samples -= samples.mean(axis=1, keepdims=True)
        samples /= np.maximum(samples.std(axis=1, keepdims=True), 1e-300)
        return skewness_influence(samples[where.reshape(-1)])
    for rows in (groups == 0, groups == 1) if test.order == 2 else ():
        samples[:, rows] -= samples[:, rows].mean(axis=1, keepdims=True)
    factors = samples[where.reshape(places.shape)]
    return np.asarray(factors.prod(axis=1) if test.of_pairs else factors[:, 0] ** test.order)


def _with_true_tails(
    test: TTest, groups: Array, both: Sequence[MeanAndVariance], features: Rows, chance: float
) -> TTest:
    """Student's tail holds for normal noise. With spikes or few levels, a group that happens to lack the rare values
    has a tiny variance and a huge t. So some hit must also be rare among random divisions of the same values."""
    sizes = np.array(test.sizes)
    places = tuple(test.hits.T)
    pooled = sum(part.variance[places] * size**2 for part, size in zip(both, sizes, strict=True))
    strength = np.abs(both[0].mean[places] - both[1].mean[places]) / np.sqrt(pooled + 1e-300)
    strongest = test.hits[np.argsort(-strength, kind="stable")[: np.clip(HELD_VALUES // len(groups), 1, MOST_TAILS)]]
    for values in tested_values(test, strongest, groups, features):
        values = (values - values.mean()) / (values.std() or 1)
        observed = values[groups == 1].sum()
        terms = np.column_stack([np.zeros(len(values)), np.sign(observed) * values]).astype(np.float32)
        if 2 * sum_tail(terms, sizes / len(groups), abs(observed)) <= chance:
            return test
    return test.keeping(False, "a few rare values explain it")
