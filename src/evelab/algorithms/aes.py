"""AES on arrays of blocks: its S-box, its linear layers and its key schedule, for all three key lengths."""

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.core.bits import VALUES

BLOCK_BYTES = 16
KEY_LENGTHS = (16, 24, 32)
SHIFT_ROWS = (np.arange(BLOCK_BYTES) * 5) % BLOCK_BYTES
"""ShiftRows moves the state's byte SHIFT_ROWS[i] to position i."""
INVERSE_SHIFT_ROWS = np.argsort(SHIFT_ROWS)

_ROUND_CONSTANTS = (1, 2, 4, 8, 16, 32, 64, 128, 0x1B, 0x36)
_NEXT_IN_COLUMN = np.roll(np.arange(BLOCK_BYTES).reshape(4, 4), -1, axis=1).ravel()
_OPPOSITE_IN_COLUMN = np.arange(BLOCK_BYTES) ^ 2


def _doubled(values: ByteArray) -> ByteArray:
    return np.asarray((values + values) ^ (values >> 7) * np.uint8(0x1B))


def _sbox() -> ByteArray:
    doubled, powers = _doubled(VALUES), np.ones(255, np.uint8)  # of 3, which generates the field
    for exponent in range(1, 255):
        powers[exponent] = powers[exponent - 1] ^ doubled[powers[exponent - 1]]
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = powers[-np.arange(255) % 255]
    rotations = [(inverse << turn) | (inverse >> (8 - turn)) for turn in range(1, 5)]
    return np.asarray(np.bitwise_xor.reduce([inverse, *rotations]) ^ 0x63, np.uint8)


SBOX = _sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)


def mix_columns(state: ByteArray) -> ByteArray:
    """Of states whose first axis holds the 16 bytes."""
    pairs = state ^ state[_NEXT_IN_COLUMN]
    return np.asarray(state ^ pairs ^ pairs[_OPPOSITE_IN_COLUMN] ^ _doubled(pairs))


def inverse_mix_columns(state: ByteArray) -> ByteArray:
    return mix_columns(state ^ _doubled(_doubled(state ^ state[_OPPOSITE_IN_COLUMN])))


def round_count(key_length: int) -> int:
    return key_length // 4 + 6


def _schedule_term(previous: ByteArray, index: int, key_words: int) -> ByteArray:
    """What the schedule's word `index` takes from the (4, ...) word before it."""
    if index % key_words == 0:
        term = SBOX[previous[[1, 2, 3, 0]]]
        term[0] ^= _ROUND_CONSTANTS[index // key_words - 1]
        return term
    return SBOX[previous] if key_words == 8 and index % key_words == 4 else previous


def round_keys(key: ByteArray) -> ByteArray:
    """(rounds + 1, 16, ...) for (..., 16, 24 or 32) keys."""
    key_words, rounds = key.shape[-1] // 4, round_count(key.shape[-1])
    words = np.empty((4 * (rounds + 1), 4, *key.shape[:-1]), np.uint8)
    words[:key_words] = np.moveaxis(key, -1, 0).reshape(words[:key_words].shape)
    for index in range(key_words, len(words)):
        words[index] = words[index - key_words] ^ _schedule_term(words[index - 1], index, key_words)
    return words.reshape(rounds + 1, BLOCK_BYTES, *key.shape[:-1])


def key_from_schedule_end(end: ByteArray) -> ByteArray:
    """The (..., length) keys whose round keys end in these (..., length) bytes."""
    key_words = end.shape[-1] // 4
    words = np.empty((4 * (round_count(end.shape[-1]) + 1), 4, *end.shape[:-1]), np.uint8)
    words[-key_words:] = np.moveaxis(end, -1, 0).reshape(words[-key_words:].shape)
    for index in reversed(range(key_words, len(words))):
        words[index - key_words] = words[index] ^ _schedule_term(words[index - 1], index, key_words)
    return np.moveaxis(words[:key_words].reshape(-1, *end.shape[:-1]), 0, -1)


def _by_byte(blocks: ByteArray, key: ByteArray) -> tuple[ByteArray, ByteArray]:
    """The blocks and the round keys with their bytes first, in shapes that broadcast."""
    axes = max(blocks.ndim, key.ndim)
    blocks, key = (array.reshape((1,) * (axes - array.ndim) + array.shape) for array in (blocks, key))
    return np.ascontiguousarray(np.moveaxis(blocks, -1, 0)), round_keys(key)


def encrypt(plaintext: ByteArray, key: ByteArray) -> ByteArray:
    """Encrypt (..., 16) blocks under (..., 16, 24 or 32) keys; the two broadcast."""
    state, (first, *middle, last) = _by_byte(plaintext, key)
    state = state ^ first
    for round_key in middle:
        state = mix_columns(SBOX.take(state)[SHIFT_ROWS]) ^ round_key
    return np.ascontiguousarray(np.moveaxis(SBOX.take(state)[SHIFT_ROWS] ^ last, 0, -1))


def decrypt(ciphertext: ByteArray, key: ByteArray) -> ByteArray:
    """The inverse of `encrypt`."""
    state, (first, *middle, last) = _by_byte(ciphertext, key)
    state = INVERSE_SBOX.take(state ^ last)[INVERSE_SHIFT_ROWS]
    for round_key in reversed(middle):
        state = INVERSE_SBOX.take(inverse_mix_columns(state ^ round_key))[INVERSE_SHIFT_ROWS]
    return np.ascontiguousarray(np.moveaxis(state ^ first, 0, -1))
