"""Telling copies of a measurement from traces that are equal because they hold little or no noise."""

import numpy as np

from evelab.core.arrays import Array, IndexArray, Rows, distinct_rows, evenly_spaced, take_rows
from evelab.statistics.trends import long_runs

IDENTIFYING_SAMPLES = 16
"""Shorter traces can be equal by chance."""
FEWEST_DISTINCT = 16
"""Fewer distinct traces may be those of a few inputs, without noise."""
CHANCE_SHARE = 0.05
"""Where chance explains this share of the equal traces, none of them is surely a copy."""
RETURNS = 8
"""An input that comes back so often, always with the same trace, shows that there is no noise."""
FIXED_SHARE = 1 / 3
"""So does one that has this share of the rows, like the fixed group of a t-test."""


def are_identifying(traces: Rows, fingerprints: Array, inputs: Array | None) -> bool:
    """Whether two equal traces must be the same measurement.

    Args:
        fingerprints, inputs: a hash of each trace, which is 0 for a blank one, and of its text and key.
    """
    if traces.shape[1] < IDENTIFYING_SAMPLES:
        return False
    rows = np.flatnonzero(fingerprints)
    fingerprints = fingerprints[rows]
    _, firsts = np.unique(fingerprints, return_index=True)
    if not (repeated := len(rows) - len(firsts)):
        return True
    if len(firsts) < min(FEWEST_DISTINCT, len(rows) / 4):
        return False
    # A scope repeats its last trace, and a script a whole batch. Neither comes back to single traces at random.
    gaps = _gaps(fingerprints)
    returns = (gaps > 1) & (gaps != np.roll(gaps, 1)) & (gaps != np.roll(gaps, -1))
    if len(np.unique(fingerprints[returns])) >= FEWEST_DISTINCT and returns.mean() > 0.5:
        return False
    if _input_decides_trace(fingerprints, fingerprints if inputs is None else inputs[rows], returns):
        return False
    equal_pairs = _chance_of_equal(traces, rows[np.sort(firsts)]) * len(rows) ** 2 / 2
    return bool(equal_pairs < CHANCE_SHARE * repeated)


def saved_twice(marks: Array) -> Array:
    """For each row, whether it lies in a long batch that repeats an earlier one, by a hash of all that it holds."""
    gaps = _gaps(marks)
    copied = np.zeros(len(marks), bool)
    for start, stop in long_runs(gaps).T:
        copied[start:stop] = gaps[start] >= FEWEST_DISTINCT
    return copied


def _gaps(marks: Array) -> IndexArray:
    """How many rows back each mark was last seen; 0 for a new one."""
    order = np.argsort(marks, kind="stable")
    gaps = np.zeros(len(marks), np.intp)
    gaps[order[1:]] = np.where(marks[order[1:]] == marks[order[:-1]], np.diff(order), 0)
    return gaps


def _input_decides_trace(fingerprints: Array, inputs: Array, returns: Array) -> bool:
    _, firsts, numbers, counts = np.unique(inputs, True, True, True)
    is_steady = np.bincount(numbers, fingerprints != fingerprints[firsts][numbers]) == 0
    is_frequent = (np.bincount(numbers, returns) >= RETURNS) | (counts >= max(FIXED_SHARE * len(inputs), RETURNS))
    return bool((is_steady & is_frequent).any())


def _chance_of_equal(traces: Rows, distinct: IndexArray) -> float:
    """For two traces, from how often distinct ones agree in either half of the samples that vary."""
    count = int(np.clip(4_000_000 // traces.shape[1], 200, 2000))
    examples = take_rows(traces, distinct[evenly_spaced(len(distinct), count)])
    varying = np.flatnonzero((examples != examples[0]).any(axis=0))
    if len(varying) < 2:
        return 1.0
    chance = 1.0
    for half in np.array_split(varying, 2):
        _, _, counts = distinct_rows(np.ascontiguousarray(examples[:, half]).view(np.uint8))
        chance *= float(counts @ (counts - 1)) / (len(examples) * (len(examples) - 1))
    return chance
