"""Slow changes over the course of a capture."""

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, IndexArray
from evelab.core.bits import BITS
from evelab.core.whitening import whitener

LONG_RUN = 32
"""A value that stays for so many inputs is no different from a drift."""


def slow_waves(traces: int, count: int) -> FloatArray:
    """(traces, count) cosines that span a slow drift."""
    angles = np.pi * (np.arange(traces, dtype=np.float32) + 0.5) / traces
    return np.asarray(np.cos(np.outer(np.arange(1, count + 1, dtype=np.float32), angles)), float).T


def long_runs(values: Array) -> IndexArray:
    """(2, runs): where each long run of one value starts, and where it stops."""
    edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    runs = np.flatnonzero(np.diff(edges) >= LONG_RUN)
    return np.array([edges[runs], edges[runs + 1]])


def follows_time(values: Array) -> bool:
    """Whether the value of a byte tells when it was measured."""
    traces = len(values)
    waves = slow_waves(traces, 4)
    counts = np.bincount(values, minlength=256)
    classes = np.count_nonzero(counts)
    by_class = np.array([np.bincount(values, wave, 256) for wave in waves.T])
    high_bits = BITS[:, 3:] - counts @ BITS[:, 3:] / traces
    of_bits = by_class @ high_bits @ whitener(high_bits.T @ (high_bits * counts[:, None]), 1e-9)
    of_classes = np.square(by_class) / np.maximum(counts, 1)
    for explained, freedom in ((of_classes, classes - 1), (np.square(of_bits), high_bits.shape[1])):
        share = min(explained.sum(axis=1).max() / (traces / 2), 1.0)
        rest = traces - 1 - freedom
        if rest <= 0 or freedom == 0:
            continue
        beyond_chance = 1 - (1 - share) * (traces - 1) / rest
        if beyond_chance > 0.25 and scipy.special.betainc(rest / 2, freedom / 2, 1 - share) < 1e-6:
            return True
    return False
