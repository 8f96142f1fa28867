"""Which traces a model is fitted on, and which it is tested on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.core.errors import InputError
from evelab.preparation.calm import calm_weights
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing
from evelab.preparation.noisy_traces import worth_keeping

HELD_OUT_PARTS = 5


@dataclass(frozen=True)
class Split:
    profiling: Cleaned
    attack: Cleaned
    tested: Cleaned | None
    """Where the attack key is unknown: held-out profiling traces, on which the models are tested."""
    notes: tuple[str, ...]

    @property
    def traces(self) -> int:
        return sum(len(part.data) for part in (self.profiling, self.attack, self.tested) if part is not None)


def held_out_from(traces: int) -> int:
    """The first row of the last fifth, which every command holds out alike."""
    return traces - max(traces // HELD_OUT_PARTS, 1)


def split(sets: Sequence[Cleaned], captured: int, *, hold_out: bool = True) -> Split:
    """
    Args:
        captured: how many traces the first set had before it was cleaned.
        hold_out: False where nothing is fitted on this data, so that a single set is attacked whole.
    """
    first = sets[0]
    if len(sets) == 2 and sets[1].data.key is not None:
        return _with_inputs_apart(Split(first, sets[1], None, ())) if hold_out else Split(first, sets[1], None, ())
    if not hold_out:
        return Split(first, sets[-1], None, ())
    boundary = int(np.searchsorted(first.rows, held_out_from(captured)))
    if not 0 < boundary < len(first.data):
        raise InputError(f"{len(first.data)} usable traces are too few to fit a model on some and test it on others")
    profiling = first.take(slice(boundary))
    rest = first.take(slice(boundary, None))
    if len(sets) == 1:
        note = f"There is no attack set, so the last {len(rest.data):,} traces were held out as one."
        return _with_inputs_apart(Split(profiling, rest, None, (note,)))
    note = (
        f"The attack key is unknown, so the last {len(rest.data):,} profiling traces were held out to test the models."
    )
    return _with_inputs_apart(Split(profiling, sets[1], rest, (note,)))


def _with_inputs_apart(parts: Split) -> Split:
    """A model that has seen an input could recognise it by its public leaks, and so recall its secret."""
    if Design.of([parts.profiling.data]).is_one_byte:
        return parts
    parts = _without_dominant_inputs(parts)
    profiling = parts.profiling
    tested = parts.tested or parts.attack
    fitted_on, tested_on = np.split(Design.of([profiling.data, tested.data]).input_numbers, [len(profiling.data)])
    if not len(shared := np.intersect1d(fitted_on, tested_on)):
        return parts
    unseen = np.setdiff1d(tested_on, shared)
    wanted = (max(fitted_on.max(), tested_on.max()) + 1) // HELD_OUT_PARTS
    for_testing = np.concatenate([unseen, shared[::-1][: max(wanted - len(unseen), 0)]])
    fitting_rows = np.flatnonzero(~np.isin(fitted_on, for_testing))
    testing_rows = np.flatnonzero(np.isin(tested_on, for_testing))
    if not len(testing_rows):
        return parts
    left_out = len(fitted_on) + len(tested_on) - len(fitting_rows) - len(testing_rows)
    note = (
        f"Inputs repeat, so the models left out {left_out:,} traces, to be tested on no input that they were fitted on."
    )
    parts = replace(parts, profiling=profiling.take(fitting_rows), notes=(*parts.notes, note))
    kept = tested.take(testing_rows)
    return replace(parts, attack=kept) if parts.tested is None else replace(parts, tested=kept)


def _without_dominant_inputs(parts: Split) -> Split:
    """A few fixed inputs among random ones would rule the fit, its validation and the count of traces."""

    def thinned(part: Cleaned) -> Cleaned:
        kept = Design.of([part.data]).without_dominant_inputs
        return part if len(kept) == len(part.data) else part.take(kept)

    left = Split(thinned(parts.profiling), thinned(parts.attack), parts.tested and thinned(parts.tested), parts.notes)
    note = (
        f"A few inputs fill much of the capture, so the models left out {parts.traces - left.traces:,} of their traces."
    )
    return parts if left.traces == parts.traces else replace(left, notes=(*parts.notes, note))


def calm_only(parts: Split, framing: Framing) -> Split:
    """Without glitches and noisy traces, which an attacker would discard too."""

    def calm(part: Cleaned) -> Cleaned:
        kept = worth_keeping(calm_weights(part.data, framing))
        return part if kept.all() else part.take(np.flatnonzero(kept))

    left = Split(calm(parts.profiling), calm(parts.attack), parts.tested and calm(parts.tested), parts.notes)
    if not (dropped := parts.traces - left.traces):
        return parts
    note = (
        f"The models left out {dropped:,} of the traces: glitches, or far noisier than the others. "
        "Their counts are of the traces that were kept."
    )
    return replace(left, notes=(*parts.notes, note))
