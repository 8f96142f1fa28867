"""Which differences between a fixed input and random ones the texts' ordinary leaks account for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.domain import BYTE
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows, distinct_rows
from evelab.core.views import select_columns
from evelab.evidence.public_values import of_texts
from evelab.evidence.tails import z_at
from evelab.evidence.text_model import fit_texts
from evelab.evidence.verdict import LEVEL
from evelab.preparation.design import Repeats
from evelab.preparation.executions import both_texts
from evelab.preparation.filters import Summed
from evelab.statistics.pairs import ttest_pairs
from evelab.statistics.ttest import ttest
from evelab.traces.dataset import TraceSet
from evelab.tvla.checks import HELD_VALUES, tested_values
from evelab.tvla.results import TTest

FEWEST_TEXTS = 100
MOST_TEXT_BYTES = 64
MOST_SAMPLES = 400
MOST_PRODUCTS = 32
"""The strongest so many of each test are examined."""
MOST_LEVERAGE = 130
"""Times an input's average. The weight of a block of zeros has that."""
MISFIT = 0.03
"""Of a difference, as a deviation."""


class _Texts:
    """Those of a set in which one group is a single input."""

    def __init__(self, texts: Sequence[ByteArray], inputs: Repeats, groups: Array, fixed_group: int) -> None:
        self._inputs = inputs
        values = of_texts([text[inputs.firsts] for text in texts])
        self._values = [replace(value, shapes=list(filter(_is_plain, value.shapes))) for value in values]
        self._is_fixed = groups == fixed_group
        self._fixed_input = inputs.numbers[self._is_fixed.argmax()]

    def removed_from(self, features: FloatArray, threshold: float) -> tuple[FloatArray, Array]:
        """What is left of (traces, features), and for each feature whether its groups' means then agree."""
        features = features - features.mean(axis=0)
        fit = fit_texts(self._values, self._inputs.averaged(features))
        left = features - fit.predicted[self._inputs.numbers]
        before = self._difference(features)
        after = self._difference(left)
        noise = sum(left[rows].var(axis=0) / rows.sum() for rows in (self._is_fixed, ~self._is_fixed))
        # The fit's own uncertainty is generous, to convict no device. Here that would hide a secret behind a text.
        slack = MOST_LEVERAGE * left.var(axis=0) / len(fit.predicted) + (MISFIT * before) ** 2
        error = np.sqrt(noise + np.minimum(fit.uncertainty[self._fixed_input], slack))
        return left, (after <= threshold * error) & (after < before / 2)

    def spreads_agree(self, features: FloatArray, left: FloatArray, threshold: float) -> Array:
        """Whatever else follows the input is still there, and widens the random group."""
        squares = [np.square(left[rows] - left[rows].mean(axis=0)) for rows in (self._is_fixed, ~self._is_fixed)]
        excess = squares[1].mean(axis=0) - squares[0].mean(axis=0)
        error = np.sqrt(sum(part.var(axis=0) / len(part) for part in squares))
        return np.asarray(excess <= threshold * error + MISFIT**2 * features.var(axis=0))

    def _difference(self, features: FloatArray) -> FloatArray:
        return np.asarray(np.abs(features[self._is_fixed].mean(axis=0) - features[~self._is_fixed].mean(axis=0)))


def _is_plain(shapes: Array) -> bool:
    """Under one key, a shape that singles out a byte's value, or a fifth of all shapes, would fit an S-box too."""
    return shapes.shape[1] <= BYTE.bits and bool(np.count_nonzero(shapes) > 1)


def with_text_explanations(tests: list[TTest], data: TraceSet, groups: Array, algorithm: Algorithm) -> list[TTest]:
    """The tests, with `explained` set where the data allows."""
    if (texts := _texts_of(data, groups, algorithm)) is None:
        return tests
    return [_explained(test, data.traces, groups, texts) if test.differs else test for test in tests]


def _texts_of(data: TraceSet, groups: Array, algorithm: Algorithm) -> _Texts | None:
    if not (texts := [text[:, :MOST_TEXT_BYTES] for text in both_texts(data, algorithm)]):
        return None
    repeats = Repeats(distinct_rows(np.hstack(texts))[1])
    counts = [len(np.unique(repeats.numbers[groups == group])) for group in (0, 1)]
    # Among several fixed inputs, whatever their texts have in common would explain any difference.
    if min(counts) != 1 or max(counts) < FEWEST_TEXTS or np.bincount(groups, minlength=2).min() < 2:
        return None
    return _Texts(texts, repeats, groups, counts.index(1))


def _explained(test: TTest, traces: Rows, groups: Array, texts: _Texts) -> TTest:
    by_strength = test.hits.reshape(-1)[np.sort(np.unique(test.hits, return_index=True)[1])]
    columns = np.sort(by_strength[: np.clip(HELD_VALUES // len(groups), 2, MOST_SAMPLES)])
    is_examined = np.isin(test.hits, columns).all(axis=1)
    places = np.searchsorted(columns, test.hits[is_examined])
    features = np.asarray(select_columns(traces if test.width == 1 else Summed(traces, test.width), columns), float)
    threshold = min(z_at(LEVEL / len(places)), test.threshold)
    left, agrees = texts.removed_from(features, threshold)
    is_explained = np.zeros(len(test.hits), bool)
    if test.order == 1:
        is_explained[is_examined] = (agrees & texts.spreads_agree(features, left, threshold))[places[:, 0]]
    else:
        is_explained[is_examined] = _products_agree(test, places, left, groups, texts, threshold)
    explained = np.setdiff1d(test.hits[is_explained], test.hits[~is_explained])
    return replace(test, explained=test.samples_of(explained), unexamined=int(np.count_nonzero(~is_examined)))


def _products_agree(
    test: TTest, places: IndexArray, left: FloatArray, groups: Array, texts: _Texts, threshold: float
) -> Array:
    """A text that leaks in the mean also widens the random group. One that is masked leaks in a product itself."""
    scores = ttest_pairs(left, groups) if test.of_pairs else ttest(left, groups, test.order)
    agrees = np.abs(scores[*places.T]) <= threshold
    if len(others := np.flatnonzero(~agrees)[:MOST_PRODUCTS]):
        agrees[others] = texts.removed_from(tested_values(test, places[others], groups, left).T, threshold)[1]
    return np.asarray(agrees)
