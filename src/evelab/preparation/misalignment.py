"""Telling whether traces are misaligned, and finding a reference to align them on. No labels are used."""

from dataclasses import replace

import numpy as np

from evelab.core.arrays import FloatArray, Rows, evenly_spaced, take_rows
from evelab.preparation.alignment import CLEARLY_WORSE, SMALLEST_GAIN, Alignment, longest_reach
from evelab.preparation.fine_timing import find_fine_timing

SHORTEST_TRACE = 16
PIECE_LENGTHS = (1600, 400, 100, 40)
MOST_PIECES = 256
MOST_PIECE_SHIFT = 200
"""Beyond the reach of the whole trace. It bounds the work."""
PIECE_STATES = 32
"""Pieces times shifts, for each sample of a long trace. Shorter pieces are left to the elastic alignment."""
NOTICED_SAMPLES = 8192
"""Of far longer traces, so many show whether the rest is worth trying."""
OBVIOUS_GAIN = 0.5
"""A single pulse cannot be checked on held-out samples, but aligning it removes more than noise could."""
FEW_EXAMPLES = 48
FEW_VALUES = 500_000
MOST_AT_REACH = 0.15
LOOP_LIKENESS = 0.85
SHORT_REACHES = (4, 8, 16, 32, 64, 128)


def find_alignment(traces: Rows, most: int | None = None) -> Alignment | None:
    """A reference, how far traces stray from it, and whether pieces stray apart. No shift exceeds `most`.

    Returns None where the traces are aligned, or share no pattern to align on.
    """
    if traces.shape[1] < SHORTEST_TRACE or len(traces) < 2 or most == 0:
        return None
    if traces.shape[1] > 2 * NOTICED_SAMPLES and not looks_misaligned(traces, most):
        return None
    examples = examples_of(traces)
    if (longer := _far_reaching(examples, most)) is None:
        return None
    alignment = _shortest(longer, examples, _few(examples))
    return replace(alignment, fine=find_fine_timing(np.asarray(alignment.apply(examples)), alignment.pieces))


def looks_misaligned(traces: Rows, most: int | None = None) -> bool:
    """Whether `find_alignment` would find one. Of long traces, only the middle is looked at."""
    samples = traces.shape[1]
    if samples < SHORTEST_TRACE or len(traces) < 2:
        return False
    if samples > 2 * NOTICED_SAMPLES:
        middle = slice(samples // 2, samples // 2 + NOTICED_SAMPLES)
        examples = take_rows(traces, evenly_spaced(len(traces), 32), middle).astype(float)
    else:
        examples = examples_of(traces)
    return _far_reaching(examples, most) is not None


def _far_reaching(examples: FloatArray, most: int | None) -> Alignment | None:
    """The best alignment under the longest reach, if it helps."""
    few = _few(examples)
    longest = longest_reach(examples.shape[1], most)
    whole = _refined(_best_start(examples, few, longest), examples)
    whole = replace(whole, reach=whole.needed_reach(examples))
    gain = whole.gain(examples)
    scatter = (examples - examples.mean(axis=0)).var(axis=1).mean() * (1 - gain)
    if whole.reference.var() <= _by_chance(examples) * scatter:
        return None
    helps = _helps(whole, gain, examples)
    if not helps:  # its shifts follow the noise, and the pieces would too
        whole = Alignment(examples.mean(axis=0), 1)
    in_pieces = _in_pieces(whole, examples, few, longest)
    if in_pieces is not whole and _helps(in_pieces, in_pieces.gain(examples), examples):
        return in_pieces
    return whole if helps else None


def _few(examples: FloatArray) -> FloatArray:
    """Enough to choose between alignments."""
    return examples[evenly_spaced(len(examples), int(np.clip(FEW_VALUES // examples.shape[1], 8, FEW_EXAMPLES)))]


def _by_chance(examples: FloatArray) -> float:
    """Shifting pure noise to match its own mean also gains a little, the more the shorter the trace is."""
    return float(min(30 / examples.shape[1] + 2 / len(examples), 0.5))


def _helps(alignment: Alignment, gain: float, examples: FloatArray) -> bool:
    obvious = gain > OBVIOUS_GAIN + _by_chance(examples) / 2
    return obvious or alignment.held_out_gain(examples) > SMALLEST_GAIN


def reference_of(aligned: Rows) -> Alignment:
    """An alignment onto traces that need none themselves."""
    return Alignment(examples_of(aligned).mean(axis=0), 1)


def examples_of(traces: Rows) -> FloatArray:
    count = int(np.clip(2_000_000 // traces.shape[1], 32, 400))
    return take_rows(traces, evenly_spaced(len(traces), count)).astype(float)


def _best_start(examples: FloatArray, few: FloatArray, reach: int) -> Alignment:
    """Jitter can wash the pattern out of the mean, so single traces are tried too."""
    references = [examples.mean(axis=0), *examples[evenly_spaced(len(examples), 4)]]
    starts = [Alignment(reference, reach) for reference in references]
    return max(starts, key=lambda start: _match(_refined(start, few, rounds=1), few))


def _shortest(alignment: Alignment, examples: FloatArray, few: FloatArray) -> Alignment:
    """The shortest reach that does as well, so that no trace of a loop jumps by a whole iteration."""
    held_out = alignment.held_out_gain(few)
    scatter = 1 - alignment.gain(few)
    steadied, has_fine_timing = _steadied_scatter(alignment, few)
    # Jitter has its bounds, but the traces of a loop roam over any reach, and gain a little by what they push out.
    roams = alignment.reach >= longest_reach(few.shape[1]) and _repeats(alignment)
    for reach in SHORT_REACHES:
        if 1.5 * reach > alignment.reach:
            break
        # Over so many samples, the shifts are sure. If the traces were a loop, a short reach would fit them too.
        if few.shape[1] > NOTICED_SAMPLES and 1 - replace(alignment, reach=reach).gain(few[:8]) > 3 * scatter:
            continue
        shorter = _in_pieces(_refined(_best_start(examples, few, reach), examples), examples, few, reach)
        # Smooth noise drives shifts to the end of any reach.
        if np.mean(np.abs(shorter.shifts(few)) == reach) > MOST_AT_REACH:
            continue
        fits_as_well = 1 - shorter.gain(few) <= CLEARLY_WORSE * scatter
        if fits_as_well and shorter.held_out_gain(few) >= held_out - SMALLEST_GAIN / 4:
            return shorter
        # Among a loop's iterations, one always suits a trace's fraction of a sample best. That is no reason to jump.
        if (roams or has_fine_timing) and _steadied_scatter(shorter, few)[0] <= CLEARLY_WORSE * steadied:
            return shorter
    return alignment


def _repeats(alignment: Alignment) -> bool:
    """Whether the reference looks like itself at some long shift."""
    likeness = replace(alignment, pieces=1).correlations(alignment.reference[None])[0, 0]
    return bool(likeness[: alignment.reach // 2].max(initial=0) >= LOOP_LIKENESS)


def _steadied_scatter(alignment: Alignment, examples: FloatArray) -> tuple[float, bool]:
    """The variance between the traces after fine timing too, and whether that found anything."""
    with_gaps = alignment.with_gaps(examples, alignment.shifts(examples))
    recorded = np.isfinite(with_gaps)
    aligned = np.where(recorded, with_gaps, alignment.reference)
    if (fine := find_fine_timing(aligned, alignment.pieces)) is not None:
        aligned = np.asarray(fine.apply(aligned), float)
    rest = (aligned - aligned.mean(axis=0)) * recorded
    return float(rest.var(axis=1).sum() / recorded.sum()), fine is not None


def _in_pieces(whole: Alignment, examples: FloatArray, few: FloatArray, longest: int) -> Alignment:
    samples = examples.shape[1]
    best = whole
    whole_scatter = 1 - whole.gain(few)
    scatter = whole_scatter
    for pieces in sorted({min(samples // length, MOST_PIECES) for length in PIECE_LENGTHS} - {0, 1}):
        if samples // pieces < PIECE_LENGTHS[-2] and best is whole:  # so short a piece alone may follow the leak
            break
        finer = replace(
            whole, pieces=pieces, reach=min(longest, whole.reach + min(samples // pieces // 2, MOST_PIECE_SHIFT))
        )
        if pieces * 2 * finer.reach > PIECE_STATES * max(samples, NOTICED_SAMPLES):
            break
        # Refining would fit the reference to smooth noise, so the pieces must gain something before it.
        if 1 - finer.gain(few) >= 0.95 * whole_scatter:
            continue
        finer = _refined(finer, examples)
        finer_scatter = 1 - finer.gain(few)
        if finer_scatter < 0.9 * scatter:
            best = finer
            scatter = finer_scatter
    return best


def _match(alignment: Alignment, examples: FloatArray) -> float:
    return float(alignment.correlations(examples).max(axis=2).mean())


def _refined(alignment: Alignment, examples: FloatArray, rounds: int = 3) -> Alignment:
    """Replace the reference by the mean of the traces aligned to it, centred among them."""
    earlier = None
    for _ in range(rounds):
        shifts = alignment.shifts(examples)
        shifts = np.clip(shifts - int(np.median(shifts)), -alignment.reach, alignment.reach)
        if earlier is not None and np.array_equal(shifts, earlier):
            break
        earlier = shifts
        aligned = alignment.with_gaps(examples, shifts)
        counts = np.isfinite(aligned).sum(axis=0)
        mean = np.where(counts > 0, np.nansum(aligned, axis=0) / np.maximum(counts, 1), examples.mean())
        alignment = replace(alignment, reference=mean)
    return alignment
