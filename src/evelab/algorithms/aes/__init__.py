"""AES with keys of 128, 192 and 256 bits."""

from evelab.algorithms.aes.cipher import (
    INVERSE_SBOX,
    INVERSE_SHIFT_ROWS,
    SBOX,
    SHIFT_ROWS,
    decrypt,
    encrypt,
    round_keys,
)

__all__ = ["INVERSE_SBOX", "INVERSE_SHIFT_ROWS", "SBOX", "SHIFT_ROWS", "decrypt", "encrypt", "round_keys"]
