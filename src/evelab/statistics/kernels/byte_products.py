"""The matrix product of small whole weights and int8 features, in exact integers. Rows run along the traces."""

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.simd import REGISTER_BYTES, Vector, convert, helper, kernel, load, pair_products, total, zeros

LARGEST_WEIGHT = 128
"""Two products of this and any int8 fit int16. Smaller weights leave room for more."""
CACHED_TRACES = 1920
CACHED_WEIGHTS = 128
SHORTS = REGISTER_BYTES // 2
_ONES = np.ones(SHORTS, np.int16)

_Four = tuple[Vector, Vector, Vector, Vector]


@helper
def _with_products(sums: _Four, factor: Vector, others: _Four) -> _Four:
    return (
        sums[0] + pair_products(factor, others[0]),
        sums[1] + pair_products(factor, others[1]),
        sums[2] + pair_products(factor, others[2]),
        sums[3] + pair_products(factor, others[3]),
    )


@helper
def _add_totals(sums: FloatArray, row: int, column: int, wide: _Four) -> None:
    totals = (total(wide[0]), total(wide[1]), total(wide[2]), total(wide[3]))
    for index in range(4):
        if row < len(sums) and column + index < sums.shape[1]:
            sums[row, column + index] += totals[index]


@kernel
def add_byte_products(weights: Array, steps: Array, first_trace: int, features: Array, sums: FloatArray) -> None:
    """sums[v, f] += Σ_i weights[v, first_trace + i] · features[f, i]; the rows of both are padded to whole registers.

    Two rows of weights meet four of features at a time, in int16 for as long as that cannot overflow.

    Args:
        steps: for each row of weights, how many times its largest goes into LARGEST_WEIGHT.
    """
    variables, count = sums.shape
    length = features.shape[1]
    flat_weights = weights.reshape(-1)
    flat_features = features.reshape(-1)
    ones = load(_ONES, 0, SHORTS)
    no_short = zeros(_ONES, SHORTS)
    no_word = pair_products(no_short, no_short)
    for start in range(0, length, CACHED_TRACES):
        stop = min(start + CACHED_TRACES, length)
        for cached in range(0, variables, CACHED_WEIGHTS):
            for column in range(0, count, 4):
                first = column * length
                second = min(column + 1, count - 1) * length
                third = min(column + 2, count - 1) * length
                fourth = min(column + 3, count - 1) * length
                for row in range(cached, min(cached + CACHED_WEIGHTS, variables), 2):
                    next_row = min(row + 1, variables - 1)
                    upper_at = row * weights.shape[1] + first_trace
                    lower_at = next_row * weights.shape[1] + first_trace
                    safe_length = min(steps[row], steps[next_row]) * REGISTER_BYTES
                    upper_wide = lower_wide = (no_word, no_word, no_word, no_word)
                    at = start
                    while at < stop:
                        upper = lower = (no_short, no_short, no_short, no_short)
                        safe_stop = min(at + safe_length, stop)
                        while at < safe_stop:
                            four = (
                                load(flat_features, first + at, REGISTER_BYTES),
                                load(flat_features, second + at, REGISTER_BYTES),
                                load(flat_features, third + at, REGISTER_BYTES),
                                load(flat_features, fourth + at, REGISTER_BYTES),
                            )
                            upper = _with_products(upper, load(flat_weights, upper_at + at, REGISTER_BYTES), four)
                            lower = _with_products(lower, load(flat_weights, lower_at + at, REGISTER_BYTES), four)
                            at += REGISTER_BYTES
                        upper_wide = _with_products(upper_wide, ones, upper)
                        lower_wide = _with_products(lower_wide, ones, lower)
                    _add_totals(sums, row, column, upper_wide)
                    _add_totals(sums, row + 1, column, lower_wide)


@kernel
def add_row_moments(rows: Array, moments: FloatArray) -> None:
    """Add the sum of each padded row of bytes to moments[0], and that of its squares to moments[1]."""
    length = rows.shape[1]
    flat = rows.reshape(-1)
    ones = load(_ONES, 0, SHORTS)
    for row in range(len(rows)):
        for start in range(0, length, CACHED_TRACES):
            sums = squares = pair_products(zeros(_ONES, SHORTS), ones)
            for at in range(start, min(start + CACHED_TRACES, length), SHORTS):
                values = convert(load(flat, row * length + at, SHORTS), _ONES)
                sums = sums + pair_products(values, ones)
                squares = squares + pair_products(values, values)
            moments[0, row] += total(sums)
            moments[1, row] += total(squares)
