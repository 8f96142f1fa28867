"""What a change of the set-up explains of the difference between two groups that were measured apart."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, Rows, evenly_spaced
from evelab.core.views import select_rows
from evelab.preparation.delays import advanced_mean
from evelab.preparation.devices import SMALLEST_GAIN, example_count, find_match, signature_of
from evelab.statistics.ttest import Estimate
from evelab.tvla.results import TTest, past

FEWEST_SAMPLES = 8
"""In fewer, what they all share cannot be told from a leak."""
SHORT_WINDOW = 32
SHAPE_ERROR = 0.05
NOISE_ONLY = 1.5
"""The median misfit, in standard errors, up to which a fit leaves nothing else."""
TAPS = np.arange(-2, 4)
"""The samples from which a value between samples 0 and 1 is interpolated."""
SHARPNESS_ORDER = 12
"""Of the differences that tell a sharp edge from a fast but smooth clock."""
WORST_MISFIT = 1.5
"""Of an interpolation, in heights of a sharp edge nearby."""
MISSED_PULSE = 3
AS_GOOD = 1.5
"""A delay that leaves so many times the best one's misfit may still be the true one."""
INTERLEAVE = "interleave the groups at random"


def with_offset(test: TTest, both: Sequence[Estimate]) -> TTest:
    difference, error = _difference(both)
    if (fitted := _shared_part(difference, error, [np.ones(len(error))], 0.5)) is None:
        return test
    remaining = (difference - fitted) / error
    if np.median(np.abs(remaining)) > NOISE_ONLY:  # the samples differ each in their own way
        return test
    return replace(test, offset=float(fitted[0]), only_offset=not len(past(remaining, test.threshold)))


def beyond_the_set_up(test: TTest, both: Sequence[Estimate], groups: Array, features: Rows) -> TTest:
    """Between two captures, the level, the gain, the noise and the trigger may each change."""
    if len(test.scores) < FEWEST_SAMPLES:
        return test
    what = "a change of level, gain, noise or timing over the whole trace"
    if test.only_offset:
        what, kept = "one offset over the whole trace", np.zeros(len(test.hits), bool)
    elif delays := _delays(groups, features):
        fits = [_stands_after_delay(test, both, delay) for delay in delays]
        best = min(misfit for _, misfit in fits)
        kept = np.all([stands for stands, misfit in fits if misfit <= AS_GOOD * best], axis=0)
    else:
        kept = _stands_in_place(test, both)
    doubt = f"the groups were measured apart and differ only by {what}, which the set-up can cause; {INTERLEAVE}"
    return test.keeping(kept, what, doubt)


def beyond_what_was_cut(tests: Sequence[TTest], groups: Array, captured: Rows, *, spectrum: bool) -> list[TTest]:
    """No delay can be undone in a spectrum, and no change at all in a short window. The captured traces show them."""
    short = tests[0].samples < min(SHORT_WINDOW, captured.shape[1])
    if not (short or spectrum) or not any(test.leaks for test in tests):
        return list(tests)
    first, second = _examples(groups, captured)
    match = find_match(signature_of(first, True), second, True, None)
    if match is None or not (short or match.delay):
        return list(tests)
    doubt = (
        "the groups were measured apart and differ in level, gain or timing, which cannot be undone in "
        f"{'so few samples' if short else 'a spectrum'}; {INTERLEAVE}"
    )
    return [test.without_hits("the set-up differs", doubt) for test in tests]


def _examples(groups: Array, traces: Rows) -> list[Array]:
    """Of each group."""
    rows, count = [np.flatnonzero(groups == group) for group in (0, 1)], example_count(traces.shape[1])
    return [np.asarray(select_rows(traces, own[evenly_spaced(len(own), count)])) for own in rows]


def _delays(groups: Array, features: Rows) -> list[float]:
    """How much later the second group's traces may come.

    Sharp edges fit best some clock cycles further, where the samples fall alike, so shorter delays are listed too.
    """
    first, second = _examples(groups, features)
    signature, reach, delays = signature_of(first, True), None, []
    while reach != 0 and (match := find_match(signature, second, True, reach)) and match.delay:
        delays.append(match.delay)
        reach = int(min(abs(match.delay), reach or np.inf) / 2)
    if delays or not _reshaped(first, second):
        return delays
    return [0.0]  # on a pulse that decays, a slight delay looks like a gain


def _reshaped(first: Array, second: Array) -> bool:
    """Whether the mean trace changes throughout as a set-up changes it, and not by an offset and the noise's gain."""
    spreads = [part.std(axis=0, dtype=float) + 1e-30 for part in (first, second)]
    gain = np.median(spreads[1] / spreads[0])
    ours = Estimate(first.mean(axis=0, dtype=float), spreads[0] ** 2 / len(first))
    theirs = Estimate(second.mean(axis=0, dtype=float) / gain, (spreads[1] / gain) ** 2 / len(second))
    difference, error = _difference([ours, theirs])
    difference -= np.median(difference)
    fitted = _shared_part(difference, error, _set_up_shapes(ours.mean, difference), 0.1)
    if fitted is None or np.median(np.abs(difference - fitted) / error) > NOISE_ONLY:
        return False
    return bool(np.std(fitted) > SMALLEST_GAIN * np.std(ours.mean))


def _stands_in_place(test: TTest, both: Sequence[Estimate]) -> Array:
    """For each hit."""
    difference, error = _difference(both)
    usual = np.average([part.mean for part in both], 0, test.sizes)
    if (fitted := _shared_part(difference, error, _set_up_shapes(usual, difference), 0.25)) is None:
        return np.ones(len(test.hits), bool)
    # The shapes are only so exact, and least so at the ends.
    inner = np.minimum(test.hits, len(usual) - 1 - test.hits).min(axis=1) >= 2
    inexact = SHAPE_ERROR * fitted.std() * np.where(inner, 1, 10)
    remaining = (difference - fitted)[*test.hits.T] / np.hypot(error[*test.hits.T], inexact)
    return np.asarray(np.abs(remaining) > test.threshold)


def _stands_after_delay(test: TTest, both: Sequence[Estimate], delay: float) -> tuple[Array, float]:
    """For each hit; and the median misfit, in standard errors. Only what both groups recorded can stand."""
    (first, second), whole = both, int(np.floor(delay))
    stands = np.zeros(first.mean.shape, bool)
    start, stop = max(-whole, 0) - TAPS[0], len(stands) - max(whole, 0) - TAPS[-1]
    if stop - start < FEWEST_SAMPLES:
        return stands[*test.hits.T], np.inf
    shared = (slice(start, stop),) * stands.ndim
    theirs = _interpolated(second.mean, delay)[shared]
    their_variance = np.maximum(_later(second.variance, whole), _later(second.variance, whole + 1))[shared]
    difference, error = _difference(
        [Estimate(first.mean[shared], first.variance[shared]), Estimate(theirs, their_variance)]
    )
    # A leak sharpens only its own group's curve. But the other's samples may also miss most of a narrow pulse.
    bounds = [_interpolation_error(first.mean), _later(_interpolation_error(second.mean), round(delay))]
    inexact = np.minimum(np.maximum(*bounds), MISSED_PULSE * np.minimum(*bounds))
    earlier, later = (_interpolated(second.mean, delay + step)[shared] for step in (-0.25, 0.25))
    shapes = [*_set_up_shapes(theirs, difference), later - earlier, later + earlier - 2 * theirs]
    misfit = np.abs(difference - _robust_fit(difference, error, shapes))
    stands[shared] = misfit > test.threshold * error + inexact[shared]
    kept = stands[*test.hits.T]
    if not kept.any():  # the leak may be the second group's, whose samples come so much later
        kept = _later(stands, -round(delay))[*test.hits.T]
    return kept, float(np.median(misfit / error))


def _later(values: FloatArray, samples: int) -> FloatArray:
    """What each sample, or each pair, holds so many samples later. The ends are repeated."""
    places = np.clip(np.arange(len(values)) + samples, 0, len(values) - 1)
    return values[np.ix_(*[places] * values.ndim)]


def _interpolated(values: FloatArray, delay: float) -> FloatArray:
    """By Lagrange's polynomial, whose error at a sharp edge stays near that edge."""
    whole = int(np.floor(delay))
    weights = scipy.interpolate.BarycentricInterpolator(TAPS, np.eye(len(TAPS)))(delay - whole)
    return np.asarray(sum(weight * _later(values, whole + int(tap)) for weight, tap in zip(weights, TAPS, strict=True)))


def _interpolation_error(values: FloatArray) -> FloatArray:
    """A bound. Nothing tells where between two samples a sharp edge lies, so it may add its whole height."""
    heights = []
    for order in range(2, SHARPNESS_ORDER + 1, 2):
        values = _later(values, -1) - 2 * values + _later(values, 1)
        if order in (2, SHARPNESS_ORDER):
            of_a_step = math.comb(order - 1, order // 2)
            heights.append(scipy.ndimage.maximum_filter(np.abs(values), len(TAPS) - 1) / of_a_step)
    bend, edge = heights
    return np.asarray(WORST_MISFIT * np.minimum(bend, edge) + SHAPE_ERROR * bend)


def _set_up_shapes(usual: FloatArray, difference: FloatArray) -> list[FloatArray]:
    if usual.ndim == 1:
        return [np.ones(len(usual)), usual, np.gradient(usual), advanced_mean(usual, 0.1) - advanced_mean(usual, -0.1)]
    # More noise raises the product of two samples by an amount that follows from their distance.
    distance = np.abs(np.subtract.outer(*[np.arange(len(usual))] * 2))
    by_distance = np.bincount(distance.reshape(-1), difference.reshape(-1)) / np.bincount(distance.reshape(-1))
    by_distance[-FEWEST_SAMPLES:] = 0  # too few pairs to tell from a leak
    return [np.ones(usual.shape), usual, np.add(*np.gradient(usual)), by_distance[distance]]


def _difference(both: Sequence[Estimate]) -> tuple[FloatArray, FloatArray]:
    """With its standard error, which is never 0."""
    difference, error = both[0].mean - both[1].mean, np.sqrt(both[0].variance + both[1].variance)
    return difference, np.maximum(error, 1e-6 * max(error.max(), np.abs(difference).max()))


def _shared_part(
    difference: FloatArray, error: FloatArray, shapes: Sequence[FloatArray], share_of_trace: float
) -> FloatArray | None:
    """The mix of the shapes that most of the differences follow. None unless it shows over that share of the trace."""
    if len(difference) < FEWEST_SAMPLES:
        return None
    fitted = _robust_fit(difference, error, shapes)
    shown = np.abs(fitted / error) > 2
    # Of pairs, those of neighbours may be all that changes.
    widespread = shown.any(axis=1).mean() > 0.5 if shown.ndim == 2 else shown.mean() > share_of_trace
    return fitted if widespread else None


def _robust_fit(difference: FloatArray, error: FloatArray, shapes: Sequence[FloatArray]) -> FloatArray:
    chosen = evenly_spaced(difference.size, 50_021)
    scores = (difference / error).reshape(-1)[chosen]
    design = np.column_stack([(shape / error).reshape(-1)[chosen] for shape in shapes])
    scales = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    design, weights = design / scales, np.ones(len(scores))
    for round in range(30):  # least absolute deviations first, and then Cauchy's weights, which ignore a leak
        mix = np.linalg.lstsq(design * weights[:, None], scores * weights)[0]
        misfit = np.abs(scores - design @ mix)
        weights = np.maximum(misfit, 1) ** -0.5 if round < 20 else (1 + (misfit / 2.5) ** 2) ** -0.5
    return np.asarray(sum(shape * share for shape, share in zip(shapes, mix / scales, strict=True)))
