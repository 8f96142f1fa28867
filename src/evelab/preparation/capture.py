"""The preparation that `evaluate`, `leakage`, `cpa` and `score` share, so that they cannot disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import named_algorithm
from evelab.core.arrays import Rows, in_memory_if_small
from evelab.core.errors import InputError
from evelab.core.parallel import Machines, Mapper, reporting_mapper, thread_map
from evelab.core.progress import Progress, silent
from evelab.preparation.aligning import chosen_alignment
from evelab.preparation.axis import Axis
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.devices import without_unrecorded
from evelab.preparation.framing import Framing, Window
from evelab.preparation.identification import Identification
from evelab.preparation.leftover_shifts import stays_misaligned
from evelab.preparation.sets import clean_sets, identified, keyed, named_sets, notes_of, without_zeroed
from evelab.preparation.still_samples import StillSamples, still_samples
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.steps import Steps

HELD_BYTES = 256 << 20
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

    def __getstate__(self) -> dict[str, object]:
        """On another machine, the framings have other ids."""
        return vars(self) | {"_framed": {}}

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

    def as_attacked(self, traces: Rows, framing: Framing) -> Rows:
        """Profiling traces in that framing, with no leak in the samples that a second device did not record."""
        match = self.for_attack(framing).match
        if match is None or framing.steps.spectrum or len(framing.ranges) > 1:
            return traces
        return without_unrecorded(traces, match.delay)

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
    progress: Progress = silent,
) -> Capture:
    """
    Args:
        align: True aligns misaligned traces and False does not; None keeps them both ways.
        mapper: where it is not this machine's, the traces stay in their files, for others to read.
    """
    if align is False and data.steps.aligns:
        raise InputError("--no-align contradicts --align-on and --align-to")
    data = data.in_blocks_of(named_algorithm(algorithm).block_bytes)
    asked = Framing.of(data, window)
    identification, zeroed = identified(list(data.sets.values()), algorithm)
    sets = [identification.oriented(part) for part in data.sets.values()]
    held = (
        not isinstance(mapper, Machines)
        and sum(len(part) * part.samples * part.traces.dtype.itemsize for part in sets) <= HELD_BYTES
    )
    if held:
        sets = [part.with_traces(np.asarray(part.traces)) for part in sets]
    oriented = replace(data, profiling=sets[0], attack=sets[1] if len(sets) == 2 else None)
    checking = reporting_mapper("Checking the traces", progress, mapper)
    cleaned = list(map(without_zeroed, clean_sets(oriented, window, checking), zeroed, named_sets(data)))
    still = [still_samples(part.data, asked.selected) for part in cleaned]
    notes = notes_of(data, cleaned)
    notes += [note for name, part in named_sets(data).items() for note in identification.notes(part, name)]
    notes += dict.fromkeys(note for samples in still for note in samples.notes(asked.axis.captured_noun))
    notes += _step_notes(asked)
    capture = Capture(data, identification, cleaned, [asked], notes, held, still, may_align=False)
    progress("Checking the alignment", 0)
    return _with_devices_matched(capture) if align is False else with_alignment(capture, only=bool(align))


def with_alignment(capture: Capture, *, only: bool) -> Capture:
    """With an aligned framing first, if the traces need one or the steps ask for one.

    Args:
        only: without the framing of the traces as they are.
    """
    plain = replace(capture.framings[-1], signature=None)
    steps = capture.dataset.steps
    framing = replace(plain, alignment=chosen_alignment([part.data for part in capture.sets], plain, steps))
    framings = [framing]
    notes = []
    if only or framing.alignment is not None:
        notes.append(_alignment_note(framing))
    if not only and framing.alignment is not None:
        framings.append(plain)
        reason = "Aligning can hide a leak, so they" if steps.aligns else "The traces look misaligned, so they"
        notes.append(f"{reason} were tried both aligned and as they are.")
    notes = [note for note in capture.notes if note not in _match_notes(capture)] + notes
    unmatched = replace(capture, framings=framings, notes=notes, may_align=True, attack_framings=(), _framed={})
    return _with_devices_matched(unmatched)


def _with_devices_matched(capture: Capture) -> Capture:
    sets = capture.sets
    framings = [framing.signed(sets[0].data) for framing in capture.framings]
    capture = replace(capture, framings=framings)
    if len(sets) == 1 or not capture.dataset.steps.match_devices:
        return capture
    likelier = framings[0].matched(sets[1].data)
    if likelier.match is None:
        return capture
    attack_framings = [likelier, *(framing.matched(sets[1].data) for framing in framings[1:])]
    capture = replace(capture, attack_framings=attack_framings)
    return replace(capture, notes=[*capture.notes, *_match_notes(capture)])


def _match_notes(capture: Capture) -> list[str]:
    likelier = capture.for_attack(capture.framings[0])
    return [likelier.match.note("the profiling traces", float(likelier.steps.ratio))] if likelier.match else []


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
    if framing.alignment is None:
        return "The traces are aligned already, or share no pattern to align on, so they were left as they are."
    return f"Aligned the traces {framing.alignment.in_words()}."


def framed(data: TraceSet, framing: Framing) -> TraceSet:
    traces = framing.apply(data.traces)
    return data.with_traces(traces if framing.only_selects else in_memory_if_small(traces))


def aligned_on_request(data: TraceSet, framing: Framing, steps: Steps, align: bool, notes: list[str]) -> Framing:
    """With an alignment, if that was asked for."""
    notes += _step_notes(framing)
    if align or steps.aligns:
        framing = replace(framing, alignment=chosen_alignment([data], framing, steps))
        notes.append(_alignment_note(framing))
    return framing
