"""The posterior of a hidden mask, for shares that leak linearly in their bits."""

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.bits import SIGNS
from evelab.core.simd import Vector, helper, kernel, load, maximum, store, total, zeros

LANES = 16
_NIBBLE_SIGNS = np.ascontiguousarray(SIGNS[:16, :4].T, np.float32).ravel()


@helper
def _exp(x: Vector) -> Vector:
    """For x ≤ 0: a Taylor series of exp(x / 64), squared six times; the relative error is near 1e-5."""
    y = maximum(x, -40.0) * (1 / 64)
    power = 1.0 + y * (1.0 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120)))))
    for _ in range(6):
        power = power * power
    return power


@helper
def _nibble_logits(pull: Array, at: int, signs: Array) -> Vector:
    logits = load(signs, 0, LANES) * pull[at]
    for bit in range(1, 4):
        logits += load(signs, bit * LANES, LANES) * pull[at + bit]
    return logits


@kernel
def mask_posterior(pull: FloatArray, secret: ByteArray, energy: FloatArray, means: FloatArray) -> FloatArray:
    """With P(r | trace i) ∝ exp(Σ_b σ_b(r)·pull[i, b] − energy[secret[i], r]), and σ the bits as signs:

    fill means[i, b] = E[σ_b(r)], and return mass[s, r], the posterior summed over the traces with secret s.
    All arrays are flat, and float32.
    """
    mass = np.empty(65536, np.float32)
    mass[:] = 0
    signs = _NIBBLE_SIGNS
    terms = np.empty(256, np.float32)
    high = np.empty(LANES, np.float32)
    for trace in range(len(secret)):
        row = np.intp(secret[trace]) * 256
        low = _nibble_logits(pull, trace * 8, signs)
        store(high, 0, _nibble_logits(pull, trace * 8 + 4, signs))
        tops = zeros(terms, LANES) - np.inf
        for nibble in range(16):
            logits = low + high[nibble] - load(energy, row + nibble * LANES, LANES)
            store(terms, nibble * LANES, logits)
            tops = maximum(tops, logits)
        store(high, 0, tops)
        top = high[0]
        for lane in range(1, LANES):
            top = max(top, high[lane])
        by_low = bit4 = bit5 = bit6 = bit7 = zeros(terms, LANES)
        for nibble in range(16):
            weights = _exp(load(terms, nibble * LANES, LANES) - top)
            store(terms, nibble * LANES, weights)
            by_low += weights
            bit4 = bit4 + weights * signs[nibble]
            bit5 = bit5 + weights * signs[16 + nibble]
            bit6 = bit6 + weights * signs[32 + nibble]
            bit7 = bit7 + weights * signs[48 + nibble]
        scale = np.float32(1) / total(by_low)
        for bit, upper in enumerate((bit4, bit5, bit6, bit7)):
            means[trace * 8 + bit] = total(by_low * load(signs, bit * LANES, LANES)) * scale
            means[trace * 8 + 4 + bit] = total(upper) * scale
        for nibble in range(16):
            at = row + nibble * LANES
            store(mass, at, load(mass, at, LANES) + load(terms, nibble * LANES, LANES) * scale)
    return mass
