"""Turning runs of keys into planes, each of which holds one bit or byte of many keys. One instruction serves all."""

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import REGISTER_BYTES, Vector, helper, lane, load, shift_left, shift_right, store, subroutine

PLANE = REGISTER_BYTES // 8
"""The 64-bit words of one plane."""
KEYS = 64 * PLANE
"""So many are tried at once."""
ROW = KEYS + PLANE
"""Keys are gathered in one such row for each of their words, with room for a last whole vector."""
MOST_HITS = 64
ONES = np.uint64(2**64 - 1)


@subroutine
def gather(prefixes: Array, firsts: Array, lengths: Array, suffixes: Array, cursor: Array, keys: Array) -> int:
    """Fill the (words, ROW) keys from the run and the place in `cursor` on. Returns how many there were."""
    run = cursor[0]
    done = cursor[1]
    filled = 0
    while filled < KEYS and run < len(firsts):
        count = min(lengths[run] - done, KEYS - filled)
        for word in range(len(keys)):
            source = word * suffixes.shape[1] + firsts[run] + done
            prefix = prefixes[run, word]
            for step in range(0, count, PLANE):
                store(keys, word * ROW + filled + step, load(suffixes, source + step, PLANE) ^ prefix)
        filled += count
        done += count
        if done == lengths[run]:
            run += 1
            done = 0
    cursor[0] = run
    cursor[1] = done
    return filled


@helper
def _exchange(source: Array, start: int, planes: Array, first: int, distance: int, mask: int) -> None:
    """One of the six steps that transpose 64 × 64 bits, in each word of a vector."""
    for block in range(0, 64, 2 * distance):
        for row in range(block, block + distance):
            low = load(source, start + row * PLANE, PLANE)
            high = load(source, start + (row + distance) * PLANE, PLANE)
            change = (shift_right(low, distance) ^ high) & mask
            store(planes, first + row * PLANE, low ^ shift_left(change, distance))
            store(planes, first + (row + distance) * PLANE, high ^ change)


@subroutine
def to_bytes(keys: Array, planes: Array) -> None:
    """Planes 8i to 8i + 7 get byte i of every key. `key_behind` tells their order."""
    for word in range(len(keys)):
        first = word * KEYS
        _exchange(keys, word * ROW, planes, first, 32, 0x00000000FFFFFFFF)
        _exchange(planes, first, planes, first, 16, 0x0000FFFF0000FFFF)
        _exchange(planes, first, planes, first, 8, 0x00FF00FF00FF00FF)


@helper
def key_behind(byte: int) -> int:
    """The place among the gathered keys, for a place among the KEYS bytes of eight such planes."""
    return byte % 8 * 8 * PLANE + byte // 8


@subroutine
def transpose(keys: Array, planes: Array) -> None:
    """Plane i gets bit i of every key, counted from the lowest of its first byte."""
    to_bytes(keys, planes)
    for first in range(0, len(keys) * KEYS, KEYS):
        _exchange(planes, first, planes, first, 4, 0x0F0F0F0F0F0F0F0F)
        _exchange(planes, first, planes, first, 2, 0x3333333333333333)
        _exchange(planes, first, planes, first, 1, 0x5555555555555555)


@helper
def keep_hit(keys: Array, place: int, hits: Array, count: int) -> int:
    if count == len(hits):
        return count
    for word in range(len(keys)):
        hits[count, word] = keys[word, place]
    return count + 1


@helper
def keep_hits(misses: Vector, keys: Array, filled: int, hits: Array, count: int) -> int:
    """Add the keys whose bit in the plane `misses` is 0 to the `count` hits so far, and return their new number."""
    for word in range(PLANE):
        missed = lane(misses, word)
        for row in range(64 if missed != ONES else 0):
            place = row * PLANE + word
            if not (missed >> np.uint64(row)) & np.uint64(1) and place < filled:
                count = keep_hit(keys, place, hits, count)
    return count


def planes_of(bits: Array) -> Array:
    """Flat planes in which every key sees the same bits."""
    return np.repeat(bits.astype(np.uint64).ravel() * ONES, PLANE)
