"""Welch's t-test between two groups of traces, at orders 1 to 3."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import FloatArray, as_rows, require_rows
from evelab.core.errors import InputError
from evelab.statistics.moments import GroupMoments, PowerSums, checked_labels
from evelab.statistics.streaming import Pass, Runner, locally

LARGEST_T = 1e9
"""What a difference without any noise is given, in place of infinity."""


@dataclass(frozen=True)
class MeanAndVariance:
    """What a t-test compares, in one group."""

    mean: FloatArray
    variance: FloatArray
    """Of that mean."""


@with_python_numbers
def ttest(traces: Any, groups: Any, order: int = 1, *, runner: Runner = locally) -> FloatArray:
    """Welch's t of group 0 minus group 1, for each sample.

        t = (mean₀ − mean₁) / √(variance₀ / n₀ + variance₁ / n₁)

    Order 1 compares the samples, order 2 their centred squares and order 3 their standardised cubes.
    Variances have no degrees-of-freedom correction, so orders 1 and 2 equal SCALib's. At order 3 the variance allows
    for the estimated mean and deviation, which in normal noise makes t 1.58 times SCALib's, with a variance of 1.
    A constant sample has a t of 0.

    Args:
        traces: (traces, samples), an array or anything that can be sliced like one.
        groups: (traces,) of 0 and 1.

    Returns:
        (samples,).

    >>> ttest([[3, 5], [5, 5], [0, 5], [2, 5]], [0, 0, 1, 1]).tolist()
    [3.0, 0.0]
    """
    check_order(order)
    matrix = as_rows(traces)
    labels = checked_groups(groups)
    require_rows("groups", labels, len(matrix))
    work = Pass(partial(GroupMoments, 2 * order), matrix, slice(0, len(matrix)), slice(0, matrix.shape[1]), labels)
    return welch(runner(work), order)


def check_order(order: int) -> None:
    if order not in (1, 2, 3):
        raise InputError(f"the order of a t-test must be 1, 2 or 3, not {order}")


def checked_groups(groups: Any) -> FloatArray:
    labels = checked_labels(groups, 2, "groups")
    if labels.shape[1] != 1:
        raise InputError(f"groups must hold one number a trace, not {labels.shape[1]}")
    for group, count in enumerate(np.bincount(labels[:, 0], minlength=2)):
        if count < 2:
            raise InputError(f"group {group} {'has one trace' if count else 'is empty'}; a t-test needs two in each")
    return labels


def welch(moments: GroupMoments, order: int) -> FloatArray:
    return t_between(*(estimate(group, order) for group in moments.groups))


def t_between(first: MeanAndVariance, second: MeanAndVariance) -> FloatArray:
    difference = first.mean - second.mean
    spread = first.variance + second.variance
    t = np.divide(difference, np.sqrt(spread), out=np.sign(difference) * LARGEST_T, where=spread > 0)
    return np.asarray(np.clip(t, -LARGEST_T, LARGEST_T, out=t))


def estimate(group: PowerSums, order: int) -> MeanAndVariance:
    central = group.central()
    if order == 1:
        mean = group.mean()
        variance = central[2]
    elif order == 2:
        mean = central[2]
        variance = central[4] - central[2] ** 2
    else:
        mean, variance = _skewness(central, group.count)
    return MeanAndVariance(mean, np.maximum(variance, 0) / group.count)


def skewness_influence(standardised: FloatArray) -> FloatArray:
    """What each value z adds to the skewness g of its row, up to a constant: z³ − 3z − 1.5 g z².

    The last two terms are its pull on the mean and on the deviation.
    """
    cubes = standardised**3
    return np.asarray(cubes - 3 * standardised - 1.5 * cubes.mean(axis=-1, keepdims=True) * standardised**2)


def _skewness(central: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """With the variance of `skewness_influence`, which is 6 in normal noise, where that of z³ is 15."""
    deviation = np.sqrt(np.where(central[2] > 0, central[2], 1))
    second, third, fourth, fifth, sixth = (central[power] / deviation**power for power in range(2, 7))
    variance = sixth - 6 * fourth + 9 * second - 3 * third * fifth + third**2 * (9 * fourth + 35) / 4
    # An outlier inflates the deviation and so hides its own influence. This is about its share of the squares.
    leverage = np.clip(sixth / np.maximum(fourth, 1) / count, 0, 1 - 1 / count)
    return third, variance / (1 - leverage) ** 3


def corrected_threshold(sizes: Sequence[int], order: int, chance: float) -> float:
    """The |t| that one test between groups of these sizes passes with this chance, in normal noise."""
    first, second = map(float, sizes)
    bound = -scipy.special.stdtrit(min(sizes) - 1, chance / 2)
    if order == 2:  # squares are skewed, which between unequal groups lengthens one tail (Cornish and Fisher)
        skew = 8**0.5 * abs(first**-2 - second**-2) / (1 / first + 1 / second) ** 1.5
        bound += skew * (2 * bound**2 + 1) / 6
    return float(min(bound, 1e8))
