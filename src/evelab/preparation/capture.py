"""The preparation that `evaluate`, `leakage`, `cpa` and `score` share, so that they cannot disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.core.arrays import Rows, in_memory_if_small
from evelab.core.parallel import Mapper, thread_map
from evelab.core.views import select_rows
from evelab.preparation.axis import Axis
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import Identification
from evelab.preparation.leftover_shifts import FEWEST_EXAMPLES, stays_misaligned
from evelab.preparation.misalignment import find_alignment, reference_of
from evelab.preparation.sets import clean_sets, identified, keyed, named_sets, notes_of, without_zeroed
from evelab.preparation.still_samples import StillSamples, still_samples
from evelab.traces.dataset import Dataset, TraceSet

HELD_BYTES = 512 << 20
"""A dataset up to this size is read once, and then kept in memory."""


@dataclass(frozen=True)
class Capture:
    dataset: Dataset
    identification: Identification
    sets: Sequence[Cleaned]
    """With what went into the device as `plaintext`."""
    framings: Sequence[Framing]
    """Those worth trying, the likelier first."""
    notes: Sequence[str]
    held: bool
    """Whether the traces are in memory."""
    still: Sequence[StillSamples]
    """Of each set."""
    may_align: bool
    attack_framings: Sequence[Framing] = ()
    """Where the second set comes from another device: `framings`, with the match for it."""
    _framed: dict[int, list[TraceSet]] = field(default_factory=dict, repr=False)

    @property
    def algorithm(self) -> Algorithm:
        return self.identification.algorithm

    @property
    def axis(self) -> Axis:
        return self.framings[0].axis

    @cached_property
    def design(self) -> Design | None:
        """Of the traces whose key is known, if there are any."""
        sets = keyed([part.data for part in self.sets])
        return Design.of(sets) if sets else None

    @cached_property
    def stays_misaligned(self) -> bool:
        """Whether some set looks so under the likelier framing."""
        framings = (self.framings[0], self.for_attack(self.framings[0]))
        return any(
            stays_misaligned(part.data, framing, still.unpadded)
            for part, framing, still in zip(self.sets, framings, self.still, strict=False)
        )

    def for_attack(self, framing: Framing) -> Framing:
        """One of `framings` as it applies to the second set."""
        pairs = zip(self.framings, self.attack_framings, strict=False)
        return next((matched for ours, matched in pairs if ours is framing), framing)

    def framed_sets(self, framing: Framing) -> list[TraceSet]:
        if id(framing) not in self._framed:
            for_attack = self.for_attack(framing)
            self._framed[id(framing)] = [
                framed(part.data, chosen) for part, chosen in zip(self.sets, (framing, for_attack), strict=False)
            ]
        return self._framed[id(framing)]


def prepare(
    data: Dataset,
    algorithm: str | None = None,
    window: Window | None = None,
    align: bool | None = None,
    mapper: Mapper = thread_map,
) -> Capture:
    """
    Args:
        align: True aligns misaligned traces and False does not; None keeps them both ways.
        mapper: where it is not this machine's, the traces stay in their files, for others to read.
    """
    data = data.in_blocks_of(named_algorithm(algorithm).block_bytes)
    asked = Framing.of(data, window)
    identification, zeroed = identified(list(data.sets.values()), algorithm)
    sets = [identification.oriented(part) for part in data.sets.values()]
    held = (
        mapper is thread_map
        and sum(len(part) * part.samples * part.traces.dtype.itemsize for part in sets) <= HELD_BYTES
    )
    if held:
        sets = [part.with_traces(np.asarray(part.traces)) for part in sets]
    oriented = replace(data, profiling=sets[0], attack=sets[1] if len(sets) == 2 else None)
    cleaned = list(map(without_zeroed, clean_sets(oriented, window, mapper), zeroed, named_sets(data)))
    still = [still_samples(part.data, asked.captured) for part in cleaned]
    framings = _framings([part.data for part in cleaned], asked, align)
    notes = notes_of(data, cleaned)
    notes += [note for name, part in named_sets(data).items() for note in identification.notes(part, name)]
    notes += dict.fromkeys(note for samples in still for note in samples.notes(asked.axis.captured_noun))
    notes += _step_notes(asked)
    if align or len(framings) > 1:
        notes.append(
            _alignment_note(framings[0])
            if align
            else "The traces look misaligned, so they were tried both aligned and as they are."
        )
    framings = [framing.signed(cleaned[0].data) for framing in framings]
    attack_framings = []
    if len(cleaned) == 2 and data.steps.match_devices and (likelier := framings[0].matched(cleaned[1].data)).match:
        attack_framings = [likelier, *(framing.matched(cleaned[1].data) for framing in framings[1:])]
        notes.append(likelier.match.note("the profiling traces", float(asked.steps.ratio)))
    return Capture(data, identification, cleaned, framings, notes, held, still, align is not False, attack_framings)


def _framings(sets: Sequence[TraceSet], plain: Framing, align: bool | None) -> list[Framing]:
    """The reference comes from the first set."""
    first, *others = (plain.filtered(_of_distinct_inputs(part)) for part in sets)
    if align is False:
        return [plain]
    alignment = find_alignment(first, plain.most_shift)
    if alignment is None and any(find_alignment(other, plain.most_shift) for other in others):
        alignment = reference_of(first)
    if alignment is None:
        return [plain]
    return [replace(plain, alignment=alignment)] + ([] if align else [plain])


def _of_distinct_inputs(data: TraceSet) -> Rows:
    """A fixed input's own leak would pass for a pattern that the other traces have somewhere else."""
    rows = Design.of([data]).repeats.firsts
    return select_rows(data.traces, rows) if FEWEST_EXAMPLES <= len(rows) < len(data) else data.traces


def _step_notes(framing: Framing) -> list[str]:
    if not framing.steps.changes_samples:
        return []
    notes = [f"Prepared the traces by {framing.steps.in_words(framing.timing)}."]
    axis = framing.axis
    if axis.is_spectrum:
        notes.append(f"Sample numbers are frequency bins, {axis.place(1)} apart, from 0.")
    elif axis.step != 1:
        sign = "-" if axis.origin < 0 else "+"
        origin = f" {sign} {abs(axis.origin):.4g}" if axis.origin else ""
        notes.append(f"Sample numbers count resampled ones: sample n is the captured sample {axis.step:.6g} n{origin}.")
    return notes


def _alignment_note(framing: Framing) -> str:
    if (alignment := framing.alignment) is None:
        return "The traces are aligned already, or share no pattern to align on, so they were left as they are."
    how = "as a whole" if alignment.pieces == 1 else f"in {alignment.pieces} pieces"
    fine = "" if alignment.fine is None else ", and removed what the jitter within a sample adds"
    return f"Aligned the traces {how}, with shifts of up to {alignment.reach:,} samples{fine}."


def framed(data: TraceSet, framing: Framing) -> TraceSet:
    traces = framing.apply(data.traces)
    return data.with_traces(traces if framing.only_selects else in_memory_if_small(traces))


def framed_on_request(data: TraceSet, asked: Framing, align: bool, notes: list[str]) -> TraceSet:
    """The prepared traces, aligned if that was asked for."""
    (framing,) = _framings([data], asked, align)
    notes += _step_notes(framing)
    if align:
        notes.append(_alignment_note(framing))
    return framed(data, framing)
