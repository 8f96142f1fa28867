"""One source of evidence about a secret: the secret itself, or one pair of its shares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from evelab.core.arrays import FloatArray, spans
from evelab.core.bits import VALUES, XOR
from evelab.core.parallel import thread_map
from evelab.models.templates.pair_kernel import arrange, log_xor_sums, xor_sums

BLOCK_TRACES = 512


@dataclass(frozen=True)
class Component:
    """A projection in which the noise is white, and the mean that each share's value adds there.

    With u = trace @ projection, the likelihood of the secret s is

        exp(-½ |u - S[s]|²)                    for one table S, and
        Σ_r exp(-½ |u - R[r] - X[r ^ s]|²)     for two tables R and X.
    """

    projection: FloatArray
    """(samples, dimensions)"""
    tables: FloatArray
    """(1 or 2, 256, dimensions)"""

    @property
    def parameters(self) -> int:
        return self.projection.size + self.tables.size

    def sharpened(self, factor: float) -> Self:
        """The same component, believing in `factor` times less noise variance."""
        return replace(self, projection=self.projection * factor**0.5, tables=self.tables * factor**0.5)

    def log_likelihood(self, traces: FloatArray) -> FloatArray:
        """(traces, 256) float32 log-likelihoods, each row less its largest."""
        result = np.empty((len(traces), 256), np.float32)

        def fill(rows: slice) -> None:
            result[rows] = self.block_log_likelihood(traces[rows])

        thread_map(fill, spans(len(traces), BLOCK_TRACES))
        return result

    def block_log_likelihood(self, traces: FloatArray) -> FloatArray:
        """`log_likelihood` on the calling thread, for a block that fits the cache."""
        offset, weights = self.linear_form
        points = np.ones((len(traces), len(offset) + 1))
        points[:, :-1] = traces @ self.projection.astype(traces.dtype, copy=False) - offset
        scores: FloatArray = points @ weights[0] if len(weights) == 1 else self._sum_over_mask(points)
        scores -= scores.max(axis=1, keepdims=True)
        return scores

    @cached_property
    def linear_form(self) -> tuple[FloatArray, FloatArray]:
        """The tables' common offset, and weights with which [u, 1] gives u·T[v] − ½|T[v]|²."""
        means = self.tables.mean(axis=1, keepdims=True, dtype=np.float64)
        tables = (self.tables - means).transpose(0, 2, 1)
        energy = -0.5 * np.square(tables).sum(axis=1, keepdims=True)
        return means.sum(axis=(0, 1)), np.concatenate([tables, energy], axis=1)

    @cached_property
    def _log_coupling(self) -> FloatArray:
        """[s, r] = −R[r]·X[r ^ s]"""
        first, second = self.linear_form[1][:, :-1]
        return np.asarray(-(first.T @ second)[VALUES, XOR])

    @cached_property
    def _couplings(self) -> list[FloatArray]:
        flat = arrange(self._log_coupling)[None]
        return [_bounded_exp(flat.astype(precision))[0] for precision in (np.float32, np.float64)]

    def _sum_over_mask(self, points: FloatArray) -> FloatArray:
        """Try float32, then float64, then logarithms, each on the traces that the last could not hold."""
        weights = self.linear_form[1]
        scores = np.empty((len(points), 256), np.float32)
        pending = np.arange(len(points))
        for coupling in self._couplings:
            precision = coupling.dtype
            first, second = _bounded_exp(points[pending].astype(precision) @ weights.astype(precision))
            sums = xor_sums(first, second, coupling)
            # Each of the 256 terms is too large by at most exp(_reach), where a factor met its floor.
            exact = sums.min(axis=1) > 256e5 * np.exp(_reach(precision))
            sums /= sums.max(axis=1, keepdims=True)
            scores[pending] = np.log(np.maximum(sums, np.finfo(precision).tiny, out=sums), out=sums)
            pending = pending[~exact]
            if not len(pending):
                return scores
        first, second = points[pending] @ weights
        logs = log_xor_sums(first, second, self._log_coupling)
        scores[pending] = logs - logs.max(axis=1, keepdims=True)
        return scores


def _reach(precision: np.dtype[Any]) -> float:
    """Factors within exp(±reach) keep a sum of 256 products of three normal and finite."""
    return (float(np.log(np.finfo(precision).max)) - 6) / 3


def _bounded_exp(logs: FloatArray) -> FloatArray:
    """exp, in place, with each row scaled to peak at exp(reach) and floored at exp(−reach)."""
    reach = _reach(logs.dtype)
    logs -= logs.max(axis=-1, keepdims=True) - reach
    np.maximum(logs, -reach, out=logs)
    return np.asarray(np.exp(logs, out=logs))


def normalised(log_likelihood: FloatArray) -> FloatArray:
    """Log-probabilities from log-likelihoods, under a uniform prior."""
    shifted = log_likelihood - log_likelihood.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(np.maximum(shifted, -80)).sum(axis=1, keepdims=True))
    return np.asarray(shifted)
