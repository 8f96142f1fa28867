"""The pairs of groups that the `leakage` job compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.targets import Hypotheses, Target
from evelab.core.arrays import Array, distinct_rows
from evelab.core.errors import InputError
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


def fixed_against_random(data: TraceSet) -> Grouping | None:
    fields = [values for values in (data.plaintext, data.key) if values is not None]
    if data.plaintext is None:
        return None
    _, which, counts = distinct_rows(np.hstack(fields))
    largest, others = counts.max(), np.sort(counts)[:-1]
    if largest < max(FIXED_SHARE * len(data), 10) or others.sum() < 2 or (len(others) > 1 and largest < 4 * others[-1]):
        return None
    return Grouping(
        "fixed against fixed" if len(others) == 1 else "fixed against random",
        (which != counts.argmax()).astype(np.uint8),
    )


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
