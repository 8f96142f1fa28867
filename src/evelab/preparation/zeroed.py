"""The few rows whose texts, key or masks were never written, and so are zero."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.algorithms.domain import BYTE
from evelab.core.arrays import Array, ByteArray
from evelab.core.words import numbered
from evelab.preparation.identification import Identification
from evelab.traces.dataset import TraceSet

MOST_SHARE = 0.05
"""More rows than this are a fault of the whole capture, or a fixed input."""
FEW_SHARE = 0.002
FEW_ROWS = 12
"""Where nothing proves the zeros wrong. More masks of zero are the device's, and could give its key away."""
BY_CHANCE = 0.001


@dataclass(frozen=True)
class Zeroed:
    rows: Array
    """For each row, whether it is set aside."""
    reasons: dict[str, Array]

    def notes(self, name: str) -> Iterator[str]:
        for reason, rows in self.reasons.items():
            which = numbered("row", np.flatnonzero(rows).tolist())
            yield f"Set aside {np.count_nonzero(rows):,} of the {name} ({which}, counted from 0): {reason}."


def zeroed_rows(data: TraceSet, identification: Identification) -> Zeroed:
    """Of a set as it was recorded."""
    texts = _without_texts(data, identification)
    masks = _without_masks(data, ~texts)
    multiplier = _without_multiplier(data, ~(texts | masks))
    reasons = {
        "a text or the key is all zeros": texts,
        "the masks are all zeros": masks,
        "a mask that is otherwise never zero, like a multiplier, is zero": multiplier,
    }
    return Zeroed(texts | masks | multiplier, {reason: rows for reason, rows in reasons.items() if rows.any()})


def _without_texts(data: TraceSet, identification: Identification) -> Array:
    """A zero that the cipher confirms is a real input or key."""
    by_field = [_odd_zeros(table) for table in (data.plaintext, data.ciphertext, data.key) if table is not None]
    if any(rows.any() for rows in by_field) and (fits := identification.fitting_rows(data)) is not None:
        by_field = [rows & ~fits for rows in by_field]
        by_field = [rows for rows in by_field if rows.mean() <= MOST_SHARE]
    else:
        by_field = list(filter(_are_few, by_field))
    return np.asarray(np.any([np.zeros(len(data), bool), *by_field], axis=0))


def _without_masks(data: TraceSet, kept: Array) -> Array:
    if data.masks is not None and _are_stray(rows := _odd_zeros(data.masks) & kept):
        return np.asarray(rows)
    return np.zeros(len(data), bool)


def _without_multiplier(data: TraceSet, kept: Array) -> Array:
    """Zeros in a column that takes nearly every value, and zero far more seldom than chance would have it."""
    found = np.zeros(len(data), bool)
    for column in () if data.masks is None else data.masks.T:
        rows = (column == 0) & kept
        is_rare = special.bdtr(np.count_nonzero(rows), np.count_nonzero(kept), 1 / BYTE.size) < BY_CHANCE
        if is_rare and _are_stray(rows) and np.count_nonzero(np.bincount(column)) > 0.9 * BYTE.size:
            found |= rows
    return found


def _odd_zeros(table: ByteArray) -> Array:
    """The rows of zeros, unless zeros are so common in each column that such rows are to be expected."""
    rows = np.asarray(~table.any(axis=1))
    if rows.any() and len(table) * np.prod(np.mean(table == 0, axis=0)) > BY_CHANCE:
        return np.zeros_like(rows)
    return rows


def _are_stray(rows: Array) -> bool:
    """A longer stretch is a generator that was stuck, however large the capture."""
    places = np.flatnonzero(rows)
    return _are_few(rows) and not (places[FEW_ROWS:] - places[:-FEW_ROWS] == FEW_ROWS).any()


def _are_few(rows: Array) -> bool:
    return bool(rows.sum() <= min(max(FEW_ROWS, FEW_SHARE * len(rows)), MOST_SHARE * len(rows)))
