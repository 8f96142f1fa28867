"""The `info` job: what was understood of a dataset, and what is odd about its first traces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array, evenly_spaced, take_rows
from evelab.core.progress import Progress, silent
from evelab.preparation.cleaning import NotANumberError, bounded, inputs_of, survey
from evelab.preparation.identification import Identification
from evelab.preparation.misalignment import looks_misaligned
from evelab.preparation.sets import identified, named_sets
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.timing import Timing

GLANCED_VALUES = 1 << 23
MOST_GLANCED = 100_000
FEWEST_GLANCED = 64
"""Traces. Of longer ones than these allow, only the middle is looked at."""


@dataclass(frozen=True)
class SetInfo:
    name: str
    traces: int
    samples: int
    dtype: str
    fields: Sequence[str]
    key: str
    """fixed, varying or unknown."""
    labelled_byte: int | None
    ciphertexts_match: bool | None
    """Whether AES or DES, in some mode and byte order, turns one text into the other, if both and the key are known.

    A few garbled rows do not change that.
    """
    algorithm: str | None
    """The one that does."""
    mismatched_rows: int | None
    """Those whose texts do not fit the key, where others do."""
    checked_traces: int
    checked_samples: int
    """All counts and checks but `key` are of so many of the first traces, and of so many samples in their middle."""
    problem: str | None = None
    """Why the samples could not be checked."""
    blank_rows: int | None = None
    duplicate_rows: int | None = None
    infinite_samples: int | None = None
    clipped_share: float | None = None
    """Of the samples, piled up at the lowest or highest level."""
    misaligned: bool | None = None


@dataclass(frozen=True)
class Info:
    dataset: str
    sets: Sequence[SetInfo]
    notes: Sequence[str]
    timing: Timing


def describe_dataset(data: Dataset, progress: Progress = silent) -> Info:
    sets: list[SetInfo] = []
    notes = list(data.notes)
    for (name, part), called in zip(data.sets.items(), named_sets(data), strict=True):
        progress("Checking the traces", len(sets) / len(data.sets))
        first = part.take(slice(int(np.clip(GLANCED_VALUES // part.samples, FEWEST_GLANCED, MOST_GLANCED))))
        width = min(GLANCED_VALUES // len(first), part.samples)
        columns = slice((part.samples - width) // 2, (part.samples + width) // 2)
        found, (zeroed,) = identified([first], None)
        notes += [*found.notes(first, called), *zeroed.notes(called)]
        if len(first) < len(part) or width < part.samples:
            where = f"samples {columns.start}:{columns.stop} of " if width < part.samples else ""
            which = f"the first {len(first):,}" if len(first) < len(part) else "the"
            notes.append(f"Checked only {where}{which} {called}. An analysis checks all.")
        sets.append(_describe(name, part, first, columns, found))
    if data.uneven:
        samples = data.profiling.samples
        notes.append(f"The traces differ in length: {data.uneven}. An analysis needs a --window within 0:{samples}.")
    return Info(data.name, sets, notes, data.timing)


def _describe(name: str, data: TraceSet, first: TraceSet, columns: slice, identification: Identification) -> SetInfo:
    fitting = identification.fitting_rows(first)
    key = "unknown" if data.key is None else "varying" if data.fixed_key is None else "fixed"
    basics = (
        name,
        len(data),
        data.samples,
        data.traces.dtype.name,
        list(data.fields),
        key,
        first.labelled_byte(),
        None if identification.matching is None else identification.key_confirmed,
        None if fitting is None else identification.algorithm.name,
        None if fitting is None else int((~fitting).sum()),
        len(first),
        columns.stop - columns.start,
    )
    traces = np.asarray(first.traces[:, columns])
    try:
        found = survey(traces, inputs=inputs_of(first))
    except NotANumberError as error:
        counted = f" (samples count from {columns.start} here)" if columns.start else ""
        return SetInfo(*basics, problem=f"{error}{counted}")
    if found.lowest > found.highest:
        return SetInfo(*basics, problem="no sample is finite")
    rows = found.kept[evenly_spaced(len(found.kept), max(2_000_000 // traces.shape[1], 32))]
    examples = take_rows(bounded(traces, found), rows)
    counts = (int(found.blank.sum()), int(found.duplicate.sum()), found.infinite_samples)
    return SetInfo(*basics, None, *counts, _clipped_share(examples), looks_misaligned(examples))


def _clipped_share(samples: Array) -> float:
    """An extreme level that is much commoner than its neighbours holds what lay beyond it."""
    counts = np.unique(samples, return_counts=True)[1]
    ends = (counts, counts[::-1]) if len(counts) > 16 else ()
    return sum(int(end[0]) for end in ends if end[0] > 10 + 2 * end[1:4].max()) / samples.size
