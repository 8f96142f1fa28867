"""What a device handles that anyone may know, and how clearly some features follow it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, centred, spans
from evelab.core.bits import HAMMING_WEIGHT, SIGNS, VALUES, WEIGHT_CLASSES
from evelab.core.whitening import whitener
from evelab.evidence.nuisances import HEX_WEIGHTS
from evelab.evidence.tails import chi_square_as_z
from evelab.statistics.kernels.class_sums import add_class_sums

WORD_BYTES = 4
MOST_SUMS = 1 << 22
_LINEAR = [HAMMING_WEIGHT[:, None], SIGNS]
_OF_A_BYTE = [
    *_LINEAR,
    np.square(HAMMING_WEIGHT[:, None]),
    HAMMING_WEIGHT[:, None] & 1,
    HAMMING_WEIGHT[VALUES ^ VALUES >> 1, None],  # the edges on a serial line
    np.column_stack([VALUES == 0]),
    np.column_stack([HEX_WEIGHTS[VALUES & 15], HEX_WEIGHTS[VALUES >> 4]]),
    WEIGHT_CLASSES,
]
"""The ordinary shapes, the commonest first. Each is tested alone, lest a faint one be lost among the rest.

Pairs of bits and functions of a nibble are not among them: under one key, gates and 4-bit S-boxes look so.
"""
_OF_A_WORD = [VALUES[:, None]]


@dataclass(frozen=True, eq=False)
class PublicValue:
    labels: ByteArray
    """(rows,)"""
    shapes: Sequence[Array]
    """Groups of (256, shapes) in which it may leak."""

    def of_rows(self, rows: IndexArray) -> "PublicValue":
        return PublicValue(self.labels[rows], self.shapes)

    @cached_property
    def bases(self) -> list[FloatArray]:
        """For each group, what it adds to those before it, orthonormal over the rows."""
        counts = np.bincount(self.labels, minlength=len(VALUES))[:, None]
        known = np.full((len(VALUES), 1), len(self.labels) ** -0.5)
        bases = []
        for shapes in self.shapes:
            rest = shapes - known @ (known.T @ (shapes * counts))
            bases.append(rest @ whitener(rest.T @ (rest * counts), 1e-6 * len(self.labels)))
            known = np.hstack([known, bases[-1]])
        return [basis.astype(np.float32) for basis in bases if basis.size]


def of_bytes(table: ByteArray) -> list[PublicValue]:
    """The columns of (rows, bytes), and the weights of its words."""
    return [*(PublicValue(byte, _OF_A_BYTE) for byte in np.ascontiguousarray(table.T)), *_words(table)]


def of_distances(first: ByteArray, second: ByteArray) -> list[PublicValue]:
    """Where each column of one (rows, bytes) replaces that of the other, in a register or on a bus."""
    width = min(first.shape[1], second.shape[1])
    changes = first[:, :width] ^ second[:, :width]
    return [*(PublicValue(byte, _LINEAR) for byte in np.ascontiguousarray(changes.T)), *_words(changes)]


def of_texts(texts: Sequence[ByteArray]) -> list[PublicValue]:
    """Of one block's (rows, bytes) input and, if it is known, output."""
    both = np.hstack(texts)
    values = [value for text in texts for value in of_bytes(text)]
    for bus_bytes in (1, WORD_BYTES):
        values += of_distances(both[:, bus_bytes:], both)
    return values + (of_distances(*texts) if len(texts) == 2 else [])


def of_previous_texts(texts: Sequence[ByteArray]) -> list[PublicValue]:
    """Those of the row before, and what changes where the texts replace them."""
    values = []
    for earlier in (np.roll(text, 1, axis=0) for text in texts):
        values += [value for text in (np.zeros_like(earlier), *texts) for value in of_distances(text, earlier)]
    return values


def _words(table: ByteArray) -> Iterator[PublicValue]:
    for size in (WORD_BYTES, 4 * WORD_BYTES):
        for word in spans(table.shape[1], size):
            if word.stop - word.start > size // WORD_BYTES:
                yield PublicValue(np.bitwise_count(table[:, word]).sum(axis=1, dtype=np.uint8), _OF_A_WORD)


def shape_scores(values: Sequence[PublicValue], features: Array) -> FloatArray:
    """(groups, features): how clearly (rows, features) follow each of the values' `bases`, as a z-score."""
    labels = np.array([value.labels for value in values]).T
    sizes = np.array([basis.shape[1] for value in values for basis in value.bases], np.intp)
    scores = np.zeros((len(sizes), features.shape[1]), np.float32)
    for columns in spans(features.shape[1], MOST_SUMS // len(VALUES) // len(values)) if len(sizes) else ():
        block = features[:, columns]
        sums = np.zeros((len(values), len(VALUES), block.shape[1]), float if block.dtype.kind == "f" else np.int32)
        add_class_sums(block, labels, sums)
        parts = [
            basis.T @ by_class
            for value, by_class in zip(values, sums.astype(np.float32), strict=True)
            for basis in value.bases
        ]
        energies = np.add.reduceat(np.square(np.vstack(parts)), np.cumsum(sizes) - sizes)
        variances = np.square(centred(block.T)).mean(axis=1)
        scores[:, columns] = chi_square_as_z(energies * (variances > 0) / np.maximum(variances, 1e-30), sizes[:, None])
    return scores
