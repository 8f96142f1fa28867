"""Choosing how to align a capture: as the user asks, or by the simplest kind that does. No labels are used."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike

import numpy as np

from evelab.core.arrays import FloatArray, Rows, evenly_spaced, take_rows
from evelab.core.errors import InputError
from evelab.core.views import select_rows
from evelab.preparation.aligner import Aligner
from evelab.preparation.alignment import CLEARLY_WORSE, Alignment
from evelab.preparation.cleaning import clean
from evelab.preparation.design import Design
from evelab.preparation.elastic import Elastic
from evelab.preparation.elastic_fitting import blind_warpings, held_out_scatter, scatter, warpings_onto
from evelab.preparation.framing import Framing
from evelab.preparation.landmark import SHORTEST_LANDMARK, landmark_of
from evelab.preparation.leftover_shifts import FEWEST_EXAMPLES, SHORTEST_TRACE, still_shifted
from evelab.preparation.misalignment import examples_of, find_alignment, reference_of
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.opening import open_reference
from evelab.traces.steps import Steps
from evelab.traces.timing import require_one_rate

FEWEST_WARPED = 16
"""The median of fewer traces keeps too much of each."""
LONGEST_WARPED = 1 << 16
"""Samples. Longer traces are warped only on request, since the work allows them hardly any reach."""
NOTICED_EXAMPLES = 200
WARPED_VALUES = 400_000
"""Of the examples on which the kinds are compared."""


def chosen_alignment(sets: Sequence[TraceSet], framing: Framing, steps: Steps) -> Aligner | None:
    """None where the traces are aligned, or share no pattern. The reference comes from the first set."""
    if steps.aligns:
        return requested_alignment(sets[0], framing, steps)
    if framing.is_known_aligned:
        return None
    first, *others = (framing.filtered(_of_distinct_inputs(part)) for part in sets)
    most = framing.most_shift
    alignment = _best_of(first, most)
    if alignment is not None:
        return alignment
    for other in others:
        needed = _best_of(other, most)
        if isinstance(needed, Elastic):
            return _onto(examples_of(first).mean(axis=0), examples_of(other), most)
        if needed is not None:
            return reference_of(first)
    return None


def requested_alignment(data: TraceSet, framing: Framing, steps: Steps) -> Aligner:
    """By `align_on` or `align_to`."""
    examples = examples_of(framing.filtered(_of_distinct_inputs(data)))
    if framing.most_shift == 0:
        raise InputError("--max-shift leaves no room to align the traces")
    if steps.align_on is None:
        return _onto(_mean_of_other(steps.align_to, framing), examples, framing.most_shift)
    stretch = framing.within_window(*steps.align_on)
    first = np.asarray(framing.filtered(select_rows(data.traces, slice(1))), float)[0]
    if stretch.stop - stretch.start < SHORTEST_LANDMARK or not np.ptp(first[stretch]):
        raise InputError(f"--align-on needs {SHORTEST_LANDMARK} or more samples in which the first trace is not flat")
    return landmark_of(first, stretch, examples, framing.most_shift)


def _of_distinct_inputs(data: TraceSet) -> Rows:
    """A fixed input's own leak would pass for a pattern that the other traces have somewhere else."""
    rows = Design.of([data]).repeats.firsts
    return select_rows(data.traces, rows) if FEWEST_EXAMPLES <= len(rows) < len(data) else data.traces


def _best_of(traces: Rows, most: int | None) -> Aligner | None:
    rigid = find_alignment(traces, most)
    if len(traces) < FEWEST_WARPED or not SHORTEST_TRACE <= traces.shape[1] <= LONGEST_WARPED or most == 0:
        return rigid
    examples = examples_of(traces)
    examples = examples[evenly_spaced(len(examples), NOTICED_EXAMPLES)]
    if not _leaves_shifts(rigid, examples):
        return rigid
    best: Aligner | None = rigid
    few = examples[evenly_spaced(len(examples), max(WARPED_VALUES // traces.shape[1], FEWEST_WARPED))]
    left = scatter(few if rigid is None else rigid.with_gaps(few, rigid.shifts(few)))
    least = _steadied_scatter(rigid, few)
    for elastic in blind_warpings(few, most):
        steadied = _steadied_scatter(elastic, few)
        if CLEARLY_WORSE * steadied < least and CLEARLY_WORSE * held_out_scatter(elastic, few) < left:
            best = elastic
            least = steadied
            if elastic.keeps_cycles and not still_shifted(np.asarray(elastic.apply(examples), float), examples):
                break
    return best


def _leaves_shifts(rigid: Alignment | None, examples: FloatArray) -> bool:
    if rigid is None:
        return still_shifted(examples, None)
    return rigid.pieces > 1 or still_shifted(np.asarray(rigid.apply(examples), float), examples)


def _steadied_scatter(alignment: Aligner | None, examples: FloatArray) -> float:
    """After fine timing too, on the samples that were recorded."""
    if alignment is None:
        return scatter(examples)
    gaps = np.isnan(alignment.with_gaps(examples, alignment.shifts(examples)))
    return scatter(np.where(gaps, np.nan, np.asarray(alignment.apply(examples))))


def _onto(mean: FloatArray, examples: FloatArray, most: int | None) -> Aligner:
    """Interpolation mixes neighbouring samples, so a later kind must be clearly better than an earlier one."""
    best, *others = warpings_onto(mean, examples, most)
    judged = partial(held_out_scatter, examples=examples)
    least = judged(best)
    for other in others:
        if CLEARLY_WORSE * (left := judged(other)) < least:
            best = other
            least = left
    return best


def _mean_of_other(given: str | PathLike[str] | Dataset | None, framing: Framing) -> FloatArray:
    """After the same steps, and in the same window as far as that capture reaches."""
    assert given is not None
    other = given if isinstance(given, Dataset) else open_reference(given)
    require_one_rate("these traces and those to align to", framing.timing.sampling_rate, other.timing.sampling_rate)
    data = other.profiling
    if data.samples < framing.captured.start + SHORTEST_TRACE or framing.length < SHORTEST_TRACE:
        raise InputError(f"--align-to needs {SHORTEST_TRACE} samples of both captures within the window")
    framing = replace(framing.narrowed(0, data.samples), samples=data.samples)
    examples = take_rows(data.traces, evenly_spaced(len(data), NOTICED_EXAMPLES))
    traces = clean(TraceSet(examples), "traces to align to", framing.selected).data.traces
    mean = np.asarray(framing.filtered(traces), float).mean(axis=0)
    if not np.ptp(mean):
        raise InputError(f"the mean of {other.name} is flat, so there is nothing to align to")
    return np.asarray(mean)
