"""Picking, from long traces, the samples that are worth modelling."""

from functools import partial

import numpy as np
from scipy import ndimage

from evelab.core.arrays import (
    Array,
    ByteArray,
    FloatArray,
    IndexArray,
    Rows,
    chunks,
    evenly_spaced,
    require_finite,
    spans,
    take_rows,
)
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress
from evelab.core.views import select_rows
from evelab.models.gaussian.regression import whitened_cross
from evelab.statistics.correlation import sample_scale
from evelab.statistics.moments import ClassSums
from evelab.statistics.streaming import Pass, column_blocks

MOST_MODELLED = 1400
SCREENED_TRACES = 20_000
SCANNED_VALUES = 600_000_000
NEIGHBOURS = 12


def dependence(traces: Rows, labels: ByteArray, progress: Progress) -> FloatArray:
    """(variables, samples): about −log of the chance of so strong a dependence on each labelled value."""
    result = np.empty((labels.shape[1], traces.shape[1]), np.float32)
    for columns in column_blocks(traces.shape[1], 8 * 256 * labels.shape[1]):
        progress("Picking samples", columns.start / traces.shape[1])
        sums = Pass(ClassSums, traces, slice(0, len(traces)), columns, labels).run()
        of_variable = partial(_dependence, sums, sums.total.mean(), sample_scale(sums) * len(traces) ** 0.5)
        result[:, columns] = thread_map(of_variable, range(labels.shape[1]))
    return result


def _dependence(sums: ClassSums, mean: FloatArray, scale: FloatArray, variable: int) -> FloatArray:
    counts, deviations, traces = sums.counts[variable], sums.deviations(variable, mean), sums.total.count
    shares = [
        (np.square(cross := whitened_cross(deviations, counts, size)).sum(axis=1), cross.shape[1]) for size in (1, 8)
    ]
    shares.append(
        ((1 / (np.maximum(counts, 1) * traces)) @ np.square(deviations, out=deviations), np.count_nonzero(counts) - 1)
    )
    best = np.zeros(len(mean))
    for explained, freedom in shares:
        if 0 < 4 * freedom <= traces:
            ratio = np.maximum(
                -(traces - freedom / 2 - 2) * np.log1p(-np.minimum(explained * scale**2, 1 - 1e-9)) / freedom, 1
            )
            best = np.maximum(best, freedom / 2 * (ratio - 1 - np.log(ratio)))  # Chernoff's bound on χ²
    return best


def _significant(scores: FloatArray) -> Array:
    return np.asarray(scores.max(axis=-1) > np.log(scores.shape[-1] * 300))


def _screened(traces: Rows, labels: ByteArray, progress: Progress) -> FloatArray:
    rows = slice(0, SCREENED_TRACES)
    return dependence(select_rows(traces, rows), labels[rows], progress)


def leaking_columns(traces: Rows, labels: ByteArray, progress: Progress) -> IndexArray:
    """Which of several labelled values leak anywhere, judged on the first traces."""
    return np.flatnonzero(_significant(_screened(traces, labels, progress)))


def labelled_interest(
    traces: Rows, secrets: ByteArray, masks: ByteArray | None, progress: Progress
) -> list[list[FloatArray]]:
    """For each of the (traces, secrets): a score of each sample for it, and for both shares of every pair that leaks.

    All secrets share one pass; with masks, over the first traces only.
    """
    if masks is None:
        return [[scores] for scores in dependence(traces, secrets, progress)]
    masked = (secrets[:, :, None] ^ masks[:, None]).reshape(len(masks), -1)
    scores = _screened(traces, np.hstack([secrets, masks, masked]), progress)
    of_secrets, of_masks, of_masked = np.split(scores, [secrets.shape[1], secrets.shape[1] + masks.shape[1]])
    return [
        [of_secret, *pairs[_significant(pairs)], *of_masks[_significant(pairs)]]
        for of_secret, pairs in zip(of_secrets, np.split(of_masked, secrets.shape[1]), strict=True)
    ]


def most_interesting(scores: list[FloatArray]) -> IndexArray:
    """The best samples under each score, with their neighbours."""
    picked = []
    for score in scores:
        floor = np.log(len(score) * 30)
        near = ndimage.maximum_filter1d(score, 2 * NEIGHBOURS + 1)
        count = np.clip(np.count_nonzero(near > floor), 2 * NEIGHBOURS + 1, MOST_MODELLED // len(scores))
        picked.append(np.argsort(-np.maximum(score, np.minimum(near, floor + np.log1p(np.abs(near)) / 100)))[:count])
    return np.unique(np.concatenate(picked))


def pair_interest(traces: Rows, secret: ByteArray, progress: Progress) -> list[FloatArray]:
    """For each sample, about −log of the chance of its best product with any other predicting the secret.

    Sums of four samples are scanned first, which is 16 times cheaper and suits wide pulses.
    """
    rows = evenly_spaced(len(traces), SCANNED_VALUES // traces.shape[1])
    weight = HAMMING_WEIGHT[secret[rows]].astype(np.float32)
    order = np.argsort(weight, kind="stable")
    for pooling in (4, 1):
        coded = _coded(select_rows(traces, rows), pooling, order)
        scores = _best_products(coded, weight[order], progress)
        if scores.max() > np.log(coded.shape[1] ** 2 * 1e4):
            break
    return [np.repeat(scores - np.log(coded.shape[1]), pooling)[: traces.shape[1]]]


def _coded(traces: Rows, pooling: int, order: IndexArray) -> Array:
    """Pooled samples without the noise common to the whole trace, standardised, as int8, rows in `order`."""

    def pooled(block: Array) -> FloatArray:
        centred = np.pad((block - mean).astype(np.float32), ((0, 0), (0, -block.shape[1] % pooling)))
        return np.asarray(sum(centred[:, phase::pooling] for phase in range(pooling)))

    examples = take_rows(traces, evenly_spaced(len(traces), 1000))
    require_finite(examples)
    mean = examples.mean(axis=0, dtype=float)
    examples = pooled(examples)
    strengths, mixes = np.linalg.eigh(examples @ examples.T)
    dominant = (strengths > max(0.01 * strengths.sum(), 10 * np.median(strengths))) & (strengths > 0)
    common = examples.T @ (mixes[:, dominant] / np.sqrt(strengths[dominant]))
    deviation = (examples - examples @ common @ common.T).std(axis=0)
    scale = np.divide(24, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    coded, place = np.empty((len(traces), len(scale)), np.int8), np.argsort(order)
    for rows, block in chunks(traces):
        values = pooled(block)
        coded[place[rows]] = np.clip(np.rint((values - values @ common @ common.T) * scale), -127, 127)
    return coded


def _best_products(coded: Array, weight: FloatArray, progress: Progress) -> FloatArray:
    """Half the largest squared z-score of each column; traces of the mean weight, 4, would add nothing."""
    useful = np.r_[0 : np.searchsorted(weight, 4), np.searchsorted(weight, 4, "right") : len(weight)]
    weight = weight[useful] - weight[useful].mean() if len(useful) else weight[:0]
    weight /= np.linalg.norm(weight) or 1
    blocks, best = (
        list(spans(coded.shape[1], min(2048, 60_000_000 // len(coded)))),
        np.zeros(coded.shape[1], np.float32),
    )
    centre = coded.mean(axis=0, dtype=np.float32)
    for index, left in enumerate(blocks):
        progress("Scanning pairs of samples", 1 - (1 - index / len(blocks)) ** 2)
        weighted = (coded[useful, left] - centre[left]) * (weight[:, None] / 24**2)
        for right in blocks[index:]:
            scores = np.square(weighted.T @ (coded[useful, right] - centre[right])) / 2
            if left == right:  # neighbours are correlated, which doubles the variance of their product
                scores *= 1 - 0.5 * (np.abs(np.subtract.outer(*[np.arange(len(scores))] * 2)) < 4)
            best[left] = np.maximum(best[left], scores.max(axis=1))
            best[right] = np.maximum(best[right], scores.max(axis=0))
    return best
