"""Hiding a leak of the public byte from a model that is profiled under one key.

Under one key the secret is a function of the public byte, so a model could "predict" it from that byte's
own leak, and would then name the profiling key on any device.
"""

import numpy as np
import scipy
from scipy import special

from evelab.algorithms.targets import Hypotheses
from evelab.core.arrays import Array, ByteArray, FloatArray, LazyRows, Rows
from evelab.core.bits import BYTE_BITS, SIGNS
from evelab.core.views import select_rows
from evelab.core.whitening import orthonormal
from evelab.evidence.nuisances import TEXT_SHAPES
from evelab.preparation.design import has_random_keys, keys_are_unrelated
from evelab.search.explain import NEAR
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import Pass, column_blocks

TRACES_FOR_CLASS_MEANS = 2560
FRACTION_BITS = 5
CLEAR_MISFIT = 12
"""In squared standard errors."""


class _Swapped(LazyRows):
    """Each trace with its public byte's leak exchanged for that of a random other trace.

    Bytes stay whole numbers, which are summed several times faster, so their change is rounded at random.
    """

    def __init__(self, source: Rows, leak: FloatArray, public: ByteArray, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._whole = source.dtype.itemsize == 1
        super().__init__(source.shape, np.int16 if self._whole else np.result_type(source.dtype, np.float32))
        self._leak = (np.rint(leak * (1 << FRACTION_BITS)) if self._whole else leak).astype(self.dtype)
        self._source = source
        self._public = public
        self._decoy = rng.permutation(public)
        self._dither = rng.integers(0, 1 << FRACTION_BITS, (len(public), 1), np.int16)

    def read(self, rows: slice, columns: slice) -> Array:
        block: Array = self._leak[self._decoy[rows], columns]
        block -= self._leak[self._public[rows], columns]
        if self._whole:
            block += self._dither[rows]
            block >>= FRACTION_BITS
        block += self._source[rows, columns]
        return block


def traces_to_fit(
    traces: Rows,
    profiling: Hypotheses,
    attack: Hypotheses,
    *,
    found: bool,
    foreign: bool,
    seed: int = 0,
    inputs: Array | None = None,
) -> Rows:
    """The profiling traces, and the very same object unless a leak of the public byte had to be hidden.

    Args:
        found: whether the search found that this byte leaks, so that no verdict hangs on the model.
        foreign: whether the model is the user's. It is then not helped either, and scores as its predictions would.
    """
    if has_random_keys(profiling):  # the text says nothing of the secret
        return traces
    if found and foreign and keys_are_unrelated(profiling, attack):
        return traces
    key = profiling.truth if found and not profiling.key_varies and profiling.guesses <= 256 else None
    return hide_public(traces, profiling.public, profiling.secret(), seed, inputs, key)


def hide_public(
    traces: Rows,
    public: ByteArray,
    secret: ByteArray,
    seed: int = 0,
    inputs: Array | None = None,
    key: int | None = None,
) -> Rows:
    """The traces, unchanged unless they look like a leak of the public byte.

    The leak's linear part is taken from every sample. Its estimate holds some noise, and against a sample that
    kept the same noise, such as a drift, that would be a new function of the public byte.

    Args:
        inputs: (traces,) numbers that repeated measurements share. The leak is estimated from one of each.
        key: the one key byte. With it, a leak of the public byte XOR the key is told apart, and kept.
    """
    rows = slice(None) if inputs is None or inputs.max() + 1 == len(inputs) else np.unique(inputs, return_index=True)[1]
    leak = _estimated(select_rows(traces, rows), public[rows], secret[rows], key)
    return traces if leak is None else _Swapped(traces, leak, public, seed)


def _estimated(traces: Rows, public: ByteArray, secret: ByteArray, key: int | None) -> FloatArray | None:
    """(256, samples): what each value of the public byte adds, if it leaks."""
    if len(traces) < 24 or not np.ptp(public):
        return None
    joint = np.bincount(public * np.intp(256) + secret, minlength=65536).reshape(256, 256)
    by_class = len(traces) >= TRACES_FOR_CLASS_MEANS and np.count_nonzero(joint.any(axis=1)) >= 100
    leaks = np.empty((256, traces.shape[1]), np.float32)
    leaking = False
    for columns in column_blocks(traces.shape[1], 4 * 8 * 256 * 2):
        sums = Pass(ClassSums, traces, slice(0, len(traces)), columns, np.column_stack([secret, public])).run()
        chance, weights, errors = _linear(sums, joint)
        leak = SIGNS @ weights
        if by_class:
            chance, distorted, means = _class_means(sums, joint)
            # The faint edges of a certain leak are hidden with it.
            near = scipy.ndimage.maximum_filter1d(np.maximum(chance, distorted) < 1e-3 / traces.shape[1], 2 * NEAR + 1)
            leak = np.where(near & (np.maximum(chance, distorted) < 0.05), means, leak)
        if key is not None:
            keyed = _follows_key(weights / errors, key)
            chance[keyed] = 1
            leak[:, keyed] = 0
        leaks[:, columns] = leak
        leaking = leaking or bool(chance.min() < 1e-3 / traces.shape[1])
    return leaks if leaking else None


def _misfit(weights: FloatArray) -> FloatArray:
    return np.asarray(np.minimum(*(np.square(np.maximum(side, 0)).sum(axis=0) for side in (weights, -weights))))


def has_one_sign(weights: FloatArray) -> Array:
    """Of (bits, samples) weights in standard errors. Where a value XOR a constant leaks, some have the other sign."""
    return np.asarray(_misfit(weights) < CLEAR_MISFIT + 0.02 * np.square(weights).sum(axis=0))


def _follows_key(weights: FloatArray, key: int) -> Array:
    """Where public ^ key leaks, and not the public byte, from (bits, samples) weights in standard errors.

    All bits of a value push a sample the same way, so the weights of public ^ key have the signs of the key's bits.
    A faint sample goes with the nearest clear one.
    """
    signed = weights * SIGNS[key][:, None]
    of_key = _misfit(signed)
    of_public = _misfit(weights)
    keyed = (of_public - of_key > CLEAR_MISFIT) & has_one_sign(signed)
    other = ~keyed & (of_key - np.minimum(of_public, CLEAR_MISFIT) > CLEAR_MISFIT)
    if not keyed.any():
        return np.asarray(keyed)
    distance = scipy.ndimage.distance_transform_edt
    return np.asarray(distance(~keyed) < np.minimum(distance(~other) if other.any() else np.inf, NEAR))


def _linear(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For each sample: the p-value of the public bits beyond the secret's, their weights, and the standard errors."""
    count = sums.total.count
    totals = sums.counts @ SIGNS
    mixed = SIGNS.T @ joint @ SIGNS
    within = [SIGNS.T @ (SIGNS * counts[:, None]) for counts in sums.counts]
    gram = np.block([[within[0], mixed.T], [mixed, within[1]]]) - np.outer(totals, totals) / count
    cross = np.concatenate([SIGNS.T @ sums.deviations(variable, sums.total.mean()) for variable in (0, 1)])
    inverse = np.linalg.pinv(gram, 1e-10)
    both = inverse @ cross
    alone = np.linalg.pinv(gram[:BYTE_BITS, :BYTE_BITS], 1e-10) @ cross[:BYTE_BITS]
    energy = sums.total.central()[2] * count
    rest, without = (energy - np.einsum("ij,ij->j", fit, cross[: len(fit)]) for fit in (both, alone))
    noise = np.maximum(rest, 0) + 1e-9 * energy
    freedom = count - 1 - len(gram)
    variances = np.diag(inverse)[BYTE_BITS:].clip(0)  # that of a constant bit may be rounded below 0
    errors = np.sqrt(np.outer(variances, noise / freedom))
    return _chance(without - rest, BYTE_BITS, noise, freedom), both[BYTE_BITS:], np.where(errors > 0, errors, np.inf)


def _class_means(sums: ClassSums, joint: Array) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The same for a leak of any shape, among the 256 class means, with the p-value of its being more than linear.

    Under one key, every function of the public byte is one of the secret too. It is taken for the public byte's
    where one of its ordinary shapes holds more than its share. The part along the secret's bits is then
    kept only if that also holds more than its share.
    """
    root = np.sqrt(np.maximum(sums.counts[1], 1))[:, None]
    means = sums.deviations(1, sums.total.mean()) / root
    present = sums.counts[1, :, None] > 0
    groups = [joint @ SIGNS / root, *(shapes * root * present for shapes in TEXT_SHAPES)]

    def unexplained(chosen: list[FloatArray]) -> FloatArray:
        basis = orthonormal(np.hstack([root * present, *chosen]) / root.max())
        return np.asarray(whole - np.square(basis.T @ means).sum(axis=0))

    regressors = 1 + sum(group.shape[1] for group in groups)
    whole = np.square(means).sum(axis=0) * (1 + 1e-9)
    freedom = int(present.sum()) - regressors
    rest = unexplained(groups)
    of_secret, *of_public = (
        _chance(unexplained([other for other in groups if other is not group]) - rest, group.shape[1], rest, freedom)
        for group in groups
    )
    fit = np.linalg.pinv(np.hstack([*groups, root * present]), 1e-10) @ means
    within = np.maximum(sums.total.central()[2] * sums.total.count - whole, 1e-9 * whole)
    distorted = _chance(
        unexplained(groups[:2]),
        freedom + sum(group.shape[1] for group in groups[2:]),
        within,
        sums.total.count - int(present.sum()),
    )
    return np.min(of_public, axis=0), distorted, (means - groups[0] @ fit[:BYTE_BITS] * (of_secret < 1e-4)) / root


def _chance(explained: FloatArray, size: int, rest: FloatArray, freedom: int) -> FloatArray:
    """Fisher's test."""
    ratio = np.divide(explained * freedom, rest * size, out=np.zeros_like(rest), where=rest > 0)
    return np.asarray(special.fdtrc(size, freedom, np.maximum(ratio, 0)))
