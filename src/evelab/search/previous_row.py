"""What the row before does to the traces of an input that repeats."""

from collections.abc import Iterator, Sequence

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.evidence.decoys import unit_rows
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.nuisances import Nuisances
from evelab.evidence.public_values import of_previous_texts, shape_scores
from evelab.evidence.tails import z_at
from evelab.evidence.verdict import LEVEL
from evelab.preparation.design import Repeats
from evelab.search.class_differences import large_classes
from evelab.search.clearing import without_public
from evelab.search.features import Features

BATCH = 64


def without_previous_texts(
    features: Features, texts: Sequence[ByteArray], numbers: IndexArray
) -> tuple[Features, IndexArray]:
    """Their leak is noise to an input, but of a size that depends on it. Also returns the columns that had it.

    Args:
        numbers: (traces,), equal for equal inputs.
    """
    # The distance to a fixed text is a function of the present one, and would be fitted to that one's leak.
    rows = np.flatnonzero(~np.roll(large_classes(numbers), 1))
    if len(rows) < len(numbers) / 8:
        rows = np.arange(len(numbers))
    values = of_previous_texts(texts)
    scores = shape_scores([value.of_rows(rows) for value in values], features.values[rows])
    columns = np.flatnonzero(scores.max(axis=0, initial=0) > z_at(LEVEL / max(scores.size, 1)))
    return without_public(features, columns, values, rows), columns


def with_new_texts(rows: IndexArray, texts: Sequence[ByteArray]) -> IndexArray:
    """Less those that keep a text of the row before, if few do. Nothing switches then, which no fit has seen."""
    for text in texts:
        is_kept = (text[rows] == text[rows - 1]).all(axis=1)
        rows = rows[~is_kept] if is_kept.mean() < 1 / 4 else rows
    return rows


def after_the_same_input(features: Features, texts: Sequence[ByteArray], numbers: IndexArray) -> Iterator[Doubt]:
    """Whatever holds the last block's values does not switch then. Nor do the texts, which is allowed for."""
    is_fixed = np.bincount(numbers)[numbers] > 1
    is_again = np.diff(numbers, prepend=-1) == 0
    # After a random input every bit is as likely to switch, so their sum stands for any weights.
    rows = np.flatnonzero(is_again | ~np.roll(is_fixed, 1))
    is_again = is_again[rows]
    if not 0 < is_again.sum() < len(rows) / 4:
        return
    inputs = Repeats(np.where(is_fixed, numbers, -1)[rows])
    changes = [np.bitwise_count(text ^ np.roll(text, 1, axis=0))[rows].sum(axis=1) for text in texts]

    def cleared(values: Array) -> FloatArray:
        return np.asarray((values - inputs.averaged(values.astype(np.float32))[inputs.numbers]).T)

    nuisances = Nuisances(cleared(np.array(changes).T))
    contrast = unit_rows(nuisances.removed_from(cleared(is_again)))
    for columns in spans(features.count, BATCH):
        z = np.abs(unit_rows(nuisances.removed_from(cleared(features.values[rows, columns]))) @ contrast)
        if z.max() * len(rows) ** 0.5 > z_at(LEVEL / 10 / features.count):
            reason = (
                f"near sample {features.starts[columns][z.argmax()]} the traces change when an input is run twice "
                "in a row, beyond what the texts explain; look for what keeps a value of the last block there"
            )
            yield Doubt(Cause.PUBLIC_OR_KEY, reason)
            return
