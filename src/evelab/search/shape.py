"""Whether a leak has the shape that one guess predicts, where guesses are few or alike.

Under one key, a 4-bit S-box is one of few functions of four public bits, and any leak of those bits resembles some
guess. What tells a leak of the key is that its guess leaves nothing for the other guesses to explain.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from evelab.core.arrays import Array, FloatArray
from evelab.core.whitening import whitener

SAME = 0.999
"""Predictions that correlate so strongly, with either sign, cannot be told apart."""
MOST_RIVALS = 255
SMALLEST_SHAPE = 0.02
"""Of one guess's variance; what all guesses together hold less of is left out."""


def unit_rows(rows: FloatArray) -> FloatArray:
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return np.asarray(np.divide(rows, norms, out=np.zeros_like(rows), where=norms > 1e-3))


@dataclass(frozen=True)
class Fit:
    """The chances that a public leak of random shape fits one given guess so well. Both are Student's t of that
    guess's correlation over what it leaves to the others."""

    any_shape: float = 1.0
    """If all shapes that the guesses span are equally likely."""
    like_a_guess: float = 1.0
    """If shapes are as likely as they are common among the guesses, with Satterthwaite's degrees of freedom."""

    @property
    def chance(self) -> float:
        """A simple leak, such as a product of two bits, is an unlikely shape and yet fits every guess alike.

        The second chance catches that. It has about half the degrees of freedom, and so is squared.
        """
        return max(self.any_shape, self.like_a_guess**2)


def fit_of(own: float, rivals: FloatArray, likeness: FloatArray, gram: FloatArray) -> Fit:
    """
    Args:
        own, rivals: the correlations of the guess, and of others, with the leak.
        likeness, gram: the correlations of the others with the guess, and with each other.
    """
    distinct = (np.abs(likeness) < SAME) & (np.diag(gram) > 0.5)
    if not distinct.any() or np.abs(rivals[distinct]).max() >= abs(own):
        return Fit()
    likeness, rest = likeness[distinct], np.sqrt(1 - np.square(likeness[distinct]))
    left = (rivals[distinct] - likeness * own) / rest
    gram = (gram[np.ix_(distinct, distinct)] - np.outer(likeness, likeness)) / np.outer(rest, rest)
    apart = whitener(gram.astype(float), SMALLEST_SHAPE).T @ left

    def chance(others: FloatArray, freedom: float) -> float:
        return float(2 * special.stdtr(freedom, -abs(own) / max(float(np.sqrt(np.mean(np.square(others)))), 1e-12)))

    return Fit(chance(apart, len(apart)), chance(left, len(left) ** 2 / np.square(gram).sum()))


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
