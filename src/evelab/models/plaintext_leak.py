"""Hiding a leak of the public byte from a model that is profiled under one key.

Under one key the secret is a function of the public byte, so a model could "predict" it from that byte's
own leak, and would then name the profiling key on any device.
"""

import numpy as np
from scipy import linalg, ndimage, special

from evelab.aes import BIT_PAIRS, SIGNS
from evelab.arrays import Array, ByteArray, FloatArray, IndexArray, LazyRows, Rows
from evelab.leakage.moments import ClassSums
from evelab.leakage.streaming import Pass, column_blocks

TRACES_FOR_CLASS_MEANS = 2560


class _Swapped(LazyRows):
    """Each trace with its public byte's leak exchanged for that of a random other trace."""

    def __init__(self, source: Rows, samples: IndexArray, leak: FloatArray, public: ByteArray, seed: int) -> None:
        # Bytes stay whole numbers, which are summed several times faster.
        super().__init__(
            source.shape, np.int16 if source.dtype.itemsize == 1 else np.result_type(source.dtype, np.float32)
        )
        self._source, self._samples, self._leak = source, samples, leak
        self._public, self._decoy = public, np.random.default_rng(seed).permutation(public)

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.array(self._source[rows, columns], self.dtype)
        inside = (self._samples >= columns.start) & (self._samples < columns.stop)
        leak = self._leak[:, inside]
        change = leak[self._decoy[rows]] - leak[self._public[rows]]
        block[:, self._samples[inside] - columns.start] += (
            change.round() if self.dtype.kind == "i" else change
        ).astype(self.dtype)
        return block


def hide_public(traces: Rows, public: ByteArray, secret: ByteArray, seed: int = 0) -> Rows:
    """The traces, unchanged where they do not look like a leak of the public byte."""
    if len(traces) < 24 or not np.ptp(public):
        return traces
    joint = np.bincount(public * np.intp(256) + secret, minlength=65536).reshape(256, 256)
    by_class = len(traces) >= TRACES_FOR_CLASS_MEANS and np.count_nonzero(joint.any(axis=1)) >= 100
    samples, leaks = [], []
    for columns in column_blocks(traces.shape[1], 4 * 8 * 256 * 2):
        sums = Pass(ClassSums, traces, slice(0, len(traces)), columns, np.column_stack([secret, public])).run()
        chance, leak = (_class_means if by_class else _linear)(sums, joint)
        # The faint edges of a certain leak are hidden with it.
        leaking = ndimage.maximum_filter1d(chance < 1e-3 / traces.shape[1], 25) & (chance < 0.05)
        samples.append(columns.start + np.flatnonzero(leaking))
        leaks.append(leak[:, leaking])
    hidden = np.concatenate(samples)
    return _Swapped(traces, hidden, np.hstack(leaks), public, seed) if len(hidden) else traces


def _linear(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray]:
    """For each sample, the p-value of the public bits beyond the secret's, and what each public value adds."""
    count = sums.total.count
    totals, mixed = sums.counts @ SIGNS, SIGNS.T @ joint @ SIGNS
    own = [SIGNS.T @ (SIGNS * counts[:, None]) for counts in sums.counts]
    gram = np.block([[own[0], mixed.T], [mixed, own[1]]]) - np.outer(totals, totals) / count
    cross = np.concatenate([SIGNS.T @ sums.deviations(variable, sums.total.mean()) for variable in (0, 1)])
    both, alone = np.linalg.pinv(gram, 1e-10) @ cross, np.linalg.pinv(gram[:8, :8], 1e-10) @ cross[:8]
    energy = sums.total.central()[2] * count
    rest, without = (energy - np.einsum("ij,ij->j", fit, cross[: len(fit)]) for fit in (both, alone))
    return _chance(without - rest, 8, rest + 1e-9 * energy, count - 17), SIGNS @ both[8:]


def _class_means(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray]:
    """The same for a leak of any shape, among the 256 class means.

    Under one key, every function of the public byte is one of the secret too. It is taken for the public byte's
    where its bits or their pairs hold more than their share. The part along the secret's bits is then kept only
    if that also holds more than its share.
    """
    root = np.sqrt(np.maximum(sums.counts[1], 1))[:, None]
    means, present = sums.deviations(1, sums.total.mean()) / root, sums.counts[1, :, None] > 0
    groups = [joint @ SIGNS / root, SIGNS * root * present, BIT_PAIRS * root * present]

    def unexplained(chosen: list[FloatArray]) -> FloatArray:
        basis = linalg.orth(np.hstack([root * present, *chosen]))
        return np.asarray(whole - np.square(basis.T @ means).sum(axis=0))

    whole, freedom = np.square(means).sum(axis=0) * (1 + 1e-9), int(present.sum()) - 45
    rest = unexplained(groups)
    of_secret, of_bits, of_pairs = (
        _chance(unexplained([other for other in groups if other is not group]) - rest, group.shape[1], rest, freedom)
        for group in groups
    )
    fit = np.linalg.pinv(np.hstack([*groups, root * present]), 1e-10) @ means
    return np.minimum(of_bits, of_pairs), (means - groups[0] @ fit[:8] * (of_secret < 1e-4)) / root


def _chance(explained: FloatArray, size: int, rest: FloatArray, freedom: int) -> FloatArray:
    """Fisher's test."""
    ratio = np.divide(explained * freedom, rest * size, out=np.zeros_like(rest), where=rest > 0)
    return np.asarray(special.fdtrc(size, freedom, np.maximum(ratio, 0)))
