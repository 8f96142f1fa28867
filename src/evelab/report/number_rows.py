"""Rows of numbers as CSV, to nine digits. A cell is empty where its number is not finite."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from evelab.core.arrays import Array, FloatArray, spans
from evelab.core.batches import thread_stream
from evelab.core.simd import helper, kernel

DIGITS = 9
PLAIN_VALUES = 1 << 20
"""Python spells so many in the time that loading the kernel takes."""
BLOCK_VALUES = 1 << 18
_LONGEST_CELL = len("-1.23456789e-100,")
_POWERS = np.array([float(10**exponent) for exponent in range(309)])
_ZERO, _POINT, _MINUS, _PLUS, _E, _COMMA, _NEW_LINE = b"0.-+e,\n"


def number_rows(columns: Sequence[Array]) -> Iterator[bytes]:
    """The lines, many at a time. Shorter columns end in empty cells."""
    longest = max(map(len, columns))

    def lines(rows: slice) -> bytes:
        table = np.full((rows.stop - rows.start, len(columns)), np.nan)
        for cells, column in zip(table.T, columns, strict=True):
            cells[: len(column[rows])] = column[rows]
        if longest * len(columns) <= PLAIN_VALUES:
            return _plainly_spelled(table)
        text = np.empty(table.size * _LONGEST_CELL, np.uint8)
        return text[: _spell(table, _POWERS, text)].tobytes()

    return thread_stream(lines, spans(longest, BLOCK_VALUES // len(columns)))


def _plainly_spelled(table: FloatArray) -> bytes:
    line = ",".join([f"%.{DIGITS}g"] * table.shape[1]) + "\n"
    values = np.where(np.isfinite(table), table, np.nan).ravel().tolist()
    return (line * len(table) % tuple(values)).replace("nan", "").encode()


@kernel
def _spell(table: FloatArray, powers: FloatArray, text: Array) -> int:
    """As `_plainly_spelled`, into `text`. Returns the length."""
    at = 0
    for row in range(len(table)):
        for column in range(table.shape[1]):
            value = table[row, column]
            if math.isfinite(value):
                text[at] = _MINUS
                at += math.copysign(1, value) < 0
                at = _put_number(abs(value), powers, text, at)
            text[at] = _COMMA
            at += 1
        text[at - 1] = _NEW_LINE
    return at


@helper
def _put_number(size: float, powers: FloatArray, text: Array, at: int) -> int:
    if size < powers[DIGITS] and size == int(size):
        return _put_digits(int(size), 1, 0, text, at)
    exponent = math.floor(math.log10(size))
    digits = _scaled(size, DIGITS - 1 - exponent, powers)
    if digits >= powers[DIGITS]:  # rounded up to the next power of ten
        digits //= 10
        exponent += 1
    is_fixed = -4 <= exponent < DIGITS
    decimals = DIGITS - 1 - (exponent if is_fixed else 0)
    while decimals and digits % 10 == 0:
        digits //= 10
        decimals -= 1
    at = _put_digits(digits, decimals + 1, decimals, text, at)
    if is_fixed:
        return at
    text[at] = _E
    text[at + 1] = _MINUS if exponent < 0 else _PLUS
    return _put_digits(abs(exponent), 2, 0, text, at + 2)


@helper
def _scaled(size: float, shift: int, powers: FloatArray) -> int:
    """Times 10^shift, and rounded."""
    if shift < 0:
        return int(np.rint(size / powers[-shift]))
    first = min(shift, len(powers) - 1)
    return int(np.rint(size * powers[first] * powers[shift - first]))


@helper
def _put_digits(number: int, fewest: int, decimals: int, text: Array, at: int) -> int:
    """With a point before the last `decimals`, if there are any."""
    count = 1
    bound = 10
    while number >= bound or count < fewest:
        count += 1
        bound *= 10
    end = at + count + (decimals > 0)
    for place in range(end - 1, at - 1, -1):
        if decimals and place == end - 1 - decimals:
            text[place] = _POINT
        else:
            text[place] = _ZERO + number % 10
            number //= 10
    return end
