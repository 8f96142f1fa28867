"""The `plot` job: what the traces look like. Nothing is cleaned, since a bad capture is what one looks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import scipy

from evelab.core.arrays import (
    CHUNK_VALUES,
    Array,
    FloatArray,
    LazyRows,
    Rows,
    chunks,
    evenly_spaced,
    in_memory_if_small,
    spans,
    take_rows,
)
from evelab.core.batches import thread_stream
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.views import select_columns, select_rows, stack_rows
from evelab.preparation.aligning import chosen_alignment
from evelab.preparation.cleaning import LARGEST_SAMPLE, clean
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.preparation.windows import in_place, samples_in, spelled
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.steps import Steps

SINGLE = 3
MOST_SINGLE = 8
OVERLAID = 8
OVERLAID_IF_LONG = 3
LONG = 20_000
FEWEST_EXAMPLES = 32
MOST_EXAMPLES = 1000
EXAMPLE_VALUES = 1 << 21
TILE_SAMPLES = 1 << 15
COMPARED_SAMPLES = 80_000
"""Of far longer traces, only so many are aligned unasked."""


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
    captured: Framing
    """The samples that are compared, as they were."""
    unprepared: FloatArray
    """Those of `Overview.overlay`."""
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
    traces = captured.filtered(whole)
    first_set = next(iter(spreads.values()))
    overlay = _with_gaps(traces[: OVERLAID if traces.shape[1] <= LONG else OVERLAID_IF_LONG])
    rows = evenly_spaced(len(whole), int(np.clip(EXAMPLE_VALUES // traces.shape[1], FEWEST_EXAMPLES, MOST_EXAMPLES)))
    examples = _filled(in_memory_if_small(select_rows(traces, rows), 8 * EXAMPLE_VALUES), first_set)
    spectrum = _spectrum(examples, progress)
    columns = slice(None)
    if align is None and _is_too_long_to_align(asked, data.steps):
        columns = slice((asked.length - COMPARED_SAMPLES) // 2, (asked.length + COMPARED_SAMPLES) // 2)
        asked = Framing.of(data, (asked.captured.start + columns.start, asked.captured.start + columns.stop))
    examples, shown = (select_columns(matrix, columns) for matrix in (examples, _filled(overlay, first_set)))
    comparison, remarks = _compared(data, asked, align, examples, shown, overlay[:, columns], progress)
    if comparison and columns.start:
        remarks.append(f"Only samples {spelled(asked.ranges)} were aligned; --align takes all.")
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
        spectrum,
        comparison,
        notes,
        {"traces": len(whole), "samples": whole.shape[1], **captured.window_settings, "align": align},
    )


def _with_gaps(block: Array) -> FloatArray:
    values = np.array(block, np.result_type(block.dtype, np.float32))
    values[~(np.abs(values) < LARGEST_SAMPLE)] = np.nan
    return values


def _filled(traces: Rows, spread: Spread) -> Rows:
    """Filters and transforms cannot step over a gap."""
    return _Filled(traces, spread.mean) if spread.missing else traces


class _Filled(LazyRows):
    def __init__(self, source: Rows, mean: FloatArray) -> None:
        super().__init__(source.shape, float)
        self._source = source
        self._filler = np.where(np.isnan(mean), np.nanmean(mean), mean)

    def read(self, rows: slice, columns: slice) -> Array:
        values = _with_gaps(self._source[rows, columns])
        return np.where(np.isnan(values), self._filler[columns], values)


def _spread(traces: Rows, progress: Progress) -> Spread:
    def of_tile(tile: tuple[slice, slice]) -> tuple[Array, FloatArray, FloatArray, float, float]:
        block = np.array(traces[tile], float)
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
    height = CHUNK_VALUES // 4 // min(len(mean), TILE_SAMPLES)
    tiles = list(product(spans(len(traces), height), spans(len(mean), TILE_SAMPLES)))
    summaries = thread_stream(of_tile, tiles, "Reading the traces", progress)
    for (_, columns), summary in zip(tiles, summaries, strict=True):
        more, their_mean, their_squares, low, high = summary
        # Chan's update, which loses no digits to a large offset.
        difference = their_mean - mean[columns]
        weight = more / np.maximum(count[columns] + more, 1)
        mean[columns] += difference * weight
        squares[columns] += their_squares + difference**2 * count[columns] * weight
        count[columns] += more
        lowest = min(lowest, low)
        highest = max(highest, high)
    deviation = np.sqrt(squares / np.maximum(count - 1, 1))
    mean, deviation = (np.where(count > 0, values, np.nan) for values in (mean, deviation))
    return Spread(len(traces), mean, deviation, lowest, highest, len(traces) * len(mean) - int(count.sum()))


def _spectrum(examples: Rows, progress: Progress) -> FloatArray:
    samples = examples.shape[1]
    taper = np.hanning(samples + 2)[1:-1]
    taper = (2 * taper / taper.sum()).astype(np.float32)

    def power_of(rows: slice) -> FloatArray:
        block = np.asarray(examples[rows])
        # Once the level is gone, single precision is enough, and quicker.
        centred = np.empty(block.shape, np.float32)
        np.subtract(block, block.mean(axis=1, keepdims=True, dtype=float), out=centred)
        centred *= taper
        return np.asarray(np.square(np.abs(scipy.fft.rfft(centred)), dtype=float).sum(axis=0))

    powers = thread_stream(power_of, spans(len(examples), EXAMPLE_VALUES // samples), "Taking the spectrum", progress)
    spectrum = np.sqrt(reduce(np.add, powers) / len(examples))
    spectrum[-1] /= 2 - samples % 2  # half the sampling rate has no mirror image
    return spectrum


def _is_too_long_to_align(framing: Framing, steps: Steps) -> bool:
    is_plain = len(framing.ranges) == 1 and not (steps.changes_samples or steps.aligns)
    return is_plain and framing.length > 2 * COMPARED_SAMPLES


def _differ(traces: Rows) -> bool:
    first = np.asarray(traces[:1])
    return any((block != first).any() for _, block in chunks(traces))


def _compared(
    data: Dataset,
    framing: Framing,
    align: bool | None,
    examples: Rows,
    overlay: Rows,
    with_gaps: FloatArray,
    progress: Progress,
) -> tuple[Comparison | None, list[str]]:
    """The examples go through the preparation of the other commands, as if nothing lay outside the window."""
    if align is False and data.steps.aligns:
        raise InputError("--no-align contradicts --align-on and --align-to")
    places = samples_in(framing.ranges)
    within = replace(framing, samples=framing.captured.stop, window=[(one.start, one.stop) for one in framing.ranges])
    notes = []
    if align is not False and _differ(examples):
        progress("Checking the alignment", 0)
        # --align-on counts the samples of the first trace.
        shown = stack_rows([overlay[:1], examples]) if data.steps.align_on else examples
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
    progress("Preparing examples", 0)
    prepared, shown = (np.asarray(within.joined(in_place(rows, places))) for rows in (examples, overlay))
    before, after = (_spread(rows, silent).deviation for rows in (examples, prepared))
    captured = Framing(framing.samples, framing.window, timing=data.timing)
    return Comparison(framing, _with_gaps(shown), captured, with_gaps, before, after), notes
