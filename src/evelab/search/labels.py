"""Whether labels leak as an intermediate value does, where no key tells what they are.

Under one key an intermediate value is a function of the text, so a leak of the text alone also separates its classes.
But it does so in no pattern, whereas the value's own leak follows its bits.
"""

import numpy as np
from scipy import special

from evelab.core.arrays import ByteArray, FloatArray, evenly_spaced
from evelab.core.bits import SIGNS, VALUES
from evelab.core.chances import SMALLEST_P
from evelab.evidence.findings import Finding
from evelab.evidence.nuisances import Nuisances, on_classes
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import Pass, column_blocks
from evelab.statistics.trends import follows_time
from evelab.traces.dataset import TraceSet

NAME = "labels"
COMPARED_ROWS = 8192
PUBLIC_SHARE = 0.5
"""Of their bits' variance. Labels of which the texts' bits explain more may be no secret."""


def follow_from_texts(data: TraceSet, labels: ByteArray) -> bool:
    texts = [text for text in (data.plaintext, data.ciphertext) if text is not None]
    rows = evenly_spaced(len(labels), COMPARED_ROWS)
    public = Nuisances(np.empty((0, len(rows))), *(SIGNS[text[rows]].reshape(len(rows), -1).T for text in texts))
    shapes = np.vstack([SIGNS[labels[rows]].T, labels[rows]])
    left = public.removed_from(shapes).var(axis=1)
    return bool((left < (1 - PUBLIC_SHARE - len(public) / len(rows)) * shapes.var(axis=1) - 1e-6).any())


def label_finding(data: TraceSet, labels: ByteArray, first_sample: int, tests: float) -> Finding | None:
    """The sample whose class means best follow the labels' bits or, as for Hamming weights, the labels themselves.

    The test is Fisher's F of that part of the means against the rest.

    Args:
        tests: what the p-value is multiplied by, besides the samples and the two patterns.
    """
    if follows_time(labels) or follow_from_texts(data, labels):
        return None
    root = np.sqrt(np.bincount(labels, minlength=len(VALUES)))[:, None]
    patterns = {"the labels' bits": SIGNS, "the labels as numbers": VALUES[:, None] / max(labels.max(), 1)}
    best: tuple[float, float, int, str] = (1.0, 0.0, 0, "")
    for columns in column_blocks(data.samples, 4 * 8 * len(VALUES)):
        sums = Pass(ClassSums, data.traces, slice(0, len(data)), columns, labels[:, None]).run()
        means = sums.deviations(0, sums.total.mean()) / np.maximum(root, 1)
        variance = sums.total.central()[2]
        for method, pattern in patterns.items():
            chances, z = _fit(means, root, pattern, variance)
            column = int(np.lexsort((-z, chances))[0])
            best = min(best, (float(chances[column]), -float(z[column]), columns.start + column, method))
    chance, negative_z, column, method = best
    sample = first_sample + column
    p_value = float(np.clip(chance * data.samples * len(patterns) * tests, SMALLEST_P, 1))
    return Finding(NAME, None, 1, (sample,), ((sample, sample),), p_value, -negative_z, method)


def _fit(
    means: FloatArray, root: FloatArray, pattern: FloatArray, variance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """For each sample the p-value and the z-score, of (classes, samples) means in units of their own noise."""
    basis = on_classes(pattern, np.square(root[:, 0])) * root
    size = basis.shape[1] - 1
    freedom = int(np.count_nonzero(root)) - basis.shape[1]
    explained = np.square(basis.T @ means).sum(axis=0)
    z = np.sqrt(np.divide(explained, variance, out=np.zeros_like(explained), where=variance > 0))
    if size < 1 or freedom < 1:
        return np.ones(len(z)), z
    rest = np.maximum(np.square(means).sum(axis=0) - explained, 1e-9 * explained + np.finfo(float).tiny)
    return np.maximum(special.fdtrc(size, freedom, explained * freedom / (rest * size)), special.chdtrc(size, z**2)), z
