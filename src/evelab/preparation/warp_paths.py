"""Dynamic time warping in a band of shifts: the cheapest way of one trace along a pattern.

The pattern is cut into cells, and a path gives each cell a state, which stands for its shift. In state d, sample i
of the pattern meets `values[offsets[i] + d]`, so that the states of a cell lie side by side. NaN marks what was not
recorded. Matching x costs −log p(x | pattern) / p(x | anything), so that leaving it out costs nothing but the price.
"""

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray
from evelab.core.simd import helper, kernel

_ABSENT = 1
_STILL_ABSENT = 2
_SKIPPED = 4
_STILL_SKIPPING = 8
_NEVER = np.float32(1e30)


@helper
def _cell_costs(values: FloatArray, offsets: IndexArray, terms: FloatArray, cell: int, costs: FloatArray) -> None:
    """`terms` is (cells, samples of a cell, 4): the pattern, two weights and a constant."""
    costs[:] = 0
    for sample in range(terms.shape[1]):
        pattern, weight, background_weight, constant = terms[cell, sample]
        met = values[offsets[cell * terms.shape[1] + sample] :]
        for state in range(len(costs)):
            value = met[state]
            cost = weight * (value - pattern) * (value - pattern) - background_weight * value * value + constant
            costs[state] += cost if value == value else np.float32(0)


@kernel
def skipping_path(
    values: FloatArray, offsets: IndexArray, terms: FloatArray, start: FloatArray, opening: float, extending: float
) -> Array:
    """(cells,) states, of which each is one cell later than the one below it.

    The trace may skip cells of its own, which raises the state, and lack cells of the pattern, each of which lowers
    the next one's state by one. A run of n of either costs `opening + n * extending`.

    Args:
        start: (states,): what it costs to begin in each.
    """
    states = len(start)
    first = np.float32(opening + extending)
    further = np.float32(extending)
    ways = np.zeros((len(terms), states), np.uint8)
    totals = start.copy()
    absent = np.full(states + 1, _NEVER)
    costs = np.empty(states, np.float32)
    before = np.full(states + 1, _NEVER)
    for cell in range(len(terms)):
        _cell_costs(values, offsets, terms, cell, costs)
        before[:states] = totals
        way = ways[cell]
        for state in range(states):
            opened = before[state + 1] + first
            extended = absent[state + 1] + further
            absent[state] = min(opened, extended)
            matched = before[state] + costs[state]
            totals[state] = min(matched, absent[state])
            way[state] = _ABSENT * (absent[state] < matched) + _STILL_ABSENT * (extended < opened)
        skipping = _NEVER
        below = _NEVER
        for state in range(states):
            opened = below + first
            extended = skipping + further
            skipping = min(opened, extended)
            below = totals[state]
            totals[state] = min(below, skipping)
            way[state] += _SKIPPED * (skipping < below) + _STILL_SKIPPING * (extended < opened)
    return _traced_back(ways, int(np.argmin(totals)))


@kernel
def _traced_back(ways: Array, state: int) -> Array:
    path = np.empty(len(ways), np.int32)
    is_absent = False
    for cell in range(len(ways) - 1, -1, -1):
        if not is_absent:
            is_skipping = ways[cell, state] & _SKIPPED
            while is_skipping:
                is_skipping = ways[cell, state] & _STILL_SKIPPING
                state -= 1
        if is_absent or ways[cell, state] & _ABSENT:
            is_absent = ways[cell, state] & _STILL_ABSENT != 0
            state += 1
        path[cell] = state
    return path


@kernel
def wandering_path(
    values: FloatArray, offsets: IndexArray, terms: FloatArray, start: FloatArray, prices: FloatArray
) -> Array:
    """(cells,) states, which change from one cell to the next by k − len(prices) // 2 at the cost `prices[k]`."""
    states = len(start)
    most = len(prices) // 2
    moves = np.zeros((len(terms), states), np.int8)
    totals = start.copy()
    costs = np.empty(states, np.float32)
    before = np.full(states + 2 * most, _NEVER)
    for cell in range(len(terms)):
        _cell_costs(values, offsets, terms, cell, costs)
        before[most : most + states] = totals
        totals[:] = _NEVER
        move = moves[cell]
        for change in range(-most, most + 1):
            earlier = before[most - change :]
            price = prices[most + change]
            for state in range(states):
                total = earlier[state] + price
                move[state] = change if total < totals[state] else move[state]
                totals[state] = min(total, totals[state])
        totals += costs
    path = np.empty(len(terms), np.int32)
    last = int(np.argmin(totals))
    for cell in range(len(terms) - 1, -1, -1):
        path[cell] = last
        last -= moves[cell, last]
    return path
