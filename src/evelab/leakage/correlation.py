"""Pearson's correlation of traces with the Hamming weight of 256 guessed values, from class sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evelab.aes import HAMMING_WEIGHT, SHIFT_ROWS, SIGNS
from evelab.arrays import Array, ByteArray, FloatArray, LazyRows
from evelab.leakage.deviations import scaled_deviations
from evelab.leakage.moments import ClassSums
from evelab.targets import Target

NO_CLASS = 256
_FEATURES = np.column_stack([np.ones(256), SIGNS])


class ClassLabels(LazyRows):
    """For each byte its public value. With an overlay, 8 more: that value where a bit of the overlay is set."""

    def __init__(self, blocks: ByteArray, target: Target, key_bytes: list[int]) -> None:
        self._blocks, self._bytes, self._overlaid = blocks, key_bytes, target.overwritten
        super().__init__(
            (len(blocks), len(key_bytes) * (9 if self._overlaid else 1)), np.uint16 if self._overlaid else np.uint8
        )

    def read(self, rows: slice, columns: slice) -> Array:
        public = self._blocks[rows][:, self._bytes]
        if not self._overlaid:
            return public[:, columns]
        chosen = (_FEATURES > 0)[self._blocks[rows][:, SHIFT_ROWS[self._bytes]]]
        return np.where(chosen, public[:, :, None], np.uint16(NO_CLASS)).reshape(len(public), -1)[:, columns]


@dataclass(frozen=True)
class Correlations:
    plain: FloatArray
    """(guesses, samples)"""
    partial: FloatArray
    """The same with the public bits regressed out of both sides."""
    public_share: FloatArray
    """(samples,): the part of the variance that the public bits explain."""


class ByteModel:
    """The guesses at one key byte, over one set of traces.

    The weight of table[c, g] ^ o is 4 − ½ Σ_b σ_b(table[c, g]) σ_b(o), with σ the bits as signs. So every
    guess, and every public bit, is a linear form in the sums of σ_b(o)·trace over the classes of c.
    """

    def __init__(self, blocks: ByteArray, target: Target, byte: int) -> None:
        public = blocks[:, byte].astype(np.intp)
        if target.overwritten:
            joint = np.bincount(public * 256 + blocks[:, SHIFT_ROWS[byte]], minlength=65536).reshape(256, 256)
            self._gram = (joint @ (_FEATURES[:, :, None] * _FEATURES[:, None]).reshape(256, 81)).reshape(256, 9, 9)
            self._guesses = np.concatenate([np.zeros((256, 1, 256)), -SIGNS[target.table].transpose(1, 2, 0)], axis=1)
            bits = np.zeros((24, 9, 256))
            bits[:8, 0] = bits[8 + np.arange(8), 1 + np.arange(8)] = SIGNS.T
            bits[16 + np.arange(8), 1 + np.arange(8)] = 1
        else:
            self._gram = np.bincount(public, minlength=256).astype(float)[:, None, None]
            self._guesses, bits = HAMMING_WEIGHT[target.table.T[:, None]].astype(float), SIGNS.T[:, None]
        self.traces = len(blocks)
        self._guesses, bits = self._centred(self._guesses), self._centred(bits)
        energies, directions = np.linalg.eigh(_flat(bits) @ self._weighted(bits).T)
        kept = energies > 1e-9 * self.traces
        self._public = (directions[:, kept] / np.sqrt(energies[kept])).T @ _flat(bits)

    @property
    def public_freedom(self) -> int:
        return len(self._public)

    def _centred(self, forms: FloatArray) -> FloatArray:
        centred = forms.copy()
        centred[:, 0] -= (_flat(forms) @ self._gram[:, 0].T.ravel())[:, None] / self.traces
        return centred

    def _weighted(self, forms: FloatArray) -> FloatArray:
        """Flat forms whose product with another flat form is their inner product over the traces."""
        return _flat((self._gram @ forms.transpose(2, 1, 0)).transpose(2, 1, 0))

    @cached_property
    def _forms(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Unit guesses above the public bits; the guesses' parts in those bits; what restores unit length."""
        weighted, guesses = self._weighted(self._guesses), _flat(self._guesses)
        scale = _inverse_root(np.vecdot(weighted, guesses), 1e-9 * self.traces)[:, None]
        shared = (weighted * scale) @ self._public.T
        forms = np.concatenate([guesses * scale, self._public]).reshape(-1, *self._guesses.shape[1:])
        if forms.shape[1] > 1:  # the sum of σ·trace is twice the sum where the bit is set, less the whole
            forms = np.concatenate([forms[:, :1] - forms[:, 1:].sum(axis=1, keepdims=True), 2 * forms[:, 1:]], axis=1)
        rest = _inverse_root(1 - np.square(shared).sum(axis=1), 1e-4)[:, None]
        return _flat(forms).astype(np.float32), shared.astype(np.float32), rest.astype(np.float32)

    def correlate(
        self, sums: ClassSums, index: int, mean: FloatArray, scale: FloatArray, columns: slice
    ) -> Correlations:
        """
        Args:
            index: this byte's place among those that were summed.
            mean, scale: of every sample; see `sample_scale`.
        """
        forms, shared, rest = self._forms
        variables = forms.shape[1] // 256
        deviations = np.empty((variables, 256, columns.stop - columns.start), np.float32)
        for variable, out in enumerate(deviations, index * variables):
            scaled_deviations(
                sums.sums[variable], sums.counts[variable], mean[columns], scale[columns], columns.start, out
            )
        products = forms @ deviations.reshape(forms.shape[1], -1)
        plain, public = products[:256], products[256:]
        share = np.square(public).sum(axis=0)
        partial = plain - shared @ public
        partial *= rest
        partial *= _inverse_root(1 - share, 1e-4)
        return Correlations(plain, partial, share)


def sample_scale(sums: ClassSums) -> FloatArray:
    """One over each sample's norm; 0 for a constant sample, which then correlates with nothing."""
    return _inverse_root(sums.total.central()[2] * sums.total.count, 0)


def _inverse_root(energy: FloatArray, smallest: float) -> FloatArray:
    return np.asarray(np.divide(1, np.sqrt(np.abs(energy)), out=np.zeros_like(energy), where=energy > smallest))


def _flat(forms: FloatArray) -> FloatArray:
    return forms.reshape(len(forms), -1)
