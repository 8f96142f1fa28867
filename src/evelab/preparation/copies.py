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
RETURNING_TRACES = 3
"""And so many traces that come back as often. A single one may be what a scope gives on a timeout."""


def are_identifying(traces: Rows, fingerprints: Array, inputs: Array | None) -> bool:
    """Whether two equal traces must be the same measurement.

    Args:
        fingerprints, inputs: a hash of each trace, which is 0 for a blank one, and of its text and key.
    """
    if traces.shape[1] < IDENTIFYING_SAMPLES:
        return False
    rows = np.flatnonzero(fingerprints)
    fingerprints = fingerprints[rows]
    distinct = len(np.unique(fingerprints))
    if not (repeated := len(rows) - distinct):
        return True
    if distinct < min(FEWEST_DISTINCT, len(rows) / 4):
        return False
    # A scope repeats its last trace, and a script a whole batch. Neither comes back to single traces at random.
    gaps = _gaps(fingerprints)
    returns = (gaps > 1) & (gaps != np.roll(gaps, 1)) & (gaps != np.roll(gaps, -1))
    _, times = np.unique(fingerprints[returns], return_counts=True)
    if np.count_nonzero(times >= RETURNS) >= RETURNING_TRACES or returns.mean() > 0.5:
        return False
    inputs = fingerprints if inputs is None else inputs[rows]
    if _input_decides_trace(fingerprints, inputs, returns):
        return False
    # Under a fixed input, fewer samples vary.
    values, counts = np.unique(inputs, return_counts=True)
    groups = (np.ones(len(rows), bool), inputs == values[counts.argmax()])
    equal_pairs = max(_equal_by_chance(traces, rows[group], fingerprints[group]) for group in groups)
    return equal_pairs < CHANCE_SHARE * repeated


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


def _equal_by_chance(traces: Rows, rows: IndexArray, fingerprints: Array) -> float:
    """The pairs of these rows, from how often distinct traces agree in either half of the samples that vary."""
    distinct = rows[np.sort(np.unique(fingerprints, return_index=True)[1])]
    if len(distinct) < 2:
        return 0.0
    count = int(np.clip(4_000_000 // traces.shape[1], 200, 2000))
    examples = take_rows(traces, distinct[evenly_spaced(len(distinct), count)])
    varying = np.flatnonzero((examples != examples[0]).any(axis=0))
    pairs = len(rows) ** 2 / 2
    if len(varying) < 2:
        return pairs
    for half in np.array_split(varying, 2):
        _, _, counts = distinct_rows(np.ascontiguousarray(examples[:, half]).view(np.uint8))
        pairs *= float(counts @ (counts - 1)) / (len(examples) * (len(examples) - 1))
    return pairs
