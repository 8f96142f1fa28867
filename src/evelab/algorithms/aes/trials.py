"""AES under hundreds of keys at once, on one pair of texts. Each byte is a vector, with a lane for each key."""

import numpy as np

from evelab.algorithms.aes.cipher import BLOCK_BYTES, ROUND_CONSTANTS, SBOX, key_from_schedule_end
from evelab.algorithms.bitslicing import KEYS, MOST_HITS, ROW, gather, keep_hit, key_behind, to_bytes
from evelab.algorithms.enumeration import Runs
from evelab.core.arrays import Array, ByteArray
from evelab.core.simd import (
    REGISTER_BYTES,
    Vector,
    aes_sbox,
    aligned_zeros,
    helper,
    kernel,
    load,
    shift_right,
    store,
    zeros,
)


def fitting_keys(runs: Runs, plaintext: ByteArray, ciphertext: ByteArray, *, ends_schedule: bool) -> ByteArray:
    """Those that give four right bytes of the ciphertext.

    Args:
        ends_schedule: whether the runs hold the last bytes of the key schedule, and not the first.
    """
    given, wanted, constants = (np.array(text, np.uint8) for text in (plaintext, ciphertext, ROUND_CONSTANTS))
    hits = _trials(*runs, given, wanted, constants, ends_schedule).view(np.uint8)
    return key_from_schedule_end(hits) if ends_schedule and len(hits) else hits


@helper
def _byte(planes: Array, index: int, first: int) -> Vector:
    """Of as many keys as a register holds, from the `first` on."""
    return load(planes, index * KEYS + first, REGISTER_BYTES)


@helper
def _set(planes: Array, index: int, first: int, value: Vector) -> None:
    store(planes, index * KEYS + first, value)


@helper
def _doubled(value: Vector) -> Vector:
    return (value + value) ^ shift_right(value, 7) * 0x1B


@helper
def _step_schedule(ring: Array, key_words: int, place: int, constant: int) -> None:
    """The ring holds word i at the place i % key_words. This turns the word there into the next one, or back."""
    previous = (place or key_words) - 1
    takes_sboxes = place == 0 or (key_words == 8 and place == 4)
    for row in range(4):
        source = 4 * previous + (row + (place == 0) & 3)
        added = constant * (place == 0 and row == 0)
        for first in range(0, KEYS, REGISTER_BYTES):
            term = _byte(ring, source, first)
            if takes_sboxes:
                term = aes_sbox(term, SBOX) ^ added
            _set(ring, 4 * place + row, first, _byte(ring, 4 * place + row, first) ^ term)


@helper
def _column(states: Array, state: int, column: int, ring: Array, key: int) -> None:
    """One column of the next round's state, which takes the other half of `states`."""
    following = (state ^ BLOCK_BYTES) + 4 * column
    for first in range(0, KEYS, REGISTER_BYTES):
        a = aes_sbox(_byte(states, state + 4 * column, first), SBOX)
        b = aes_sbox(_byte(states, state + (4 * column + 5 & 15), first), SBOX)
        c = aes_sbox(_byte(states, state + (4 * column + 10 & 15), first), SBOX)
        d = aes_sbox(_byte(states, state + (4 * column + 15 & 15), first), SBOX)
        total = a ^ b ^ c ^ d
        _set(states, following, first, a ^ total ^ _doubled(a ^ b) ^ _byte(ring, key, first))
        _set(states, following + 1, first, b ^ total ^ _doubled(b ^ c) ^ _byte(ring, key + 1, first))
        _set(states, following + 2, first, c ^ total ^ _doubled(c ^ d) ^ _byte(ring, key + 2, first))
        _set(states, following + 3, first, d ^ total ^ _doubled(d ^ a) ^ _byte(ring, key + 3, first))


@kernel
def _trials(
    prefixes: Array,
    firsts: Array,
    lengths: Array,
    suffixes: Array,
    plaintext: Array,
    ciphertext: Array,
    constants: Array,
    ends_schedule: bool,
) -> Array:
    key_words = 2 * len(suffixes)
    rounds = key_words + 6
    words = 4 * (rounds + 1)
    places = np.arange(words) % key_words
    constant_of = constants[np.maximum(np.arange(words) // key_words - 1, 0)]
    keys = aligned_zeros(len(suffixes) * ROW, suffixes).reshape(-1, ROW)
    ring = aligned_zeros(4 * key_words * KEYS, plaintext)
    states = aligned_zeros(2 * BLOCK_BYTES * KEYS, plaintext)
    as_words = (states if ends_schedule else ring).view(np.uint64)
    misses = aligned_zeros(KEYS, plaintext)
    hits = np.zeros((MOST_HITS, len(suffixes)), np.uint64)
    cursor = np.zeros(2, np.intp)
    count = 0
    for _ in range(0, lengths.sum(), KEYS):
        filled = gather(prefixes, firsts, lengths, suffixes, cursor, keys)
        to_bytes(keys, as_words)
        if ends_schedule:
            for index in range(4 * key_words):
                place = 4 * places[words - key_words + index // 4] + index % 4
                store(ring, place * KEYS, load(states, index * KEYS, KEYS))
            for index in range(words - 1, key_words - 1, -1):
                _step_schedule(ring, key_words, places[index], constant_of[index])
        for index in range(BLOCK_BYTES):
            store(states, index * KEYS, load(ring, index * KEYS, KEYS) ^ plaintext[index])
        for index in range(4, words):
            if index >= key_words:
                _step_schedule(ring, key_words, places[index], constant_of[index])
            if index <= 4 * (rounds - 1):  # four bytes of the ciphertext need only one column of the last state
                _column(states, (index // 4 - 1) % 2 * BLOCK_BYTES, index % 4, ring, 4 * places[index])
        for first in range(0, KEYS, REGISTER_BYTES):
            missed = zeros(states, REGISTER_BYTES)
            for row in range(4):
                column = -row % 4
                key = _byte(ring, 4 * places[4 * rounds + column] + row, first)
                missed |= aes_sbox(_byte(states, BLOCK_BYTES + row, first), SBOX) ^ key ^ ciphertext[4 * column + row]
            store(misses, first, missed)
        least = np.uint8(255)
        for place in range(KEYS):
            least = min(least, misses[place])
        for place in range(0 if least else KEYS):
            if not misses[place] and key_behind(place) < filled:
                count = keep_hit(keys, key_behind(place), hits, count)
    return hits[:count]
