"""Parities of message bits that follow from parities of ciphertext bits."""

from dataclasses import dataclass

import numpy as np

from evelab.cipher.audit.attacks import Examples
from evelab.cipher.audit.proof import row_reduce
from evelab.cipher.game.ciphers import as_signs
from evelab.core.arrays import Array, ByteArray, FloatArray

ELIMINATIONS = 12
MOST_PAIRED_BITS = 64


@dataclass(frozen=True)
class Parities:
    thresholds: FloatArray
    """Above which a ciphertext value counts as a 1."""
    of_message: ByteArray
    """(relations, bits), the best first."""
    of_ciphertext: ByteArray
    """(relations, values + 1), with a constant last."""

    def predicted(self, ciphertext: Array) -> Array:
        return _xor(_binary(ciphertext, self.thresholds), self.of_ciphertext)

    def right(self, examples: Examples) -> Array:
        """(examples, relations)"""
        return np.asarray(self.predicted(examples.ciphertext) == _xor(examples.message, self.of_message))

    def __call__(self, ciphertext: Array) -> FloatArray:
        """The message bits that a relation gives alone; 0 for the others."""
        scores, predicted = (
            np.zeros((len(ciphertext), self.of_message.shape[1])),
            as_signs(self.predicted(ciphertext)),
        )
        for relation in np.flatnonzero(self.of_message.sum(axis=1) == 1)[::-1]:
            scores[:, self.of_message[relation].argmax()] = predicted[:, relation]
        return scores


def _binary(ciphertext: Array, thresholds: FloatArray) -> ByteArray:
    return np.column_stack([ciphertext > thresholds, np.ones(len(ciphertext), bool)]).astype(np.uint8)


def _xor(bits: ByteArray, selections: ByteArray) -> Array:
    return np.asarray((bits.astype(np.float32) @ selections.T.astype(np.float32)).astype(np.int32) & 1)


def find_parities(examples: Examples) -> Parities:
    """Exact relations of any length by elimination over GF(2), and the best noisy one between pairs of bits."""
    thresholds = (examples.ciphertext.min(axis=0) + examples.ciphertext.max(axis=0)) / 2
    bits = examples.message.shape[1]
    table = np.hstack([examples.message, _binary(examples.ciphertext, thresholds)])
    candidates = [_best_pair(table[:4000], bits)]
    # A few small samples, so that one of them is free of the errors of a nearly exact relation.
    size = table.shape[1] + 12
    for start in range(0, ELIMINATIONS * size, size):
        reduced = row_reduce(np.hstack([table[start : start + size].T, np.eye(table.shape[1], dtype=np.uint8)]))
        relations = reduced[~reduced[:, :size].any(axis=1), size:]
        candidates += list(relations[relations[:, :bits].any(axis=1)])
    unique = np.unique(candidates, axis=0)
    found = Parities(thresholds, unique[:, :bits], unique[:, bits:])
    accuracy = found.right(examples).mean(axis=0)
    order = np.argsort(-accuracy, kind="stable")[: max(np.count_nonzero(accuracy > 0.6), 1)]
    return Parities(thresholds, unique[order, :bits], unique[order, bits:])


def _best_pair(table: ByteArray, bits: int) -> ByteArray:
    def pairs(columns: Array, width: int) -> ByteArray:
        """Selections of one or two of the columns."""
        unit = np.eye(width, dtype=np.uint8)[columns]
        first, second = np.triu_indices(len(columns), 0 if len(columns) <= MOST_PAIRED_BITS else len(columns))
        return np.concatenate([unit, (unit[first] ^ unit[second])[first != second]])

    left, right = (pairs(columns, table.shape[1]) for columns in (np.arange(bits), np.arange(bits, table.shape[1] - 1)))
    agreement = as_signs(_xor(table, left)).T @ as_signs(_xor(table, right))
    row, column = np.unravel_index(np.abs(agreement).argmax(), agreement.shape)
    relation = left[row] ^ right[column]
    relation[-1] = agreement[row, column] < 0
    return np.asarray(relation)
