"""AES-128 on arrays of blocks, and tables of the values that are attacked."""

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.core.bits import VALUES

SHIFT_ROWS = (np.arange(16) * 5) % 16
"""ShiftRows moves the state's byte SHIFT_ROWS[i] to position i."""

_DOUBLE = ((VALUES << 1) ^ (VALUES >> 7) * 0x1B).astype(np.uint8)
_ROUND_CONSTANTS = (1, 2, 4, 8, 16, 32, 64, 128, 0x1B, 0x36)


def _sbox() -> ByteArray:
    powers = np.ones(255, np.uint8)  # of 3, which generates the field
    for exponent in range(1, 255):
        powers[exponent] = powers[exponent - 1] ^ _DOUBLE[powers[exponent - 1]]
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = powers[-np.arange(255) % 255]
    rotations = [(inverse << turn) | (inverse >> (8 - turn)) for turn in range(1, 5)]
    return np.asarray(np.bitwise_xor.reduce([inverse, *rotations]) ^ 0x63, np.uint8)


SBOX = _sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)


def _schedule_term(key: ByteArray, constant: int) -> ByteArray:
    term = SBOX[key[..., [13, 14, 15, 12]]]
    term[..., 0] ^= constant
    return term


def _next_round_key(key: ByteArray, constant: int) -> ByteArray:
    following = key.copy()
    following[..., :4] ^= _schedule_term(key, constant)
    for start in (4, 8, 12):
        following[..., start : start + 4] ^= following[..., start - 4 : start]
    return following


def last_round_key(key: ByteArray) -> ByteArray:
    """The tenth round key of each (..., 16) cipher key."""
    for constant in _ROUND_CONSTANTS:
        key = _next_round_key(key, constant)
    return key


def cipher_key(last: ByteArray) -> ByteArray:
    """The inverse of `last_round_key`."""
    key = last.copy()
    for constant in reversed(_ROUND_CONSTANTS):
        key[..., 4:] = key[..., 4:] ^ key[..., :12]
        key[..., :4] ^= _schedule_term(key, constant)
    return key


def encrypt(plaintext: ByteArray, key: ByteArray) -> ByteArray:
    """Encrypt (..., 16) blocks under (..., 16) keys; the two broadcast."""
    state = plaintext ^ key
    for constant in _ROUND_CONSTANTS:
        state = SBOX[state[..., SHIFT_ROWS]]
        if constant != _ROUND_CONSTANTS[-1]:
            columns = state.reshape(*state.shape[:-1], 4, 4)
            pairs = columns ^ columns[..., [1, 2, 3, 0]]
            state = (columns ^ pairs ^ pairs[..., [2, 3, 0, 1]] ^ _DOUBLE[pairs]).reshape(state.shape)
        key = _next_round_key(key, constant)
        state = state ^ key
    return state
