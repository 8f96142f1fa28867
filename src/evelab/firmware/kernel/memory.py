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
    PAGE_BYTES,
    RANDOM,
    SECOND_CONSTANT,
    THIRD_CONSTANT,
    VARIES,
    WIDTH,
    Code,
    Kind,
    Op,
    State,
    Status,
)


@helper
def offset_of(code: Code, control: Any, address: int, size: int) -> int:
    """In the image, or −1. `control.region` becomes its region."""
    region = code.regions[control.region]
    if not region.start <= address <= region.stop - size:
        number = 0
        while number < len(code.regions) - 1 and code.regions[number].stop <= address:
            number += 1
        control.region = number
        region = code.regions[number]
        if not region.start <= address <= region.stop - size:
            control.fault = address
            return -1
    return address - region.start + region.offset  # type: ignore[no-any-return]


@helper
def _copy_of(state: State, offset: int) -> int:
    """Where a byte of the image lies among the pages that were written, or a negative number."""
    return state.page_of[offset // PAGE_BYTES] * PAGE_BYTES + offset % PAGE_BYTES  # type: ignore[no-any-return]


@helper
def _image_bytes(code: Code, offset: int, size: int) -> int:
    value = 0
    for byte in range(size):
        value |= np.int64(code.image[offset + byte]) << 8 * byte  # type: ignore[assignment]
    return value


@subroutine
def _copy_page(code: Code, state: State, page: int) -> bool:
    """Whether there was room for it."""
    control = state.control[0]
    start = control.pages * PAGE_BYTES
    if start == len(state.memory_taints):
        return False
    for byte in range(0, PAGE_BYTES, 4):
        content = zeros(state.memory, WIDTH) + _image_bytes(code, page * PAGE_BYTES + byte, 4)
        for first in range(0, LANES, WIDTH):
            store(state.memory, (start + byte) // 4 * LANES + first, content)
    for byte in range(PAGE_BYTES):
        state.memory_taints[start + byte] = 0
        state.memory_writers[start + byte] = NOWHERE
    state.page_of[page] = control.pages
    control.pages += 1
    return True


@helper
def _enabled(state: State, condition: int) -> int:
    """The slot with a mask of the lanes that are active, and whose condition holds."""
    if condition == SECOND_CONSTANT:
        return ACTIVE
    holds = lanes_of(state, condition)
    for first in range(0, LANES, WIDTH):
        active = load(state.slots, ACTIVE * LANES + first, WIDTH)
        store(state.slots, ENABLED * LANES + first, active & (0 - vector(state.slots, holds, first)))
    return ENABLED


@helper
def draw(state: State, out: int, mask: int, bits: int) -> None:
    for lane in range(LANES):
        if state.slots[mask * LANES + lane]:
            state.slots[out * LANES + lane] = random_word(state.seeds[lane:]) & np.uint64(bits)
    state.taints[out] = RANDOM | VARIES


@subroutine
def access(code: Code, state: State, operation: Any) -> int:
    """A LOAD, a PEEK or a STORE. Returns a `Status`; a store that needs pages can be done again."""
    control = state.control[0]
    slots = state.slots
    pointer = slot_of(state, operation.a, FIRST_CONSTANT)
    condition = slot_of(state, operation.b, SECOND_CONSTANT)
    value = slot_of(state, operation.out, THIRD_CONSTANT)
    addresses = lanes_of(state, pointer)
    mask = _enabled(state, condition)
    leader = first_lane(slots, mask)
    is_store = operation.code == Op.STORE
    if not is_store:
        state.taints[value] = 0
        state.writers[value] = control.address if operation.code == Op.LOAD else NOWHERE
    if leader == LANES:
        return Status.RUNNING.value
    shared = is_everywhere(slots, addresses, word(slots, addresses, leader), mask)
    taint = state.taints[condition] | (0 if shared else state.taints[pointer])
    for lane in range(leader, leader + 1 if shared else LANES):
        if not slots[mask * LANES + lane]:
            continue
        offset = offset_of(code, control, word(slots, addresses, lane), operation.c)
        if offset < 0:
            return Status.BAD_READ.value if operation.code == Op.LOAD else Status.BAD_WRITE.value
        region = code.regions[control.region]
        if is_store:
            if region.kind == Kind.READ_ONLY:
                control.fault = word(slots, addresses, lane)
                return Status.BAD_WRITE.value
            lanes = (mask, -1 if shared else lane)
            if region.kind == Kind.WRITABLE and not _write(code, state, offset, operation.c, value, lanes, taint):
                return Status.NEEDS_PAGES.value
            continue
        if region.kind >= Kind.CONSTANT_REGISTER and operation.code == Op.LOAD:
            if not region.was_read:
                region.was_read = True
            if region.kind == Kind.RANDOM_REGISTER:
                draw(state, value, mask, ONES >> 32 - 8 * operation.c)
                break
            control.polled = region.start
            control.polled_at = control.steps
        if shared:
            _read_all(code, state, offset, operation, value)
        else:
            _read_lane(code, state, offset, operation, value, lane)
            state.taints[value] |= taint
    return Status.RUNNING.value


@helper
def _piece(offset: int, left: int) -> tuple[int, int, int]:
    """Of so many bytes at an offset, those in its word: how many, their shift, and a mask of them once unshifted."""
    size = min(left, 4 - offset % 4)
    return size, 8 * (offset % 4), ONES >> 32 - 8 * size


@helper
def _inherit(state: State, operation: Any, copy: int, size: int, out: int) -> None:
    for byte in range(size):
        state.taints[out] |= state.memory_taints[copy + byte]
    if operation.code == Op.PEEK:
        named = copy
        for byte in range(copy, copy + size):  # of several writers, one that wrote something of the key
            named = byte if state.memory_taints[byte] & KEY else named
        state.writers[out] = state.memory_writers[named]


@helper
def _read_all(code: Code, state: State, offset: int, operation: Any, out: int) -> None:
    slots = state.slots
    store(slots, out * LANES, zeros(slots, WIDTH))
    done = 0
    while done < operation.c:
        size, shift, bits = _piece(offset + done, operation.c - done)
        copy = _copy_of(state, offset + done)
        earlier = lanes_of(state, out)
        if copy >= 0:
            _inherit(state, operation, copy, size, out)
        for first in range(LANES - WIDTH if state.taints[out] & VARIES else 0, -1, -WIDTH):
            if copy >= 0:
                part = shift_right(load(state.memory, copy // 4 * LANES + first, WIDTH), shift) & bits
            else:
                part = zeros(slots, WIDTH) + _image_bytes(code, offset + done, size)
            store(slots, out * LANES + first, vector(slots, earlier, first) | shift_left(part, 8 * done))
        done += size


@helper
def _read_lane(code: Code, state: State, offset: int, operation: Any, out: int, lane: int) -> None:
    value = 0
    done = 0
    while done < operation.c:
        size, shift, bits = _piece(offset + done, operation.c - done)
        copy = _copy_of(state, offset + done)
        if copy >= 0:
            _inherit(state, operation, copy, size, out)
            value |= (state.memory[copy // 4 * LANES + lane] >> shift & bits) << 8 * done
        else:
            value |= _image_bytes(code, offset + done, size) << 8 * done
        done += size
    state.slots[out * LANES + lane] = value


@helper
def _write(code: Code, state: State, offset: int, count: int, value: int, lanes: tuple[int, int], taint: int) -> bool:
    """`lanes` are the slot of a mask, and one lane or −1 for all of the mask. `taint` is of what chose them."""
    control = state.control[0]
    slots = state.slots
    memory = state.memory
    source = lanes_of(state, value)
    mask, lane = lanes
    taint |= control.taint
    done = 0
    while done < count:
        size, shift, bits = _piece(offset + done, count - done)
        if _copy_of(state, offset + done) < 0 and not _copy_page(code, state, (offset + done) // PAGE_BYTES):
            return False
        copy = _copy_of(state, offset + done)
        start = copy // 4 * LANES
        if lane >= 0:
            kept = memory[start + lane] & ~(bits << shift)
            memory[start + lane] = kept | (word(slots, source, lane) >> 8 * done & bits) << shift
        else:
            for first in range(0, LANES, WIDTH):
                changed = load(slots, mask * LANES + first, WIDTH) & (bits << shift)
                part = shift_left(shift_right(vector(slots, source, first), 8 * done), shift)
                store(memory, start + first, blended(changed, part, load(memory, start + first, WIDTH)))
        for byte in range(copy, copy + size):
            # Where only some lanes are written, the others keep their taint.
            state.memory_taints[byte] = state.taints[value] | (taint | state.memory_taints[byte] if taint else 0)
            state.memory_writers[byte] = control.address
        done += size
    return True
