"""The window, steps and alignment that turn captured traces into what a test or a model reads."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from evelab.core.arrays import Array, IndexArray, Rows, evenly_spaced
from evelab.core.errors import InputError
from evelab.core.store import Stored
from evelab.core.views import select_columns, select_rows
from evelab.preparation import glitches
from evelab.preparation.aligner import Aligner
from evelab.preparation.alignment import Alignment, correlate
from evelab.preparation.axis import Axis
from evelab.preparation.bandwidth import BANDS
from evelab.preparation.devices import (
    Match,
    Signature,
    chained,
    example_count,
    find_match,
    inputs_vary,
    match_before_alignment,
    signature_of,
)
from evelab.preparation.elastic import Skipping, Wandering
from evelab.preparation.filters import BandPassed, Normalised, Rectified, Resampled, Spectrum, resampled_length
from evelab.preparation.landmark import Landmark
from evelab.preparation.windows import Window as Window
from evelab.preparation.windows import in_place, samples_in, side_by_side, spelled, window_ranges
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.source_lines import SourceLines
from evelab.traces.steps import Steps
from evelab.traces.timing import Timing, require_one_rate

FEWEST_SAMPLES = 4
"""To filter, resample, normalise or transform."""
ALIGNERS: tuple[type[Aligner], ...] = (Alignment, Landmark, Skipping, Wandering)


@dataclass(frozen=True)
class Framing:
    samples: int
    """The length of a captured trace."""
    window: Window | None = None
    alignment: Aligner | None = None
    """Applied within the window."""
    steps: Steps = field(default_factory=Steps)
    """With frequencies as fractions of the sampling rate. What to align on or to has become `alignment`."""
    timing: Timing = field(default_factory=Timing)
    signature: Signature | None = None
    """Of the profiling device, after alignment."""
    match: Match | None = None
    """For the traces of one other device. It is not stored."""
    uneven: bool = False
    """Whether the captured traces were longer than `samples`, and not all alike."""
    source: SourceLines | None = field(default=None, compare=False)
    """Of emulated traces. It is not stored."""

    @classmethod
    def of(cls, data: Dataset, window: Window | None = None) -> Self:
        """What was asked for, before anything is learned from the traces."""
        framing = cls(
            data.profiling.samples,
            window,
            None,
            replace(data.steps, align_on=None, align_to=None).relative(data.timing),
            data.timing,
            uneven=bool(data.uneven),
            source=_source_of(data),
        )
        shortest = min(*(part.stop - part.start for part in framing.ranges), *framing._lengths)
        if shortest < FEWEST_SAMPLES and framing.steps.shaping not in (Steps(), Steps(absolute=True)):
            raise InputError(f"preparing needs traces of {FEWEST_SAMPLES} samples, and these would have {shortest}")
        return framing

    @property
    def ranges(self) -> list[slice]:
        """Of the captured samples that are read."""
        return window_ranges(self.window, self.samples)

    @property
    def captured(self) -> slice:
        """From the first captured sample that is read to the last."""
        return slice(self.ranges[0].start, self.ranges[-1].stop)

    @property
    def selected(self) -> slice | IndexArray:
        """The captured samples that are read."""
        return self.captured if len(self.ranges) == 1 else samples_in(self.ranges)

    @property
    def columns(self) -> slice:
        """The numbers that results give to the prepared samples. `axis` says what they mean."""
        return slice(self._numbered[0].start, self._numbered[-1].stop)

    @cached_property
    def tested(self) -> IndexArray:
        """The columns of the prepared traces, from 0, that do not lie between the window's ranges."""
        return samples_in(self._numbered) - int(self.columns.start)

    @property
    def window_settings(self) -> dict[str, list[int] | str]:
        """For a report: the start and the stop of the prepared samples, and their ranges if there are several."""
        several = {"ranges": spelled(self._numbered)} if len(self._numbered) > 1 else {}
        return {"window": [self.columns.start, self.columns.stop], **several}

    @cached_property
    def _numbered(self) -> list[slice]:
        """The ranges, in the numbers of prepared samples."""
        if self.steps.spectrum:
            return [slice(0, self.length // 2 + 1)]
        numbered = []
        stop = 0
        for part, length in zip(self.ranges, self._lengths, strict=True):
            start = max(round(part.start * self.steps.ratio), stop)
            stop = start + length
            numbered.append(slice(start, stop))
        return numbered

    @property
    def axis(self) -> Axis:
        ratio = self.steps.ratio
        if self.steps.spectrum:
            return Axis(self.timing, 0, float(ratio / self.length), is_spectrum=True)
        axis = Axis(self.timing, float(self.captured.start - self.columns.start / ratio), float(1 / ratio))
        if self.source is None or len(self.source.lines) != self.samples:
            return axis
        return replace(axis, source_lines=self.source.lines, moved=self._moved_by_alignment)

    @cached_property
    def _moved_by_alignment(self) -> int:
        """From the mean of the source lines to that of the aligned traces."""
        if self.source is None or self.alignment is None:
            return 0
        means = (np.asarray(self.filtered(self.source.mean[None]))[0], self.alignment.reference)
        lined, aligned = (mean - mean.mean() for mean in means)
        reach = min(math.ceil(self.source.most_shift * self.steps.ratio), len(aligned))
        return int(correlate(np.pad(lined, reach)[None], aligned, 2 * reach + 1).argmax()) - reach

    @property
    def is_known_aligned(self) -> bool:
        """As an emulator's traces are, whose varying weights could pass for jitter."""
        return self.source is not None and not self.source.most_shift

    @property
    def only_selects(self) -> bool:
        """Whether the prepared samples are captured ones, as they were."""
        is_moved = self.alignment is not None or self.match is not None
        return not (is_moved or self.steps.changes_samples or len(self.ranges) > 1)

    @property
    def shows_noise(self) -> bool:
        """Whether a prepared trace's variance is its noise. Around a landmark, it tells how much was filled in."""
        return not isinstance(self.alignment, Landmark)

    @property
    def length(self) -> int:
        """Of a `filtered` trace."""
        return sum(self._lengths)

    @cached_property
    def _lengths(self) -> list[int]:
        return [resampled_length(part.stop - part.start, self.steps.ratio) for part in self.ranges]

    def within_window(self, start: int, stop: int) -> slice:
        """Where these captured samples lie in a `filtered` trace."""
        first = 0
        for part, length in zip(self.ranges, self._lengths, strict=True):
            if part.start <= start and stop <= part.stop:
                ends = (first + round((end - part.start) * self.steps.ratio) for end in (start, stop))
                return slice(*ends)
            first += length
        raise InputError(f"--align-on {start}:{stop} must lie within the samples that are read, {spelled(self.ranges)}")

    def narrowed(self, start: int, stop: int) -> Self:
        """Without the captured samples outside these, and before anything is learned."""
        pairs = [(max(part.start, start), min(part.stop, stop)) for part in self.ranges]
        window = [(first, end) for first, end in pairs if first < end]
        return replace(self, window=window, alignment=None, signature=None, match=None)

    def left_out(self) -> Iterator[str]:
        """What no test of the prepared traces can see."""
        if self.uneven or self.ranges != [slice(0, self.samples)]:
            yield "the samples outside " + " and ".join(f"{part.start} to {part.stop - 1}" for part in self.ranges)
        if self.uneven:
            yield "the lengths of the traces, which differ"
        if self.steps.changes_samples:
            yield f"whatever the preparation removed ({self.steps.in_words(self.timing)})"

    def stored(self) -> Stored:
        pairs = [[part.start, part.stop] for part in self.ranges]
        window = None if self.window is None else pairs[0] if len(pairs) == 1 else pairs
        settings: dict[str, Any] = {"samples": self.samples, "window": window}
        settings |= {"steps": asdict(self.steps), "timing": asdict(self.timing), "alignment": None}
        tensors: dict[str, Array] = {}
        if self.alignment is not None:
            alignment = self.alignment.stored()
            tensors |= alignment.tensors
            settings |= alignment.settings
        if (signature := self.signature) is not None:
            tensors |= {"device_mean": signature.mean, "device_deviation": signature.deviation}
            if signature.spectrum is not None:
                tensors["device_spectrum"] = signature.spectrum
            settings["signature"] = {"traces": signature.traces, "inputs_vary": signature.inputs_vary}
        return Stored(tensors, settings)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        samples, window = (stored.settings[name] for name in ("samples", "window"))
        steps = Steps(**stored.settings.get("steps", {})).relative(Timing())
        if steps.aligns:
            raise ValueError("its steps are impossible")
        framing = cls(samples, window and tuple(window), None, steps, Timing(**stored.settings.get("timing", {})))
        if stored.settings["alignment"]:
            framing = replace(framing, alignment=_stored_alignment(stored, framing.length))
        if not (device := stored.settings.get("signature")):
            return framing
        spectrum = stored.tensors.get("device_spectrum")
        if spectrum is not None and not (spectrum.shape == (BANDS,) and np.isfinite(spectrum).all()):
            raise ValueError("its profiling device is impossible")
        signature = Signature(
            stored.tensors["device_mean"], stored.tensors["device_deviation"], **device, spectrum=spectrum
        )
        if not signature.mean.shape == signature.deviation.shape == (framing.length,) or signature.traces < 1:
            raise ValueError("its profiling device is impossible")
        return replace(framing, signature=signature)

    def signed(self, profiling: TraceSet) -> Self:
        """With what `matched` needs to know of this device."""
        examples = np.asarray(self._aligned(self._examples(profiling)))
        return replace(self, signature=signature_of(examples, inputs_vary(profiling)))

    def matched(self, attack: TraceSet) -> Self:
        """For these traces: with a `match` if they come from another device, and it helps."""
        if self.signature is None:
            return self
        examples = self._examples(attack)
        signature = self.signature
        varied = inputs_vary(attack)
        match = find_match(signature, np.asarray(self._aligned(examples)), varied, self.most_shift)
        if match is not None and self.alignment is not None:
            before = match_before_alignment(signature, self.alignment.reaching(examples, self.most_shift), examples)
            aligned = np.asarray(self._aligned(before.apply(examples)))
            match = chained(before, find_match(signature, aligned, varied, self.most_shift))
        return replace(self, match=match)

    def strays(self, traces: Rows) -> Array:
        """Which to leave out of an attack. Among many traces, a few of them do no harm."""
        if self.signature is None or len(traces) >= glitches.FEWEST_TRACES:
            return np.zeros(len(traces), bool)
        return glitches.strays(np.asarray(self._aligned(self.filtered(traces))), self.signature.deviation)

    def _examples(self, data: TraceSet) -> Array:
        count = example_count(sum(part.stop - part.start for part in self.ranges))
        return np.asarray(self.filtered(select_rows(data.traces, evenly_spaced(len(data), count))))

    def input_from(self, asked: "Framing", name: str, *, knows_steps: bool) -> "Framing":
        """What to hand the model `name`, which applies this framing itself, of traces that were asked for so.

        Args:
            knows_steps: whether the model was fitted from a dataset, so that it lacks no step that it needs.
        """
        whole_traces = self.samples == asked.samples
        if whole_traces:
            require_one_rate(f"these traces and those of {name}", asked.timing.sampling_rate, self.timing.sampling_rate)
        if self.steps.changes_samples or (knows_steps and whole_traces):
            if asked.steps.changes_samples and not asked.steps.equal_in_effect(self.steps):
                raise InputError(
                    f"{name} was fitted with {self.steps.in_words(self.timing)}, and applies that itself; "
                    "ask for no other steps"
                )
            asked = replace(asked, steps=Steps())
        if not whole_traces:
            return Framing(asked.samples, asked.window, None, asked.steps, asked.timing)
        if asked.window is not None and asked.ranges != self.ranges:
            raise InputError(
                f"{name} reads the samples {spelled(self.ranges)}, as it was fitted to; "
                "name those, or leave --window out"
            )
        return Framing(asked.samples, None, None, asked.steps, asked.timing)

    def require_length(self, traces: Rows) -> None:
        if traces.shape[1] != self.samples:
            raise InputError(
                f"the model was fitted on traces of {self.samples:,} samples, and these have {traces.shape[1]:,}"
            )

    @property
    def most_shift(self) -> int | None:
        """In the samples that alignment sees."""
        return None if self.steps.max_shift is None else int(self.steps.max_shift * self.steps.ratio)

    def filtered(self, traces: Rows) -> Rows:
        """The window's ranges side by side, after the steps that come before alignment."""
        self.require_length(traces)
        traces = side_by_side([self._filtered_range(select_columns(traces, part)) for part in self.ranges])
        return Normalised(traces) if self.steps.normalise else traces

    def _filtered_range(self, traces: Rows) -> Rows:
        steps = self.steps
        if steps.band_pass:
            traces = BandPassed(traces, *steps.edges)
        if steps.absolute:
            traces = Rectified(traces)
        return Resampled(traces, steps.ratio) if steps.resample else traces

    def _aligned(self, traces: Rows) -> Rows:
        if self.alignment is None:
            return traces
        return self.alignment.reaching(traces, self.most_shift).apply(traces)

    def apply(self, traces: Rows) -> Rows:
        """The prepared traces, with a column for each of `columns`."""
        return in_place(self.joined(traces), self.tested)

    def joined(self, traces: Rows) -> Rows:
        """Only the `tested` ones of those."""
        traces = self.filtered(traces)
        if self.match is not None and self.match.before_alignment is not None:
            traces = self.match.before_alignment.apply(traces)
        traces = self._aligned(traces)
        if self.match is not None:
            traces = self.match.apply(traces)
        return Spectrum(traces) if self.steps.spectrum else traces


def _source_of(data: Dataset) -> SourceLines | None:
    """Traces that are aligned to another capture have their samples where that has them."""
    if data.source is None or data.steps.align_to is None:
        return data.source
    other = data.steps.align_to.source if isinstance(data.steps.align_to, Dataset) else None
    return other and replace(other, most_shift=max(other.most_shift, data.source.most_shift))


def _stored_alignment(stored: Stored, samples: int) -> Aligner:
    kinds = {aligner.kind: aligner for aligner in ALIGNERS}
    kind = stored.settings["alignment"].get("kind", Alignment.kind)
    reference = stored.tensors["reference"]
    if kind not in kinds or reference.shape != (samples,) or not np.isfinite(reference).all():
        raise ValueError("its alignment is impossible")
    return kinds[kind].from_stored(stored)
