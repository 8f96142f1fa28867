"""A first guess at two shares without their mask, from how the secret's bits change the traces' covariance.

If bit b of the two shares leaks along a_b and b_b, then E[σ_b(s) z zᵀ] = −(a_b b_bᵀ + b_b a_bᵀ).
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from evelab.core.arrays import ByteArray, FloatArray, spans
from evelab.core.bits import SIGNS
from evelab.core.parallel import thread_map
from evelab.models.blind.hidden_pair import HiddenPair
from evelab.models.templates.filters import FilterBank
from evelab.models.templates.validation import Validation

FALSE_START = 1e-4


class FilterPair(NamedTuple):
    filters: FloatArray
    """(samples, 2), whose outputs' product may depend on the secret."""
    tried: float
    """Among how many it was the best; infinity if it was fitted."""
    by_bit: bool


class BitCovariances:
    def __init__(self, traces: FloatArray, secret: ByteArray, bank: FilterBank) -> None:
        self._traces = traces
        self._secret = secret
        self._bank = bank
        signs = (SIGNS - SIGNS[secret].mean(axis=0)).astype(np.float32) / len(traces)

        def of_nibble(first_bit: int) -> FloatArray:
            """Sixteen Gram matrices, one for each value of a nibble, give the matrices of its four bits."""
            matrices = np.zeros((4, *bank.covariance.shape), np.float32)
            for value in range(16):
                rows = traces[secret >> first_bit & 15 == value]
                matrices += signs[value << first_bit, first_bit : first_bit + 4, None, None] * (rows.T @ rows)
            return matrices

        self._matrices = np.concatenate(thread_map(of_nibble, (0, 4)))

    def starts(self, known: FloatArray, validation: Validation) -> Iterator[HiddenPair]:
        """Significant starting points, apart from the orthonormal filters `known`, cheapest search first."""
        covariance = self._bank.covariance
        overlaps = known.T @ covariance @ self._bank.filters
        filters = self._bank.filters - known @ overlaps
        variances = 1 - np.square(overlaps).sum(axis=0)
        new = variances > 1e-3  # the rest is rounding
        filters = (filters[:, new] / np.sqrt(variances[new])).astype(np.float32)
        if not filters.size:
            return
        weight = self._matrices.sum(axis=0, keepdims=True)
        searches = (
            partial(self._scan, filters, weight),
            partial(self._dense, known, weight[0]),
            partial(self._scan, filters, self._matrices),
        )
        for search in searches:
            pairs = search()
            stacked = np.hstack([pair.filters for pair in pairs])
            on_training = _bit_scores(self._traces, self._secret, stacked)
            held_out = _bit_scores(validation.traces, validation.secret, stacked)
            chances = list(map(_chance, pairs, on_training, held_out))
            if min(chances) < FALSE_START:
                yield self._start(pairs[int(np.argmin(chances))])

    def _scan(self, filters: FloatArray, matrices: FloatArray) -> list[FilterPair]:
        """The best pair of filters in each block of rows."""
        covariance = self._bank.covariance.astype(np.float32)
        overlap, *of_bits = thread_map(lambda matrix: matrix @ filters, [covariance, *matrices])

        def squares(rows: slice, through: FloatArray) -> FloatArray:
            return np.asarray(np.square(filters[:, rows].T @ through[:, rows.start :]))

        def best_pair(rows: slice) -> tuple[float, int, int]:
            scores = sum(squares(rows, through) for through in of_bits) / (1 + squares(rows, overlap))
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            return float(scores[row, column]), rows.start + int(row), rows.start + int(column)

        best = sorted(thread_map(best_pair, spans(filters.shape[1], 128)), reverse=True)[:6]
        return [
            FilterPair(filters[:, pair].astype(float), filters.shape[1] ** 2 / 2, len(matrices) > 1)
            for _, *pair in best
        ]

    def _dense(self, known: FloatArray, weight: FloatArray) -> list[FilterPair]:
        """For leakage that is spread out: the extreme eigenvectors are a + b and a − b."""
        whitener = self._bank.regularised_whitener()
        whitener = whitener - known @ (known.T @ self._bank.covariance @ whitener)
        pairs = []
        for count in {min(count, whitener.shape[1]) for count in (32, 128, whitener.shape[1])}:
            axes = (
                whitener[:, -count:]
                @ np.linalg.eigh(whitener[:, -count:].T @ weight @ whitener[:, -count:])[1][:, [0, -1]]
            )
            pairs.append(FilterPair(axes @ np.array([[1, 1], [1, -1]]), np.inf, False))
        return pairs

    def _start(self, pair: FilterPair) -> HiddenPair:
        basis = self._bank.orthonormal(pair.filters)
        matrices = basis.T @ self._matrices @ basis
        weights = np.ones(8)
        if pair.by_bit:
            weights = np.linalg.svd(matrices.reshape(8, -1), full_matrices=False)[0][:, 0] * 8**0.5
        combined = np.tensordot(weights, matrices, 1) / 8
        values, axes = np.linalg.eigh(combined)
        # The floor breaks the symmetry of two shares that leak at the same time.
        floor = 0.05 * np.abs(values).max()
        total = axes[:, 0] * (max(-values[0], floor) / 2) ** 0.5
        difference = axes[:, -1] * (max(values[-1], floor) / 2) ** 0.5
        root = np.sqrt(np.abs(weights))
        patterns = np.concatenate(
            [np.outer(root, total + difference), np.outer(root * np.sign(weights), total - difference)]
        )
        patterns /= max(1, np.linalg.norm(patterns, 2) / 0.95)
        return HiddenPair(basis, patterns, np.eye(len(values)) - patterns.T @ patterns)


def _chance(pair: FilterPair, training: FloatArray, held_out: FloatArray) -> float:
    """From its bits' scores: the corrected p-value on the training traces, times the p-value on validation."""
    direction = training if pair.by_bit else np.full(8, np.sign(training.sum()) or 1)
    direction = direction / (np.linalg.norm(direction) or 1)
    on_training = special.chdtrc(8 if pair.by_bit else 1, (training @ direction) ** 2)
    corrected = 1 if np.isinf(pair.tried) else min(on_training * pair.tried, 1)
    return float(corrected * special.ndtr(-held_out @ direction))


def _bit_scores(traces: FloatArray, secret: ByteArray, filters: FloatArray) -> FloatArray:
    """(pairs, bits): z-scores of the correlation with the product of each two neighbouring filters' outputs."""
    outputs = (traces @ filters.astype(np.float32)).T.astype(float)
    products = outputs[::2] * outputs[1::2]
    products -= products.mean(axis=1, keepdims=True)
    return np.asarray(products @ SIGNS[secret] / np.maximum(np.linalg.norm(products, axis=1, keepdims=True), 1e-30))
