"""The sum over a mask that two values share, such as an S-box's input and its output."""

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.simd import helper, kernel, load, store, total, zeros

LANES = 16


@helper
def _in_every_order(values: Array, first: int, copies: Array) -> None:
    """copies[low, v] = values[first + (v ^ low)] for each low nibble, so that any XOR is a choice of whole vectors."""
    for low in range(4):
        for value in range(256):
            copies[low * 256 + value] = values[first + (value ^ low)]
    for low in range(4, 16):
        for value in range(0, 256, 4):
            store(copies, low * 256 + value, load(copies, (low & 3) * 256 + (value ^ (low & 12)), 4))


@kernel
def mask_sums(
    mask: FloatArray, first: FloatArray, second: FloatArray, forms: ByteArray, choices: ByteArray
) -> FloatArray:
    """sums[i, s] = Σ_r mask[i, r] · first[i, r ^ u[s]] · second[i, r ^ v[s]], with (u, v) = forms[choices[i]].

    The likelihoods and the result are (traces × 256,) float32, and `forms` is (choices, 2, 256).
    """
    sums = np.empty_like(mask)
    firsts = np.empty(16 * 256, np.float32)
    seconds = np.empty(16 * 256, np.float32)
    for trace in range(len(choices)):
        row = trace * 256
        form = forms[choices[trace]]
        _in_every_order(first, row, firsts)
        _in_every_order(second, row, seconds)
        for s in range(256):
            u = np.intp(form[0, s])
            v = np.intp(form[1, s])
            at_first = (u & 15) * 256 + (u & 240)
            at_second = (v & 15) * 256 + (v & 240)
            terms = zeros(mask, LANES)
            for r in range(0, 256, LANES):
                shares = load(firsts, at_first ^ r, LANES) * load(seconds, at_second ^ r, LANES)
                terms += load(mask, row + r, LANES) * shares
            sums[row + s] = total(terms)
    return sums
