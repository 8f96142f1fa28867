"""The few traces that a glitch has thrown far off, and that would swamp every covariance."""

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, Rows, evenly_spaced, spans, take_rows
from evelab.core.parallel import thread_map

REACH = 3
"""How far past a sample's 5th and 95th percentile a glitch lies, in their distances: 11.5 σ of normal noise."""
MOST_SHARE = 0.05
"""More traces than this are the device's behaviour, not glitches."""
FEWEST_TRACES = 100


def usual_range(examples: Array) -> tuple[FloatArray, FloatArray]:
    """For each sample, the levels beyond which it is a glitch."""
    low, high = np.quantile(examples.astype(float), [0.05, 0.95], axis=0)
    reach = np.where(high > low, REACH * (high - low), np.inf)
    return low - reach, high + reach


def glitched(traces: Rows) -> Array:
    if len(traces) < FEWEST_TRACES:
        return np.zeros(len(traces), bool)
    examples = take_rows(traces, evenly_spaced(len(traces), int(np.clip(4_000_000 // traces.shape[1], 100, 1000))))
    lowest, highest = usual_range(examples)

    def inspect(rows: slice) -> Array:
        block = np.asarray(traces[rows])
        odd = np.flatnonzero((block.min(axis=0) < lowest) | (block.max(axis=0) > highest))
        return np.asarray(((block[:, odd] < lowest[odd]) | (block[:, odd] > highest[odd])).any(axis=1))

    found = np.concatenate(thread_map(inspect, spans(len(traces), CHUNK_VALUES // traces.shape[1])))
    return found if found.mean() <= MOST_SHARE else np.zeros_like(found)
