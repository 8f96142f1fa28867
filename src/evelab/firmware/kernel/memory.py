"""Loads and stores: a vector at a time where the lanes share an address, and else lane by lane."""

from typing import Any

import numpy as np

from evelab.core.simd import helper, load, random_word, shift_left, shift_right, store, subroutine, zeros
from evelab.firmware.kernel.arithmetic import blended, first_lane, is_everywhere, lanes_of, slot_of, vector, word
from evelab.firmware.kernel.formats import (
    ACTIVE,
    ENABLED,
    FIRST_CONSTANT,
    KEY,
    LANES,
    NOWHERE,
    ONES,
    RANDOM,
    SECOND_CONSTANT,
    THIRD_CONSTANT,
    VARIES,
    WIDTH,
    BatchState,
    Code,
    Op,
    RegionKind,
    Status,
)
from evelab.firmware.kernel.pages import copied_byte, copy_of, copy_page, image_bytes, offset_of, piece


@subroutine
def access(code: Code, state: BatchState, operation: Any) -> int:
    """A LOAD, a PEEK or a STORE. Returns a `Status`; a store that needs pages can be done again."""
    control = state.control[0]
    pointer = slot_of(state, operation.a, FIRST_CONSTANT)
    condition = slot_of(state, operation.b, SECOND_CONSTANT)
    value = slot_of(state, operation.out, THIRD_CONSTANT)
    addresses = lanes_of(state, pointer)
    mask = _enabled(state, condition)
    leader = first_lane(state.slots, mask)
    if operation.code != Op.STORE:
        state.taints[value] = 0
        state.writers[value] = control.address if operation.code == Op.LOAD else NOWHERE
    if leader == LANES:
        return Status.RUNNING.value
    address = word(state.slots, addresses, leader)
    if is_everywhere(state.slots, addresses, address, mask):
        return _at_one_address(code, state, operation, address, (value, mask), state.taints[condition])
    return _lane_by_lane(code, state, operation, pointer, (value, mask), state.taints[condition])


@helper
def _enabled(state: BatchState, condition: int) -> int:
    """The slot with a mask of the lanes that are active, and whose condition holds."""
    if condition == SECOND_CONSTANT:
        return ACTIVE
    holds = lanes_of(state, condition)
    for first in range(0, LANES, WIDTH):
        active = load(state.slots, ACTIVE * LANES + first, WIDTH)
        store(state.slots, ENABLED * LANES + first, active & (0 - vector(state.slots, holds, first)))
    return ENABLED


@helper
def _entered(code: Code, control: Any, operation: Any, address: int) -> int:
    """Make the region of this address the current one. Returns a `Status`."""
    if offset_of(code, control, address, operation.c) < 0:
        return Status.BAD_READ.value if operation.code == Op.LOAD else Status.BAD_WRITE.value
    region = code.regions[control.region]
    if operation.code == Op.STORE and region.kind == RegionKind.READ_ONLY:
        control.fault = address
        return Status.BAD_WRITE.value
    if operation.code == Op.LOAD and region.kind == RegionKind.CONSTANT_REGISTER:
        control.polled = region.start
        control.polled_at = control.steps
    if operation.code == Op.LOAD and region.kind == RegionKind.RANDOM_REGISTER and not region.was_read:
        region.was_read = True
    return Status.RUNNING.value


@helper
def draw(state: BatchState, out: int, mask: int, bits: int) -> None:
    for lane in range(LANES):
        if state.slots[mask * LANES + lane]:
            state.slots[out * LANES + lane] = random_word(state.seeds[lane:]) & np.uint64(bits)
    state.taints[out] = RANDOM | VARIES


@helper
def _at_one_address(
    code: Code, state: BatchState, operation: Any, address: int, slots: tuple[int, int], taint: int
) -> int:
    """`slots` are those of the value and of the mask. `taint` is that of the condition."""
    control = state.control[0]
    value, mask = slots
    status = _entered(code, control, operation, address)
    if status != Status.RUNNING:
        return status
    region = code.regions[control.region]
    if operation.code == Op.LOAD and region.kind == RegionKind.RANDOM_REGISTER:
        draw(state, value, mask, ONES >> 32 - 8 * operation.c)
        return status
    done = 0
    while done < operation.c:
        offset = address - region.start + region.offset + done
        size = piece(offset, operation.c - done)[0]
        if operation.code != Op.STORE:
            _read_piece(code, state, operation, offset, size, done)
        elif region.kind == RegionKind.WRITABLE:
            if copy_of(state, offset) < 0 and not copy_page(code, state, offset):
                return Status.NEEDS_PAGES.value
            _write_piece(state, copy_of(state, offset), size, done, slots)
            _mark(state, copy_of(state, offset), size, state.taints[value], taint | control.taint, control.address)
        done += size
    return status


@helper
def _read_piece(code: Code, state: BatchState, operation: Any, offset: int, size: int, done: int) -> None:
    """Bytes of one word, which follow so many others of the value."""
    slots = state.slots
    out = operation.out
    _, shift, bits = piece(offset, size)
    copy = copy_of(state, offset)
    earlier = lanes_of(state, out)
    constant = zeros(slots, WIDTH)
    if copy < 0:
        constant += image_bytes(code, offset, size)
    else:
        state.taints[out] |= _taint_of(state, copy, size)
        if operation.code == Op.PEEK:
            state.writers[out] = _writer_of(state, copy, size)
    for first in range(LANES - WIDTH if state.taints[out] & VARIES else 0, -1, -WIDTH):
        part = (
            constant if copy < 0 else shift_right(load(state.memory, (copy >> 2) * LANES + first, WIDTH), shift) & bits
        )
        store(slots, out * LANES + first, vector(slots, earlier, first) | shift_left(part, 8 * done) if done else part)


@helper
def _write_piece(state: BatchState, copy: int, size: int, done: int, slots: tuple[int, int]) -> None:
    source = lanes_of(state, slots[0])
    _, shift, bits = piece(copy, size)
    start = (copy >> 2) * LANES
    for first in range(0, LANES, WIDTH):
        changed = load(state.slots, slots[1] * LANES + first, WIDTH) & (bits << shift)
        part = shift_left(shift_right(vector(state.slots, source, first), 8 * done), shift)
        store(state.memory, start + first, blended(changed, part, load(state.memory, start + first, WIDTH)))


@subroutine
def _lane_by_lane(
    code: Code, state: BatchState, operation: Any, pointer: int, slots: tuple[int, int], chooser: int
) -> int:
    """As `_at_one_address`, with a loop of its own for each common size, which the compiler then unrolls."""
    if operation.c == 1:
        return _each_lane(code, state, operation, pointer, slots, chooser, 1)
    if operation.c == 4:
        return _each_lane(code, state, operation, pointer, slots, chooser, 4)
    return _each_lane(code, state, operation, pointer, slots, chooser, operation.c)


@helper
def _each_lane(
    code: Code, state: BatchState, operation: Any, pointer: int, slots: tuple[int, int], chooser: int, count: int
) -> int:
    control = state.control[0]
    value, mask = slots
    is_store = operation.code == Op.STORE
    source = lanes_of(state, value)
    taint = state.taints[value]
    chooser |= state.taints[pointer] | control.taint
    start = last = moved = kind = -1  # of the current region
    for lane in range(LANES):
        if not state.slots[np.uint64(mask * LANES + lane)]:
            continue
        address = state.slots[np.uint64(pointer * LANES + lane)] + 0
        if not start <= address <= last:
            status = _entered(code, control, operation, address)
            if status != Status.RUNNING:
                return status
            region = code.regions[control.region]
            start = region.start
            last = region.stop - count
            moved = region.offset - start
            kind = region.kind
        if is_store:
            content = word(state.slots, source, lane)
            if kind == RegionKind.WRITABLE and not _write_lane(
                code, state, address + moved, count, lane, content, (taint, chooser)
            ):
                return Status.NEEDS_PAGES.value
        elif kind == RegionKind.RANDOM_REGISTER and operation.code == Op.LOAD:
            state.slots[value * LANES + lane] = random_word(state.seeds[lane:]) >> np.uint64(64 - 8 * count)
            taint |= RANDOM
        else:
            taint |= _read_lane(code, state, operation, address + moved, count, lane)
    if not is_store:
        state.taints[value] = taint | chooser
    return Status.RUNNING.value


@helper
def _read_lane(code: Code, state: BatchState, operation: Any, offset: int, count: int, lane: int) -> int:
    """Returns the taint of the bytes."""
    content = taint = 0
    for byte in range(count):
        copy = copy_of(state, offset + byte)
        if copy < 0:
            content |= image_bytes(code, offset + byte, 1) << 8 * byte
            continue
        content |= copied_byte(state, copy, lane) << 8 * byte
        taint |= _taint_of(state, copy, 1)
        if operation.code == Op.PEEK:
            state.writers[operation.out] = _writer_of(state, copy, 1)
    state.slots[np.uint64(operation.out * LANES + lane)] = content
    return taint


@helper
def _write_lane(code: Code, state: BatchState, offset: int, count: int, lane: int, content: int, taints: Any) -> bool:
    """Returns whether there was room. `taints` are the two that `_mark` takes."""
    for byte in range(count):
        if copy_of(state, offset + byte) < 0 and not copy_page(code, state, offset + byte):
            return False
        copy = copy_of(state, offset + byte)
        change = copied_byte(state, copy, lane) ^ content >> 8 * byte & 255
        state.memory[np.uint64((copy >> 2) * LANES + lane)] ^= change << 8 * (copy & 3)
        _mark(state, copy, 1, taints[0], taints[1], state.control[0].address)
    return True


@helper
def _taint_of(state: BatchState, copy: int, size: int) -> int:
    taint = 0
    for byte in range(size):
        taint |= state.memory_taints[np.uint64(copy + byte)]
    return taint


@helper
def _writer_of(state: BatchState, copy: int, size: int) -> int:
    """Of several, one that wrote something of the key."""
    named = copy
    for byte in range(copy, copy + size):
        named = byte if state.memory_taints[np.uint64(byte)] & KEY else named
    return state.memory_writers[np.uint64(named)]  # type: ignore[no-any-return]


@helper
def _mark(state: BatchState, copy: int, size: int, taint: int, chooser: int, writer: int) -> None:
    """`chooser` is the taint of what chose the lanes or the place. With one, other lanes keep their bytes."""
    for byte in range(size):
        place = np.uint64(copy + byte)
        state.memory_taints[place] = taint | (chooser | state.memory_taints[place] if chooser else 0)
        state.memory_writers[place] = writer
