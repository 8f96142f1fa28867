"""The shares that a masked implementation holds in place of a variable."""

from collections.abc import Sequence

import numpy as np

from evelab.algorithms.aes.cipher import times_two
from evelab.algorithms.domain import BYTE
from evelab.algorithms.variable import Variable, bit_field, xor
from evelab.core.arrays import Array, ByteArray, evenly_spaced
from evelab.core.bits import BITS, VALUES


def _products() -> ByteArray:
    products = np.zeros((BYTE.size, BYTE.size), np.uint8)
    doubled = VALUES
    for bit in BITS.T:
        products ^= np.outer(bit, doubled)
        doubled = times_two(doubled)
    return products


PRODUCTS = _products()
"""[a, b] = a · b in AES's field, in which affine masks multiply."""


def masked(value: Variable, masks: Sequence[Variable], multiplier: Variable | None = None) -> Variable:
    """multiplier · value ^ masks. A narrow value takes the low bits of each mask."""
    if multiplier is not None:
        value = Variable(_product, (multiplier, value))
    if value.domain != BYTE:
        masks = [bit_field(mask, 0, value.domain.bits) for mask in masks]
    return xor(value, *masks)


def in_slot(index: Variable, by_byte: Sequence[Variable]) -> Variable:
    """What one turn of a shuffled loop holds: the variable of the byte with that index."""
    return Variable(_chosen, (index, *by_byte), is_kept=True)


def _product(first: ByteArray, second: ByteArray) -> Array:
    return PRODUCTS[first, second]


def _chosen(index: ByteArray, *choices: ByteArray) -> Array:
    return np.asarray(np.take_along_axis(np.array(choices), index[None], axis=0)[0])


def distinct_masks(masks: ByteArray) -> list[int]:
    """The columns of (traces, columns) recorded masks that vary, without copies."""
    if not masks.shape[1]:
        return []
    examples = masks[evenly_spaced(len(masks), BYTE.size)].T
    firsts = np.sort(np.unique(examples, axis=0, return_index=True)[1]).tolist()
    return [column for column in firsts if np.ptp(masks[:, column])]
