"""The values that a variable can take."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evelab.core.arrays import Array
from evelab.core.bits import BYTE_BITS


@dataclass(frozen=True)
class Domain:
    """The numbers below `size`: strings of bits under XOR if that is a power of two, and else residues."""

    size: int

    @property
    def bits(self) -> int:
        return (self.size - 1).bit_length()

    @property
    def bytes(self) -> int:
        return -(-self.bits // BYTE_BITS)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(self.size - 1)

    @property
    def is_binary(self) -> bool:
        return self.size.bit_count() == 1

    def add(self, first: Array, second: Array) -> Array:
        if self.is_binary:
            return np.asarray(first ^ second)
        return np.asarray(np.add(first, second, dtype=np.int64) % self.size, self.dtype)


BYTE = Domain(1 << BYTE_BITS)
