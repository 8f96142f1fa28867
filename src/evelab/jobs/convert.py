"""The `convert` job: any dataset as an ASCAD-layout file."""

import hashlib
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array, LazyRows, Rows
from evelab.core.errors import InputError, require_at_least
from evelab.core.files import check_replaceable, sampled_digest
from evelab.core.parallel import reporting_mapper
from evelab.core.progress import Progress, silent
from evelab.core.views import select_columns, select_rows
from evelab.preparation.capture import aligned_on_request, framed
from evelab.preparation.cleaning import survey
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.preparation.sets import clean_sets, joined, notes_of
from evelab.preparation.splitting import held_out_from
from evelab.traces.dataset import NARROW_BYTES, Dataset
from evelab.traces.source_lines import SourceLines
from evelab.traces.steps import Steps
from evelab.traces.timing import Timing
from evelab.traces.writing import is_written_by, write_ascad


def convert(
    data: Dataset,
    path: Path,
    *,
    byte: int | None = None,
    window: Window | None = None,
    attack_traces: int | None = None,
    attack_every: int | None = None,
    shift: int = 0,
    align: bool = False,
    int8: bool = False,
    seed: int = 0,
    force: bool = False,
    progress: Progress = silent,
) -> tuple[Dataset, list[str]]:
    """Write the file, and return what it holds with notes on what was done.

    Args:
        byte: whose S-box output becomes the labels; by default that of the data's labels, else 2.
        attack_traces: the last so many become the attack set. By default two sets stay as they are, and a
            single one gives its last fifth.
        attack_every: every so-manieth trace becomes an attack trace instead.
        shift: move each trace's window right by a random 0 to `shift` samples.
        int8: scale the samples to fill 8 bits, which ANSSI's loader assumes.
        force: replace a file that is not a conversion of the same traces.
    """
    writer = f"convert {_identity(data)}"
    check_replaceable(path, "a conversion of these traces", partial(is_written_by, writer), data.sources, force=force)
    require_at_least("--shift", shift, 0)
    require_at_least("--seed", seed, 0)
    within(window, data)
    samples = data.profiling.samples
    ranges = Framing(samples, (0, max(samples - shift, 1)) if window is None else window).ranges
    *earlier, columns = ranges
    if shift and earlier:
        raise InputError("--shift moves a window of one range, and this one has several")
    if columns.stop + shift > samples:
        raise InputError(
            f"shifts of up to {shift} need that many samples after the window, and there are {samples - columns.stop}"
        )
    wide = [(part.start, part.stop + shift) for part in ranges]
    asked = Framing.of(data, wide)
    if shift and (asked.steps.resample or asked.steps.spectrum):
        raise InputError("--shift counts captured samples; shift first, and resample or transform the file it writes")
    sets = clean_sets(data, wide, reporting_mapper("Checking the traces", progress))
    notes = notes_of(data, sets)
    captured = joined([part.data for part in sets])
    framing = aligned_on_request(captured, asked, data.steps, align, notes)
    whole = framed(captured, framing)
    if earlier:
        whole = whole.with_traces(select_columns(whole.traces, asked.tested))
        notes.append("Wrote the window's ranges side by side.")
    shifts = np.random.default_rng(seed).integers(0, shift + 1, len(whole))
    traces = _Cropped(whole.traces, shifts, shift) if shift else whole.traces
    if int8 and traces.dtype != np.int8:
        traces = _Quantised(traces, progress)
    elif traces.dtype != np.int8:
        notes.append(f"Kept the samples as {traces.dtype.name}. ANSSI's loader casts them to int8; for it, add --int8.")
    if len(sets) == 2 and attack_traces is None and attack_every is None:
        is_attack = np.arange(len(whole)) >= len(sets[0].data)
        parts = [
            part.data.with_traces(select_rows(traces, np.flatnonzero(rows)))
            for part, rows in zip(sets, (~is_attack, is_attack), strict=True)
        ]
    else:
        if any(part.data.fields.keys() - whole.fields.keys() - {"labels"} for part in sets):
            raise InputError("the two sets have different fields, so they cannot be split anew")
        is_attack = _attack_rows(len(whole), attack_traces, attack_every)
        parts = [whole.with_traces(traces).take(np.flatnonzero(rows)) for rows in (~is_attack, is_attack) if rows.any()]
    timing = Timing() if asked.steps.spectrum else data.timing.resampled(float(asked.steps.ratio))
    result = replace(
        data,
        profiling=parts[0],
        attack=parts[1] if len(parts) > 1 else None,
        steps=Steps(),
        timing=timing,
        uneven=None,
        source=_source_lines(framing, whole.traces, shift),
    )
    if parts[0].plaintext is None or parts[0].key is None:
        notes.append("Wrote no labels, which need the plaintexts and the key.")
    elif byte is None and parts[0].key.shape[1] > NARROW_BYTES:
        notes.append("Wrote no labels: they are AES's S-box outputs, and this key is far too long for AES.")
    elif byte is None and (byte := data.profiling.labelled_byte()) is None:
        byte = 2 if parts[0].plaintext.shape[1] > 2 else 0
    shifts_by_set = dict(zip(result.sets, (shifts[~is_attack], shifts[is_attack]), strict=False))
    write_ascad(path, result, byte, shifts_by_set, progress, writer)
    return result, notes


def _source_lines(framing: Framing, prepared: Rows, shift: int) -> SourceLines | None:
    """Of shifted traces, those of a trace with the middle shift."""
    lines = framing.axis.lines(*(framing.tested + framing.columns.start).tolist())
    middle = slice(shift // 2, len(lines) - shift + shift // 2)
    if not (lines and framing.source):
        return None
    earlier = 0 if framing.alignment else math.ceil(framing.source.most_shift * framing.steps.ratio)
    return SourceLines.of(lines[middle], select_columns(prepared, middle), earlier + shift - shift // 2)


def _identity(data: Dataset) -> str:
    """Of the contents too, since a bench saves each new capture under the same name. Options do not change it."""
    digest = hashlib.sha256(data.name.encode())
    for part in data.sets.values():
        digest.update(np.asarray(part.traces[:1]).tobytes())
    files = [file for file in data.sources if file.is_relative_to(data.sources[0]) and file.is_file()]
    # Converted files hold this digest, so the choice of files must never change.
    for index in np.unique(np.arange(16) * len(files) // 16) if files else ():
        digest.update(sampled_digest(files[index]).encode())
    return digest.hexdigest()


def _attack_rows(traces: int, last: int | None, every: int | None) -> Array:
    if every is not None:
        if last is not None:
            raise InputError("give --attack-traces or --attack-every, not both")
        require_at_least("--attack-every", every, 2)
        return np.asarray(np.arange(traces) % every == every - 1)
    if last is not None and not 0 <= last < traces:
        raise InputError(f"--attack-traces must be from 0 to {traces - 1:,}, not {last:,}")
    return np.arange(traces) >= (max(held_out_from(traces), 1) if last is None else traces - last)


class _Cropped(LazyRows):
    def __init__(self, source: Rows, shifts: Array, most: int) -> None:
        super().__init__((len(source), source.shape[1] - most), source.dtype)
        self._source = source
        self._shifts = shifts
        self._most = most

    def read(self, rows: slice, columns: slice) -> Array:
        wide = np.asarray(self._source[rows, columns.start : columns.stop + self._most])
        windows = np.lib.stride_tricks.sliding_window_view(wide, columns.stop - columns.start, axis=1)
        return np.asarray(windows[np.arange(len(wide)), self._shifts[rows]])


class _Quantised(LazyRows):
    """Whole numbers that span at most 256 levels are only moved, so nothing is lost of them."""

    def __init__(self, source: Rows, progress: Progress) -> None:
        super().__init__(source.shape, np.int8)
        found = survey(source, mapper=reporting_mapper("Finding the range", progress))
        span = found.highest - found.lowest
        self._source = source
        self._lowest = found.lowest
        self._scale = 1 if (source.dtype.kind != "f" and span <= 255) or not span else 255 / span

    def read(self, rows: slice, columns: slice) -> Array:
        block = np.asarray(self._source[rows, columns], float)
        return np.asarray(np.rint((block - self._lowest) * self._scale) - 128, np.int8)
