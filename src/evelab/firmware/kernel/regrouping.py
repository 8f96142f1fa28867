"""Jumps, calls, and lanes that branch apart.

Of the lanes that are at different places, those in the deepest call run first, and among them those at the lowest
address. The others wait until the running ones reach or pass their place, which is where branches join again.
"""

from typing import Any

import numpy as np

from evelab.core.simd import helper, scrambled, subroutine
from evelab.firmware.kernel.arithmetic import first_lane, is_everywhere, lanes_of, slot_of, word
from evelab.firmware.kernel.formats import ACTIVE, END, FIRST_CONSTANT, LANES, MOST_DEPTH, ONES, State, Transfer

NOBODY = 1 << 62
"""As the place of the lanes that wait."""


@helper
def place_of(depth: int, address: int) -> int:
    return (MOST_DEPTH - depth) << 32 | address


@helper
def begin_step(state: State, control: Any, operation: Any) -> None:
    """Give this visit a key, from the visit of its call and the number of earlier visits within that call.

    So a loop of random length shifts only its own keys, and batches can be compared row by row.
    """
    frame = state.frames[control.depth]
    visit = state.visits[operation.b]
    if visit.serial < frame.serial:
        visit.serial = frame.serial
        visit.key = frame.key + np.uint64(operation.a)
    visit.key = scrambled(visit.key + np.uint64(1))
    control.key = visit.key
    control.address = operation.a
    control.steps += 1


@subroutine
def jump(state: State, operation: Any) -> None:
    control = state.control[0]
    slots = state.slots
    slot = slot_of(state, operation.a, FIRST_CONSTANT)
    targets = lanes_of(state, slot)
    control.cursor = -1
    if operation.b == Transfer.CALL and control.depth < MOST_DEPTH:
        control.serial += 1
        frame = state.frames[control.depth + 1]
        frame.caller = control.address
        frame.returns_to = operation.c
        frame.serial = control.serial
        frame.key = scrambled(control.key ^ np.uint64(ONES))
    target = word(slots, targets, first_lane(slots, ACTIVE))
    if is_everywhere(slots, targets, target, ACTIVE):
        control.target = target
        control.depth = _depth_at(state, control.depth, operation, target)
        return
    for lane in range(LANES):
        if slots[ACTIVE * LANES + lane]:
            target = word(slots, targets, lane)
            state.places[lane] = place_of(_depth_at(state, control.depth, operation, target), target)
    control.taint |= state.taints[slot]
    _regroup(state, control)


@helper
def _depth_at(state: State, depth: int, operation: Any, target: int) -> int:
    if target == END:
        return 0
    if target == operation.c:  # a condition did not hold
        return depth
    if operation.b == Transfer.CALL:
        return min(depth + 1, MOST_DEPTH)
    if operation.b == Transfer.RETURN or target == state.frames[depth].returns_to:
        for level in range(depth, 0, -1):
            if target == state.frames[level].returns_to:
                return level - 1
        return max(depth - 1, 1)  # a helper for a switch returns to one of the cases
    return depth


@subroutine
def wait_at(state: State, address: int) -> None:
    control = state.control[0]
    for lane in range(LANES):
        if state.slots[ACTIVE * LANES + lane]:
            state.places[lane] = place_of(control.depth, address)
    _regroup(state, control)


@helper
def _regroup(state: State, control: Any) -> None:
    first = NOBODY
    for lane in range(LANES):
        first = min(first, state.places[lane])
    second = NOBODY
    for lane in range(LANES):
        runs = state.places[lane] == first
        state.slots[ACTIVE * LANES + lane] = ONES if runs else 0
        second = min(second, NOBODY if runs else state.places[lane])
    control.waiting = second
    if second == NOBODY:
        control.taint = 0
    control.depth = MOST_DEPTH - (first >> 32)
    control.target = first & ONES
    control.cursor = -1
