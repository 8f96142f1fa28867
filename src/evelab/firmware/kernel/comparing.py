"""How far the counts of the two groups are apart.

A statistic s is such that, where the key does not matter, it is reached with a chance of at most 2·exp(−s / 2).
"""

import math
from typing import Any

from evelab.core.arrays import Array
from evelab.core.simd import helper, kernel
from evelab.firmware.kernel.formats import RANDOM, RowArrays
from evelab.firmware.kernel.recording import COUNTS

BITS = 32
WEIGHT = BITS
"""The test of the weight follows those of the bits."""
CERTAIN = 1e9
"""The statistic of a value that varies with the key, and with nothing random."""


@kernel
def strongest_rows(rows: RowArrays, is_tested: Array, floor: float, best: Array) -> int:
    """For each operation that `is_tested`, raise `best` (statistic, row, test) to its rows' largest above the floor.

    Returns:
        how many rows were tested.
    """
    tested = 0
    for number in range(rows.head[0].count):
        row = rows.rows[number]
        if not (is_tested[row.operation] and row.runs[0] and row.runs[1]):
            continue
        tested += 1
        if best[row.operation, 0] < CERTAIN:
            statistic, test = _statistic(rows.ones[number * COUNTS :], row, floor)
            if statistic > max(floor, best[row.operation, 0]):
                best[row.operation, 0] = statistic
                best[row.operation, 1] = number
                best[row.operation, 2] = test
    return tested


@helper
def _statistic(ones: Array, row: Any, floor: float) -> tuple[float, int]:
    fixed = float(row.runs[0])
    other = float(row.runs[1])
    runs = fixed + other
    scale = runs / (fixed * other)
    # Pearson's χ² finds the best bit without a logarithm, and is at least half of its G.
    largest = 0.0
    bit = 0
    fixed_weight = other_weight = 0.0
    for place in range(BITS):
        a = float(ones[place])
        b = float(ones[BITS + place])
        fixed_weight += a
        other_weight += b
        gap = (a * other - b * fixed) ** 2 * scale
        spread = (a + b) * (runs - a - b)
        if gap > largest * spread:
            largest = gap / spread
            bit = place
    if largest and not row.taint & RANDOM:
        return CERTAIN, bit
    by_bit = _g(float(ones[bit]), fixed, float(ones[BITS + bit]), other) if 2 * largest > floor else 0.0
    spread = runs * (row.squares[0] + row.squares[1]) - (fixed_weight + other_weight) ** 2
    # This is n·r², whose tail is bounded only between groups of about one size.
    is_testable = spread > 0 and max(fixed, other) <= 2 * min(fixed, other)
    by_weight = (fixed_weight * other - other_weight * fixed) ** 2 * scale / spread if is_testable else 0.0
    return (by_bit, bit) if by_bit >= by_weight else (by_weight, WEIGHT)


@helper
def _g(a: float, fixed: float, b: float, other: float) -> float:
    """The likelihood-ratio statistic of a ones among `fixed` runs against b among `other`."""
    return 2 * (_log_likelihood(a, fixed) + _log_likelihood(b, other) - _log_likelihood(a + b, fixed + other))


@helper
def _log_likelihood(ones: float, runs: float) -> float:
    if ones in (0.0, runs):
        return 0.0
    return ones * math.log(ones / runs) + (runs - ones) * math.log(1 - ones / runs)
