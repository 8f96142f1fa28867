"""The pairs of groups that the `leakage` job compares."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, distinct_rows
from evelab.evidence.verdict import LEVEL
from evelab.preparation.sets import known_text
from evelab.search.class_differences import LARGE_CLASS
from evelab.search.repeats import FEWEST_FIXED_INPUTS
from evelab.traces.dataset import TraceSet

FIXED_SHARE = 0.05
"""An input that makes up so much of a set is the fixed one of a fixed-against-random test."""

STRETCHES = 8


@dataclass(frozen=True)
class Grouping:
    name: str
    groups: Array
    hypotheses: Hypotheses | None = None
    """Of the intermediate value, if the groups are one of its bits."""
    bit: int = 0
    is_found: bool = False
    """Whether the search found that the byte of that bit leaks."""
    apart: bool = False
    """Whether the groups were measured apart, so that a change of the set-up would look like a leak."""

    @property
    def sizes(self) -> tuple[int, int]:
        ones = int(np.count_nonzero(self.groups))
        return len(self.groups) - ones, ones


def fixed_text(data: TraceSet) -> Grouping | None:
    """One input, with its key, against the others; or else one text under any keys."""
    if (text := known_text(data)) is None or not np.ptp(text, axis=0).any():
        return None
    if data.key is None or data.fixed_key is not None:
        return _commonest(text, "")
    inputs = np.hstack([text, data.key])
    # In the inputs of `evelab plan`, one text repeats under each of several keys. The search compares those.
    is_planned = np.count_nonzero(distinct_rows(inputs)[2] >= LARGE_CLASS) >= FEWEST_FIXED_INPUTS
    return _commonest(inputs, "") or (None if is_planned else _commonest(text, ""))


def fixed_key(data: TraceSet) -> Grouping | None:
    if data.key is None or (found := _commonest(data.key, " key")) is None:
        return None
    # Two keys one after the other are two captures in one file, and no test.
    has_two_keys = len(distinct_rows(data.key)[0]) == 2
    return None if has_two_keys and comes_in_blocks(found.groups) else found


def _commonest(inputs: Array, noun: str) -> Grouping | None:
    """Group 0 is the fixed input. Of two, it is the lower, so that a second set has the same signs."""
    _, which, counts = distinct_rows(inputs)
    largest = counts.max()
    others = np.sort(counts)[:-1]
    if largest < max(FIXED_SHARE * len(inputs), 10) or others.sum() < 2:
        return None
    if len(others) == 1:
        return Grouping(f"fixed against fixed{noun}", which.astype(np.uint8))
    if largest < 4 * others[-1]:
        return None
    return Grouping(f"fixed against random{noun}", (which != counts.argmax()).astype(np.uint8))


def comes_in_blocks(groups: Array) -> bool:
    """Whether the groups change far less often than if interleaved at random, or one is far commoner for a while."""
    share = groups.mean()
    variance = share * (1 - share)
    if np.count_nonzero(np.diff(groups.astype(np.int8))) < variance * len(groups) / 2:
        return True
    stretches = np.array_split(groups, min(STRETCHES, len(groups)))
    scatter = sum(len(stretch) * (stretch.mean() - share) ** 2 for stretch in stretches) / variance
    return bool(special.chdtrc(len(stretches) - 1, scatter) < LEVEL**2)
