"""The operations and the arrays that Python and the kernel share.

A *lane* is one run, and a *batch* is `LANES` runs in lock step. A *slot* holds a 32-bit word for each lane: a
register, a bus or a temporary. An operand is the number of a slot, or the complement of a constant.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array

WIDTH = 16
"""The lanes of a vector. Its first half belongs to the group with the fixed key, and its second to random keys."""
LANES = 15 * WIDTH
"""So that a count over the vectors of a batch fits in four bits."""
ONES = 0xFFFFFFFF
PAGE_BYTES = 256
MOST_DEPTH = 48
"""Deeper calls run like jumps, which changes only the call stacks in a report."""
KEPT_CALLERS = 10
END = 0xFFFFFFFE
"""The address that the called function returns to."""
NOWHERE = ONES
"""As the instruction that wrote a value: none that was traced."""

ACTIVE, ENABLED, FIRST_CONSTANT, SECOND_CONSTANT, THIRD_CONSTANT, FIRST_FREE_SLOT = range(6)
"""Slots: all ones in the lanes that run now, and in those whose condition holds too; then room for constants."""

# The taint of a value is a sum of these. A slot without VARIES holds only its first vector.
VARIES = 1
KEY = 2
RANDOM = 4
ANYTHING = 8
"""No value has this. It stands in `wanted` for rows of any taint."""


class Op(IntEnum):
    """Up to SELECT: out = op(a, b, c), unsigned. Shifts take any distance, and a quotient by 0 is undefined."""

    XOR = 0
    AND = 1
    OR = 2
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    HIGH_PRODUCT = 6
    DIVIDE = 7
    LEFT = 8
    RIGHT = 9
    SIGNED_RIGHT = 10
    ROTATE = 11
    """To the right, by 1 to 31 bits."""
    EQUAL = 12
    LESS = 13
    LEADING_ZEROS = 14
    SELECT = 15
    """b where a is 1, and c where it is 0."""
    OBSERVE = 16
    """Record a ^ b under the cause `out`; c numbers the observations of an instruction."""
    MOVE = 17
    """out = a, in the active lanes. With b, that is a choice between a new value and the old one."""
    STEP = 18
    """The instruction at the address a begins; b is its number, c its place in `entries`; `out` if it has a guard."""
    GUARD = 19
    """Skip b operations unless a is 1 in some active lane, and else count the instruction at c as executed."""
    JUMP = 20
    """To a. b is the `Transfer`, c the address of the next instruction, and `out` the stack pointer."""
    LOAD = 21
    """out = the c bytes at a, where b is 1."""
    PEEK = 22
    """The same, of what a store is about to replace."""
    STORE = 23
    """The c bytes at a = out, where b is 1."""
    DRAW = 24
    """out = a random word."""
    VERIFY = 25
    """Stop if the run has changed the b bytes at the offset a of the image."""
    REFUSE = 26


class Transfer(IntEnum):
    JUMP = 0
    CALL = 1
    RETURN = 2


class LeakCause(IntEnum):
    VALUE = 0
    OVERWRITE = 1
    BUS = 2
    OPERAND = 3
    MEMORY = 4
    BRANCH = 5
    ADDRESS = 6


class RegionKind(IntEnum):
    """Of a region of addresses."""

    READ_ONLY = 0
    WRITABLE = 1
    CONSTANT_REGISTER = 2
    RANDOM_REGISTER = 3


class Status(IntEnum):
    """Why the kernel stopped. Up to NEEDS_PAGES, it goes on from there when it is called again."""

    RUNNING = 0
    FINISHED = 1
    PAUSED = 2
    NEEDS_CODE = 3
    NEEDS_ORDER = 4
    NEEDS_PAGES = 5
    REFUSED = 6
    BAD_READ = 7
    BAD_WRITE = 8
    BAD_JUMP = 9
    CHANGED_CODE = 10


def _record(**fields: object) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


OPERATION = _record(code="i8", out="i8", a="i8", b="i8", c="i8")
REGION = _record(start="i8", stop="i8", offset="i8", kind="i8", was_read="i8")
"""`offset` is where `start` lies in the image."""
TURN = _record(rank="i8", head="i8", loop_end="i8", retry_end="i8")
FRAME = _record(caller="i8", returns_to="i8", stack="i8", serial="i8", key="u8")
VISIT = _record(serial="i8", key="u8")
CONTROL = _record(
    cursor="i8",  # the next operation, or −1 where `target` must be looked up first
    target="i8",
    address="i8",  # of the running instruction
    came_from="i8",  # its place in `entries`, or −1 after regrouping
    key="u8",  # the same in every batch for the same visit of it
    depth="i8",
    serial="i8",  # of the newest frame
    waiting="i8",  # the first place among the lanes that wait
    taint="i8",  # of the branches that made them wait
    has_parted="i8",  # whether any lanes have had to wait in this call
    steps="i8",
    pages="i8",
    region="i8",  # the last one that was used
    fault="i8",  # the address that could not be used
    polled="i8",  # the last constant register that was read, and at which step
    polled_at="i8",
)
ROW = _record(
    key="u8",
    site="u8",  # the same for all visits of the observation under the same callers
    operation="i8",
    address="u4",
    meets="u4",  # the instruction that wrote the value which this one replaces
    secret_bits="u4",
    taint="u4",
    step="i8",
    runs=("i8", 2),  # in each group
    squares=("i8", 2),  # of the weights
    callers=("u4", KEPT_CALLERS),  # the innermost first
)
HEAD = _record(count="i8", last="i8", most="i8", wanted="i8", columns="i8", column="i8", notes_execution="i8")


class Code(NamedTuple):
    """What all machines share."""

    operations: Array
    entries: Array
    """For each two bytes of the image: the operation that their instruction begins with, or 0."""
    executed: Array
    """Likewise, whether it ran in a comparison."""
    turns: Array
    """Likewise, when it runs while lanes are apart. A rank of 0 is not yet known."""
    regions: Array
    image: Array
    """The bytes of all regions before a run."""


class BatchState(NamedTuple):
    """Of one batch. A page of memory gets a copy for each lane when it is first written."""

    control: Array
    slots: Array
    taints: Array
    writers: Array
    """Both of each slot, in the active lanes."""
    lane_taints: Array
    lane_writers: Array
    """Both (slots, LANES): of the registers, in the lanes that wait."""
    places: Array
    """Of each lane that waits: its depth and its rank, in one number."""
    targets: Array
    """And its address."""
    frames: Array
    """Since deeper calls run first, all lanes have the same callers."""
    visits: Array
    seeds: Array
    page_of: Array
    memory: Array
    """(pages · words, LANES), flat."""
    memory_taints: Array
    memory_writers: Array


class RowArrays(NamedTuple):
    """A row is one observation at one visit of an instruction."""

    head: Array
    table: Array
    """Open addressing, from a key to its row."""
    rows: Array
    ones: Array
    """(rows, 2, 32), flat: how often each bit was set in each group. Not kept if the head has `columns`."""
    words: Array
    """(rows, columns), flat: the words themselves."""
    public_keys: Array
    """Ascending, of the rows and the sites with bits that hang only on the texts."""
    public_bits: Array
