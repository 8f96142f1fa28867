"""Adding 8- or 16-bit samples two to a word, without widening them.

The samples are made unsigned. One sum takes the words as they are, and wraps around; another takes their upper
halves. The difference gives the sum of the lower halves, as long as that fits in a word.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import Vector, convert, helper, interleave, shift_left


class Halves(NamedTuple):
    half: np.dtype[Any]
    word: np.dtype[Any]
    most_rows: int
    """So many halves fit in a word."""

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Self:
        size = dtype.itemsize
        return cls(np.dtype(f"u{size}"), np.dtype(f"u{2 * size}"), 256**size)


@helper
def separated(both: Vector, upper: Vector, bits: int, like: Array) -> Vector:
    """The sums of all halves in their order, with the element type of the array `like`."""
    return convert(interleave(both - shift_left(upper, bits), upper), like)
