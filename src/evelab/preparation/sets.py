"""Clean sets that share no trace, and sets joined into one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, thread_map
from evelab.core.views import stack_rows
from evelab.preparation.cleaning import Cleaned, clean
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import Identification, identify
from evelab.preparation.zeroed import Zeroed, zeroed_rows
from evelab.traces.dataset import Dataset, TraceSet


def identified(sets: Sequence[TraceSet], algorithm: str | None) -> tuple[Identification, list[Zeroed]]:
    """What the recorded sets are, and the rows of each that do not count for it."""
    found = identify(sets, algorithm)
    zeroed = [zeroed_rows(part, found) for part in sets]
    if found.matching != 1 and any(aside.rows.any() for aside in zeroed):
        kept = [part.take(np.flatnonzero(~aside.rows)) for part, aside in zip(sets, zeroed, strict=True)]
        found = identify(kept, algorithm)
    return found, zeroed


def without_zeroed(part: Cleaned, zeroed: Zeroed, name: str) -> Cleaned:
    if not zeroed.rows.any():
        return part
    return replace(part.take(np.flatnonzero(~zeroed.rows[part.rows])), notes=(*part.notes, *zeroed.notes(name)))


def clean_sets(data: Dataset, window: Window | None, mapper: Mapper = thread_map) -> list[Cleaned]:
    """Each set cleaned, and the attack set without the traces that are in the profiling set too."""
    columns = Framing(data.profiling.samples, window).selected
    sets = [clean(part, name, columns, mapper) for name, part in named_sets(data).items()]
    if len(sets) == 2 and (repeated := seen_before(sets[1], sets[0].fingerprints)).any():
        if repeated.all():
            raise InputError(
                "the attack traces are copies of profiling traces; leave --attack out, and a part is held out"
            )
        note = f"Left out {repeated.sum():,} of the attack traces: copies of profiling traces."
        sets[1] = replace(sets[1].take(np.flatnonzero(~repeated)), notes=(*sets[1].notes, note))
    return sets


def named_sets(data: Dataset) -> dict[str, TraceSet]:
    """By what a note calls them."""
    return {name if name == "traces" else f"{name} traces": part for name, part in data.sets.items()}


def seen_before(part: Cleaned, fingerprints: Array | None) -> Array:
    if part.fingerprints is None or fingerprints is None:
        return np.zeros(len(part.data), bool)
    return np.isin(part.fingerprints, fingerprints)


def notes_of(data: Dataset, sets: Sequence[Cleaned]) -> list[str]:
    return [*data.notes, *(note for part in sets for note in part.notes)]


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


def under_one_key(sets: Sequence[TraceSet]) -> TraceSet | None:
    """The most traces that may be taken to share a key: both sets if theirs is the same, else the attack set."""
    keys = [part.fixed_key for part in sets]
    if sets[-1].key is not None and keys[-1] is None:
        return sets[0] if keys[0] is not None else None
    same = all(key is not None and keys[0] is not None and np.array_equal(key, keys[0]) for key in keys)
    return joined(sets) if same else sets[-1]


def without_dominant_inputs(data: TraceSet) -> TraceSet:
    """For CPA, which would count each trace of a fixed input as new evidence for whatever fits that input's level."""
    design = Design.of([data])
    kept = design.without_dominant_inputs
    return data if len(kept) == len(data) or design.is_one_byte else data.take(kept)


def known_text(data: TraceSet) -> Array | None:
    """The text that tells one input from another."""
    return data.ciphertext if data.plaintext is None else data.plaintext


def keyed(sets: Sequence[TraceSet]) -> list[TraceSet]:
    """Those whose intermediate values can be computed."""
    return [part for part in sets if part.key is not None and known_text(part) is not None]
