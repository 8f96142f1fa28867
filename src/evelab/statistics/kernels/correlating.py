"""Correlations that are linear forms in 256 class sums, for a strip of columns that stays in the first-level cache."""

from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray
from evelab.core.simd import (
    convert,
    helper,
    kernel,
    lane,
    load,
    maximum,
    outer,
    prefetch,
    store,
    subroutine,
    swapped,
    zeros,
)

LANES = 16
"""The columns of a strip. Its rows lie end to end in a flat array."""
STRIP = 256 * LANES
BLOCK_ROWS = 4
"""Forms are applied so many at a time, so their number must be a multiple of this."""
BLOCK_LANES = BLOCK_ROWS * LANES


class Forms(NamedTuple):
    """Linear forms in the (variables, 256) class sums, all of one float type."""

    public: FloatArray
    """(variables, bits, 256), orthonormal over the traces."""
    guesses: FloatArray
    """(variables, 256, 256). If guess g is guess 0 with the classes XORed by g, only the transform of that one."""
    scale: FloatArray
    """What gives each guess unit length."""
    shared: FloatArray
    """(256, bits): the guesses' parts in the public bits, negated."""
    rest: FloatArray
    """What restores a guess's unit length without those."""


class Highest(NamedTuple):
    """What is kept of the correlations, plain and with the public bits regressed out (partial)."""

    peaks: FloatArray
    """(2, 256): the largest magnitudes of both kinds."""
    columns: IndexArray
    """(2, 256): where they first lie."""
    at_best: FloatArray
    """The strip of partial correlations that holds the largest."""
    curves: FloatArray
    """(256, columns up to a whole strip) plain correlations, or empty."""


@kernel
def correlate_strips(
    sums: Array,
    counts: Array,
    first_column: int,
    mean: FloatArray,
    scale: FloatArray,
    forms: Forms,
    smallest_rest: float,
    scratch: FloatArray,
    highest: Highest,
) -> None:
    """Fill in `highest`, which starts as zeros, for (variables, 256, samples) sums from `first_column` on.

    Args:
        mean, scale: of those columns, filled up with zeros to whole strips.
        smallest_rest: with less of its variance left by the public bits, a sample has no partial correlation.
        scratch: (3, STRIP), of the forms' type.
    """
    variables, _, width = sums.shape
    strip = scratch[0]
    plain = scratch[1]
    public = scratch[2]
    bits = forms.public.shape[1]
    by_transform = forms.guesses.shape[1] == 1
    for column in range(0, len(mean), LANES):
        _clear(plain, 256)
        _clear(public, bits)
        for variable in range(variables):
            for label in range(256):
                at = (variable * 256 + label) * width + first_column + column
                prefetch(sums, at + 2 * LANES - 1)
                if sums.itemsize == 8:
                    prefetch(sums, at + LANES + LANES // 2 - 1)
                if first_column + column + LANES <= width:
                    summed = convert(load(sums, at, LANES), mean)
                    deviations = summed - load(mean, column, LANES) * counts[variable, label]
                    store(strip, label * LANES, convert(deviations * load(scale, column, LANES), strip))
                else:
                    store(strip, label * LANES, zeros(strip, LANES))
                    for t in range(column, width - first_column):
                        deviation = sums[variable, label, first_column + t] - mean[t] * counts[variable, label]
                        strip[label * LANES + t - column] = deviation * scale[t]
            _add_product(public, forms.public[variable], strip)
            if by_transform:
                _transform(strip)
                for row in range(256):
                    term = load(strip, row * LANES, LANES) * forms.guesses[variable, 0, row]
                    store(plain, row * LANES, load(plain, row * LANES, LANES) + term)
            else:
                _add_product(plain, forms.guesses[variable], strip)
        if by_transform:
            _transform(plain)
        for guess in range(256):
            whole = load(plain, guess * LANES, LANES) * forms.scale[guess]
            store(plain, guess * LANES, whole)
            if len(highest.curves):
                store(highest.curves, guess * len(mean) + column, whole)
        _keep_peaks(plain, column, highest.peaks[0], highest.columns[0])
        _add_product(plain, forms.shared, public)
        for t in range(LANES):
            left = 1.0
            for bit in range(bits):
                left -= public[bit * LANES + t] * public[bit * LANES + t]
            strip[t] = 1 / np.sqrt(left) if left > smallest_rest else 0.0
        by_sample = load(strip, 0, LANES)
        for guess in range(256):
            store(plain, guess * LANES, load(plain, guess * LANES, LANES) * forms.rest[guess] * by_sample)
        leader = _keep_peaks(plain, column, highest.peaks[1], highest.columns[1])
        if highest.columns[1, leader] >= column:
            for at in range(0, STRIP, LANES):
                store(highest.at_best, at, load(plain, at, LANES))


@helper
def _clear(strip: FloatArray, rows: int) -> None:
    for row in range(rows):
        store(strip, row * LANES, zeros(strip, LANES))


@subroutine
def _add_product(target: FloatArray, forms: FloatArray, strip: FloatArray) -> None:
    """target += forms @ strip"""
    rows, terms = forms.shape
    for row in range(0, rows, BLOCK_ROWS):
        block = load(target, row * LANES, BLOCK_LANES)
        for term in range(terms):
            block = block + outer(forms, row * terms + term, terms, BLOCK_ROWS, load(strip, term * LANES, LANES))
        store(target, row * LANES, block)


@subroutine
def _transform(strip: FloatArray) -> None:
    """Walsh–Hadamard: row u becomes Σ_c (−1)^popcount(u & c) · row c. It turns a sum over all XORs into a product."""
    for level in range(4):
        span = LANES << 2 * level
        for quartet in range(64):
            low = quartet * LANES & span - 1
            at = 4 * (quartet * LANES - low) + low
            a = load(strip, at, LANES)
            b = load(strip, at + span, LANES)
            c = load(strip, at + 2 * span, LANES)
            d = load(strip, at + 3 * span, LANES)
            store(strip, at, (a + b) + (c + d))
            store(strip, at + span, (a - b) + (c - d))
            store(strip, at + 2 * span, (a + b) - (c + d))
            store(strip, at + 3 * span, (a - b) - (c - d))


@subroutine
def _keep_peaks(strip: FloatArray, column: int, peaks: FloatArray, columns: IndexArray) -> int:
    """Raise each row's peak to its largest magnitude in the strip, up to 1. Returns the first row with the highest."""
    leader = 0
    highest = 0.0
    for row in range(256):
        values = load(strip, row * LANES, LANES)
        top = maximum(values, 0.0 - values)
        top = maximum(top, swapped(top, 8))
        top = maximum(top, swapped(top, 4))
        top = maximum(top, swapped(top, 2))
        peak = min(lane(maximum(top, swapped(top, 1)), 0), 1.0)
        if peak > peaks[row]:
            peaks[row] = peak
            for t in range(LANES - 1, -1, -1):
                if abs(strip[row * LANES + t]) >= peak:
                    columns[row] = column + t
        if peaks[row] > highest:
            leader = row
            highest = peaks[row]
    return leader
