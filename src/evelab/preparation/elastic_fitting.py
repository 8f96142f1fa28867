"""Learning the pattern of an elastic alignment, from the traces alone or from another capture. No labels are used."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evelab.core.arrays import FloatArray, evenly_spaced
from evelab.preparation.elastic import PHASES, Elastic, Skipping, Wandering
from evelab.preparation.fine_timing import find_fine_timing

ROUNDS = 6
FIRST_NOISE = 0.2
LEAST_NOISE = 0.002
"""Both of a trace's variance."""
WANDER_CELL = 4
LONGEST_CYCLE = 128
LINE_MARGIN = 10
"""A clock's line in the spectrum has so many times the usual power."""
PATH_STATES = 1 << 22
"""Over all cells of one trace. It bounds the reach on long traces."""
SHORTEST_REACH = 16
ROUND_STATES = 1 << 26
"""Over all examples."""
FEWEST_EXAMPLES = 16
MOST_EXAMPLES = 100
HELD_OUT_LENGTH = 8
"""Neighbouring samples share their noise."""


def blind_warpings(examples: FloatArray, most: int | None) -> Iterator[Elastic]:
    """One of each kind. The pattern starts as one trace, and loses the dummy cycles that the others lack."""
    for blank in _kinds(examples, most):
        few = _affordable(blank, examples)
        starts = [_started(blank, trace) for trace in few[evenly_spaced(len(few), 3)]]
        alignment = min(starts, key=lambda start: scatter(start.with_gaps(few[:8], start.shifts_of(few[:8]))))
        for _ in range(ROUNDS):
            alignment = _refined(alignment, few, 0)
        yield _finished(alignment, examples)


def warpings_onto(mean: FloatArray, examples: FloatArray, most: int | None) -> Iterator[Elastic]:
    """The same, in the time of another capture's mean, whose length, gain and offset may differ."""
    mean = mean[: examples.shape[1]]
    for blank in _kinds(examples, most):
        if blank.cell > len(mean):
            continue
        few = _affordable(blank, examples)
        given = len(mean) // blank.cell
        alignment = _with_tail(_refined(_started(blank, mean), few, given), few, given)
        for _ in range(ROUNDS // 2):
            alignment = _refined(alignment, few, given)
        yield _finished(alignment, examples, shortens=False)


def held_out_scatter(alignment: Elastic, examples: FloatArray) -> float:
    """On samples that had no part in choosing the shifts, so that matching noise gains nothing.

    Nothing tells where in a held-out stretch a dummy cycle lies, so stretches across which the shift jumps do not
    count. Lest that flatter an alignment that jumps a lot, the result is at least the scatter of all samples.
    """
    examples = _affordable(alignment, examples)
    cells = -(-HELD_OUT_LENGTH // alignment.cell)
    stretches = np.arange(examples.shape[1]) // (cells * alignment.cell)
    last = len(alignment.pattern) // alignment.cell - 1
    before = np.clip(stretches * cells - 1, 0, last)
    after = np.clip((stretches + 1) * cells, 0, last)
    aligned = np.empty(examples.shape)
    for held in (stretches % 2 == 0, stretches % 2 == 1):
        blinded = replace(alignment, noise=np.where(held[: len(alignment.noise)], np.inf, alignment.noise))
        shifts = blinded.shifts_of(examples)
        is_steady = np.abs(shifts[:, after] - shifts[:, before]) < alignment.cell
        aligned[:, held] = np.where(is_steady, alignment.with_gaps(examples, shifts), np.nan)[:, held]
    return max(scatter(aligned), scatter(alignment.with_gaps(examples, alignment.shifts_of(examples))))


def scatter(aligned: FloatArray) -> float:
    """The variance between traces with gaps, apart from each one's level."""
    rest = aligned - _mean(aligned, 0)
    return float(_mean(np.square(rest - _mean(rest.T, 0)[:, None]).ravel(), np.inf))


def _mean(rows: FloatArray, otherwise: float) -> FloatArray:
    counts = np.isfinite(rows).sum(axis=0)
    return np.where(counts > 0, np.nansum(rows, axis=0) / np.maximum(counts, 1), otherwise)


def _kinds(examples: FloatArray, most: int | None) -> Iterator[Elastic]:
    samples = examples.shape[1]
    mean = examples.mean(axis=0)
    nothing = np.empty(0)

    def reach(longest: int, states_a_square_sample: float) -> int:
        affordable = max(int(PATH_STATES / (2 * samples * states_a_square_sample)), SHORTEST_REACH)
        return min(longest, affordable, samples if most is None else most)

    for cell in dict.fromkeys([_clock_period(mean), 1]):
        yield Skipping(mean, reach(samples // 2, 1 / cell**2), cell, nothing, nothing)
    yield Wandering(mean, reach(samples // 8, PHASES / WANDER_CELL), WANDER_CELL, nothing, nothing)


def _clock_period(mean: FloatArray) -> int:
    """In whole samples, or 1. Dummy cycles wash all else out of the mean, but leave the clock."""
    slope = np.diff(mean)
    periods = np.arange(2, min(LONGEST_CYCLE, len(mean) // 16) + 1)
    powers = [abs(slope @ np.exp(2j * np.pi * np.arange(len(slope)) / period)) ** 2 for period in periods]
    if not powers or max(powers) <= LINE_MARGIN * np.median(np.abs(np.fft.rfft(slope)) ** 2):
        return 1
    return int(periods[np.argmax(powers)])


def _affordable(alignment: Elastic, examples: FloatArray) -> FloatArray:
    states_a_sample = PHASES if isinstance(alignment, Wandering) else 1 / alignment.cell
    states = examples.shape[1] / alignment.cell * 2 * alignment.reach * states_a_sample
    return examples[evenly_spaced(len(examples), int(np.clip(ROUND_STATES / states, FEWEST_EXAMPLES, MOST_EXAMPLES)))]


def _started(blank: Elastic, trace: FloatArray) -> Elastic:
    pattern = blank.standardised(trace[None])[0, : len(trace) - len(trace) % blank.cell]
    return replace(blank, pattern=pattern, noise=np.full(len(pattern), FIRST_NOISE))


def _with_tail(alignment: Elastic, examples: FloatArray, given: int) -> Elastic:
    """Past the given cells, the pattern starts as the trace that has come furthest by then."""
    shifts = alignment.shifts_of(examples)
    earliest = [shifts[:, given - 1].argmin()]
    tail = alignment.with_gaps(alignment.standardised(examples[earliest]), shifts[earliest])[0]
    tail = tail[: len(alignment.pattern)]
    is_new = np.isfinite(tail) & (np.arange(len(tail)) >= given * alignment.cell)
    pattern = np.where(is_new, tail, alignment.pattern)
    return replace(alignment, pattern=pattern, noise=np.where(is_new, FIRST_NOISE, alignment.noise))


def _refined(alignment: Elastic, examples: FloatArray, given: int) -> Elastic:
    """With the median of the aligned traces as the pattern, which a few that went astray do not blur.

    Args:
        given: so many cells keep their time.
    """
    shifts = _in_usual_time(alignment, alignment.shifts_of(examples), given)
    length = examples.shape[1] - examples.shape[1] % alignment.cell
    aligned = alignment.with_gaps(alignment.standardised(examples), shifts)[:, :length]
    is_known = np.isfinite(aligned).mean(axis=0) >= 0.25
    if not is_known.any():
        return alignment
    pattern = np.zeros(length)
    pattern[is_known] = np.nanmedian(aligned[:, is_known], axis=0)
    variance = np.nanmedian(np.square(aligned - pattern)[:, is_known], axis=0) / 0.455  # the median of a χ²
    # A sample that leaks varies more, and so has less say. None has much more than the usual one.
    noise = np.full(length, np.inf)
    noise[is_known] = np.clip(variance + np.median(variance), LEAST_NOISE, 1)
    return replace(alignment, pattern=pattern, noise=noise)


def _in_usual_time(alignment: Elastic, shifts: FloatArray, given: int) -> FloatArray:
    """The shifts for a pattern without the cells that most traces lack, and with those that most skip."""
    if isinstance(alignment, Wandering):
        return shifts if given else shifts - np.median(shifts, axis=0)
    cell = alignment.cell
    places = np.arange(shifts.shape[1]) * cell + shifts
    lengths = np.diff(places, axis=1, append=places[:, -1:] + cell) // cell
    usual = np.sort(lengths, axis=0)[len(lengths) // 2]
    usual[:given] = 1
    cells = np.repeat(np.arange(len(usual)), usual)
    within = np.arange(len(cells)) - np.searchsorted(cells, cells)
    shifts = places[:, cells] + (within - np.arange(len(cells))) * cell
    late = 0 if given else int(np.sort(shifts[:, 0])[len(shifts) // 2]) // cell
    columns = np.clip(np.arange(len(alignment.reference) // cell) - late, 0, len(cells) - 1)
    return np.asarray(shifts[:, columns] - late * cell)


def _finished(alignment: Elastic, examples: FloatArray, *, shortens: bool = True) -> Elastic:
    """
    Args:
        shortens: the reach, to twice what the examples need, since the work grows with it.
    """
    shifts = alignment.shifts_of(examples)
    aligned = alignment.with_gaps(examples, shifts)
    reference = _mean(aligned, examples.mean())
    fine = find_fine_timing(np.where(np.isnan(aligned), reference, aligned), 1)
    ample = 2 * int(np.abs(shifts).max()) + max(SHORTEST_REACH, 4 * alignment.cell)
    reach = min(alignment.reach, ample) if shortens else alignment.reach
    return replace(alignment, reference=reference, reach=reach, fine=fine)
