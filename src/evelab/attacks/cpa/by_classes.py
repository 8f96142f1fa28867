"""Pearson's correlation of traces with the Hamming weight of 256 guessed values, from class sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.aes.targets import ByteTarget
from evelab.attacks.cpa.by_products import SMALLEST_REST, inverse_root
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, LazyRows, spans
from evelab.core.bits import HADAMARD, HAMMING_WEIGHT, SIGNS, XOR
from evelab.core.simd import aligned_array
from evelab.core.whitening import whitener
from evelab.statistics.kernels.correlating import BLOCK_ROWS, LANES, STRIP, Forms, Highest, correlate_strips
from evelab.statistics.moments import ClassSums

NO_CLASS = 256
MOST_COLUMNS = 4096
"""Of the curves that are held at once."""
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


@dataclass(frozen=True)
class PeakCorrelations:
    """Like `Correlations`, but whole only where curves are wanted."""

    first_sample: int
    plain: FloatArray
    plain_peaks: FloatArray
    partial_peaks: FloatArray
    _highest: Highest

    def peak_samples(self, guesses: IndexArray) -> IndexArray:
        return np.asarray(self._highest.columns[0, guesses])

    def best_partial(self) -> tuple[int, FloatArray]:
        sample = int(self._highest.columns[1, self.partial_peaks.argmax()])
        return sample, self._highest.at_best[:, sample % LANES]


class GuessForms:
    """The guesses and the public bits of a target, as (n, variables, 256) linear forms in the sums of one byte.

    The weight of table[c, g] ^ o is 4 − ½ Σ_b σ_b(table[c, g]) σ_b(o), with σ the bits as signs. So every
    guess, and every public bit, is a linear form in the sums of σ_b(o)·trace over the classes of c.
    """

    def __init__(self, target: ByteTarget) -> None:
        self.overlay = target.overlay
        self.by_xor = np.array_equal(target.table, target.table[:, 0][XOR])
        if target.overlay is not None:
            self.guesses = np.concatenate([np.zeros((256, 1, 256)), -SIGNS[target.table].transpose(1, 2, 0)], axis=1)
            self.bits = np.zeros((24, 9, 256))
            self.bits[:8, 0] = self.bits[8 + np.arange(8), 1 + np.arange(8)] = SIGNS.T
            self.bits[16 + np.arange(8), 1 + np.arange(8)] = 1
        else:
            self.guesses = HAMMING_WEIGHT[target.table.T[:, None]].astype(float, order="C")
            self.bits = SIGNS.T[:, None].astype(float)


class ByteModel:
    """The guesses at one key byte, over one set of traces."""

    def __init__(self, blocks: ByteArray, forms: GuessForms, byte: int) -> None:
        public = blocks[:, byte].astype(np.intp)
        if forms.overlay is not None:
            joint = np.bincount(public * 256 + blocks[:, forms.overlay[byte]], minlength=65536).reshape(256, 256)
            self._gram = (joint @ (_FEATURES[:, :, None] * _FEATURES[:, None]).reshape(256, 81)).reshape(256, 9, 9)
        else:
            self._gram = np.bincount(public, minlength=256).astype(float)[:, None, None]
        self.traces = len(blocks)
        bits = self._centred(forms.bits)
        orthonormal = whitener(_flat(bits) @ self._weighted(bits).T, 1e-9 * self.traces).T @ _flat(bits)
        self.public_freedom = len(orthonormal)
        filled = np.vstack([orthonormal, np.zeros((-len(orthonormal) % BLOCK_ROWS, orthonormal.shape[1]))])
        self._forms = self._kernel_forms(forms, filled.reshape(-1, *bits.shape[1:]))

    def _totals(self, forms: FloatArray) -> FloatArray:
        """Over the traces."""
        return np.asarray(_flat(forms) @ self._gram[:, 0].T.ravel())

    def _centred(self, forms: FloatArray) -> FloatArray:
        centred = forms.copy()
        centred[:, 0] -= self._totals(forms)[:, None] / self.traces
        return centred

    def _weighted(self, forms: FloatArray) -> FloatArray:
        """Flat forms whose product with another flat form is their inner product over the traces."""
        return _flat((self._gram @ forms.transpose(2, 1, 0)).transpose(2, 1, 0))

    def _energies(self, forms: FloatArray) -> FloatArray:
        """About their means. The forms are whole, so both sums are exact."""
        if forms.shape[1] == 1:
            squares = np.einsum("gc,gc,c->g", _flat(forms), _flat(forms), self._gram.ravel())
        else:
            squares = np.vecdot(self._weighted(forms), _flat(forms))
        return np.asarray(squares - np.square(self._totals(forms)) / self.traces)

    def _kernel_forms(self, forms: GuessForms, public: FloatArray) -> Forms:
        energy = self._energies(forms.guesses)
        scale = inverse_root(energy, 1e-9 * self.traces)
        shared = (_flat(forms.guesses) @ self._weighted(public).T) * scale[:, None]
        rest = inverse_root(1 - np.square(shared).sum(axis=1), SMALLEST_REST)
        # Where a guess hardly varies, its correlation is the small difference of large sums.
        balanced = energy.min() > forms.guesses[0].var(axis=1).sum() / 8 * self.traces
        if balanced and forms.by_xor:
            guesses = _on_class_sums(self._centred(forms.guesses[:1])) @ HADAMARD / 256
        else:
            guesses = _on_class_sums(self._centred(forms.guesses))
        arrays = (_on_class_sums(public).swapaxes(0, 1), guesses.swapaxes(0, 1), scale, -shared, rest)
        return Forms(*(form.astype(np.float32 if balanced else float, order="C") for form in arrays))

    def correlate(
        self, sums: ClassSums, index: int, mean: FloatArray, scale: FloatArray, *, curves: bool
    ) -> Iterator[PeakCorrelations]:
        """
        Args:
            index: this byte's place among those that were summed.
            mean, scale: of every sample; see `sample_scale`.
        """
        forms = self._forms
        dtype = forms.rest.dtype
        own = slice(index * len(forms.public), (index + 1) * len(forms.public))
        scratch = aligned_array((3, STRIP), forms.rest.dtype)
        for columns in spans(len(mean), MOST_COLUMNS):
            used = columns.stop - columns.start
            centre, unit = (np.append(row[columns], np.zeros(-used % LANES)) for row in (mean, scale))
            plain = np.empty((256 if curves else 0, len(centre)), dtype)
            highest = Highest(
                np.zeros((2, 256), dtype), np.zeros((2, 256), np.intp), np.zeros((256, LANES), dtype), plain
            )
            correlate_strips(
                sums.sums[own], sums.counts[own], columns.start, centre, unit, forms, SMALLEST_REST, scratch, highest
            )
            yield PeakCorrelations(columns.start, plain[:, :used], highest.peaks[0], highest.peaks[1], highest)


def sample_scale(sums: ClassSums) -> FloatArray:
    """One over each sample's norm; 0 for a constant sample, which then correlates with nothing."""
    return inverse_root(sums.total.central()[2] * sums.total.count, 0)


def _on_class_sums(forms: FloatArray) -> FloatArray:
    """The sum of σ·trace is twice the sum where the bit is set, less the whole."""
    return np.concatenate([forms[:, :1] - forms[:, 1:].sum(axis=1, keepdims=True), 2 * forms[:, 1:]], axis=1)


def _flat(forms: FloatArray) -> FloatArray:
    return forms.reshape(len(forms), forms.shape[1] * forms.shape[2])
