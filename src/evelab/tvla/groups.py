"""The pairs of groups that the `leakage` job compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.targets import Hypotheses, Target
from evelab.core.arrays import Array, distinct_rows
from evelab.core.errors import InputError
from evelab.preparation.sets import known_text
from evelab.traces.dataset import TraceSet

FIXED_SHARE = 0.05
"""An input that makes up so much of a set is the fixed one of a fixed-against-random test."""


@dataclass(frozen=True)
class Grouping:
    name: str
    groups: Array
    hypotheses: Hypotheses | None = None
    """Of the intermediate value, if the groups are one of its bits."""
    byte: int | None = None

    @property
    def sizes(self) -> tuple[int, int]:
        ones = int(np.count_nonzero(self.groups))
        return len(self.groups) - ones, ones


def fixed_text(data: TraceSet) -> Grouping | None:
    """One input, with its key, against the others; or else one text under any keys."""
    if (text := known_text(data)) is None or not np.ptp(text, axis=0).any():
        return None
    if data.key is not None and data.fixed_key is None and (both := _commonest(np.hstack([text, data.key]), "")):
        return both
    return _commonest(text, "")


def fixed_key(data: TraceSet) -> Grouping | None:
    found = None if data.key is None else _commonest(data.key, " key")
    # Two keys one after the other are two captures in one file, and no test.
    if found and found.name.endswith("fixed key") and comes_in_blocks(found.groups):
        return None
    return found


def _commonest(inputs: Array, noun: str) -> Grouping | None:
    """Group 0 is the fixed input. Of two, it is the lower, so that a second set has the same signs."""
    _, which, counts = distinct_rows(inputs)
    largest, others = counts.max(), np.sort(counts)[:-1]
    if largest < max(FIXED_SHARE * len(inputs), 10) or others.sum() < 2:
        return None
    if len(others) == 1:
        return Grouping(f"fixed against fixed{noun}", which.astype(np.uint8))
    if largest < 4 * others[-1]:
        return None
    return Grouping(f"fixed against random{noun}", (which != counts.argmax()).astype(np.uint8))


def bit_groupings(data: TraceSet, target: Target, key_bytes: Sequence[int], bit: int | None) -> list[Grouping]:
    if bit is not None and not 0 <= bit < 8:
        raise InputError(f"bit must be from 0 to 7, not {bit}")
    groupings = []
    for byte in key_bytes:
        hypotheses = data.hypotheses(target, byte)
        secret = hypotheses.secret()
        for place in range(8) if bit is None else [bit]:
            if 2 <= np.count_nonzero(groups := secret >> place & 1) <= len(data) - 2:
                groupings.append(Grouping(f"{target.name} byte {byte}, bit {place}", groups, hypotheses, byte))
    return groupings


def comes_in_blocks(groups: Array) -> bool:
    """Whether the groups change far less often than they would if interleaved at random."""
    share = groups.mean()
    return bool(np.count_nonzero(np.diff(groups.astype(np.int8))) < 0.25 * 2 * share * (1 - share) * len(groups))
