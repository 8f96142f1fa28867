"""Operations on slots."""

from typing import Any

from evelab.core.simd import (
    Vector,
    helper,
    high_product,
    is_equal,
    is_less,
    leading_zeros,
    load,
    quotient,
    shift_left,
    shift_right,
    shift_right_signed,
    store,
    total,
    zeros,
)
from evelab.firmware.kernel.formats import (
    ACTIVE,
    FIRST_CONSTANT,
    KEY,
    LANES,
    ONES,
    SECOND_CONSTANT,
    THIRD_CONSTANT,
    VARIES,
    WIDTH,
    BatchState,
    Op,
)


@helper
def slot_of(state: BatchState, operand: int, spare: int) -> int:
    """A constant is put into the spare slot."""
    if operand >= 0:
        return operand
    store(state.slots, spare * LANES, zeros(state.slots, WIDTH) + ~operand)
    return spare


@helper
def lanes_of(state: BatchState, slot: int) -> tuple[int, int]:
    """Where a slot begins, and a mask for the number of a lane: 0 if its first vector stands for all."""
    return slot * LANES, -(state.taints[slot] & VARIES)


@helper
def vector(slots: Any, lanes: tuple[int, int], first: int) -> Vector:
    return load(slots, lanes[0] + (first & lanes[1]), WIDTH)


@helper
def word(slots: Any, lanes: tuple[int, int], lane: int) -> int:
    return slots[lanes[0] + (lane & lanes[1])] + 0  # type: ignore[no-any-return]


@helper
def blended(mask: Vector, chosen: Vector, other: Vector) -> Vector:
    return other ^ ((other ^ chosen) & mask)


@helper
def first_lane(slots: Any, mask: int) -> int:
    """The first one that is set in the slot `mask`, or LANES."""
    lane = 0
    while lane < LANES and not slots[mask * LANES + lane]:
        lane += 1
    return lane


@helper
def is_everywhere(slots: Any, lanes: tuple[int, int], value: int, mask: int) -> bool:
    """Whether all lanes of the mask hold this value."""
    if not lanes[1]:
        return True
    differences = zeros(slots, WIDTH)
    for first in range(0, LANES, WIDTH):
        differences |= (vector(slots, lanes, first) ^ value) & load(slots, mask * LANES + first, WIDTH)
    return bool(total(is_equal(differences, 0)) == WIDTH)


@helper
def holds_anywhere(state: BatchState, condition: int) -> bool:
    """In the active lanes."""
    lanes = lanes_of(state, condition)
    holding = zeros(state.slots, WIDTH)
    for first in range(0, LANES, WIDTH):
        holding |= vector(state.slots, lanes, first) & load(state.slots, ACTIVE * LANES + first, WIDTH)
    return bool(total(holding))


@helper
def compute(state: BatchState, operation: Any, address: int) -> None:
    """The result goes to all lanes of a temporary, which is none of the operands."""
    a = slot_of(state, operation.a, FIRST_CONSTANT)
    b = slot_of(state, operation.b, SECOND_CONSTANT)
    c = slot_of(state, operation.c, THIRD_CONSTANT)
    taint = state.taints[a] | state.taints[b] | state.taints[c]
    operands = (lanes_of(state, a), lanes_of(state, b), lanes_of(state, c))
    code = operation.code
    out = operation.out * LANES
    if not taint & VARIES:
        _apply(state.slots, code, out, operands, WIDTH)
    elif code == Op.XOR:  # with a constant code, the choice leaves the loop
        _apply(state.slots, Op.XOR.value, out, operands, LANES)
    elif code == Op.AND:
        _apply(state.slots, Op.AND.value, out, operands, LANES)
    else:
        _apply(state.slots, code, out, operands, LANES)
    state.taints[operation.out] = taint
    keeps_the_key = code == Op.SELECT and state.taints[c] & ~state.taints[b] & KEY
    state.writers[operation.out] = state.writers[c] if keeps_the_key else address


@helper
def _apply(slots: Any, code: int, out: int, operands: Any, count: int) -> None:
    for first in range(0, count, WIDTH):
        a = vector(slots, operands[0], first)
        b = vector(slots, operands[1], first)
        c = vector(slots, operands[2], first)
        store(slots, out + first, _result(code, a, b, c))


@helper
def _result(code: int, a: Vector, b: Vector, c: Vector) -> Vector:
    if code == Op.XOR:
        return a ^ b
    if code == Op.AND:
        return a & b
    if code == Op.OR:
        return a | b
    if code == Op.ADD:
        return a + b
    if code == Op.SUBTRACT:
        return a - b
    if code == Op.MULTIPLY:
        return a * b
    if code == Op.HIGH_PRODUCT:
        return high_product(a, b)
    if code == Op.DIVIDE:
        return quotient(a, b | is_equal(b, 0))
    if code == Op.LEFT:
        return shift_left(a, b & 31) & (0 - is_less(b, 32))
    if code == Op.RIGHT:
        return shift_right(a, b & 31) & (0 - is_less(b, 32))
    if code == Op.SIGNED_RIGHT:
        return shift_right_signed(a, (b | (is_less(b, 32) + ONES)) & 31)
    if code == Op.ROTATE:
        return shift_right(a, b) | shift_left(a, 32 - b)
    if code == Op.EQUAL:
        return is_equal(a, b)
    if code == Op.LESS:
        return is_less(a, b)
    if code == Op.LEADING_ZEROS:
        return leading_zeros(a)
    return blended(0 - a, b, c)


@helper
def move(state: BatchState, operation: Any, control: Any) -> None:
    slots = state.slots
    slot = slot_of(state, operation.a, FIRST_CONSTANT)
    source = lanes_of(state, slot)
    out = operation.out
    taint = state.taints[slot]
    if control.taint:
        old = lanes_of(state, out)
        for first in range(LANES - WIDTH, -1, -WIDTH):  # backwards, since the first vector may stand for all
            active = load(slots, ACTIVE * LANES + first, WIDTH)
            store(slots, out * LANES + first, blended(active, vector(slots, source, first), vector(slots, old, first)))
        taint |= control.taint
    elif taint & VARIES:
        for first in range(0, LANES, WIDTH):
            store(slots, out * LANES + first, load(slots, slot * LANES + first, WIDTH))
    else:
        store(slots, out * LANES, load(slots, slot * LANES, WIDTH))
    state.taints[out] = taint
    state.writers[out] = state.writers[slot] if operation.b else control.address
