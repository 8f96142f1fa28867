"""Hiding a leak of the public byte from a model that is profiled under one key.

Under one key the secret is a function of the public byte, so a model could "predict" it from that byte's
own leak, and would then name the profiling key on any device.
"""

import numpy as np
from scipy import ndimage, special

from evelab.aes import SIGNS
from evelab.arrays import Array, ByteArray, FloatArray, IndexArray, LazyRows, Rows
from evelab.leakage.moments import ClassSums
from evelab.leakage.streaming import Pass, column_blocks

TRACES_FOR_CLASS_MEANS = 2560


class _Swapped(LazyRows):
    """Each trace with its public byte's leak exchanged for that of a random other trace."""

    def __init__(self, source: Rows, samples: IndexArray, leak: FloatArray, public: ByteArray, seed: int) -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32))
        self._source, self._samples, self._leak = source, samples, leak.astype(self.dtype)
        self._public, self._decoy = public, np.random.default_rng(seed).permutation(public)

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.array(self._source[rows, columns], self.dtype)
        inside = (self._samples >= columns.start) & (self._samples < columns.stop)
        leak = self._leak[:, inside]
        block[:, self._samples[inside] - columns.start] += leak[self._decoy[rows]] - leak[self._public[rows]]
        return block


def hide_public(traces: Rows, public: ByteArray, secret: ByteArray, seed: int = 0) -> Rows:
    """The traces, unchanged where the public byte's bits explain nothing beyond what the secret's bits do."""
    count = len(traces)
    bits = np.hstack([SIGNS[secret], SIGNS[public]])
    means = bits.mean(axis=0)
    gram = bits.T @ bits - count * np.outer(means, means)
    freedom = np.linalg.matrix_rank(gram) - np.linalg.matrix_rank(gram[:8, :8])
    if count < 24 or not freedom:
        return traces
    joint = np.bincount(public * np.intp(256) + secret, minlength=65536).reshape(256, 256)
    samples, leaks = [], []
    for columns in column_blocks(traces.shape[1], 4 * 8 * 256 * 2):
        sums = Pass(ClassSums, traces, slice(0, count), columns, np.column_stack([secret, public])).run()
        by_secret, by_public = (sums.deviations(variable, sums.total.mean()) for variable in (0, 1))
        cross = np.concatenate([SIGNS.T @ by_secret, SIGNS.T @ by_public])
        both, alone = np.linalg.pinv(gram) @ cross, np.linalg.pinv(gram[:8, :8]) @ cross[:8]
        energy = sums.total.central()[2] * count
        left = [energy - np.einsum("ij,ij->j", fit, cross[: len(fit)]) for fit in (both, alone)]
        ratio = np.clip(np.divide(left[0], left[1], out=np.ones_like(energy), where=left[1] > 1e-9 * energy), 0, 1)
        chance = special.betainc((count - 17) / 2, freedom / 2, ratio)
        # The faint edges of a certain leak are hidden with it.
        leaking = ndimage.maximum_filter1d(chance < 1e-3 / traces.shape[1], 25) & (chance < 0.05)
        leak = SIGNS @ both[8:, leaking]
        if count >= TRACES_FOR_CLASS_MEANS:
            others = joint @ (SIGNS - means[:8]) @ both[:8, leaking]
            leak = (by_public[:, leaking] - others) / np.maximum(sums.counts[1], 1)[:, None]
        samples.append(columns.start + np.flatnonzero(leaking))
        leaks.append(leak)
    hidden = np.concatenate(samples)
    return _Swapped(traces, hidden, np.hstack(leaks), public, seed) if len(hidden) else traces
