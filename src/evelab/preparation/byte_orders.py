"""The orders in which a capture script may have written the bytes of a text or a key."""

from enum import Enum

import numpy as np

from evelab.core.arrays import ByteArray


class ByteOrder(Enum):
    """Each undoes itself."""

    USUAL = "in the usual order"
    REVERSED = "in reverse"
    SWAPPED_IN_WORDS = "with the bytes of each 32-bit word swapped"
    WORDS_REVERSED = "with the 32-bit words in reverse"
    SWAPPED_IN_LONG_WORDS = "with the bytes of each 64-bit word swapped"

    def applied(self, table: ByteArray) -> ByteArray:
        """To (..., bytes). What is not made of whole words stays as it is."""
        word = 8 if self is ByteOrder.SWAPPED_IN_LONG_WORDS else 4
        if self is ByteOrder.USUAL or table.shape[-1] % word:
            return table
        words = table.reshape(*table.shape[:-1], -1, word)
        axes = {ByteOrder.REVERSED: (-2, -1), ByteOrder.WORDS_REVERSED: (-2,)}.get(self, (-1,))
        return np.ascontiguousarray(np.flip(words, axes)).reshape(table.shape)
