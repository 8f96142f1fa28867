"""Pearson's correlation of traces with the Hamming weight of 256 guessed values, from class sums."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evelab.algorithms.aes.targets import ByteTarget
from evelab.attacks.cpa.by_products import SMALLEST_REST, Correlations, inverse_root
from evelab.core.arrays import Array, ByteArray, FloatArray, LazyRows, spans
from evelab.core.bits import HADAMARD, HAMMING_WEIGHT, SIGNS, XOR
from evelab.core.simd import aligned_zeros, kernel, load, maximum, store, zeros
from evelab.core.whitening import whitener
from evelab.statistics.kernels import walsh
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.kernels.walsh import LANES
from evelab.statistics.moments import ClassSums

NO_CLASS = 256
MOST_COLUMNS = 720
"""So many columns of 256 rows stay in the cache, and are enough that threads seldom wait for the GIL."""
_FEATURES = np.column_stack([np.ones(256), SIGNS])


class ClassLabels(LazyRows):
    """For each byte its public value. With an overlay, 8 more: that value where a bit of the overlay is set."""

    def __init__(self, blocks: ByteArray, target: ByteTarget, key_bytes: list[int]) -> None:
        self._blocks = blocks
        self._bytes = key_bytes
        self._overlay = target.overlay
        overlaid = target.overlay is not None
        super().__init__((len(blocks), len(key_bytes) * (9 if overlaid else 1)), np.uint16 if overlaid else np.uint8)

    def read(self, rows: slice, columns: slice) -> Array:
        public = self._blocks[rows][:, self._bytes]
        if self._overlay is None:
            return public[:, columns]
        chosen = (_FEATURES > 0)[self._blocks[rows][:, self._overlay[self._bytes]]]
        return np.where(chosen, public[:, :, None], np.uint16(NO_CLASS)).reshape(len(public), -1)[:, columns]


class _Forms(NamedTuple):
    """Linear forms in the (variables, 256) class sums."""

    public: FloatArray
    guesses: FloatArray
    """All 256; or, if the others are guess 0 with the classes XORed by the guess, the transform of that one."""
    scale: FloatArray
    """What gives each guess unit length."""
    shared: FloatArray
    """The guesses' parts in the public bits."""
    rest: FloatArray
    """What restores a guess's unit length without those."""


class ByteModel:
    """The guesses at one key byte, over one set of traces.

    The weight of table[c, g] ^ o is 4 − ½ Σ_b σ_b(table[c, g]) σ_b(o), with σ the bits as signs. So every
    guess, and every public bit, is a linear form in the sums of σ_b(o)·trace over the classes of c.
    """

    def __init__(self, blocks: ByteArray, target: ByteTarget, byte: int) -> None:
        public = blocks[:, byte].astype(np.intp)
        if target.overlay is not None:
            joint = np.bincount(public * 256 + blocks[:, target.overlay[byte]], minlength=65536).reshape(256, 256)
            self._gram = (joint @ (_FEATURES[:, :, None] * _FEATURES[:, None]).reshape(256, 81)).reshape(256, 9, 9)
            self._guesses = np.concatenate([np.zeros((256, 1, 256)), -SIGNS[target.table].transpose(1, 2, 0)], axis=1)
            bits = np.zeros((24, 9, 256))
            bits[:8, 0] = bits[8 + np.arange(8), 1 + np.arange(8)] = SIGNS.T
            bits[16 + np.arange(8), 1 + np.arange(8)] = 1
        else:
            self._gram = np.bincount(public, minlength=256).astype(float)[:, None, None]
            self._guesses = HAMMING_WEIGHT[target.table.T[:, None]].astype(float)
            bits = SIGNS.T[:, None]
        self.traces = len(blocks)
        self._by_xor = np.array_equal(target.table, target.table[:, 0][XOR])
        self._guesses = self._centred(self._guesses)
        bits = self._centred(bits)
        self._public = whitener(_flat(bits) @ self._weighted(bits).T, 1e-9 * self.traces).T @ _flat(bits)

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
    def _forms(self) -> _Forms:
        weighted = self._weighted(self._guesses)
        energy = np.vecdot(weighted, _flat(self._guesses))
        scale = inverse_root(energy, 1e-9 * self.traces)
        shared = (weighted @ self._public.T) * scale[:, None]
        rest = inverse_root(1 - np.square(shared).sum(axis=1), SMALLEST_REST)
        # Where a guess hardly varies, its correlation is the small difference of large sums.
        balanced = energy.min() > self._guesses[0].var(axis=1).sum() / 8 * self.traces
        by_transform = balanced and self._by_xor
        guesses = _on_class_sums(self._guesses[:1] if by_transform else self._guesses)
        public = _on_class_sums(self._public.reshape(-1, *self._guesses.shape[1:]))
        arrays = (public, guesses @ HADAMARD / 256 if by_transform else guesses, scale, shared, rest)
        return _Forms(*(form.astype(np.float32 if balanced else float, order="C") for form in arrays))

    def correlate(self, sums: ClassSums, index: int, mean: FloatArray, scale: FloatArray) -> Iterator[Correlations]:
        """A few samples at a time, in arrays that the next ones overwrite.

        Args:
            index: this byte's place among those that were summed.
            mean, scale: of every sample; see `sample_scale`.
        """
        forms = self._forms
        variables = self._guesses.shape[1]
        by_transform = len(forms.guesses) == 1
        width = -(-len(mean) // -(-len(mean) // MOST_COLUMNS))
        shape = (3, 256, width + -width % LANES)
        deviations, plain, partial = aligned_zeros(math.prod(shape), np.empty(0, forms.rest.dtype)).reshape(shape)
        for columns in spans(len(mean), width):
            plain.fill(0)
            public = np.zeros_like(plain[: len(forms.public)])
            used = columns.stop - columns.start
            deviations[:, used:] = 0
            for variable in range(variables):
                summed = index * variables + variable
                scaled_deviations(
                    sums.sums[summed], sums.counts[summed], mean[columns], scale[columns], columns.start, deviations
                )
                public += forms.public[:, variable] @ deviations
                if by_transform:
                    walsh.transform(deviations)
                    walsh.add_scaled_rows(plain, forms.guesses[0, variable], deviations)
                else:
                    plain += np.matmul(forms.guesses[:, variable], deviations, out=partial)
            if by_transform:
                walsh.transform(plain)
            share = np.square(public).sum(axis=0)
            np.matmul(forms.shared, public, out=partial)
            peaks = _finish(plain, partial, forms.scale, forms.rest, inverse_root(1 - share, SMALLEST_REST))
            yield Correlations(columns.start, plain[:, :used], partial[:, :used], peaks[0], peaks[1])


@kernel
def _finish(
    plain: FloatArray, partial: FloatArray, scale: FloatArray, rest: FloatArray, by_sample: FloatArray
) -> FloatArray:
    """plain *= scale, then partial = (plain − partial) · rest · by_sample; returns each row's peaks."""
    peaks = np.zeros((2, len(plain)))
    lanes = np.empty((2, LANES), plain.dtype)
    for guess in range(len(plain)):
        top_plain = top_partial = zeros(plain, LANES)
        for t in range(0, len(by_sample), LANES):
            at = guess * len(by_sample) + t
            whole = load(plain, at, LANES) * scale[guess]
            left = (whole - load(partial, at, LANES)) * rest[guess] * load(by_sample, t, LANES)
            store(plain, at, whole)
            store(partial, at, left)
            top_plain = maximum(top_plain, maximum(whole, 0.0 - whole))
            top_partial = maximum(top_partial, maximum(left, 0.0 - left))
        store(lanes, 0, top_plain)
        store(lanes, LANES, top_partial)
        for lane in range(LANES):
            for kind in range(2):
                peaks[kind, guess] = max(peaks[kind, guess], lanes[kind, lane])
    return peaks


def sample_scale(sums: ClassSums) -> FloatArray:
    """One over each sample's norm; 0 for a constant sample, which then correlates with nothing."""
    return inverse_root(sums.total.central()[2] * sums.total.count, 0)


def _on_class_sums(forms: FloatArray) -> FloatArray:
    """The sum of σ·trace is twice the sum where the bit is set, less the whole."""
    return np.concatenate([forms[:, :1] - forms[:, 1:].sum(axis=1, keepdims=True), 2 * forms[:, 1:]], axis=1)


def _flat(forms: FloatArray) -> FloatArray:
    return forms.reshape(len(forms), -1)
