"""Matching the attack traces of a second device to the profiling traces. No key is used.

A mean trace also differs for real reasons: a fixed key where the other set's varies, or a fixed plaintext. So only a
difference at most samples counts, and single samples are matched only where the inputs of both sets vary.
"""

from dataclasses import dataclass, replace

import numpy as np

from evelab.core.arrays import Array, FloatArray, Rows, evenly_spaced
from evelab.preparation.alignment import Alignment, longest_reach
from evelab.preparation.delays import Outline, advanced, advanced_mean, find_delay, overlap, smoothed
from evelab.preparation.filters import Transformed
from evelab.preparation.glitches import glitched
from evelab.traces.dataset import TraceSet

FEWEST_SAMPLES = 8
FEWEST_TRACES = 30
"""The mean of fewer holds too much of each one's secret."""
MOST_COLLISIONS = 0.04
"""The chance that two traces share the value of a byte that varies."""
SIGNIFICANT = 4
"""Standard errors."""
SMALLEST_OFFSET, SMALLEST_GAIN = 0.1, 0.03
"""In standard deviations, and as a share. Less costs an attack nothing."""
TIMED_SAMPLES = 8192
STRONG_PATTERN = 5
"""A mean trace that swings by so many standard deviations shows the gain, whatever the data."""


@dataclass(frozen=True)
class Signature(Outline):
    """What is kept of the profiling device."""

    traces: int
    inputs_vary: bool


@dataclass(frozen=True)
class Match:
    """The second device gives `gain` times the first one's trace plus `offset`, `delay` samples later."""

    gain: float
    offset: float
    delay: float
    by_sample: bool
    mean: FloatArray
    """Of the second device. Its traces are taken less this, moved, multiplied by `scale`, and put at `level`."""
    scale: FloatArray
    level: FloatArray
    before_alignment: "Match | None" = None
    """A gain and an offset to undo first, since an alignment fills in and subtracts the first device's values."""

    def apply(self, traces: Rows) -> Rows:
        return _Matched(traces, self)

    def note(self, others: str, ratio: float) -> str:
        """`ratio` is that of any resampling, since the delay is given in captured samples."""
        timing = f"come {abs(self.delay) / ratio:.2f} samples {'late' if self.delay > 0 else 'early'}"
        return (
            f"The attack traces differ from {others} as a second device's do: they have a gain of {self.gain:.3g} and "
            f"an offset of {self.offset:.3g}{f', and {timing}' * (abs(self.delay) >= 0.005)}. They were matched"
            f"{', sample by sample,' * self.by_sample} without their key."
        )


def rough_match(alignment: Alignment, examples: Array) -> Match:
    """Only a gain and an offset, from traces that are yet to be aligned."""
    moved = alignment.with_gaps(examples.astype(float), alignment.shifts(examples))
    counts, reference = np.isfinite(moved).sum(axis=0), alignment.reference
    mean = np.nansum(moved, axis=0) / np.maximum(counts, 1)
    slope, level = np.polyfit(reference - reference.mean(), mean, 1, w=np.sqrt(counts))
    gain = float(slope) or 1.0
    offset, ones = float(level - gain * reference.mean()), np.ones(len(mean))
    return Match(gain, offset, 0.0, False, offset * ones, ones / gain, 0 * ones)


def chained(rough: Match, rest: Match | None) -> Match:
    """With the gain and the offset of both together."""
    ones = np.ones(len(rough.mean))
    rest = rest or Match(1.0, 0.0, 0.0, False, 0 * ones, ones, 0 * ones)
    return replace(
        rest, gain=rough.gain * rest.gain, offset=rough.offset + rough.gain * rest.offset, before_alignment=rough
    )


def example_count(samples: int) -> int:
    """How many traces are enough to know a device by."""
    return int(np.clip(4_000_000 // samples, 100, 4000))


def inputs_vary(data: TraceSet) -> bool | None:
    """Whether the data averages out of the mean trace. None where the texts are unknown."""
    if len(data) < FEWEST_TRACES:
        return False
    if (text := data.ciphertext if data.plaintext is None else data.plaintext) is None:
        return None
    counts = [np.bincount(values).astype(float) for values in text[evenly_spaced(len(text), 4000)].T if np.ptp(values)]
    return bool(counts) and all(part @ (part - 1) < MOST_COLLISIONS * part.sum() ** 2 for part in counts)


def signature_of(examples: Array, varied: bool | None) -> Signature:
    usual = examples[~glitched(examples)]
    return Signature(usual.mean(axis=0, dtype=float), usual.std(axis=0, dtype=float), len(usual), bool(varied))


def find_match(first: Signature, examples: Array, varied: bool | None, most_shift: int | None) -> Match | None:
    """None where the examples could be the first device's, or differ from them in no way that matching mends.

    Args:
        varied: `inputs_vary` of the second set.
    """
    examples, live = examples[~glitched(examples)], first.deviation > 0
    if np.count_nonzero(live) < FEWEST_SAMPLES or not np.isfinite(examples).all():
        return None
    mean, averaged = examples.mean(axis=0, dtype=float), first.inputs_vary and varied is not False
    centred = (examples - mean).astype(np.float32)
    # Under a fixed input, the mean is as far from the usual one as a single trace can be.
    chance = (1 / first.traces + 1 / len(examples)) ** 0.5 if averaged else 1.0
    distances = [np.abs(mean - first.mean)[live] / first.deviation[live]]
    if averaged:
        distances.append(2**0.5 * np.abs(centred.std(axis=0)[live] / first.deviation[live] - 1))
    # So much does the largest of many differences reach by chance.
    if np.max(distances) < chance * (np.sqrt(2 * np.log(2 * len(mean))) + 1.3 if averaged else SIGNIFICANT):
        return None
    telling = _most_different(np.flatnonzero(live), distances[0], len(mean))
    delay, outline = 0.0, Outline(first.mean[telling], first.deviation[telling])
    if reach := longest_reach(len(outline.mean), most_shift):
        delay = find_delay(outline, mean[telling], centred[:, telling] if averaged else None, reach, chance)
    second = Outline(advanced_mean(mean, delay), advanced(centred, delay).std(axis=0, dtype=float))
    shared = np.arange(len(mean))[overlap(len(mean), delay)]
    shared = shared[live[shared]]
    if len(shared) < FEWEST_SAMPLES // 2:
        return None
    spread = np.maximum(second.deviation[shared] / first.deviation[shared], 1e-30)
    if varied is None and spread.min() < (0.8 - 2 * chance) * np.median(spread):  # some value has stopped varying
        return find_match(first, examples, False, most_shift)
    moved = np.median(np.abs(second.mean - first.mean)[shared] / first.deviation[shared])
    smallest_gain = max(SMALLEST_GAIN, SIGNIFICANT * chance / 2**0.5)
    rescaled = averaged and np.median(np.abs(np.log(spread))) > smallest_gain
    gain = _gain(first, second, shared, float(np.median(spread)) if averaged else 1.0, chance)
    offset = float(np.median(second.mean[shared] - gain * first.mean[shared]))
    level = first.mean.copy()
    if not averaged:
        level[shared] = (second.mean[shared] - offset) / gain
        moved -= np.median(np.abs(level - first.mean)[shared] / first.deviation[shared])
    displaced = moved > (max(SMALLEST_OFFSET, SIGNIFICANT * chance) if averaged else chance)
    if not (abs(delay) >= 0.005 and (averaged or abs(delay) >= 0.05)) and not (displaced or rescaled or gain < 0):
        return None
    if abs(gain) < 1e-20:  # a dead capture, which the checks name
        return None
    scale = np.full(len(mean), 1 / gain)
    if averaged and np.median(np.abs(np.log(spread / abs(gain)))) > smallest_gain:
        scale[shared] = np.sign(gain) / np.maximum(spread, abs(gain) / 10)
    return Match(gain, offset, delay, averaged, mean, scale, level)


def _most_different(places: Array, distances: FloatArray, samples: int) -> slice:
    """The stretch of a long trace on which the delay is sought."""
    start = int(np.bincount(places // TIMED_SAMPLES, np.minimum(distances, 10) ** 2).argmax()) * TIMED_SAMPLES
    return slice(max(min(start, samples - TIMED_SAMPLES), 0), start + TIMED_SAMPLES)


def _gain(first: Outline, second: Outline, shared: Array, by_spread: float, chance: float) -> float:
    """From the mean traces where they swing widely and alike, since added noise widens the spread too."""
    ours, theirs, weights = smoothed(first.mean)[shared], smoothed(second.mean)[shared], 1 / first.deviation[shared]
    pattern = np.std(ours) * np.median(weights)
    if pattern < SIGNIFICANT * chance or not np.ptp(theirs) or abs(alike := np.corrcoef(ours, theirs)[0, 1]) < 0.9:
        return by_spread
    if pattern < STRONG_PATTERN:
        return float(np.sign(alike) * by_spread)
    return float(np.polyfit(ours - ours.mean(), theirs, 1, w=weights)[0])


class _Matched(Transformed):
    def __init__(self, source: Rows, match: Match) -> None:
        super().__init__(source)
        self._match = match

    def _needed(self, columns: slice) -> tuple[slice, int]:
        return super()._needed(columns) if self._match.delay else (columns, columns.start)

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        match = self._match
        return np.asarray(
            advanced(block - match.mean[columns], match.delay) * match.scale[columns] + match.level[columns]
        )
