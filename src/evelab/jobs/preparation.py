"""From a dataset to clean sets that share no trace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from evelab.core.arrays import Array, in_memory_if_small
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, thread_map
from evelab.core.views import select_columns, stack_rows
from evelab.preparation.alignment import find_alignment
from evelab.preparation.cleaning import Cleaned, clean
from evelab.preparation.framing import Framing, Window, window_slice
from evelab.preparation.glitches import glitched
from evelab.traces.dataset import Dataset, TraceSet

Bytes: TypeAlias = int | Sequence[int] | str | None
"""One key byte, several, "all", or None to let the data decide."""


@dataclass(frozen=True)
class Split:
    profiling: Cleaned
    attack: Cleaned
    tested: Cleaned | None
    """Where the attack key is unknown: held-out profiling traces, which give the verdict."""
    notes: tuple[str, ...]


def held_out_from(traces: int) -> int:
    """The first row of the last fifth, which every command holds out alike."""
    return traces - max(traces // 5, 1)


def clean_sets(data: Dataset, window: Window | None, mapper: Mapper = thread_map) -> list[Cleaned]:
    """Each set cleaned, and the attack set without the traces that are in the profiling set too."""
    columns = window_slice(window, data.profiling.samples)
    sets = [
        clean(part, name if name == "traces" else f"{name} traces", columns, mapper) for name, part in data.sets.items()
    ]
    if len(sets) == 2 and (repeated := seen_before(sets[1], sets[0].fingerprints)).any():
        if repeated.all():
            raise InputError(
                "the attack traces are copies of profiling traces; leave --attack out, and a part is held out"
            )
        note = f"Left out {repeated.sum():,} of the attack traces: copies of profiling traces."
        sets[1] = replace(sets[1].take(np.flatnonzero(~repeated)), notes=(*sets[1].notes, note))
    return sets


def seen_before(part: Cleaned, fingerprints: Array | None) -> Array:
    if part.fingerprints is None or fingerprints is None:
        return np.zeros(len(part.data), bool)
    return np.isin(part.fingerprints, fingerprints)


def notes_of(data: Dataset, sets: Sequence[Cleaned]) -> list[str]:
    return [*data.notes, *(note for part in sets for note in part.notes)]


def split(data: Dataset, sets: Sequence[Cleaned], *, hold_out: bool = True) -> Split:
    """
    Args:
        hold_out: False where nothing is fitted on this data, so that a single set is attacked whole.
    """
    first, notes = sets[0], notes_of(data, sets)
    if not hold_out or (len(sets) == 2 and sets[1].data.key is not None):
        return Split(first, sets[-1], None, tuple(notes))
    boundary = int(np.searchsorted(first.rows, held_out_from(len(data.profiling))))
    if not 0 < boundary < len(first.data):
        raise InputError(f"{len(first.data)} usable traces are too few to fit a model on some and test it on others")
    profiling, rest = first.take(slice(boundary)), first.take(slice(boundary, None))
    if len(sets) == 1:
        notes.append(f"There is no attack set, so the last {len(rest.data):,} traces were held out as one.")
        return Split(profiling, rest, None, tuple(notes))
    notes.append(
        f"The attack key is unknown, so the last {len(rest.data):,} profiling traces were held out for the verdict."
    )
    return Split(profiling, sets[1], rest, tuple(notes))


def without_glitches(parts: Split, window: Window | None) -> Split:
    """An attacker would discard such traces too."""
    kept, dropped = [], 0
    for part in (parts.profiling, parts.attack, parts.tested):
        if part is not None and (odd := glitched(Framing(part.data.samples, window).apply(part.data.traces))).any():
            part, dropped = part.take(np.flatnonzero(~odd)), dropped + int(odd.sum())
        kept.append(part)
    profiling, attack, tested = kept
    assert profiling is not None and attack is not None
    note = f"The models left out {dropped:,} of the traces: glitches, with samples far outside the usual range."
    return Split(profiling, attack, tested, (*parts.notes, note)) if dropped else parts


def joined(sets: Sequence[TraceSet]) -> TraceSet:
    """One set, with the fields that all have."""
    if len(sets) == 1:
        return sets[0]
    fields = {
        name: np.concatenate([part.fields[name] for part in sets])
        for name, values in sets[0].fields.items()
        if all(name in part.fields and part.fields[name].shape[1] == values.shape[1] for part in sets)
    }
    return TraceSet(stack_rows([part.traces for part in sets]), **fields)


def framed(data: TraceSet, framing: Framing) -> TraceSet:
    traces = framing.apply(data.traces)
    return data.with_traces(traces if framing.alignment is None else in_memory_if_small(traces))


def framed_on_request(data: TraceSet, window: Window | None, align: bool, notes: list[str]) -> TraceSet:
    """The window of the traces, aligned if that was asked for."""
    framing = Framing(data.samples, window)
    if align:
        alignment = find_alignment(select_columns(data.traces, framing.columns), insist=True)
        framing = replace(framing, alignment=alignment)
        notes.append(
            "The traces share no pattern to align on, so they were left as they are."
            if alignment is None
            else f"Aligned the traces {'as a whole' if alignment.pieces == 1 else f'in {alignment.pieces} pieces'}, "
            f"with shifts of up to {alignment.reach:,} samples."
        )
    return framed(data, framing)


def chosen_bytes(byte: Any, available: int, default: int | None = None) -> list[int]:
    if byte is None or (isinstance(byte, str) and byte == "all"):
        return list(range(available)) if byte is not None or default is None else [default]
    chosen = np.atleast_1d(byte)
    if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= available:
        raise InputError(f"byte must be all, or from 0 to {available - 1}, not {byte}")
    return sorted(set(chosen.tolist()))
