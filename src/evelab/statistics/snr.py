"""The signal-to-noise ratio of labelled traces."""

from functools import partial
from typing import Any

import numpy as np
import scipy

from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import FloatArray, as_rows, require_rows
from evelab.core.errors import InputError
from evelab.core.parallel import shares, thread_map
from evelab.statistics.kernels.deviations import between_classes
from evelab.statistics.moments import MOST_CLASSES, ClassSums, checked_labels
from evelab.statistics.streaming import Pass, Runner, column_blocks, locally

LARGEST_SNR = 1e12
"""What a sample without any noise is given, in place of infinity."""


@with_python_numbers
def snr(traces: Any, labels: Any, *, classes: int = 256, runner: Runner = locally) -> FloatArray:
    """The variance of the class means over the mean variance within classes, both weighted by class size.

    A constant sample has an SNR of 0.

    Args:
        traces: (traces, samples), an array or anything that can be sliced like one.
        labels: (traces,) or (traces, variables) whole numbers below `classes`.

    Returns:
        (samples,) or (variables, samples).

    >>> snr([[0, 5], [2, 5], [4, 5], [6, 5]], [0, 0, 1, 1]).tolist()
    [4.0, 0.0]
    """
    if not 2 <= classes <= MOST_CLASSES:
        raise InputError(f"classes must be from 2 to {MOST_CLASSES:,}, not {classes}")
    matrix = as_rows(traces)
    table = checked_labels(labels, classes)
    require_rows("labels", table, len(matrix))
    ratios = np.empty((table.shape[1], matrix.shape[1]))
    for columns in column_blocks(matrix.shape[1], 8 * classes * table.shape[1]):
        work = Pass(partial(ClassSums, classes), matrix, slice(0, len(matrix)), columns, table)
        ratios[:, columns] = signal_to_noise(runner(work))
    return ratios[0] if np.ndim(labels) == 1 else ratios


def chance_level(traces: int, chance: float, classes: int = 256) -> float:
    """The SNR that normal noise passes with this chance, at one sample."""
    seen = classes * -np.expm1(traces * np.log1p(-1 / classes))
    if traces - seen < 1:
        return LARGEST_SNR
    explained = scipy.special.betainccinv((seen - 1) / 2, (traces - seen) / 2, chance)
    return float(explained / max(1 - explained, 1 / LARGEST_SNR))


def signal_to_noise(sums: ClassSums) -> FloatArray:
    mean = sums.total.mean()
    variance = sums.total.central()[2]
    signal = np.empty((len(sums.counts), len(mean)))

    def fill(columns: slice) -> None:
        for variable, counts in enumerate(sums.counts):
            between_classes(sums.sums[variable], counts, mean[columns], columns.start, signal[variable, columns])

    thread_map(fill, shares(len(mean), sums.sums.size >> 21))
    signal /= sums.total.count
    noise = np.maximum(variance - signal, signal / LARGEST_SNR)
    return np.asarray(np.divide(signal, noise, out=np.zeros_like(signal), where=variance > 0))
