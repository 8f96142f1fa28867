"""The `plot` job: what the traces look like. Nothing is cleaned, since a bad capture is what one looks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, FloatArray, Rows, evenly_spaced, spans, take_rows
from evelab.core.errors import InputError
from evelab.core.parallel import thread_count, thread_map
from evelab.core.progress import Progress, silent
from evelab.preparation.aligning import chosen_alignment
from evelab.preparation.cleaning import LARGEST_SAMPLE, clean
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.preparation.windows import in_place, samples_in
from evelab.traces.dataset import Dataset, TraceSet

SINGLE = 3
MOST_SINGLE = 8
OVERLAID = 8
OVERLAID_IF_LONG = 3
LONG = 20_000
FEWEST_EXAMPLES = 32
MOST_EXAMPLES = 1000
EXAMPLE_VALUES = 1 << 21


@dataclass(frozen=True)
class Spread:
    """Of each sample, over the traces in which it is finite."""

    traces: int
    mean: FloatArray
    deviation: FloatArray
    """The standard deviation, with n − 1."""
    lowest: float
    highest: float
    missing: int
    """Samples that are NaN or infinite."""


@dataclass(frozen=True)
class Comparison:
    framing: Framing
    overlay: FloatArray
    """The same traces as `Overview.overlay`, prepared."""
    before: FloatArray
    after: FloatArray
    """The standard deviation of each sample, over the examples."""


@dataclass(frozen=True)
class Overview:
    dataset: str
    captured: Framing
    """The window and the time base."""
    singles: Mapping[int, FloatArray]
    """By the trace's number."""
    overlay: FloatArray
    """(traces, samples): the first few."""
    spreads: Mapping[str, Spread]
    """By the set's name."""
    examples: int
    """How many evenly spaced traces the spectrum and the comparison rest on."""
    frequencies: FloatArray
    """As fractions of the sampling rate."""
    spectrum: FloatArray
    """The amplitude of a sine at each frequency, as the root mean square over the examples."""
    comparison: Comparison | None
    notes: Sequence[str]
    settings: Mapping[str, Any]


def plot(
    data: Dataset,
    show: Sequence[int] | None = None,
    *,
    window: Window | None = None,
    align: bool | None = None,
    progress: Progress = silent,
) -> Overview:
    """Look at the traces: single ones, an overlay, mean and deviation, the spectrum, and what preparing them does.

    It needs neither texts nor a key. The mean and the deviation take one pass over all traces.

    Args:
        show: the numbers of up to 8 traces to draw singly, from 0; by default the first three.
        window: (start, stop) of the samples to use.
        align: False never aligns. Otherwise traces that look misaligned are shown before and after alignment.

    >>> import evelab
    >>> traces = np.cos(np.pi / 4 * np.arange(64)) * np.arange(1, 4)[:, None]
    >>> result = evelab.plot(evelab.Dataset(evelab.TraceSet(traces)))
    >>> float(result.spreads["traces"].mean[0]), float(result.frequencies[result.spectrum.argmax()])
    (2.0, 0.125)
    """
    data = within(window, data)
    whole = data.profiling.traces
    asked = Framing.of(data, window)
    numbers = np.array(range(min(SINGLE, len(whole))) if show is None else list(dict.fromkeys(show)))
    if not 1 <= len(numbers) <= MOST_SINGLE:
        raise InputError(f"1 to {MOST_SINGLE} single traces can be shown, not {len(numbers)}")
    if outside := [number for number in numbers if not 0 <= number < len(whole)]:
        raise InputError(f"there is no trace {outside[0]}: they are numbered from 0 to {len(whole) - 1}")
    captured = Framing(whole.shape[1], window, timing=data.timing)
    spreads = {name: _spread(captured.filtered(part.traces), progress) for name, part in data.sets.items()}
    if any(spread.lowest > spread.highest for spread in spreads.values()):
        raise InputError("no sample is finite, so there is nothing to show")
    progress("Preparing examples", 0)
    traces = captured.filtered(whole)
    first_set = next(iter(spreads.values()))
    overlay = _with_gaps(traces[: OVERLAID if traces.shape[1] <= LONG else OVERLAID_IF_LONG])
    rows = evenly_spaced(len(whole), int(np.clip(EXAMPLE_VALUES // traces.shape[1], FEWEST_EXAMPLES, MOST_EXAMPLES)))
    examples = _filled(_with_gaps(take_rows(traces, rows)), first_set)
    comparison, remarks = _compared(data, asked, align, examples, _filled(overlay, first_set))
    notes = [*data.notes, *remarks]
    if missing := sum(spread.missing for spread in spreads.values()):
        notes.append(f"{missing:,} samples are NaN or infinite. They are drawn as gaps, and left out of the means.")
    return Overview(
        data.name,
        captured,
        dict(zip(numbers.tolist(), _with_gaps(take_rows(traces, numbers)), strict=True)),
        overlay,
        spreads,
        len(rows),
        np.fft.rfftfreq(traces.shape[1]),
        _spectrum(examples),
        comparison,
        notes,
        {"traces": len(whole), "samples": whole.shape[1], **captured.window_settings, "align": align},
    )


def _with_gaps(block: Array) -> FloatArray:
    values = np.array(block, float)
    values[~(np.abs(values) < LARGEST_SAMPLE)] = np.nan
    return values


def _filled(values: FloatArray, spread: Spread) -> FloatArray:
    """Filters and transforms cannot step over a gap."""
    return np.where(np.isnan(values), np.where(np.isnan(spread.mean), np.nanmean(spread.mean), spread.mean), values)


def _spread(traces: Rows, progress: Progress) -> Spread:
    def of_rows(rows: slice) -> tuple[Array, FloatArray, FloatArray, float, float]:
        block = np.array(traces[rows], float)
        lowest = block.min()
        highest = block.max()
        counts = np.full(block.shape[1], len(block))
        if -LARGEST_SAMPLE < lowest <= highest < LARGEST_SAMPLE:
            block -= (mean := block.mean(axis=0))
        else:
            finite = np.abs(block) < LARGEST_SAMPLE
            lowest = block.min(initial=np.inf, where=finite)
            highest = block.max(initial=-np.inf, where=finite)
            counts = finite.sum(axis=0)
            mean = block.sum(axis=0, where=finite) / np.maximum(counts, 1)
            block = np.where(finite, block - mean, 0)
        return counts, mean, np.einsum("ij,ij->j", block, block), float(lowest), float(highest)

    count, mean, squares = np.zeros((3, traces.shape[1]))
    lowest = np.inf
    highest = -np.inf
    parts = list(spans(len(traces), max(CHUNK_VALUES // 4 // len(mean), 8)))
    for batch in spans(len(parts), 8 * thread_count()):
        progress("Reading the traces", batch.start / len(parts))
        for more, their_mean, their_squares, low, high in thread_map(of_rows, parts[batch]):
            # Chan's update, which loses no digits to a large offset.
            difference = their_mean - mean
            weight = more / np.maximum(count + more, 1)
            mean = mean + difference * weight
            squares = squares + their_squares + difference**2 * count * weight
            count = count + more
            lowest = min(lowest, low)
            highest = max(highest, high)
    mean, deviation = np.where(count > 0, [mean, np.sqrt(squares / np.maximum(count - 1, 1))], np.nan)
    return Spread(len(traces), mean, deviation, lowest, highest, len(traces) * len(mean) - int(count.sum()))


def _spectrum(examples: FloatArray) -> FloatArray:
    taper = np.hanning(examples.shape[1] + 2)[1:-1]
    amplitudes = np.abs(np.fft.rfft((examples - examples.mean(axis=1, keepdims=True)) * taper)) * 2 / taper.sum()
    amplitudes[:, -1] /= 2 - examples.shape[1] % 2  # half the sampling rate has no mirror image
    return np.asarray(np.sqrt(np.square(amplitudes).mean(axis=0)))


def _compared(
    data: Dataset, framing: Framing, align: bool | None, examples: FloatArray, overlay: FloatArray
) -> tuple[Comparison | None, list[str]]:
    """The examples go through the preparation of the other commands, as if nothing lay outside the window."""
    if align is False and data.steps.aligns:
        raise InputError("--no-align contradicts --align-on and --align-to")
    places = samples_in(framing.ranges)
    within = replace(framing, samples=framing.captured.stop, window=[(one.start, one.stop) for one in framing.ranges])
    notes = []
    if align is not False and np.ptp(examples, axis=0).any():
        # --align-on counts the samples of the first trace.
        shown = np.vstack([overlay[:1], examples]) if data.steps.align_on else examples
        cleaned = clean(TraceSet(shown)).data.traces
        alignment = chosen_alignment([TraceSet(in_place(cleaned, places))], within, data.steps)
        framing = replace(framing, alignment=alignment)
        within = replace(within, alignment=alignment)
        if alignment is not None:
            notes.append(f"Aligned the traces {alignment.in_words()}.")
        elif align:
            notes.append("The traces are aligned already, or share no pattern to align on.")
    if framing.alignment is None and not framing.steps.changes_samples:
        return None, notes
    after, shown = (np.asarray(within.joined(in_place(rows, places)), float) for rows in (examples, overlay))
    return Comparison(framing, shown, examples.std(axis=0), after.std(axis=0)), notes
