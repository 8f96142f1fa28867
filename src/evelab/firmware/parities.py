"""Parity checks, which tell whether a bit is an XOR of the bits of some texts, in all of many runs."""

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.core.simd import kernel
from evelab.firmware.kernel.formats import ONES

CHECKS = 40
"""Any other bit passes them all with a chance of 2^−40."""


def parity_checks(texts: ByteArray) -> Array:
    """(CHECKS, runs) masks of runs, over which every XOR of the texts' bits, and 1, sums to 0."""
    runs, size = texts.shape
    text_words = size // 8 + 1
    rows = np.zeros((runs, 8 * (text_words + -(-runs // 64))), np.uint8)
    rows[:, :size] = texts
    rows[:, size] = 1
    # After the bits of its text, a row has one for each run that was added up in it.
    members = rows[:, 8 * text_words :]
    members[np.arange(runs), np.arange(runs) // 8] = 1 << np.arange(runs) % 8
    _eliminate(rows.view("<u8"), np.full(64 * text_words, -1))
    dependencies = members[~rows[:, : 8 * text_words].any(axis=1)]
    chosen = np.random.default_rng(0).random((CHECKS, len(dependencies))) < 0.5
    checks = np.array([np.bitwise_xor.reduce(dependencies[some]) for some in chosen])
    return np.asarray(np.unpackbits(checks, axis=1, count=runs, bitorder="little") * np.uint32(ONES))


def failing_bits(words: Array, checks: Array) -> Array:
    """For each row of (rows, runs) words, the bits that fail a check."""
    failing = np.empty(len(words), np.uint32)
    _check(np.ascontiguousarray(words, np.uint32), checks, failing)
    return failing


@kernel
def _eliminate(rows: Array, pivots: Array) -> None:
    """Gauss's, of the first `len(pivots)` bits. The runs that depend on earlier ones are left with zeros there."""
    for run in range(len(rows)):
        stop = len(pivots) // 64 + run // 64 + 1
        for bit in range(len(pivots)):
            if not rows[run, bit // 64] >> np.uint64(bit % 64) & np.uint64(1):
                continue
            if pivots[bit] < 0:
                pivots[bit] = run
                break
            row = rows[run, bit // 64 : stop]
            pivot = rows[pivots[bit], bit // 64 : stop]
            for place in range(len(row)):
                row[place] ^= pivot[place]


@kernel
def _check(words: Array, checks: Array, failing: Array) -> None:
    for number in range(len(words)):
        row = words[number]
        varying = np.uint32(0)
        for column in range(len(row)):
            varying = np.uint32(varying | (row[column] ^ row[0]))
        failed = np.uint32(0)
        for check in checks:
            if failed == varying:
                break
            parity = np.uint32(0)
            for column in range(len(row)):
                parity = np.uint32(parity ^ (row[column] & check[column]))
            failed = np.uint32(failed | parity)
        failing[number] = failed
