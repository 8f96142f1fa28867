"""Jumps, calls, and lanes that branch apart.

Of the lanes that are at different places, those in the deepest call run first, and among them those of the lowest
rank; see `translation/ordering.py`. The others wait until the running ones reach or pass their place.
"""

from typing import Any

import numpy as np

from evelab.core.simd import helper, scrambled, subroutine
from evelab.firmware.kernel.arithmetic import first_lane, is_everywhere, lanes_of, slot_of, word
from evelab.firmware.kernel.formats import (
    ACTIVE,
    END,
    FIRST_CONSTANT,
    FIRST_FREE_SLOT,
    KEY,
    LANES,
    MOST_DEPTH,
    ONES,
    VARIES,
    BatchState,
    Code,
    Status,
    Transfer,
)
from evelab.firmware.kernel.pages import offset_of

NOBODY = 1 << 62
"""As the place of the lanes that wait."""
UNRANKED = -1


@helper
def begin_step(state: BatchState, control: Any, operation: Any) -> None:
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
    control.came_from = operation.c
    control.steps += 1


@subroutine
def jump(code: Code, state: BatchState, operation: Any) -> int:
    """Returns a `Status`. It can be done again."""
    control = state.control[0]
    slots = state.slots
    slot = slot_of(state, operation.a, FIRST_CONSTANT)
    targets = lanes_of(state, slot)
    leader = first_lane(slots, ACTIVE)
    stack = lanes_of(state, operation.out)
    if operation.b == Transfer.CALL and control.depth < MOST_DEPTH:
        control.serial += 1
        frame = state.frames[control.depth + 1]
        frame.caller = control.address
        frame.returns_to = operation.c
        frame.stack = word(slots, stack, leader)
        frame.serial = control.serial
        frame.key = scrambled(control.key ^ np.uint64(ONES))
    target = word(slots, targets, leader)
    if is_everywhere(slots, targets, target, ACTIVE):
        control.target = target
        control.depth = _depth_at(state, control.depth, operation, target, word(slots, stack, leader))
        control.cursor = -1
        return Status.RUNNING.value
    control.taint |= state.taints[slot]
    control.has_parted = True
    for lane in range(LANES):
        if slots[ACTIVE * LANES + lane]:
            target = word(slots, targets, lane)
            state.targets[lane] = target
            depth = _depth_at(state, control.depth, operation, target, word(slots, stack, lane))
            state.places[lane] = _place(code, control, depth, target)
            if state.places[lane] == UNRANKED:
                return Status.NEEDS_ORDER.value
    _regroup(state, control)
    return Status.RUNNING.value


@helper
def _depth_at(state: BatchState, depth: int, operation: Any, target: int, stack: int) -> int:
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
        # `longjmp` and the helpers of a switch return elsewhere. They leave each call whose stack is given up.
        while depth > 1 and state.frames[depth].stack < stack:
            depth -= 1
        return depth - (depth > 1 and state.frames[depth].stack == stack)
    return depth


@helper
def _place(code: Code, control: Any, depth: int, address: int) -> int:
    half = offset_of(code, control, address, 2) // 2
    if not 0 <= half < len(code.turns):  # the end, or else a fault once those lanes run
        return (MOST_DEPTH - depth) << 32 | address
    rank = code.turns[half].rank
    if not rank:
        control.target = address
        return UNRANKED
    source = code.turns[control.came_from]
    if source.rank and source.head == address:
        rank = source.loop_end if control.taint & KEY else source.retry_end
    return (MOST_DEPTH - depth) << 32 | rank  # type: ignore[no-any-return]


@subroutine
def give_way(code: Code, state: BatchState, address: int) -> int:
    """Let the running lanes wait at this address if others are not yet beyond it. Returns a `Status`."""
    control = state.control[0]
    if MOST_DEPTH - control.depth < control.waiting >> 32:
        return Status.RUNNING.value
    place = _place(code, control, control.depth, address)
    if place == UNRANKED:
        return Status.NEEDS_ORDER.value
    if place >= control.waiting:
        for lane in range(LANES):
            if state.slots[ACTIVE * LANES + lane]:
                state.places[lane] = place
                state.targets[lane] = address
        _regroup(state, control)
    return Status.RUNNING.value


@helper
def _regroup(state: BatchState, control: Any) -> None:
    active = state.slots[ACTIVE * LANES :]
    _note_registers(state, control.waiting == NOBODY)
    leader = 0
    for lane in range(LANES):
        if state.places[lane] < state.places[leader]:
            leader = lane
    first = state.places[leader]
    control.target = state.targets[leader]
    second = NOBODY
    for lane in range(LANES):
        runs = (state.places[lane] == first) & (state.targets[lane] == control.target)
        active[lane] = ONES if runs else 0
        second = min(second, NOBODY if runs else state.places[lane])
    _recall_registers(state)
    control.waiting = second
    if second == NOBODY:
        control.taint = 0
    control.depth = MOST_DEPTH - (first >> 32)
    control.cursor = -1
    control.came_from = -1


@helper
def _note_registers(state: BatchState, of_all_lanes: bool) -> None:
    """The taints and the writers, for the lanes that have been running."""
    active = state.slots[ACTIVE * LANES :]
    for slot in range(FIRST_FREE_SLOT, len(state.lane_taints)):
        taints = state.lane_taints[slot]
        writers = state.lane_writers[slot]
        taint = state.taints[slot]
        writer = state.writers[slot]
        for lane in range(LANES):
            has_run = of_all_lanes | (active[lane] != 0)
            taints[lane] = taint if has_run else taints[lane]
            writers[lane] = writer if has_run else writers[lane]


@helper
def _recall_registers(state: BatchState) -> None:
    """For the lanes that run next. Of several writers, one is kept that wrote something of the key."""
    active = state.slots[ACTIVE * LANES :]
    leader = first_lane(state.slots, ACTIVE)
    for slot in range(FIRST_FREE_SLOT, len(state.lane_taints)):
        taints = state.lane_taints[slot]
        taint = state.taints[slot] & VARIES  # that also says how the slot is laid out
        for lane in range(LANES):
            taint |= taints[lane] & active[lane]
        named = leader
        while taint & KEY and not taints[named] & active[named] & KEY:
            named += 1
        state.taints[slot] = taint
        state.writers[slot] = state.lane_writers[slot, named]
