"""Telling whether traces are misaligned, and finding a reference to align them on. No labels are used."""

from dataclasses import replace

import numpy as np

from evelab.core.arrays import FloatArray, Rows, evenly_spaced, take_rows
from evelab.preparation.alignment import SMALLEST_GAIN, Alignment, longest_reach

SHORTEST_TRACE = 16
PIECE_LENGTHS = (1600, 400, 100)
MOST_PIECES = 256
NOTICED_SAMPLES = 20_000
"""Of far longer traces, so many show whether the rest is worth a look."""
OBVIOUS_GAIN = 0.5
"""A single pulse cannot be checked on held-out samples, but aligning it removes more than noise could."""
FEW_EXAMPLES = 48
MOST_AT_REACH = 0.15
SHORT_REACHES = (4, 8, 16, 32, 64, 128)


def find_alignment(traces: Rows, most: int | None = None) -> Alignment | None:
    """A reference, how far traces stray from it, and whether pieces stray apart. No shift exceeds `most`.

    Returns None where the traces are aligned, or share no pattern to align on.
    """
    if traces.shape[1] < SHORTEST_TRACE or len(traces) < 2 or most == 0:
        return None
    if traces.shape[1] > 2 * NOTICED_SAMPLES:
        middle = slice(traces.shape[1] // 2, traces.shape[1] // 2 + NOTICED_SAMPLES)
        if find_alignment(take_rows(traces, evenly_spaced(len(traces), 100), middle), most) is None:
            return None
    examples = _examples(traces)
    alignment = _whole(examples, most)
    # Shifting pure noise to match its own mean also gains a little, the more the shorter the trace is.
    by_chance = min(30 / traces.shape[1] + 2 / len(examples), 0.5)
    scatter = (examples - examples.mean(axis=0)).var(axis=1).mean() * (1 - alignment.gain(examples))
    if alignment.reference.var() <= by_chance * scatter:
        return None
    alignment = _in_pieces(_shortest(alignment, examples), examples, most)
    if np.mean(alignment.shifts(examples) != 0) <= 0.05:
        return None
    if alignment.held_out_gain(examples) > SMALLEST_GAIN:
        return alignment
    return alignment if alignment.gain(examples) > OBVIOUS_GAIN + by_chance / 2 else None


def reference_of(aligned: Rows) -> Alignment:
    """An alignment onto traces that need none themselves."""
    return Alignment(_examples(aligned).mean(axis=0), 1)


def _examples(traces: Rows) -> FloatArray:
    count = int(np.clip(2_000_000 // traces.shape[1], 32, 400))
    return take_rows(traces, evenly_spaced(len(traces), count)).astype(float)


def _whole(examples: FloatArray, most: int | None) -> Alignment:
    reach, few = longest_reach(examples.shape[1], most), examples[evenly_spaced(len(examples), FEW_EXAMPLES)]
    starts = [Alignment(row, reach) for row in (examples.mean(axis=0), *examples[evenly_spaced(len(examples), 4)])]
    best = _refined(max(starts, key=lambda start: _match(_refined(start, few, rounds=1), few)), examples)
    return replace(best, reach=best.needed_reach(examples, 0.99))


def _shortest(alignment: Alignment, examples: FloatArray) -> Alignment:
    """The shortest reach that does as well, so that no trace of a loop jumps by a whole iteration."""
    reaches = [reach for reach in SHORT_REACHES if 2 * reach <= alignment.reach]
    if not reaches:
        return alignment
    held_out, gain = alignment.held_out_gain(examples), alignment.gain(examples)
    for reach in reaches:
        shorter = _refined(Alignment(examples.mean(axis=0), reach), examples)
        # Smooth noise drives shifts to the end of any reach.
        if np.mean(np.abs(shorter.shifts(examples)) == reach) > MOST_AT_REACH:
            continue
        if shorter.held_out_gain(examples) >= held_out - SMALLEST_GAIN / 4 and 1 - shorter.gain(examples) <= 1.5 * (
            1 - gain
        ):
            return shorter
    return alignment


def _in_pieces(whole: Alignment, examples: FloatArray, most: int | None) -> Alignment:
    samples, few = examples.shape[1], examples[evenly_spaced(len(examples), FEW_EXAMPLES)]
    best, scatter = whole, 1 - whole.gain(examples)
    for pieces in sorted({min(samples // length, MOST_PIECES) for length in PIECE_LENGTHS} - {0, 1}):
        finer = replace(
            whole,
            pieces=pieces,
            reach=min(longest_reach(samples, most), whole.reach + min(samples // pieces // 2, 200)),
        )
        if 1 - finer.gain(few) < 0.95 * (1 - whole.gain(few)):
            finer = _refined(finer, examples)
            if (finer_scatter := 1 - finer.gain(examples)) < 0.9 * scatter:
                best, scatter = finer, finer_scatter
    return best


def _match(alignment: Alignment, examples: FloatArray) -> float:
    return float(alignment.correlations(examples).max(axis=2).mean())


def _refined(alignment: Alignment, examples: FloatArray, rounds: int = 3) -> Alignment:
    """Replace the reference by the mean of the traces aligned to it, centred among them."""
    for _ in range(rounds):
        shifts = alignment.shifts(examples)
        shifts = np.clip(shifts - int(np.median(shifts)), -alignment.reach, alignment.reach)
        aligned = alignment.with_gaps(examples, shifts)
        counts = np.isfinite(aligned).sum(axis=0)
        mean = np.where(counts > 0, np.nansum(aligned, axis=0) / np.maximum(counts, 1), examples.mean())
        alignment = replace(alignment, reference=mean)
    return alignment
