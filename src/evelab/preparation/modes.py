"""Modes of operation: how a message and its cryptogram follow from the blocks that the cipher itself handles.

Texts are (..., rows, bytes). Each mode gives an enciphered block without the key, and the key then gives the clear one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, ByteArray

STEADY_BYTES = 4
"""Two counter blocks agree in so many bytes at least, and two random blocks once in two million."""


@dataclass(frozen=True)
class Mode:
    name: str
    is_stream: bool
    """Whether the cipher makes a key stream, and so encrypts in both directions."""
    chained: Callable[[ByteArray, ByteArray], ByteArray] | None
    """The clear blocks, from the message and the cryptogram; wrong in the first row of each message."""
    linked: Callable[[ByteArray, ByteArray, ByteArray], Array] | None = None
    """From the clear blocks too: other ways in which a row proves the key, together with the row before it."""

    def enciphered(self, message: ByteArray, cryptogram: ByteArray) -> ByteArray:
        return message ^ cryptogram if self.is_stream else cryptogram

    def proving_rows(self, clear: ByteArray, message: ByteArray, cryptogram: ByteArray) -> Array:
        """(..., rows): where the deciphered blocks are as no wrong key would make them."""
        proves = np.zeros(clear.shape[:-1], bool)
        if self.chained is not None:
            proves |= _equal(clear, self.chained(message, cryptogram))
        if self.linked is not None:
            # Equal blocks decipher alike under any key.
            enciphered = self.enciphered(message, cryptogram)
            proves |= self.linked(clear, message, cryptogram) & ~_equal(enciphered, _previous(enciphered))
        return proves


def _equal(first: ByteArray, second: ByteArray) -> Array:
    return np.asarray((first == second).all(axis=-1))


def _previous(blocks: ByteArray) -> ByteArray:
    return np.roll(blocks, 1, axis=-2)


def _starts_from_the_same_vector(clear: ByteArray, message: ByteArray, cryptogram: ByteArray) -> Array:
    return _equal(clear ^ message, _previous(clear ^ message))


def _counts(clear: ByteArray, message: ByteArray, cryptogram: ByteArray) -> Array:
    return np.asarray(np.count_nonzero(clear == _previous(clear), axis=-1) >= STEADY_BYTES)


ECB = Mode("ECB", False, lambda message, cryptogram: message)
CBC = Mode("CBC", False, lambda message, cryptogram: message ^ _previous(cryptogram), _starts_from_the_same_vector)
CFB = Mode("CFB", True, lambda message, cryptogram: _previous(cryptogram))
OFB = Mode("OFB", True, lambda message, cryptogram: _previous(message ^ cryptogram))
CTR = Mode("CTR", True, None, _counts)
MODES = (ECB, CBC, CFB, OFB, CTR)
"""Of two that fit equally well, the earlier is taken."""
