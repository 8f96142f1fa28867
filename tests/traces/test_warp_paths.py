"""The kernels of the elastic alignment, against a search of all paths."""

from itertools import pairwise, product

import numpy as np
import pytest

from evelab.preparation.warp_paths import skipping_path, wandering_path

CELLS = 5
STATES = 4
OPENING = 0.7
EXTENDING = 0.2


def problem(seed):
    """The kernels' arguments, and (cells, states) what each match costs."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=2 * CELLS + STATES).astype(np.float32)
    values[rng.integers(len(values))] = np.nan
    offsets = np.arange(2 * CELLS)
    terms = rng.random((CELLS, 2, 4), np.float32) * np.float32([1, 2, 1, 1])
    start = rng.random(STATES, np.float32)
    met = values[offsets[:, None] + np.arange(STATES)].reshape(CELLS, 2, STATES)
    pattern, weight, background, constant = np.moveaxis(terms, 2, 0)[..., None]
    costs = np.nansum(weight * (met - pattern) ** 2 - background * met**2 + constant, axis=1)
    return (values, offsets, terms, start), costs


@pytest.mark.parametrize("seed", range(10))
def test_the_wandering_path_is_the_cheapest(seed):
    arguments, costs = problem(seed)
    prices = np.float32([0.3, 0, 0.5])
    by_change = dict(zip((-1, 0, 1), prices, strict=True))

    def cost(states):
        moves = sum(by_change.get(later - earlier, np.inf) for earlier, later in pairwise(states))
        return arguments[-1][states[0]] + moves + costs[np.arange(CELLS), states[1:]].sum()

    best = min(product(range(STATES), repeat=CELLS + 1), key=cost)
    assert tuple(wandering_path(*arguments, prices)) == best[1:]


def skipping_paths(costs, cell, state, was_absent):
    """The cost and the states of every way on from this cell."""
    if cell == CELLS:
        yield 0, ()
        return
    steps = [(costs[cell, state], state, False)]
    if state:
        steps.append((EXTENDING + (0 if was_absent else OPENING), state - 1, True))
    for price, reached, is_absent in steps:
        for later in range(reached, STATES):
            skip = OPENING + (later - reached) * EXTENDING if later > reached else 0
            for rest, states in skipping_paths(costs, cell + 1, later, is_absent and later == reached):
                yield price + skip + rest, (state, *states)


@pytest.mark.parametrize("seed", range(10))
def test_the_skipping_path_is_the_cheapest(seed):
    arguments, costs = problem(seed)
    ways = [
        (start + cost, states)
        for state, start in enumerate(arguments[-1])
        for cost, states in skipping_paths(costs, 0, state, was_absent=False)
    ]
    path = tuple(skipping_path(*arguments, OPENING, EXTENDING))
    assert min(cost for cost, states in ways if states == path) == pytest.approx(min(ways)[0], abs=1e-4)
