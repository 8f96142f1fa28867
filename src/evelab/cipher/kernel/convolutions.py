"""Layers that mix the channels at each position, forwards and backwards.

A layer reads consecutive planes from `source` on, and writes the planes that follow them. Its `weights` are
(outputs, 1 + inputs) with the biases first. Callers give the channel counts as constants, so that the
compiler keeps the weights and sums in registers.
"""

import numpy as np

from evelab.cipher.kernel.tiles import EXAMPLES, STRIP
from evelab.core.arrays import FloatArray
from evelab.core.simd import ROUNDER, Vector, helper, lane, load, multiply_add, power_of_two, store, total, zeros

TO_EXPONENT = np.float32(-np.log2(np.e))
"""The sigmoid of x is `logistic` of x times this."""


@helper
def logistic(exponent: Vector) -> Vector:
    """1 / (1 + 2^exponent), within 3e-7; the fraction's power is a ratio of two quadratics.

    It stops at 2^−26, since the derivatives that smaller values give would be denormal, which is very slow.
    """
    rounded = exponent + ROUNDER
    fraction = exponent - (rounded - ROUNDER)
    even = fraction * fraction + 25.0391067
    above = multiply_add(fraction, 8.67783884, even)
    below = multiply_add(fraction, -8.67783884, even)
    return below / (below + power_of_two(rounded, 26) * above)


@helper
def _exponent(work: FloatArray, at: int, plane: int, inputs: int, factors: Vector) -> Vector:
    exponent = lane(factors, 0) + lane(factors, 1) * load(work, at, STRIP)
    for channel in range(1, inputs):
        exponent += lane(factors, 1 + channel) * load(work, at + channel * plane, STRIP)
    return exponent


@helper
def convolve(work: FloatArray, source: int, plane: int, inputs: int, outputs: int, weights: FloatArray) -> None:
    """Each output is a sigmoid, except that a single one is the last layer's tanh x = 2 sigmoid(2x) − 1."""
    for channel in range(outputs):
        factors = load(weights, channel * (1 + inputs), 8) * TO_EXPONENT * (2 if outputs == 1 else 1)
        target = source + (inputs + channel) * plane
        ahead = _exponent(work, source, plane, inputs, factors)
        for at in range(0, plane, STRIP):
            # One strip ahead, so that the processor has other work while it waits for the division.
            value = logistic(ahead)
            ahead = _exponent(work, source + at + STRIP, plane, inputs, factors)
            store(work, target + at, multiply_add(value, 2.0, -1.0) if outputs == 1 else value)


@helper
def convolve_back(
    work: FloatArray, source: int, plane: int, inputs: int, outputs: int, weights: FloatArray, sums: FloatArray
) -> None:
    """Given the derivatives of 1, 2 or 4 outputs, replace the inputs by theirs, and add the gradient to `sums`."""
    target = source + inputs * plane
    step = 1 + inputs
    for channel in range(outputs):
        terms = zeros(work, EXAMPLES)
        for at in range(0, plane, EXAMPLES):
            terms += load(work, target + channel * plane + at, EXAMPLES)
        sums[channel * step] += total(terms)
    for channel in range(inputs):
        taps = weights[1 + channel :]
        gradients = sums[1 + channel :]
        place = source + channel * plane
        w0 = taps[0]
        w1 = taps[step]
        w2 = taps[2 * step]
        w3 = taps[3 * step]
        s0 = s1 = s2 = s3 = zeros(work, STRIP)
        for at in range(0, plane, STRIP):
            value = load(work, place + at, STRIP)
            d0 = load(work, target + at, STRIP)
            s0 = s0 + value * d0
            by_value = w0 * d0
            if outputs > 1:
                d1 = load(work, target + at + plane, STRIP)
                s1 = s1 + value * d1
                by_value = by_value + w1 * d1
            if outputs > 2:
                d2 = load(work, target + at + 2 * plane, STRIP)
                d3 = load(work, target + at + 3 * plane, STRIP)
                s2 = s2 + value * d2
                s3 = s3 + value * d3
                by_value = by_value + w2 * d2 + w3 * d3
            store(work, place + at, by_value * (value - value * value))
        gradients[0] += total(s0)
        if outputs > 1:
            gradients[step] += total(s1)
        if outputs > 2:
            gradients[2 * step] += total(s2)
            gradients[3 * step] += total(s3)
