"""Bitsliced DES, which tries hundreds of keys at once on one pair of texts."""

import numpy as np

from evelab.algorithms.bitslicing import KEYS, MOST_HITS, ONES, PLANE, ROW, gather, keep_hits, planes_of, transpose
from evelab.algorithms.des.cipher import BEHIND_P, BOXES, INITIAL, KEY_PLACES, SBOXES, STAGE_ROUNDS
from evelab.algorithms.enumeration import Runs
from evelab.core.arrays import Array, ByteArray
from evelab.core.simd import Vector, aligned_zeros, helper, kernel, load, store, subroutine, zeros

HALF = 32
_KEY_PLANES = (KEY_PLACES - 1) ^ 7
"""The standard counts a byte's bits from the top, and planes from the bottom."""
_OUTPUT_BITS = SBOXES[:, None] >> np.arange(3, -1, -1)[:, None] & 1
_FUNCTIONS = np.ascontiguousarray(_OUTPUT_BITS.reshape(BOXES, 4, 16, 4) @ (1 << np.arange(4)))
"""[box, output bit, four upper input bits]: the truth table of that bit as a function of the two lower ones."""


def fitting_keys(runs: Runs, plaintext: ByteArray, ciphertext: ByteArray) -> ByteArray:
    """Those that give one right half of the ciphertext."""
    given, wanted = (planes_of(np.unpackbits(text)[np.array(INITIAL) - 1]) for text in (plaintext, ciphertext))
    return _trials(*runs, given, wanted, _KEY_PLANES, _FUNCTIONS, BEHIND_P).view(np.uint8)


@helper
def _plane(planes: Array, index: int) -> Vector:
    return load(planes, index * PLANE, PLANE)


@helper
def _either(choice: Vector, if_clear: Vector, if_set: Vector) -> Vector:
    return if_clear ^ ((if_clear ^ if_set) & choice)


@helper
def _one_of_four(inputs: Array, lower: Array, functions: Array, first: int) -> Vector:
    last = _plane(inputs, 3)
    low = _either(last, _plane(lower, functions[first]), _plane(lower, functions[first + 1]))
    high = _either(last, _plane(lower, functions[first + 2]), _plane(lower, functions[first + 3]))
    return _either(_plane(inputs, 2), low, high)


@subroutine
def _add_sbox(inputs: Array, lower: Array, functions: Array, places: Array, half: Array) -> None:
    """XOR one S-box's four outputs into their places in a half. `lower` gets all 16 functions of two bits."""
    for value in range(4):
        is_value = (_plane(inputs, 4) ^ (ONES * np.uint64(value < 2))) & (
            _plane(inputs, 5) ^ (ONES * np.uint64(value % 2 == 0))
        )
        for earlier in range(1 << value):
            store(lower, ((1 << value) + earlier) * PLANE, _plane(lower, earlier) | is_value)
    second = _plane(inputs, 1)
    for bit in range(4):
        tables = functions[bit]
        low = _either(second, _one_of_four(inputs, lower, tables, 0), _one_of_four(inputs, lower, tables, 4))
        high = _either(second, _one_of_four(inputs, lower, tables, 8), _one_of_four(inputs, lower, tables, 12))
        store(half, places[bit] * PLANE, _plane(half, places[bit]) ^ _either(_plane(inputs, 0), low, high))


@kernel
def _trials(
    prefixes: Array,
    firsts: Array,
    lengths: Array,
    suffixes: Array,
    plaintext: Array,
    ciphertext: Array,
    key_planes: Array,
    functions: Array,
    places: Array,
) -> Array:
    keys = aligned_zeros(ROW, suffixes).reshape(1, ROW)
    key = aligned_zeros(64 * PLANE, suffixes)
    left = aligned_zeros(HALF * PLANE, suffixes)
    right = aligned_zeros(HALF * PLANE, suffixes)
    inputs = aligned_zeros(6 * PLANE, suffixes)
    lower = aligned_zeros(16 * PLANE, suffixes)
    hits = np.zeros((MOST_HITS, 1), np.uint64)
    cursor = np.zeros(2, np.intp)
    count = 0
    for _ in range(0, lengths.sum(), KEYS):
        filled = gather(prefixes, firsts, lengths, suffixes, cursor, keys)
        transpose(keys, key)
        for bit in range(HALF):
            store(left, bit * PLANE, _plane(plaintext, bit))
            store(right, bit * PLANE, _plane(plaintext, HALF + bit))
        for round in range(STAGE_ROUNDS - 1):  # the last round leaves the half that is compared as it is
            for box in range(BOXES):
                for bit in range(6):
                    expanded = _plane(right, (4 * box + bit - 1) % HALF)
                    store(inputs, bit * PLANE, expanded ^ _plane(key, key_planes[round, 6 * box + bit]))
                _add_sbox(inputs, lower, functions[box], places[4 * box : 4 * box + 4], left)
            left, right = right, left
        misses = zeros(key, PLANE)
        for bit in range(HALF):
            misses |= _plane(right, bit) ^ _plane(ciphertext, HALF + bit)
        count = keep_hits(misses, keys, filled, hits, count)
    return hits[:count]
