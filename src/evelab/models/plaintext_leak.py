"""Hiding a leak of the public byte from a model that is profiled under one key.

Under one key the secret is a function of the public byte, so a model could "predict" it from that byte's
own leak, and would then name the profiling key on any device.
"""

import numpy as np
from scipy import linalg, ndimage, special

from evelab.core.arrays import Array, ByteArray, FloatArray, LazyRows, Rows
from evelab.core.bits import BIT_PAIRS, BYTE_BITS, SIGNS, WEIGHT_CLASSES
from evelab.core.views import select_rows
from evelab.core.whitening import orthonormal
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import Pass, column_blocks

TRACES_FOR_CLASS_MEANS = 2560
FRACTION_BITS = 5
_UP_TO_PAIRS = np.column_stack([np.ones(256), SIGNS, BIT_PAIRS])
_CURVED_WEIGHT = orthonormal(WEIGHT_CLASSES - _UP_TO_PAIRS @ (_UP_TO_PAIRS.T @ WEIGHT_CLASSES) / 256)
"""The functions of the weight, such as the parity, that the bits and their pairs do not span."""


class _Swapped(LazyRows):
    """Each trace with its public byte's leak exchanged for that of a random other trace.

    Bytes stay whole numbers, which are summed several times faster, so their change is rounded at random.
    """

    def __init__(self, source: Rows, leak: FloatArray, public: ByteArray, seed: int) -> None:
        rng, self._whole = np.random.default_rng(seed), source.dtype.itemsize == 1
        super().__init__(source.shape, np.int16 if self._whole else np.result_type(source.dtype, np.float32))
        self._leak = (np.rint(leak * (1 << FRACTION_BITS)) if self._whole else leak).astype(self.dtype)
        self._source, self._public, self._decoy = source, public, rng.permutation(public)
        self._dither = rng.integers(0, 1 << FRACTION_BITS, (len(public), 1), np.int16)

    def read(self, rows: slice, columns: slice) -> Array:
        block: Array = self._leak[self._decoy[rows], columns]
        block -= self._leak[self._public[rows], columns]
        if self._whole:
            block += self._dither[rows]
            block >>= FRACTION_BITS
        block += self._source[rows, columns]
        return block


def hide_public(traces: Rows, public: ByteArray, secret: ByteArray, seed: int = 0, inputs: Array | None = None) -> Rows:
    """The traces, unchanged unless they look like a leak of the public byte.

    The leak's linear part is taken from every sample. Its estimate holds some noise, and against a sample that
    kept the same noise, such as a drift, that would be a new function of the public byte.

    Args:
        inputs: (traces,) numbers that repeated measurements share. The leak is estimated from one of each.
    """
    rows = slice(None) if inputs is None or inputs.max() + 1 == len(inputs) else np.unique(inputs, return_index=True)[1]
    leak = _estimated(select_rows(traces, rows), public[rows], secret[rows])
    return traces if leak is None else _Swapped(traces, leak, public, seed)


def _estimated(traces: Rows, public: ByteArray, secret: ByteArray) -> FloatArray | None:
    """(256, samples): what each value of the public byte adds, if it leaks."""
    if len(traces) < 24 or not np.ptp(public):
        return None
    joint = np.bincount(public * np.intp(256) + secret, minlength=65536).reshape(256, 256)
    by_class = len(traces) >= TRACES_FOR_CLASS_MEANS and np.count_nonzero(joint.any(axis=1)) >= 100
    leaks, leaking = np.empty((256, traces.shape[1]), np.float32), False
    for columns in column_blocks(traces.shape[1], 4 * 8 * 256 * 2):
        sums = Pass(ClassSums, traces, slice(0, len(traces)), columns, np.column_stack([secret, public])).run()
        chance, leak = _linear(sums, joint)
        if by_class:
            chance, distorted, means = _class_means(sums, joint)
            # The faint edges of a certain leak are hidden with it.
            near = ndimage.maximum_filter1d(np.maximum(chance, distorted) < 1e-3 / traces.shape[1], 25)
            leak = np.where(near & (np.maximum(chance, distorted) < 0.05), means, leak)
        leaks[:, columns], leaking = leak, leaking or bool(chance.min() < 1e-3 / traces.shape[1])
    return leaks if leaking else None


def _linear(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray]:
    """For each sample, the p-value of the public bits beyond the secret's, and what each public value adds."""
    count = sums.total.count
    totals, mixed = sums.counts @ SIGNS, SIGNS.T @ joint @ SIGNS
    within = [SIGNS.T @ (SIGNS * counts[:, None]) for counts in sums.counts]
    gram = np.block([[within[0], mixed.T], [mixed, within[1]]]) - np.outer(totals, totals) / count
    cross = np.concatenate([SIGNS.T @ sums.deviations(variable, sums.total.mean()) for variable in (0, 1)])
    both, alone = (
        np.linalg.pinv(gram, 1e-10) @ cross,
        np.linalg.pinv(gram[:BYTE_BITS, :BYTE_BITS], 1e-10) @ cross[:BYTE_BITS],
    )
    energy = sums.total.central()[2] * count
    rest, without = (energy - np.einsum("ij,ij->j", fit, cross[: len(fit)]) for fit in (both, alone))
    return _chance(without - rest, BYTE_BITS, rest + 1e-9 * energy, count - 1 - len(gram)), SIGNS @ both[BYTE_BITS:]


def _class_means(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The same for a leak of any shape, among the 256 class means, with the p-value of its being more than linear.

    Under one key, every function of the public byte is one of the secret too. It is taken for the public byte's
    where its bits, their pairs or its weight hold more than their share. The part along the secret's bits is then
    kept only if that also holds more than its share.
    """
    root = np.sqrt(np.maximum(sums.counts[1], 1))[:, None]
    means, present = sums.deviations(1, sums.total.mean()) / root, sums.counts[1, :, None] > 0
    groups = [joint @ SIGNS / root, SIGNS * root * present, BIT_PAIRS * root * present, _CURVED_WEIGHT * root * present]

    def unexplained(chosen: list[FloatArray]) -> FloatArray:
        basis = linalg.orth(np.hstack([root * present, *chosen]))
        return np.asarray(whole - np.square(basis.T @ means).sum(axis=0))

    regressors = 1 + sum(group.shape[1] for group in groups)
    whole, freedom = np.square(means).sum(axis=0) * (1 + 1e-9), int(present.sum()) - regressors
    rest = unexplained(groups)
    of_secret, *of_public = (
        _chance(unexplained([other for other in groups if other is not group]) - rest, group.shape[1], rest, freedom)
        for group in groups
    )
    fit = np.linalg.pinv(np.hstack([*groups, root * present]), 1e-10) @ means
    within = np.maximum(sums.total.central()[2] * sums.total.count - whole, 1e-9 * whole)
    distorted = _chance(
        unexplained(groups[:2]),
        freedom + BIT_PAIRS.shape[1] + _CURVED_WEIGHT.shape[1],
        within,
        sums.total.count - int(present.sum()),
    )
    return np.min(of_public, axis=0), distorted, (means - groups[0] @ fit[:BYTE_BITS] * (of_secret < 1e-4)) / root


def _chance(explained: FloatArray, size: int, rest: FloatArray, freedom: int) -> FloatArray:
    """Fisher's test."""
    ratio = np.divide(explained * freedom, rest * size, out=np.zeros_like(rest), where=rest > 0)
    return np.asarray(special.fdtrc(size, freedom, np.maximum(ratio, 0)))
