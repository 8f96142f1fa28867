"""The sum over a mask that two values share, such as an S-box's input and its output."""

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.simd import Vector, helper, kernel, load, store, swapped, total, zeros

LANES = 16


@helper
def _store_four(copies: Array, at: int, vector: Vector) -> None:
    store(copies, at, vector)
    store(copies, 256 + at, swapped(vector, 1))
    store(copies, 2 * 256 + at, swapped(vector, 2))
    store(copies, 3 * 256 + at, swapped(vector, 3))


@helper
def _in_every_order(values: Array, first: int, copies: Array) -> None:
    """copies[low, v] = values[first + (v ^ low)] for each low nibble, so that any XOR is a choice of whole vectors."""
    for at in range(0, 256, LANES):
        plain = load(values, first + at, LANES)
        _store_four(copies, at, plain)
        _store_four(copies, 4 * 256 + at, swapped(plain, 4))
        _store_four(copies, 8 * 256 + at, swapped(plain, 8))
        _store_four(copies, 12 * 256 + at, swapped(plain, 12))


@kernel
def mask_sums(
    mask: FloatArray, first: FloatArray, second: FloatArray, forms: ByteArray, choices: ByteArray
) -> FloatArray:
    """sums[i, s] = Σ_r mask[i, r] · first[i, r ^ u[s]] · second[i, r ^ v[s]], with (u, v) = forms[choices[i]].

    The likelihoods and the result are (traces × 256,) float32, and `forms` is (choices, 2, 256).
    An empty `second` stands for ones.
    """
    sums = np.empty(len(mask), np.float32)
    copies = np.empty(33 * 256, np.float32)
    firsts = copies[-np.intp(copies.ctypes.data) % 64 // 4 :]  # so that no vector lies across two cache lines
    seconds = firsts[16 * 256 :]
    for trace in range(len(choices)):
        row = trace * 256
        form = forms[choices[trace]]
        _in_every_order(first, row, firsts)
        if len(second):
            _in_every_order(second, row, seconds)
        for s in range(256):
            u = np.intp(form[0, s])
            v = np.intp(form[1, s])
            at_first = (u & 15) * 256 + (u & 240)
            at_second = (v & 15) * 256 + (v & 240)
            terms = zeros(mask, LANES)
            for r in range(0, 256, LANES):
                shares = load(firsts, at_first ^ r, LANES)
                if len(second):
                    shares = shares * load(seconds, at_second ^ r, LANES)
                terms += load(mask, row + r, LANES) * shares
            sums[row + s] = total(terms)
    return sums
