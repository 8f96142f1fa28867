"""Bitsliced AES, which tries hundreds of keys at once on one pair of texts. A byte is one vector of eight planes."""

import numpy as np

from evelab.algorithms.aes.cipher import BLOCK_BYTES, ROUND_CONSTANTS, key_from_schedule_end
from evelab.algorithms.bitslicing import KEYS, MOST_HITS, PLANE, ROW, gather, keep_hits, planes_of, transpose
from evelab.algorithms.enumeration import Runs
from evelab.core.arrays import Array, ByteArray
from evelab.core.bits import BITS
from evelab.core.circuits import Circuit
from evelab.core.simd import Vector, aligned_zeros, helper, kernel, load, store, subroutine, through, zeros

BYTE = 8 * PLANE

SBOX_GATES = Circuit(
    8,
    # Boyar and Peralta's 115 gates: a linear layer, an inversion in a tower field, and another linear layer.
    """
    y14=x4^x2 y13=x7^x1 y9=x7^x4 y8=x7^x2 t0=x6^x5 y1=t0^x0 y4=y1^x4 y12=y13^y14 y2=y1^x7 y5=y1^x1 y3=y5^y8
    t1=x3^y12 y15=t1^x2 y20=t1^x6 y6=y15^x0 y10=y15^t0 y11=y20^y9 y7=x0^y11 y17=y10^y11 y19=y10^y8 y16=t0^y11
    y21=y13^y16 y18=x7^y16

    t2=y12&y15 t3=y3&y6 t4=t3^t2 t5=y4&x0 t6=t5^t2 t7=y13&y16 t8=y5&y1 t9=t8^t7 t10=y2&y7 t11=t10^t7 t12=y9&y11
    t13=y14&y17 t14=t13^t12 t15=y8&y10 t16=t15^t12 t17=t4^t14 t18=t6^t16 t19=t9^t14 t20=t11^t16 t21=t17^y20
    t22=t18^y19 t23=t19^y21 t24=t20^y18
    t25=t21^t22 t26=t21&t23 t27=t24^t26 t28=t25&t27 t29=t28^t22 t30=t23^t24 t31=t22^t26 t32=t31&t30 t33=t32^t24
    t34=t23^t33 t35=t27^t33 t36=t24&t35 t37=t36^t34 t38=t27^t36 t39=t29&t38 t40=t25^t39
    t41=t40^t37 t42=t29^t33 t43=t29^t40 t44=t33^t37 t45=t42^t41
    z0=t44&y15 z1=t37&y6 z2=t33&x0 z3=t43&y16 z4=t40&y1 z5=t29&y7 z6=t42&y11 z7=t45&y17 z8=t41&y10
    z9=t44&y12 z10=t37&y3 z11=t33&y4 z12=t43&y13 z13=t40&y5 z14=t29&y2 z15=t42&y9 z16=t45&y14 z17=t41&y8

    t46=z15^z16 t47=z10^z11 t48=z5^z13 t49=z9^z10 t50=z2^z12 t51=z2^z5 t52=z7^z8 t53=z0^z3 t54=z6^z7 t55=z16^z17
    t56=z12^t48 t57=t50^t53 t58=z4^t46 t59=z3^t54 t60=t46^t57 t61=z14^t57 t62=t52^t58 t63=t49^t58 t64=z4^t59
    t65=t61^t62 t66=z1^t63 t67=t64^t65
    s7=t59^t63 s4=t53^t66 s3=t51^t66 s2=t47^t65 n6=t64^s4 n5=t55^t67 n1=t56^t62 n0=t48^t60
    s6=~n6 s5=~n5 s1=~n1 s0=~n0
    """,
)
DOUBLING_GATES = Circuit(8, "s0=x7 s1=x0^x7 s2=x1 s3=x2^x7 s4=x3^x7 s5=x4 s6=x5 s7=x6")

_substituted = through(SBOX_GATES)
_doubled = through(DOUBLING_GATES)


def fitting_keys(runs: Runs, plaintext: ByteArray, ciphertext: ByteArray, *, ends_schedule: bool) -> ByteArray:
    """Those that give four right bytes of the ciphertext.

    Args:
        ends_schedule: whether the runs hold the last bytes of the key schedule, and not the first.
    """
    given, wanted, constants = (planes_of(BITS[text]) for text in (plaintext, ciphertext, list(ROUND_CONSTANTS)))
    hits = _trials(*runs, given, wanted, constants, ends_schedule).view(np.uint8)
    return key_from_schedule_end(hits) if ends_schedule and len(hits) else hits


@helper
def _byte(planes: Array, index: int) -> Vector:
    return load(planes, index * BYTE, BYTE)


@helper
def _set(planes: Array, index: int, value: Vector) -> None:
    store(planes, index * BYTE, value)


@subroutine
def _step_schedule(ring: Array, key_words: int, index: int, constants: Array) -> None:
    """The ring holds word i at i % key_words. This turns the word index − key_words into the word `index`, or back."""
    place = index % key_words
    previous = (place or key_words) - 1
    takes_sboxes = place == 0 or (key_words == 8 and place == 4)
    for row in range(4):
        term = _byte(ring, 4 * previous + (row + (place == 0)) % 4)
        if takes_sboxes:
            term = _substituted(term)
        _set(ring, 4 * place + row, _byte(ring, 4 * place + row) ^ term)
    if place == 0:
        _set(ring, 0, _byte(ring, 0) ^ _byte(constants, index // key_words - 1))


@subroutine
def _column(state: Array, column: int, ring: Array, key_place: int, outputs: Array, following: Array) -> None:
    """One column of the next round's state."""
    total = zeros(state, BYTE)
    for row in range(4):
        _set(outputs, row, _substituted(_byte(state, (4 * column + 5 * row) % BLOCK_BYTES)))
    for row in range(4):
        total ^= _byte(outputs, row)
    for row in range(4):
        own = _byte(outputs, row)
        mixed = own ^ total ^ _doubled(own ^ _byte(outputs, (row + 1) % 4))
        _set(following, 4 * column + row, mixed ^ _byte(ring, 4 * key_place + row))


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
    keys = aligned_zeros(len(suffixes) * ROW, suffixes).reshape(-1, ROW)
    ring = aligned_zeros(4 * key_words * BYTE, suffixes)
    state = aligned_zeros(BLOCK_BYTES * BYTE, suffixes)
    following = aligned_zeros(BLOCK_BYTES * BYTE, suffixes)
    outputs = aligned_zeros(4 * key_words * BYTE, suffixes)
    hits = np.zeros((MOST_HITS, len(suffixes)), np.uint64)
    cursor = np.zeros(2, np.intp)
    count = 0
    for _ in range(0, lengths.sum(), KEYS):
        filled = gather(prefixes, firsts, lengths, suffixes, cursor, keys)
        if ends_schedule:
            transpose(keys, outputs)
            for index in range(4 * key_words):
                _set(ring, (4 * words + index) % (4 * key_words), _byte(outputs, index))
            for index in range(words - 1, key_words - 1, -1):
                _step_schedule(ring, key_words, index, constants)
        else:
            transpose(keys, ring)
        for index in range(BLOCK_BYTES):
            _set(state, index, _byte(plaintext, index) ^ _byte(ring, index))
        for index in range(4, 4 * rounds):
            if index >= key_words:
                _step_schedule(ring, key_words, index, constants)
            if index <= 4 * (rounds - 1):  # four bytes of the ciphertext need only one column of the last state
                _column(state, index % 4, ring, index % key_words, outputs, following)
            if index % 4 == 3:
                state, following = following, state
        for index in range(4 * rounds, words):
            _step_schedule(ring, key_words, index, constants)
        misses = zeros(state, PLANE)
        for row in range(4):
            column = -row % 4
            key = _byte(ring, 4 * ((4 * rounds + column) % key_words) + row)
            _set(outputs, 0, _substituted(_byte(state, row)) ^ key ^ _byte(ciphertext, 4 * column + row))
            for bit in range(8):
                misses |= load(outputs, bit * PLANE, PLANE)
        count = keep_hits(misses, keys, filled, hits, count)
    return hits[:count]
