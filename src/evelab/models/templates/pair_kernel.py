"""The sum over the mask that turns two leaking shares into probabilities of their XOR."""

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.simd import Vector, helper, kernel, load, store, zeros

LANES = 16


@helper
def _two_terms(first: Vector, second: Vector, straight: Vector, swapped: Vector, weights: Array, at: int) -> Vector:
    return first * straight * weights[at] + second * swapped * weights[at + 4]


@kernel
def xor_sums(first: FloatArray, second: FloatArray, coupling: FloatArray) -> FloatArray:
    """sums[i, s] = Σ_r first[i, r] · second[i, r ^ s] · C[r, r ^ s], for (traces, 256) factors.

    Traces lie in the vector lanes, and four values of s and two of r share their loads.

    Args:
        coupling: C, flat, in the order of use that `arrange` gives.
    """
    traces = len(first)
    sums = np.empty(first.shape, first.dtype)
    a = np.empty(256 * LANES, first.dtype)
    b = np.empty(256 * LANES, first.dtype)
    out = np.empty(256 * LANES, first.dtype)
    for start in range(0, traces, LANES):
        count = min(LANES, traces - start)
        for lane in range(LANES):
            trace = min(start + lane, traces - 1)
            for value in range(256):
                a[value * LANES + lane] = first[trace, value]
                b[value * LANES + lane] = second[trace, value]
        at = 0
        for s in range(0, 256, 4):
            sum0 = sum1 = sum2 = sum3 = zeros(a, LANES)
            for r in range(0, 256, 2):
                even = load(a, r * LANES, LANES)
                odd = load(a, (r + 1) * LANES, LANES)
                x = r ^ s
                b0 = load(b, x * LANES, LANES)
                b1 = load(b, (x + 1) * LANES, LANES)
                b2 = load(b, (x ^ 2) * LANES, LANES)
                b3 = load(b, (x ^ 3) * LANES, LANES)
                sum0 += _two_terms(even, odd, b0, b1, coupling, at)
                sum1 += _two_terms(even, odd, b1, b0, coupling, at + 1)
                sum2 += _two_terms(even, odd, b2, b3, coupling, at + 2)
                sum3 += _two_terms(even, odd, b3, b2, coupling, at + 3)
                at += 8
            store(out, s * LANES, sum0)
            store(out, (s + 1) * LANES, sum1)
            store(out, (s + 2) * LANES, sum2)
            store(out, (s + 3) * LANES, sum3)
        for lane in range(count):
            for value in range(256):
                sums[start + lane, value] = out[value * LANES + lane]
    return sums


def arrange(by_secret: FloatArray) -> FloatArray:
    """Lay out by_secret[s, r] = C[r, r ^ s] as `xor_sums` reads it."""
    return by_secret.reshape(64, 4, 256).transpose(0, 2, 1).ravel()


@kernel
def log_xor_sums(first: FloatArray, second: FloatArray, by_secret: FloatArray) -> FloatArray:
    """`xor_sums` with every argument and the result in logarithms: slower, but nothing underflows."""
    sums = np.empty_like(first)
    terms = np.empty(256)
    for trace in range(len(first)):
        for s in range(256):
            top = -np.inf
            for r in range(256):
                terms[r] = first[trace, r] + second[trace, r ^ s] + by_secret[s, r]
                top = max(top, terms[r])
            scaled = 0.0
            for r in range(256):
                if terms[r] > top - 25:
                    scaled += np.exp(terms[r] - top)
            sums[trace, s] = top + np.log(scaled)
    return sums
