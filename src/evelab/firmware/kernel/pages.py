"""From an address to its place in the image, and from there to the lanes' own copy of its page.

Indices are unsigned here, which spares numba's test for negative ones.
"""

from typing import Any

import numpy as np

from evelab.core.simd import helper, store, subroutine, zeros
from evelab.firmware.kernel.formats import LANES, NOWHERE, ONES, PAGE_BYTES, WIDTH, BatchState, Code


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
def copy_of(state: BatchState, offset: int) -> int:
    """Where a byte of the image lies among the pages that were written, or a negative number."""
    page = state.page_of[np.uint64(offset) // np.uint64(PAGE_BYTES)]
    return page * PAGE_BYTES + (offset & PAGE_BYTES - 1)  # type: ignore[no-any-return]


@helper
def piece(offset: int, count: int) -> tuple[int, int, int]:
    """Of so many bytes at an offset, those in its word: how many, their shift, and a mask of them once unshifted."""
    size = min(count, 4 - (offset & 3))
    return size, 8 * (offset & 3), ONES >> 32 - 8 * size


@helper
def image_bytes(code: Code, offset: int, size: int) -> Any:
    value = np.int64(0)
    for byte in range(size):
        value |= np.int64(code.image[np.uint64(offset + byte)]) << 8 * byte
    return value


@subroutine
def copy_page(code: Code, state: BatchState, offset: int) -> bool:
    """That of this offset. Returns whether there was room for it."""
    control = state.control[0]
    page = offset // PAGE_BYTES
    start = control.pages * PAGE_BYTES
    if start == len(state.memory_taints):
        return False
    for byte in range(0, PAGE_BYTES, 4):
        content = zeros(state.memory, WIDTH) + image_bytes(code, page * PAGE_BYTES + byte, 4)
        for first in range(0, LANES, WIDTH):
            store(state.memory, (start + byte) // 4 * LANES + first, content)
    for byte in range(PAGE_BYTES):
        state.memory_taints[start + byte] = 0
        state.memory_writers[start + byte] = NOWHERE
    state.page_of[page] = control.pages
    control.pages += 1
    return True


@helper
def copied_byte(state: BatchState, copy: int, lane: int) -> Any:
    return state.memory[np.uint64((copy >> 2) * LANES + lane)] >> 8 * (copy & 3) & 255


@subroutine
def has_changed(code: Code, state: BatchState, offset: int, size: int) -> bool:
    for byte in range(offset, offset + size):
        copy = copy_of(state, byte)
        for lane in range(LANES if copy >= 0 else 0):
            if copied_byte(state, copy, lane) != code.image[byte]:
                return True
    return False
