"""The values around an S-box that a masked implementation holds, and the field that affine masks multiply in."""

from dataclasses import dataclass

import numpy as np

from evelab.algorithms.aes import INVERSE_SBOX, SBOX
from evelab.algorithms.targets import Target
from evelab.core.arrays import ByteArray
from evelab.core.bits import VALUES

AES_POLYNOMIAL = 0x11B


@dataclass(frozen=True, eq=False)
class Form:
    """A value that follows from a model's secret."""

    name: str
    table: ByteArray
    """(256,): the value for each secret."""
    linear: bool = False
    """Whether it is the text XOR the key."""
    holds_linear: bool = False
    """Whether such a value is XORed into it, so that under one key a leak of the text could stand in for that."""


SECRET = Form("secret", VALUES)


def forms_of(target: Target) -> tuple[Form, ...]:
    """The target's own value first; for an outer S-box of AES also its other side, and the transition between them."""
    own = Form(target.variable, VALUES, target.linear, target.linear)
    name = target.name.removesuffix("-decrypt")
    forwards, backwards = (SBOX, INVERSE_SBOX) if name == target.name else (INVERSE_SBOX, SBOX)
    sides = {
        "first-round": ("input", backwards),
        "first-round-input": ("output", forwards),
        "last-round-value": ("output", forwards),
        "last-round-output": ("input", backwards),
    }
    if target.is_custom or name not in sides:
        return (own,)
    (side, table), sbox = sides[name], target.variable.rpartition(" ")[0]
    other = Form(f"{sbox} {side}", table, not own.linear, not own.linear)
    return own, other, Form(f"{sbox} transition", table ^ VALUES, holds_linear=True)


def _products() -> ByteArray:
    products, doubled = np.zeros((256, 256), int), VALUES.astype(int)
    for bit in range(8):
        products ^= np.outer(VALUES >> bit & 1, doubled)
        doubled = doubled << 1 ^ AES_POLYNOMIAL * (doubled >> 7)
    return products.astype(np.uint8)


PRODUCTS = _products()
"""[a, b] = a · b in AES's field."""
