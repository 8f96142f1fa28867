"""What an observation leaves in its row: the count of each bit in each group, or the words themselves."""

from typing import Any

import numpy as np

from evelab.core.simd import (
    Vector,
    bit_count,
    convert,
    helper,
    kernel,
    lane,
    load,
    pair_sums,
    reinterpret,
    scrambled,
    shift_left,
    shift_right,
    store,
    subroutine,
    zeros,
)
from evelab.firmware.kernel.arithmetic import blended, lanes_of, slot_of, vector
from evelab.firmware.kernel.formats import (
    ACTIVE,
    ANYTHING,
    FIRST_CONSTANT,
    KEPT_CALLERS,
    KEY,
    LANES,
    NOWHERE,
    ONES,
    RANDOM,
    SECOND_CONSTANT,
    WIDTH,
    BatchState,
    LeakCause,
    RowArrays,
)

COUNTS = 64
"""In a row of `ones`."""
COUNTED_BITS = [8 * (place % 4) + place // 4 for place in range(32)]
"""The bit that each count of a group is of."""


@helper
def observe(state: BatchState, rows: RowArrays, operation: Any, control: Any) -> None:
    head = rows.head[0]
    new = slot_of(state, operation.a, FIRST_CONSTANT)
    old = slot_of(state, operation.b, SECOND_CONSTANT)
    taint = state.taints[new] | state.taints[old]
    if not (taint | ANYTHING) & head.wanted:
        return
    key = control.key + np.uint64(operation.c)
    number = head.last + 1  # batches mostly take the same path
    if number >= head.count or rows.rows[number].key != key:
        number, is_new = _row_of(rows, key)
        if is_new:
            _describe(state, rows, number, state.writers[old])
    head.last = number
    row = rows.rows[number]
    if not row.secret_bits:
        if operation.out == LeakCause.VALUE:  # whatever is computed from it is public too
            state.taints[new] &= ~KEY
        if not taint & head.wanted & RANDOM:  # at order 2 it is still wanted, for the mask that it may hold
            return
    row.taint |= taint if row.secret_bits else np.uint64(RANDOM)
    bits = row.secret_bits if row.secret_bits else np.uint32(ONES)
    observed = (state.slots, lanes_of(state, new), lanes_of(state, old), bits)
    if head.columns:
        for first in range(0, LANES, WIDTH):
            store(rows.words, number * head.columns + head.column + first, _word(observed, first))
    else:
        _count(observed, rows, number, state.taints)
    if control.taint:
        running = zeros(state.slots, WIDTH)
        for first in range(0, LANES, WIDTH):
            running -= load(state.slots, ACTIVE * LANES + first, WIDTH)
        _add_by_group(row.runs, running)
    else:
        row.runs[0] += LANES // 2
        row.runs[1] += LANES // 2


@subroutine
def _row_of(rows: RowArrays, key: Any) -> tuple[int, bool]:
    """The number of the key's row, which is added if it is new."""
    head = rows.head[0]
    last = len(rows.table) - 1
    place = np.int64(scrambled(key) & np.uint64(last))
    while rows.table[place] >= 0:
        if rows.rows[rows.table[place]].key == key:
            return np.int64(rows.table[place]), False  # type: ignore[return-value]
        place = (place + 1) & last
    rows.table[place] = head.count
    rows.rows[head.count].key = key
    head.count += 1
    return head.count - 1, True


@subroutine
def _describe(state: BatchState, rows: RowArrays, number: int, meets: int) -> None:
    control = state.control[0]
    row = rows.rows[number]
    row.operation = control.cursor
    row.address = control.address
    row.meets = meets
    row.step = control.steps
    row.taint = 0
    for level in range(KEPT_CALLERS):
        row.callers[level] = state.frames[control.depth - level].caller if level < control.depth else NOWHERE
    row.site = scrambled(row.key - control.key + np.uint64(control.address << 16))
    for level in range(KEPT_CALLERS):
        row.site = scrambled(row.site + row.callers[level])
    row.secret_bits = ~(_public_bits(rows, row.key) | _public_bits(rows, row.site))
    for group in range(2):
        row.runs[group] = 0
        row.squares[group] = 0
    columns = rows.head[0].columns
    content = rows.words if columns else rows.ones
    size = columns or COUNTS
    for first in range(0, size, WIDTH):
        store(content, number * size + first, zeros(content, WIDTH))


@helper
def _public_bits(rows: RowArrays, key: Any) -> Any:
    place = np.searchsorted(rows.public_keys, key)
    is_listed = place < len(rows.public_keys) and rows.public_keys[place] == key
    return rows.public_bits[place] if is_listed else np.uint32(0)


@helper
def _word(observed: Any, first: int) -> Vector:
    slots, new, old, bits = observed
    return (vector(slots, new, first) ^ vector(slots, old, first)) & load(slots, ACTIVE * LANES + first, WIDTH) & bits


@helper
def _added(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """A full adder for each bit: the sum and the carry."""
    return a ^ b ^ c, (a & b) | (c & (a | b))


@helper
def _three(observed: Any, triple: int, squares: Vector) -> tuple[Vector, Vector, Vector]:
    a = _word(observed, 3 * triple * WIDTH)
    b = _word(observed, (3 * triple + 1) * WIDTH)
    c = _word(observed, (3 * triple + 2) * WIDTH)
    for weight in (bit_count(a), bit_count(b), bit_count(c)):
        squares += weight * weight
    ones, twos = _added(a, b, c)
    return ones, twos, squares


@helper
def _fields(low: Vector, high: Vector, bits: int, mask: int) -> tuple[Vector, Vector]:
    """From two digits in fields of so many bits: the numbers of the even fields and of the odd, twice as wide."""
    masks = (low ^ low) + mask
    return blended(masks, low, shift_left(high, bits)), blended(masks, shift_right(low, bits), high)


@helper
def _byte_sums(counts: tuple[Vector, Vector, Vector, Vector], shift: int) -> Vector:
    a, b, c, d = counts
    first = pair_sums(shift_right(a, shift) & 0x0F0F0F0F, shift_right(b, shift) & 0x0F0F0F0F)
    return pair_sums(first, pair_sums(shift_right(c, shift) & 0x0F0F0F0F, shift_right(d, shift) & 0x0F0F0F0F))


@helper
def _count(observed: Any, rows: RowArrays, number: int, like_bytes: Any) -> None:
    """Add up the 15 vectors bit by bit, as in Harley and Seal's population count, and only then their lanes."""
    ones_a, twos_a, squares = _three(observed, 0, zeros(rows.ones, WIDTH))
    ones_b, twos_b, squares = _three(observed, 1, squares)
    ones_c, twos_c, squares = _three(observed, 2, squares)
    ones, twos = _added(ones_a, ones_b, ones_c)
    twos_a, fours_a = _added(twos_a, twos_b, twos_c)
    ones_b, twos_b, squares = _three(observed, 3, squares)
    ones_c, twos_c, squares = _three(observed, 4, squares)
    ones, twos_d = _added(ones, ones_b, ones_c)
    twos, fours_b = _added(twos, twos_a, twos_b)
    twos, fours_c = _added(twos, twos_c, twos_d)
    fours, eights = _added(fours_a, fours_b, fours_c)
    low_even, low_odd = _fields(ones, twos, 1, 0x55555555)
    high_even, high_odd = _fields(fours, eights, 1, 0x55555555)
    bit_0, bit_2 = _fields(low_even, high_even, 2, 0x33333333)
    bit_1, bit_3 = _fields(low_odd, high_odd, 2, 0x33333333)
    nibbles = (bit_0, bit_1, bit_2, bit_3)
    counts = convert(reinterpret(pair_sums(_byte_sums(nibbles, 0), _byte_sums(nibbles, 4)), like_bytes), rows.ones)
    store(rows.ones, number * COUNTS, load(rows.ones, number * COUNTS, COUNTS) + counts)
    _add_by_group(rows.rows[number].squares, squares)


@helper
def _add_by_group(sums: Any, values: Vector) -> None:
    for _ in range(3):
        values = pair_sums(values, values)
    sums[0] += lane(values, 0)
    sums[1] += lane(values, WIDTH // 2)


@kernel
def merge(rows: RowArrays, other: RowArrays) -> None:
    """Add the counts of `other`, for whose rows there must be room."""
    for theirs in range(other.head[0].count):
        row = other.rows[theirs]
        ours, is_new = _row_of(rows, row.key)
        counts = load(other.ones, theirs * COUNTS, COUNTS)
        if is_new:
            rows.rows[ours] = row
        else:
            counts += load(rows.ones, ours * COUNTS, COUNTS)
            rows.rows[ours].taint |= row.taint
            for group in range(2):
                rows.rows[ours].runs[group] += row.runs[group]
                rows.rows[ours].squares[group] += row.squares[group]
        store(rows.ones, ours * COUNTS, counts)
