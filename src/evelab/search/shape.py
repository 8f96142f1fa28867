"""Whether a leak has the shape that one guess predicts, where guesses are few or alike.

Under one key, a 4-bit S-box is one of few functions of four public bits, and any leak of those bits resembles some
guess. What tells a leak of the key is that its guess leaves nothing for the other guesses to explain.
"""

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray
from evelab.core.whitening import whitener

SAME = 0.999
"""Predictions that correlate so strongly, with either sign, cannot be told apart."""
MOST_RIVALS = 255


def unit_rows(rows: FloatArray) -> FloatArray:
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.asarray(np.divide(rows, norms, out=np.zeros_like(rows), where=norms > 1e-3))


def shape_chance(own: float, rivals: FloatArray, likeness: FloatArray, gram: FloatArray) -> float:
    """The chance that a public leak of random shape fits one given guess so well: Student's t, with Satterthwaite's
    degrees of freedom, of that guess's correlation over what it leaves to the others.

    Args:
        own, rivals: the correlations of the guess, and of others, with the leak.
        likeness, gram: the correlations of the others with the guess, and with each other.
    """
    distinct = (np.abs(likeness) < SAME) & (np.diag(gram) > 0.5)
    if not distinct.any() or np.abs(rivals[distinct]).max() >= abs(own):
        return 1.0
    likeness, gram = likeness[distinct], gram[np.ix_(distinct, distinct)]
    rest = np.sqrt(1 - np.square(likeness))
    left = (rivals[distinct] - likeness * own) / rest
    freedom = len(left) ** 2 / np.square((gram - np.outer(likeness, likeness)) / np.outer(rest, rest)).sum()
    return float(2 * special.stdtr(freedom, -abs(own) / max(float(np.sqrt(np.mean(np.square(left)))), 1e-12)))


def without(basis: FloatArray, rows: Array) -> FloatArray:
    """Rows less their part along the orthonormal rows of the basis."""
    values = rows.astype(np.float32)
    return np.asarray(values - values @ basis.T @ basis)


def span(rows: FloatArray) -> FloatArray:
    """Orthonormal rows with the span of rows of about unit entries."""
    return np.asarray(whitener((rows @ rows.T).astype(float), 1e-3 * rows.shape[1]).T @ rows, np.float32)


def bits_chance(own: FloatArray, rivals: FloatArray, observed: FloatArray) -> float:
    """The same for the value's bits with any weights: Fisher's F of its (bits, traces) against the rivals'."""
    inside = span(own)
    outside = span(without(inside, rivals))
    if not len(inside) or not len(outside):
        return 1.0
    explained, left = (float(np.mean(np.square(basis @ observed))) for basis in (inside, outside))
    return float(special.fdtrc(len(inside), len(outside), explained / max(left, 1e-12)))
