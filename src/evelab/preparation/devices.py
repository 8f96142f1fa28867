"""Matching the attack traces of a second device to the profiling traces. No key is used.

A mean trace also differs for real reasons: a fixed key where the other set's varies, or a fixed plaintext. So only a
difference at most samples counts, and single samples are matched only where the inputs of both sets vary.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, Rows, evenly_spaced, in_memory_if_small
from evelab.core.parallel import of_columns
from evelab.core.views import select_columns, select_rows, stack_rows
from evelab.preparation.aligner import Aligner
from evelab.preparation.alignment import longest_reach
from evelab.preparation.bandwidth import equalised, equaliser, power_spectrum
from evelab.preparation.delays import (
    SIGNIFICANT,
    Mismatch,
    Outline,
    advanced,
    advanced_mean,
    fit_mismatch,
    shared_samples,
)
from evelab.preparation.filters import Transformed
from evelab.preparation.glitches import glitched
from evelab.preparation.windows import side_by_side
from evelab.traces.dataset import TraceSet

FEWEST_SAMPLES = 8
"""In fewer, a leak may move most samples."""
FEWEST_TRACES = 30
"""The mean of fewer holds too much of each one's secret."""
MOST_COLLISIONS = 0.04
"""The chance that two traces share the value of a byte that varies."""
FITTED_SAMPLES = 8192


@dataclass(frozen=True)
class Signature(Outline):
    """What is kept of the profiling device."""

    traces: int
    inputs_vary: bool
    spectrum: FloatArray | None = None
    """Of what varies between its traces. Older files lack it."""


@dataclass(frozen=True)
class Match(Mismatch):
    """How to undo a mismatch."""

    by_sample: bool
    mean: FloatArray
    """Of the second device. Its traces are taken less this, moved, multiplied by `scale`, and put at `level`."""
    scale: FloatArray
    level: FloatArray
    before_alignment: "Match | None" = None
    """A gain and an offset to undo first, since an alignment fills in and subtracts the first device's values."""
    response: FloatArray | None = None
    """Where the bandwidths differ: the `equaliser` that follows the move."""

    def apply(self, traces: Rows) -> Rows:
        return _Matched(traces, self)

    def note(self, others: str, ratio: float) -> str:
        """`ratio` is that of any resampling, since the delay is given in captured samples."""
        found = f"they have a gain of {self.gain:.3g} and an offset of {self.offset:.3g}"
        if self.delay:
            found += f", and come {abs(self.delay) / ratio:.2f} samples {'late' if self.delay > 0 else 'early'}"
        if self.response is not None:
            found += "; their bandwidth differs too"
        matched = "matched, sample by sample," if self.by_sample else "matched"
        return (
            f"The attack traces differ from {others} as a second device's do: {found}. "
            f"They were {matched} without their key."
        )


def match_before_alignment(first: Signature, alignment: Aligner, examples: Array) -> Match:
    """Only a gain and an offset, from traces that are yet to be aligned."""
    shifted = alignment.with_gaps(examples.astype(float), alignment.shifts(examples))
    recorded = np.isfinite(shifted).all(axis=0)
    outline = Outline(first.mean, first.deviation * recorded)
    # Unlike the signature, these traces still vary by their fine timing, so their spread says nothing.
    found = fit_mismatch(outline, np.nan_to_num(shifted), 0, first.traces**-0.5, inputs_vary=False)
    return _uniform_match(found.gain, found.offset, len(first.mean))


def chained(before: Match, after: Match | None) -> Match:
    """With the gain and the offset of both together."""
    after = after or _uniform_match(1, 0, len(before.mean))
    offset = before.offset + before.gain * after.offset
    return replace(after, gain=before.gain * after.gain, offset=offset, before_alignment=before)


def _uniform_match(gain: float, offset: float, samples: int) -> Match:
    return Match(gain, offset, 0.0, False, np.full(samples, offset), np.full(samples, 1 / gain), np.zeros(samples))


def without_unrecorded(traces: Rows, delay: float) -> Rows:
    """The samples that the delay has pushed out come from other traces, so that a model learns to ignore them."""
    if not (lost := int(abs(delay))):
        return traces
    edge = lost if delay < 0 else traces.shape[1] - lost
    half = len(traces) // 2
    swapped = stack_rows([select_rows(traces, slice(half, None)), select_rows(traces, slice(half))])
    early, late = (swapped, traces) if delay < 0 else (traces, swapped)
    parts = [select_columns(early, slice(edge)), select_columns(late, slice(edge, None))]
    return in_memory_if_small(side_by_side(parts))


def example_count(samples: int) -> int:
    """How many traces are enough to know a device by."""
    return int(np.clip(CHUNK_VALUES // samples, 100, 4000))


def inputs_vary(data: TraceSet) -> bool | None:
    """Whether the data averages out of the mean trace. None where the texts are unknown."""
    if len(data) < FEWEST_TRACES:
        return False
    text = data.ciphertext if data.plaintext is None else data.plaintext
    if text is None:
        return None
    counts = [np.bincount(values).astype(float) for values in text[evenly_spaced(len(text), 4000)].T if np.ptp(values)]
    return bool(counts) and all(part @ (part - 1) < MOST_COLLISIONS * part.sum() ** 2 for part in counts)


def signature_of(examples: Array, varied: bool | None) -> Signature:
    usual = examples[~glitched(examples)]
    mean, deviation = of_columns(_mean_and_deviation, usual)
    return Signature(mean, deviation, len(usual), bool(varied), power_spectrum(usual, mean))


def _mean_and_deviation(examples: Array) -> tuple[FloatArray, FloatArray]:
    values = examples.astype(float)
    return values.mean(axis=0), values.std(axis=0)


def find_match(first: Signature, examples: Array, varied: bool | None, most_shift: int | None) -> Match | None:
    """None where the examples could be the first device's, or differ from them in no way that matching mends.

    Args:
        varied: `inputs_vary` of the second set.
    """
    examples = examples[~glitched(examples)]
    live = first.deviation > 0
    if np.count_nonzero(live) < FEWEST_SAMPLES or not np.isfinite(examples).all():
        return None
    averaged = first.inputs_vary and varied is not False
    # Under a fixed input, the mean is as far from the usual one as a single trace can be.
    chance = (1 / first.traces + 1 / len(examples)) ** 0.5 if averaged else 1.0
    mean, deviation = of_columns(_mean_and_deviation, examples)
    errors = np.abs(mean - first.mean)[live] / first.deviation[live] / chance
    if averaged:
        ratios = np.maximum(deviation[live] / first.deviation[live], 1e-30)
        errors = np.maximum(errors, 2**0.5 * np.abs(np.log(ratios)) / chance)
    # Bonferroni's threshold for the means and the spreads spares the same device a fit.
    threshold = -scipy.special.ndtri(1e-3 / 4 / len(mean)) if averaged else SIGNIFICANT
    # Among a few traces no single sample stands out, though all of them have moved.
    is_displaced = len(examples) < FEWEST_TRACES and np.median(errors) > chance
    if errors.max() < threshold and not is_displaced:
        return None

    stretch = _most_different(np.flatnonzero(live), errors, len(mean))
    outline = Outline(first.mean[stretch], first.deviation[stretch])
    reach = longest_reach(len(outline.mean), most_shift)
    found = fit_mismatch(outline, examples[:, stretch], reach, chance, inputs_vary=averaged)
    if not found.gain:  # a dead capture, which the checks name
        return None
    shared = shared_samples(first, found.delay)
    moved_back = advanced((examples - mean).astype(np.float32), found.delay)

    def spread_of(traces: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(traces.std(axis=0)[shared] / first.deviation[shared], 1e-30))

    spread = spread_of(moved_back)
    if varied is None and spread.min() < (0.8 - 2 * chance) * np.median(spread):  # some value has stopped varying
        return find_match(first, examples, False, most_shift)

    def widespread(ratios: FloatArray) -> bool:
        return averaged and bool(np.median(np.abs(np.log(ratios))) > SIGNIFICANT * chance / 2**0.5)

    second_mean = advanced_mean(mean, found.delay)
    level = first.mean if averaged else np.where(shared, (second_mean - found.offset) / found.gain, first.mean)
    moved = np.median(np.abs(second_mean - level)[shared] / first.deviation[shared])
    displaced = moved > (SIGNIFICANT * chance if averaged else chance)
    if not (found.delay or found.gain < 0 or displaced or widespread(spread)):
        return None
    response = equaliser(first.spectrum, moved_back / found.gain, chance) if averaged else None
    spread = spread if response is None else spread_of(equalised(moved_back, response))
    scale = np.full(len(mean), 1 / found.gain)
    if widespread(spread / abs(found.gain)):
        # A sample that has died is not blown up.
        scale[shared] = np.sign(found.gain) / np.maximum(spread, abs(found.gain) / 10)
    return Match(found.gain, found.offset, found.delay, averaged, mean, scale, level, response=response)


def _most_different(places: Array, errors: FloatArray, samples: int) -> slice:
    """The stretch of a long trace on which the mismatch is fitted."""
    start = int(np.bincount(places // FITTED_SAMPLES, errors).argmax()) * FITTED_SAMPLES
    return slice(max(min(start, samples - FITTED_SAMPLES), 0), start + FITTED_SAMPLES)


class _Matched(Transformed):
    def __init__(self, source: Rows, match: Match) -> None:
        super().__init__(source)
        self._match = match

    def _needed(self, columns: slice) -> tuple[slice, int]:
        mixes_samples = self._match.delay or self._match.response is not None
        return super()._needed(columns) if mixes_samples else (columns, columns.start)

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        match = self._match
        moved = advanced(block - match.mean[columns], match.delay)
        if match.response is not None:
            moved = equalised(moved, match.response)
        return np.asarray(moved * match.scale[columns] + match.level[columns])
