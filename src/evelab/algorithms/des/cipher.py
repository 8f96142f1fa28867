"""DES and triple DES as a graph, after FIPS 46-3. Its tables count bits from 1, at the top."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from evelab.algorithms.domain import Domain
from evelab.algorithms.values import computed
from evelab.algorithms.variable import Variable, added, bit_field, columns, kept, lookup, subkey
from evelab.core.arrays import Array, ByteArray

Parts: TypeAlias = Sequence[Variable]

BLOCK_BYTES = 8
KEY_LENGTHS = (8, 16, 24)
"""DES, and triple DES with two and with three keys."""
STAGE_ROUNDS = 16
BOXES = 8

INITIAL = [first - 8 * step for first in (58, 60, 62, 64, 57, 59, 61, 63) for step in range(8)]
_FINAL = (np.argsort(INITIAL) + 1).tolist()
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


def _key_places() -> Array:
    """(16, 48): the bit of the key behind each bit of each round key."""
    halves = np.reshape(_numbers(_CHOICE_1), (2, 28))
    chosen = np.array(_numbers(_CHOICE_2)) - 1
    return np.array([np.roll(halves, -shift, axis=1).ravel()[chosen] for shift in np.cumsum(_SHIFTS)])


def _boxes() -> ByteArray:
    """An input's outer bits choose the row, and its inner bits the column."""
    rows = np.array([[[int(digit, 16) for digit in row] for row in box.split()] for box in _BOX_ROWS], np.uint8)
    inputs = np.arange(64)
    return np.ascontiguousarray(rows[:, inputs >> 4 & 2 | inputs & 1, inputs >> 1 & 15])


SBOXES = _boxes()
"""(8, 64)"""
KEY_PLACES = _key_places()
BEHIND_P = np.argsort(_numbers(_P))
"""For each bit of the S-boxes' outputs, the bit of a half that it is added to, from 0."""


def _chosen(parts: Parts, places: Sequence[int]) -> Variable:
    """Chosen bits of a string of equally wide parts, by a table look-up for each part that gives any."""
    domain = Domain(1 << len(places))
    tables = _bit_tables(parts[0].domain.bits, tuple(places))
    operands = tuple(parts[part] for part in tables)
    return Variable(partial(_looked_up, list(tables.values())), operands, domain, is_kept=True)


@cache
def _bit_tables(width: int, places: tuple[int, ...]) -> dict[int, Array]:
    values = np.arange(1 << width, dtype=np.uint32)
    tables: dict[int, Array] = {}
    for shift, place in enumerate(reversed(places)):
        part, bit = divmod(place - 1, width)
        moved = (values >> (width - 1 - bit) & 1) << shift
        tables[part] = tables.get(part, 0) | moved.astype(Domain(1 << len(places)).dtype)
    return tables


def _looked_up(tables: Sequence[Array], *parts: Array) -> Array:
    return np.asarray(sum(table.take(part) for table, part in zip(tables, parts, strict=True)))


class Half(NamedTuple):
    word: Variable
    by_box: Parts
    """The four bits of it that each S-box's output is added to."""


def _halves(text: Parts) -> tuple[Half, Half]:
    """The left and the right one, after the initial permutation."""

    def half(places: Array) -> Half:
        by_box = [_chosen(text, bits) for bits in places[BEHIND_P].reshape(BOXES, -1).tolist()]
        return Half(_chosen(text, places.tolist()), by_box)

    left, right = np.reshape(INITIAL, (2, -1))
    return half(left), half(right)


def bytes_from_top(word: Variable) -> Parts:
    return [bit_field(word, lowest, 8) for lowest in (24, 16, 8, 0)]


def _expanded(box: int, half: Array) -> ByteArray:
    """The six bits of a half that meet the key in front of an S-box."""
    shift = (27 - 4 * box) % 32
    rotated = half >> shift if shift <= 26 else half >> shift | half << 32 - shift
    return np.asarray(rotated.astype(np.uint8) & 63)


class Round(NamedTuple):
    left: Half
    right: Half
    sbox_input: Parts
    sbox_output: Parts
    function: Variable
    new_half: Half


def rounds(text: Parts, keys: Sequence[Parts]) -> Iterator[Round]:
    """From a text inwards. From the ciphertext, with the keys reversed, they are the same rounds in reverse."""
    left, right = _halves(text)
    for number, key in enumerate(keys, 1):
        expanded = [Variable(partial(_expanded, box), (right.word,), Domain(64)) for box in range(BOXES)]
        sbox_input = kept(added(expanded, key))
        sbox_output = kept([lookup(table, index, Domain(16)) for table, index in zip(SBOXES, sbox_input, strict=True)])
        function = _chosen(sbox_output, _numbers(_P))
        (word,) = kept([left.word ^ function])
        new_half = Half(word, kept(added(left.by_box, sbox_output)))
        yield Round(left, right, sbox_input, sbox_output, function, new_half)
        # The last round of a stage does not swap the halves.
        left, right = (right, new_half) if number % STAGE_ROUNDS else (new_half, right)


def stages(key_length: int, *, decrypts: bool) -> list[tuple[int, bool]]:
    """Where each stage's key starts and whether the stage decrypts, in the order in which they run."""
    starts = {8: [0], 16: [0, 8, 0], 24: [0, 8, 16]}[key_length]
    return [(start, decrypts != (stage == 1)) for stage, start in enumerate(starts[::-1] if decrypts else starts)]


@cache
def _stage_schedule(start: int) -> list[Parts]:
    key = columns("key", start + BLOCK_BYTES)[start:]
    return [[_chosen(key, places) for places in bits.reshape(BOXES, -1).tolist()] for bits in KEY_PLACES]


@cache
def key_schedule(key_length: int, *, decrypts: bool) -> list[Parts]:
    """The 16 or 48 round keys in the order of their use, six bits a part."""
    keys: list[Parts] = []
    for start, backwards in stages(key_length, decrypts=decrypts):
        keys += reversed(_stage_schedule(start)) if backwards else _stage_schedule(start)
    return [[subkey(bits, number, box) for box, bits in enumerate(key)] for number, key in enumerate(keys)]


def text_after(keys: Sequence[Parts]) -> Parts:
    """The plaintext after any number of rounds, in the form of a text.

    After whole stages that is their output. In any case, a stage would begin on it as the next round does.
    """
    *_, last = rounds(columns("plaintext", BLOCK_BYTES), keys)
    halves = (last.right, last.new_half) if len(keys) % STAGE_ROUNDS else (last.new_half, last.right)
    state = [byte for half in halves for byte in bytes_from_top(half.word)]
    return [_chosen(state, _FINAL[first : first + 8]) for first in range(0, 64, 8)]


@cache
def _output(key_length: int, *, decrypts: bool) -> Parts:
    return text_after(key_schedule(key_length, decrypts=decrypts))


def encrypt(plaintext: ByteArray, key: ByteArray) -> ByteArray:
    """Encrypt (..., 8) blocks under (..., 8, 16 or 24) keys; the two broadcast."""
    return computed(_output(key.shape[-1], decrypts=False), plaintext=plaintext, key=key)


def decrypt(ciphertext: ByteArray, key: ByteArray) -> ByteArray:
    """The inverse of `encrypt`."""
    return computed(_output(key.shape[-1], decrypts=True), plaintext=ciphertext, key=key)


def subkeys(key: ByteArray, round: int) -> ByteArray:
    """(..., 8) of six bits each: the key of a round from 1 to 16, for (..., 8) keys."""
    return computed(_stage_schedule(0)[round - 1], key=key)


def keys_with(subkeys: ByteArray, round: int) -> ByteArray:
    """(..., 256, 8): the keys, of odd parity, that have these (..., 8) subkeys in a round from 1 to 16."""
    known = KEY_PLACES[round - 1] - 1
    free = np.setdiff1d(KEY_PLACES - 1, known)
    bits = np.zeros((*subkeys.shape[:-1], 256, 64), np.uint8)
    bits[..., known] = np.unpackbits(subkeys[..., None], axis=-1)[..., 2:].reshape(*subkeys.shape[:-1], 1, -1)
    bits[..., free] = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=-1)
    return with_parity(np.packbits(bits, axis=-1))


def with_parity(keys: ByteArray) -> ByteArray:
    """Each byte's lowest bit, which the cipher ignores, makes its parity odd."""
    return np.asarray(keys ^ ~np.bitwise_count(keys) & 1)
