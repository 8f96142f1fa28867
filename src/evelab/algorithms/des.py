"""DES and triple DES on arrays of blocks, after FIPS 46-3. Its tables count bits from 1, at the top."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, ByteArray

BLOCK_BYTES = 8
KEY_LENGTHS = (8, 16, 24)
"""DES, and triple DES with two and with three keys."""
STAGE_ROUNDS = 16
BOXES = 8

_INITIAL = [first - 8 * step for first in (58, 60, 62, 64, 57, 59, 61, 63) for step in range(8)]
_FINAL = (np.argsort(_INITIAL) + 1).tolist()
_P = "16 7 20 21 29 12 28 17 1 15 23 26 5 18 31 10 2 8 24 14 32 27 3 9 19 13 30 6 22 11 4 25"
_CHOICE_1 = (
    "57 49 41 33 25 17 9 1 58 50 42 34 26 18 10 2 59 51 43 35 27 19 11 3 60 52 44 36 "
    "63 55 47 39 31 23 15 7 62 54 46 38 30 22 14 6 61 53 45 37 29 21 13 5 28 20 12 4"
)
_CHOICE_2 = (
    "14 17 11 24 1 5 3 28 15 6 21 10 23 19 12 4 26 8 16 7 27 20 13 2 "
    "41 52 31 37 47 55 30 40 51 45 33 48 44 49 39 56 34 53 46 42 50 36 29 32"
)
_SHIFTS = (1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1)
_BOX_ROWS = (
    "e4d12fb83a6c5907 0f74e2d1a6cb9538 41e8d62bfc973a50 fc8249175b3ea06d",
    "f18e6b34972dc05a 3d47f28ec01a69b5 0e7ba4d158c6932f d8a13f42b67c05e9",
    "a09e63f51dc7b428 d709346a285ecbf1 d6498f30b12c5ae7 1ad069874fe3b52c",
    "7de3069a1285bc4f d8b56f03472c1ae9 a690cb7df13e5284 3f06a1d8945bc72e",
    "2c417ab6853fd0e9 eb2c47d150fa3986 421bad78f9c5630e b8c71e2d6f09a453",
    "c1af92680d34e75b af427c9561de0b38 9ef528c3704a1db6 432c95fabe17608d",
    "4b2ef08d3c975a61 d0b7491ae35c2f86 14bdc37eaf680592 6bd814a7950fe23c",
    "d2846fb1a93e50c7 1fd8a374c56b0e92 7b419ce206adf358 21e74a8dfc90356b",
)


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split()]


class BitChoice:
    """Chosen bits of a string of bytes as one number, by a table look-up for each byte."""

    def __init__(self, places: Sequence[int], width: int) -> None:
        self._tables = np.zeros((width, 256), np.uint64 if len(places) > 32 else np.uint32)
        values = np.arange(256, dtype=self._tables.dtype)
        for shift, place in enumerate(reversed(places)):
            byte, bit = divmod(place - 1, 8)
            self._tables[byte] |= (values >> (7 - bit) & 1) << shift

    def __call__(self, strings: ByteArray) -> Array:
        """(...) from (bytes, ...)"""
        chosen: Array = self._tables[0].take(strings[0])
        for table, values in zip(self._tables[1:], strings[1:], strict=True):
            chosen |= table.take(values)
        return chosen


def pieces(words: Array, count: int, bits: int) -> ByteArray:
    """(count, ...): words cut into pieces of so many bits, from the top."""
    return np.array([(words >> bits * place & (1 << bits) - 1).astype(np.uint8) for place in reversed(range(count))])


def _key_places() -> Array:
    """(16, 48): the bit of the key behind each bit of each round key."""
    halves, chosen = np.reshape(_numbers(_CHOICE_1), (2, 28)), np.array(_numbers(_CHOICE_2)) - 1
    return np.array([np.roll(halves, -shift, axis=1).ravel()[chosen] for shift in np.cumsum(_SHIFTS)])


def _boxes() -> ByteArray:
    """An input's outer bits choose the row, and its inner bits the column."""
    rows = np.array([[[int(digit, 16) for digit in row] for row in box.split()] for box in _BOX_ROWS], np.uint8)
    inputs = np.arange(64)
    return np.ascontiguousarray(rows[:, inputs >> 4 & 2 | inputs & 1, inputs >> 1 & 15])


SBOXES = _boxes()
"""(8, 64)"""
KEY_PLACES = _key_places()
_ROUND_KEYS = [BitChoice(places.tolist(), BLOCK_BYTES) for places in KEY_PLACES]
_LEFT, _RIGHT, _LEAVING = (BitChoice(places, BLOCK_BYTES) for places in (_INITIAL[:32], _INITIAL[32:], _FINAL))
_PERMUTED, _UNPERMUTED = BitChoice(_numbers(_P), 4), BitChoice((np.argsort(_numbers(_P)) + 1).tolist(), 4)
_THROUGH_P = [_PERMUTED(pieces(box.astype(np.uint32) << 28 - 4 * place, 4, 8)) for place, box in enumerate(SBOXES)]


def halves(blocks: ByteArray) -> tuple[Array, Array]:
    """The left and the right word after the initial permutation of (8, ...) blocks."""
    return _LEFT(blocks), _RIGHT(blocks)


def expanded(half: Array, box: int) -> ByteArray:
    """The six bits of a half that meet the key in front of an S-box."""
    shift = (27 - 4 * box) % 32
    rotated = half >> shift if shift <= 26 else half >> shift | half << 32 - shift
    return np.asarray(rotated.astype(np.uint8) & 63)


def sbox_inputs(half: Array, round_key: ByteArray) -> ByteArray:
    """(8, ...) under an (8, ...) round key."""
    return np.array([expanded(half, box) ^ round_key[box] for box in range(BOXES)])


def feistel(inputs: ByteArray) -> Array:
    """The round function's word, from the (8, ...) inputs of the S-boxes."""
    word: Array = _THROUGH_P[0].take(inputs[0])
    for table, values in zip(_THROUGH_P[1:], inputs[1:], strict=True):
        word |= table.take(values)
    return word


def by_box(half: Array) -> ByteArray:
    """(8, ...): the four bits of a half that each S-box's output is added to."""
    return pieces(_UNPERMUTED(pieces(half, 4, 8)), BOXES, 4)


def stage_keys(key: ByteArray, *, decrypts: bool) -> list[tuple[ByteArray, bool]]:
    """Each stage's (..., 8) key and whether the stage decrypts, in the order in which they run."""
    keys = np.split(key, key.shape[-1] // BLOCK_BYTES, axis=-1)
    keys += keys[:1] * (len(keys) == 2)
    return [(part, decrypts != (stage == 1)) for stage, part in enumerate(keys[::-1] if decrypts else keys)]


def subkeys(key: ByteArray, round: int) -> ByteArray:
    """(8, ...) of six bits each: the key of a round from 1 to 16, for (..., 8) keys."""
    return pieces(_ROUND_KEYS[round - 1](np.moveaxis(key, -1, 0)), BOXES, 6)


def round_keys(key: ByteArray, *, decrypts: bool = False) -> ByteArray:
    """(16 or 48, 8, ...) in the order of their use, for (..., 8, 16 or 24) keys."""
    rounds, forwards = [], range(1, STAGE_ROUNDS + 1)
    for stage_key, backwards in stage_keys(key, decrypts=decrypts):
        by_byte = np.asfortranarray(stage_key)
        rounds += [subkeys(by_byte, round) for round in (reversed(forwards) if backwards else forwards)]
    return np.array(rounds)


def through_rounds(blocks: ByteArray, keys: ByteArray) -> ByteArray:
    """(..., 8) blocks after any number of rounds, in the form of a text.

    After whole stages that is their output. In any case, a stage would begin on it as the next round does.
    """
    left, right = halves(np.moveaxis(blocks, -1, 0))
    for round, round_key in enumerate(keys, 1):
        left, right = right, left ^ feistel(sbox_inputs(right, round_key))
        if round % STAGE_ROUNDS == 0:
            left, right = right, left
    joined = np.concatenate([pieces(half, 4, 8) for half in np.broadcast_arrays(left, right)])
    return np.ascontiguousarray(np.moveaxis(pieces(_LEAVING(joined), BLOCK_BYTES, 8), 0, -1))


def encrypt(plaintext: ByteArray, key: ByteArray) -> ByteArray:
    """Encrypt (..., 8) blocks under (..., 8, 16 or 24) keys; the two broadcast."""
    return through_rounds(plaintext, round_keys(key))


def decrypt(ciphertext: ByteArray, key: ByteArray) -> ByteArray:
    """The inverse of `encrypt`."""
    return through_rounds(ciphertext, round_keys(key, decrypts=True))


def keys_with(subkeys: ByteArray, round: int) -> ByteArray:
    """(..., 256, 8): the keys, of odd parity, that have these (..., 8) subkeys in a round from 1 to 16."""
    known = KEY_PLACES[round - 1] - 1
    free = np.setdiff1d(KEY_PLACES - 1, known)
    bits = np.zeros((*subkeys.shape[:-1], 256, 64), np.uint8)
    bits[..., known] = np.unpackbits(subkeys[..., None], axis=-1)[..., 2:].reshape(*subkeys.shape[:-1], 1, -1)
    bits[..., free] = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=-1)
    keys = np.packbits(bits, axis=-1)
    return np.asarray(keys | ~np.bitwise_count(keys) & 1)
