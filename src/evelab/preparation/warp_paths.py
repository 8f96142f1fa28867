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
    costs.fill(0)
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
    ways = np.empty((len(terms), states), np.uint8)
    totals = np.full(states + 1, _NEVER)
    absent = np.full(states + 1, _NEVER)
    now_absent = np.full(states + 1, _NEVER)
    # Each state's own total, and that of skipping up to it, both one place later.
    own = np.full(states + 1, _NEVER)
    skipping = np.full(states + 1, _NEVER)
    costs = np.empty(states, np.float32)
    for state in range(states):
        totals[state] = start[state]
    for cell in range(len(terms)):
        _cell_costs(values, offsets, terms, cell, costs)
        way = ways[cell]
        for state in range(states):
            opened = totals[state + 1] + first
            extended = absent[state + 1] + further
            lacking = min(opened, extended)
            matched = totals[state] + costs[state]
            now_absent[state] = lacking
            own[state + 1] = min(matched, lacking)
            way[state] = _flag(_ABSENT, lacking < matched) | _flag(_STILL_ABSENT, extended < opened)
        absent, now_absent = now_absent, absent
        # Only this loop depends on its last turn, so it does nothing else, and the others become vector code.
        least = _NEVER
        for state in range(states):
            least = min(own[state] + first, least + further)
            skipping[state + 1] = least
        for state in range(states):
            totals[state] = min(own[state + 1], skipping[state + 1])
            goes_on = skipping[state] + further < own[state] + first
            way[state] |= _flag(_SKIPPED, skipping[state + 1] < own[state + 1]) | _flag(_STILL_SKIPPING, goes_on)
    return _traced_back(ways, _cheapest(totals[:states]))


@helper
def _flag(bit: int, is_set: bool) -> np.uint8:
    return np.uint8(bit if is_set else 0)


@helper
def _cheapest(totals: FloatArray) -> int:
    """`np.argmin` takes seconds to compile."""
    best = 0
    for state in range(len(totals)):
        if totals[state] < totals[best]:
            best = state
    return best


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
    width = states + 2 * most
    totals = np.empty((len(terms) + 1, width), np.float32)
    costs = np.empty(states, np.float32)
    totals[0].fill(_NEVER)
    for state in range(states):
        totals[0, most + state] = start[state]
    for cell in range(len(terms)):
        _cell_costs(values, offsets, terms, cell, costs)
        totals[cell + 1].fill(_NEVER)
        now = totals[cell + 1][most:]
        for move in range(len(prices)):
            earlier = totals[cell][2 * most - move :]
            price = prices[move]
            for state in range(states):
                now[state] = min(earlier[state] + price, now[state])
        for state in range(states):
            now[state] += costs[state]
    # The moves are found again on the way back, which is far less work than noting that of every state.
    path = np.empty(len(terms), np.int32)
    ways = np.empty(len(prices), np.float32)
    last = _cheapest(totals[-1]) - most
    for cell in range(len(terms) - 1, -1, -1):
        path[cell] = last
        for move in range(len(prices)):
            ways[move] = totals[cell, last + 2 * most - move] + prices[move]
        last -= _cheapest(ways) - most
    return path
