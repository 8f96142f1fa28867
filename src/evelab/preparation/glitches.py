"""The few traces that a glitch has thrown far off, and that would swamp every covariance."""

from functools import partial

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, Rows, evenly_spaced, spans, take_rows
from evelab.core.parallel import Mapper, of_columns, thread_map

REACH = 3
"""How far past a sample's 5th and 95th percentile a glitch lies, in their distances: 11.5 σ of normal noise."""
MOST_SHARE = 0.05
"""More traces than this are the device's behaviour, not glitches."""
FEWEST_TRACES = 100
STRAY_RATIO = 5
FEWEST_STRAY_SAMPLES = 16


def strays(traces: Array, deviation: FloatArray) -> Array:
    """Of a few traces, those that lie far from the others, in units of the deviation that each sample should have."""
    live = deviation > 0
    if len(traces) < 3 or np.count_nonzero(live) < FEWEST_STRAY_SAMPLES:
        return np.zeros(len(traces), bool)
    scaled = traces[:, live] / deviation[live]
    distances = np.square(scaled - np.sort(scaled, axis=0)[len(scaled) // 2]).mean(axis=1)
    return np.asarray(distances > STRAY_RATIO * max(np.median(distances), 1))


def usual_range(examples: Array) -> tuple[FloatArray, FloatArray]:
    """For each sample, the levels beyond which it is a glitch."""
    low, high = of_columns(_outer_percentiles, examples)
    reach = np.where(high > low, REACH * (high - low), np.inf)
    return low - reach, high + reach


def _outer_percentiles(examples: Array) -> FloatArray:
    ordered = np.array(examples.T, np.result_type(examples.dtype, np.float32), order="C")  # sorting is vectorised so
    ordered.sort(axis=1)
    outer = round(0.05 * (len(examples) - 1))
    return np.array([ordered[:, outer], ordered[:, -1 - outer]], float)


def glitched(traces: Rows, mapper: Mapper = thread_map) -> Array:
    if len(traces) < FEWEST_TRACES:
        return np.zeros(len(traces), bool)
    examples = take_rows(traces, evenly_spaced(len(traces), int(np.clip(CHUNK_VALUES // traces.shape[1], 100, 1000))))
    lowest, highest = usual_range(examples)
    blocks = spans(len(traces), CHUNK_VALUES // traces.shape[1])
    found = np.concatenate(mapper(partial(_beyond, traces, lowest, highest), blocks))
    return found if found.mean() <= MOST_SHARE else np.zeros_like(found)


def _beyond(traces: Rows, lowest: FloatArray, highest: FloatArray, rows: slice) -> Array:
    block = np.asarray(traces[rows])
    odd = np.flatnonzero((block.min(axis=0) < lowest) | (block.max(axis=0) > highest))
    return np.asarray(((block[:, odd] < lowest[odd]) | (block[:, odd] > highest[odd])).any(axis=1))
