"""What public data adds to a leak, and how that is taken out before anything is put down to the key."""

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.bits import BIT_PAIRS, HAMMING_WEIGHT, SIGNS, VALUES, WEIGHT_CLASSES
from evelab.core.whitening import whitener

HEX_WEIGHTS = HAMMING_WEIGHT[np.frombuffer(b"0123456789abcdef", np.uint8)]
"""Of each digit's character, for a text that is sent as hex."""


class Nuisances:
    """An orthonormal basis for a constant and some (regressors, traces), whose entries are of about unit size."""

    def __init__(self, *regressors: Array) -> None:
        self.basis = span(np.vstack([np.ones(regressors[0].shape[1]), *regressors], dtype=np.float32))

    def __len__(self) -> int:
        return len(self.basis)

    def removed_from(self, rows: Array) -> FloatArray:
        return without(self.basis, rows)


def span(rows: FloatArray) -> FloatArray:
    """Orthonormal rows with the span of rows of about unit entries."""
    gram = (rows @ rows.T).astype(float)
    return np.asarray(whitener(gram, 1e-4 * rows.shape[1]).T.astype(np.float32) @ rows, np.float32)


def without(basis: FloatArray, rows: Array) -> FloatArray:
    """Rows less their part along the orthonormal rows of the basis."""
    values = rows.astype(np.float32)
    values -= values @ basis.T @ basis
    return values


def on_classes(shapes: FloatArray, counts: Array) -> FloatArray:
    """(classes, directions): a basis for a constant and the (classes, shapes), orthonormal over so many traces."""
    design = np.column_stack([np.ones(len(counts)), shapes])
    return np.asarray(design @ whitener(design.T @ (design * counts[:, None]), 1e-6 * counts.sum()), np.float32)


def _further_shapes() -> FloatArray:
    nibble_classes = [nibble[:, None] == np.arange(16) for nibble in (VALUES & 15, VALUES >> 4)]
    shapes = np.hstack([WEIGHT_CLASSES, *nibble_classes]).T
    return np.asarray(16 * span(Nuisances(SIGNS.T, BIT_PAIRS.T).removed_from(shapes)).T, float)


TEXT_SHAPES = (SIGNS, BIT_PAIRS, _further_shapes())
"""The ordinary ways in which a byte of a text leaks, as orthogonal (256, shapes) groups.

They are its bits; their pairs, as on neighbouring wires; and any further function of its weight, such as a parity
bit, or of one nibble, such as a hex digit. They span a fifth of all functions of a byte.
"""
ORDINARY = np.hstack(TEXT_SHAPES)
