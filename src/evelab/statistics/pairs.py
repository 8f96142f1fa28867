"""Welch's t-test of the centred products of all pairs of samples, from two matrix products a group."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, Rows, as_rows, require_rows, spans
from evelab.core.errors import InputError
from evelab.core.parallel import thread_count, thread_map
from evelab.core.simd import kernel
from evelab.statistics.kernels.flat import KERNEL_TYPES
from evelab.statistics.moments import GroupMoments, PowerSums, checked_labels
from evelab.statistics.streaming import Pass, Runner, locally
from evelab.statistics.ttest import MeanAndVariance, checked_groups, t_between

MOST_SAMPLES = 5000
BLOCK_TRACES = 2048
"""So many are summed in float32, before the sums go on in float64."""
ROUNDING = 1e-5
"""Of a product's mean square: a smaller variance is not told from none by those sums."""


def ttest_pairs(traces: Any, groups: Any, *, runner: Runner = locally) -> FloatArray:
    """Welch's t of group 0 minus group 1, for the product of each two samples, centred within each group.

    With Z a group's centred traces, ZᵀZ / n is the mean of every product and (Z²)ᵀZ² / n its mean square. The
    diagonal is `ttest` at order 2. Variances have no degrees-of-freedom correction, as in SCALib.

    Args:
        traces: (traces, samples), an array or anything that can be sliced like one, of at most 5,000 samples.
        groups: (traces,) of 0 and 1.

    Returns:
        (samples, samples), symmetric.

    >>> ttest_pairs([[1, 1], [-1, -1], [0, 0], [1, -1], [-1, 1], [0, 0]], [0, 0, 0, 1, 1, 1]).round(2).tolist()
    [[0.0, 3.46], [3.46, 0.0]]
    """
    matrix = as_rows(traces)
    labels = checked_groups(groups)
    require_rows("groups", labels, len(matrix))
    return t_between(*pair_estimates(matrix, labels, runner))


def require_pairable(samples: int) -> None:
    if samples > MOST_SAMPLES:
        raise InputError(f"at most {MOST_SAMPLES:,} samples can be paired, and these traces have {samples:,}")


def pair_estimates(traces: Rows, labels: Array, runner: Runner = locally) -> list[MeanAndVariance]:
    """For each group. One pass finds the means, and another sums the products."""
    require_pairable(traces.shape[1])
    whole = (traces, slice(0, len(traces)), slice(0, traces.shape[1]), labels)
    standards = [Standard.of(group) for group in runner(Pass(partial(GroupMoments, 2), *whole)).groups]
    sums = runner(Pass(partial(_GroupProducts, standards), *whole)).sums
    return [
        product_estimate(squares, fourths, standard.count, standard.unit)
        for standard, (squares, fourths) in zip(standards, sums, strict=True)
    ]


def product_estimate(squares: FloatArray, fourths: FloatArray, count: int, unit: FloatArray) -> MeanAndVariance:
    """From ZᵀZ and (Z²)ᵀZ², with Z in multiples of `unit`."""
    scale = np.outer(unit, unit)
    mean = squares / count
    mean_square = fourths / count
    variance = np.maximum(mean_square - mean * mean, ROUNDING * mean_square)
    return MeanAndVariance(mean * scale, variance * scale * scale / count)


@dataclass(frozen=True)
class Standard:
    """What brings a group's samples near 0 and 1, so that float32 holds their fourth powers."""

    count: int
    mean: FloatArray
    unit: FloatArray

    @classmethod
    def of(cls, sums: PowerSums) -> Self:
        deviation = np.sqrt(np.maximum(sums.central()[2], 0))
        return cls(sums.count, sums.mean(), np.where(deviation > 0, deviation, 1))


def standardised_products(traces: Array, rows: IndexArray, standard: Standard, *, mixed: bool = False) -> FloatArray:
    """ZᵀZ and (Z²)ᵀZ² of these rows, and if `mixed` also (Z²)ᵀZ, stacked."""
    samples = traces.shape[1]
    factors = 1 / standard.unit
    if traces.dtype not in KERNEL_TYPES:
        traces = traces.astype(float)

    def add(share: IndexArray) -> FloatArray:
        sums = np.zeros((2 + mixed, samples, samples))
        product = np.empty((samples, samples), np.float32)
        buffers = np.empty((2, min(len(share), BLOCK_TRACES), samples), np.float32)
        for part in spans(len(share), BLOCK_TRACES):
            plain, squared = buffers[:, : part.stop - part.start]
            _standardise(traces, share[part], standard.mean, factors, plain, squared)
            # NumPy sees that a matrix is multiplied by its own transpose, which costs half.
            for total, (left, right) in zip(sums, ((plain, plain), (squared, squared), (squared, plain)), strict=False):
                total += np.matmul(left.T, right, out=product)
        return sums

    # Each thread has sums of its own. Where those would be large, BLAS's threads share one.
    shares = min(thread_count(), len(rows) // BLOCK_TRACES + 1) if samples <= 1024 else 1
    first, *others = thread_map(add, np.array_split(rows, shares))
    for other in others:
        first += other
    return first


class _GroupProducts:
    def __init__(self, standards: list[Standard]) -> None:
        self._standards = standards
        self.sums: list[Any] = [0, 0]

    def update(self, traces: Array, groups: Array) -> Self:
        labels = checked_labels(groups, 2, "groups")[:, 0]
        for label, standard in enumerate(self._standards):
            self.sums[label] += standardised_products(traces, np.flatnonzero(labels == label), standard)
        return self

    def merge(self, other: "_GroupProducts") -> Self:
        self.sums = [ours + theirs for ours, theirs in zip(self.sums, other.sums, strict=True)]
        return self


@kernel
def _standardise(
    traces: Array, rows: IndexArray, mean: FloatArray, factors: FloatArray, plain: FloatArray, squared: FloatArray
) -> None:
    for index in range(len(rows)):
        source = traces[rows[index]]
        first = plain[index]
        second = squared[index]
        for column in range(len(source)):
            value = np.float32((source[column] - mean[column]) * factors[column])
            first[column] = value
            second[column] = value * value
