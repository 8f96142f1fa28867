"""AES as a graph of bytes, after FIPS 197. A state is a list of sixteen variables, column by column."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from evelab.algorithms.values import computed
from evelab.algorithms.variable import Variable, added, columns, kept, lookup, subkey, xor
from evelab.core.arrays import ByteArray
from evelab.core.bits import VALUES

Bytes: TypeAlias = Sequence[Variable]

BLOCK_BYTES = 16
KEY_LENGTHS = (16, 24, 32)
SHIFT_ROWS = (np.arange(BLOCK_BYTES) * 5) % BLOCK_BYTES
"""ShiftRows moves the state's byte SHIFT_ROWS[i] to position i."""
INVERSE_SHIFT_ROWS = np.argsort(SHIFT_ROWS)

ROUND_CONSTANTS = (1, 2, 4, 8, 16, 32, 64, 128, 0x1B, 0x36)


def times_two(values: ByteArray) -> ByteArray:
    """In AES's field."""
    return np.asarray((values + values) ^ (values >> 7) * np.uint8(0x1B))


def _sbox() -> ByteArray:
    doubled = times_two(VALUES)
    powers = np.ones(255, np.uint8)  # of 3, which generates the field
    for exponent in range(1, 255):
        powers[exponent] = powers[exponent - 1] ^ doubled[powers[exponent - 1]]
    inverse = np.zeros(256, np.uint8)
    inverse[powers] = powers[-np.arange(255) % 255]
    rotations = [(inverse << turn) | (inverse >> (8 - turn)) for turn in range(1, 5)]
    return np.asarray(np.bitwise_xor.reduce([inverse, *rotations]) ^ 0x63, np.uint8)


SBOX = _sbox()
INVERSE_SBOX = np.argsort(SBOX).astype(np.uint8)


def substituted(state: Bytes, table: ByteArray = SBOX) -> Bytes:
    return [lookup(table, byte) for byte in state]


def shifted(state: Bytes) -> Bytes:
    return [state[place] for place in SHIFT_ROWS.tolist()]


def unshifted(state: Bytes) -> Bytes:
    return [state[place] for place in INVERSE_SHIFT_ROWS.tolist()]


def _doubled(byte: Variable) -> Variable:
    return Variable(times_two, (byte,))


def _words(state: Bytes) -> list[Bytes]:
    return [state[first : first + 4] for first in range(0, len(state), 4)]


class ColumnSums(NamedTuple):
    """The partial sums through which software computes MixColumns, one for each byte of the state."""

    pairs: Bytes
    """Of the byte and the next in its column."""
    doubled: Bytes
    totals: Bytes
    """Of its whole column."""


def column_sums(state: Bytes) -> ColumnSums:
    pairs = [pair for column in _words(state) for pair in added(column, [*column[1:], column[0]])]
    totals = [total for of_column in _words(pairs) for total in 4 * [of_column[0] ^ of_column[2]]]
    return ColumnSums(pairs, list(map(_doubled, pairs)), totals)


def mixed(state: Bytes) -> Bytes:
    sums = column_sums(state)
    return [xor(*terms) for terms in zip(state, sums.totals, sums.doubled, strict=True)]


def unmixed(state: Bytes) -> Bytes:
    terms = []
    for column in _words(state):
        terms += 2 * [_doubled(_doubled(column[row] ^ column[row + 2])) for row in (0, 1)]
    return mixed(added(state, terms))


def round_count(key_length: int) -> int:
    return key_length // 4 + 6


def takes_sboxes(index: int, key_words: int) -> bool:
    """Whether the schedule's word `index` takes the word before it through S-boxes."""
    return index >= key_words and (index % key_words == 0 or (key_words == 8 and index % key_words == 4))


def _schedule_term(previous: Bytes, index: int, key_words: int) -> Bytes:
    """What the schedule's word `index` takes from the word before it."""
    if index % key_words == 0:
        first, *others = substituted([*previous[1:], previous[0]])
        add_constant = partial(np.bitwise_xor, np.uint8(ROUND_CONSTANTS[index // key_words - 1]))
        return [Variable(add_constant, (first,)), *others]
    return substituted(previous) if takes_sboxes(index, key_words) else previous


@cache
def key_schedule(key_length: int, *, decrypts: bool = False) -> list[Bytes]:
    """The round keys in the order of encryption. Their subkeys are numbered in the order of use."""
    key_words = key_length // 4
    rounds = round_count(key_length)
    words = _words(columns("key", key_length))
    for index in range(key_words, 4 * (rounds + 1)):
        words.append(kept(added(words[-key_words], _schedule_term(words[-1], index, key_words))))
    keys: list[Bytes] = []
    for round in range(rounds + 1):
        key = [byte for word in words[4 * round : 4 * round + 4] for byte in word]
        number = rounds - round if decrypts else round
        keys.append([subkey(byte, number, part) for part, byte in enumerate(key)])
    return keys


class Round(NamedTuple):
    sbox_input: Bytes
    sbox_output: Bytes
    mixed: Bytes
    """What the round key is added to. The last round does not mix it."""


def forwards(plaintext: Bytes, keys: Sequence[Bytes]) -> Iterator[Round]:
    """The rounds of an encryption, from its plaintext."""
    state = plaintext
    for previous_key, key in pairwise(keys):
        sbox_input = kept(added(state, previous_key))
        sbox_output = kept(substituted(sbox_input))
        state = shifted(sbox_output) if key is keys[-1] else kept(mixed(shifted(sbox_output)))
        yield Round(sbox_input, sbox_output, state)


def backwards(ciphertext: Bytes, keys: Sequence[Bytes]) -> Iterator[Round]:
    """The same rounds from the ciphertext, the last first."""
    sbox_input = ciphertext
    for key in reversed(keys[1:]):
        state = added(sbox_input, key)
        sbox_output = kept(unshifted(state if key is keys[-1] else unmixed(state)))
        sbox_input = kept(substituted(sbox_output, INVERSE_SBOX))
        yield Round(sbox_input, sbox_output, state)


@cache
def _output(key_length: int, *, decrypts: bool) -> Bytes:
    text = columns("plaintext", BLOCK_BYTES)
    keys = key_schedule(key_length)
    if decrypts:
        *_, first_round = backwards(text, keys)
        return added(first_round.sbox_input, keys[0])
    *_, last_round = forwards(text, keys)
    return added(last_round.mixed, keys[-1])


def encrypt(plaintext: ByteArray, key: ByteArray) -> ByteArray:
    """Encrypt (..., 16) blocks under (..., 16, 24 or 32) keys; the two broadcast."""
    return computed(_output(key.shape[-1], decrypts=False), plaintext=plaintext, key=key)


def decrypt(ciphertext: ByteArray, key: ByteArray) -> ByteArray:
    """The inverse of `encrypt`."""
    return computed(_output(key.shape[-1], decrypts=True), plaintext=ciphertext, key=key)


def round_keys(key: ByteArray) -> ByteArray:
    """(rounds + 1, 16, ...) for (..., 16, 24 or 32) keys."""
    every_byte = [byte for round_key in key_schedule(key.shape[-1]) for byte in round_key]
    return np.moveaxis(computed(every_byte, key=key), -1, 0).reshape(-1, BLOCK_BYTES, *key.shape[:-1])


def key_from_schedule_end(end: ByteArray) -> ByteArray:
    """The (..., length) keys whose round keys end in these (..., length) bytes."""
    words = _words(columns("key", end.shape[-1]))
    key_words = len(words)
    for index in reversed(range(key_words, 4 * (round_count(end.shape[-1]) + 1))):
        *later, last = words
        words = [added(last, _schedule_term(later[-1], index, key_words)), *later]
    return computed([byte for word in words for byte in word], key=end)
