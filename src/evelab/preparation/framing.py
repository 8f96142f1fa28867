"""The window, steps and alignment that turn captured traces into what a test or a model reads."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from evelab.core.arrays import Array, Rows, evenly_spaced
from evelab.core.errors import InputError
from evelab.core.store import Stored
from evelab.core.views import select_columns, select_rows
from evelab.preparation.alignment import Alignment
from evelab.preparation.axis import Axis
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
from evelab.preparation.filters import BandPassed, Normalised, Rectified, Resampled, Spectrum, resampled_length
from evelab.preparation.fine_timing import DEGREE, FineTiming
from evelab.traces.dataset import Dataset, TraceSet
from evelab.traces.steps import Steps
from evelab.traces.timing import Timing, require_one_rate

Window = tuple[int | None, int | None]
FEWEST_SAMPLES = 4
"""To filter, resample, normalise or transform."""


def window_slice(window: Window | None, samples: int) -> slice:
    start, stop = window or (None, None)
    start = start or 0
    stop = samples if stop is None else stop
    if not 0 <= start < stop <= samples:
        raise InputError(f"the window {start}:{stop} is empty or outside the traces, which have {samples:,} samples")
    return slice(start, stop)


@dataclass(frozen=True)
class Framing:
    samples: int
    """The length of a captured trace."""
    window: Window | None = None
    alignment: Alignment | None = None
    """Applied within the window."""
    steps: Steps = field(default_factory=Steps)
    """With frequencies as fractions of the sampling rate."""
    timing: Timing = field(default_factory=Timing)
    signature: Signature | None = None
    """Of the profiling device, after alignment."""
    match: Match | None = None
    """For the traces of one other device. It is not stored."""
    uneven: bool = False
    """Whether the captured traces were longer than `samples`, and not all alike."""

    @classmethod
    def of(cls, data: Dataset, window: Window | None = None) -> Self:
        """What was asked for, before anything is learned from the traces."""
        framing = cls(
            data.profiling.samples,
            window,
            None,
            data.steps.relative(data.timing),
            data.timing,
            uneven=bool(data.uneven),
        )
        length = framing.captured.stop - framing.captured.start
        shortest = min(length, framing._length)
        if shortest < FEWEST_SAMPLES and framing.steps.shaping not in (Steps(), Steps(absolute=True)):
            raise InputError(f"preparing needs traces of {FEWEST_SAMPLES} samples, and these would have {shortest}")
        return framing

    @property
    def captured(self) -> slice:
        """The captured samples that are read."""
        return window_slice(self.window, self.samples)

    @property
    def columns(self) -> slice:
        """The numbers that results give to the prepared samples. `axis` says what they mean."""
        if self.steps.spectrum:
            return slice(0, self._length // 2 + 1)
        first = round(self.captured.start * self.steps.ratio)
        return slice(first, first + self._length)

    @property
    def axis(self) -> Axis:
        ratio = self.steps.ratio
        if self.steps.spectrum:
            return Axis(self.timing, 0, float(ratio / self._length), is_spectrum=True)
        return Axis(self.timing, float(self.captured.start - self.columns.start / ratio), float(1 / ratio))

    @property
    def only_selects(self) -> bool:
        """Whether the prepared samples are captured ones, as they were."""
        return self.alignment is None and self.match is None and not self.steps.changes_samples

    @property
    def _length(self) -> int:
        return resampled_length(self.captured.stop - self.captured.start, self.steps.ratio)

    def left_out(self) -> Iterator[str]:
        """What no test of the prepared traces can see."""
        if self.uneven or self.captured != slice(0, self.samples):
            yield f"the samples outside {self.captured.start} to {self.captured.stop - 1}"
        if self.uneven:
            yield "the lengths of the traces, which differ"
        if self.steps.changes_samples:
            yield f"whatever the preparation removed ({self.steps.in_words(self.timing)})"

    def stored(self) -> Stored:
        settings: dict[str, Any] = {"samples": self.samples, "window": self.window}
        settings |= {"steps": asdict(self.steps), "timing": asdict(self.timing), "alignment": None}
        tensors = {}
        if self.alignment is not None:
            tensors["reference"] = self.alignment.reference
            settings["alignment"] = {"reach": self.alignment.reach, "pieces": self.alignment.pieces}
            if (fine := self.alignment.fine) is not None:
                tensors["fine_timing"] = fine.shapes
                settings["stretches"] = fine.stretches
        if (signature := self.signature) is not None:
            tensors |= {"device_mean": signature.mean, "device_deviation": signature.deviation}
            settings["signature"] = {"traces": signature.traces, "inputs_vary": signature.inputs_vary}
        return Stored(tensors, settings)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        samples, window, shifts = (stored.settings[name] for name in ("samples", "window", "alignment"))
        steps = Steps(**stored.settings.get("steps", {})).relative(Timing())
        if shifts and not all(0 < shifts[name] <= samples * max(steps.ratio, 1) for name in ("reach", "pieces")):
            raise ValueError("its alignment is impossible")
        alignment = shifts and Alignment(stored.tensors["reference"], **shifts)
        if alignment and (stretches := stored.settings.get("stretches")):
            shapes = stored.tensors["fine_timing"]
            if shapes.shape != (DEGREE + 1, len(alignment.reference)) or not 0 < stretches <= shapes.shape[1]:
                raise ValueError("its fine timing is impossible")
            alignment = replace(alignment, fine=FineTiming(shapes, stretches))
        framing = cls(samples, window and tuple(window), alignment, steps, Timing(**stored.settings.get("timing", {})))
        if not (device := stored.settings.get("signature")):
            return framing
        signature = Signature(stored.tensors["device_mean"], stored.tensors["device_deviation"], **device)
        if not signature.mean.shape == signature.deviation.shape == (framing._length,) or signature.traces < 1:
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

    def _examples(self, data: TraceSet) -> Array:
        count = example_count(self.captured.stop - self.captured.start)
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
        if asked.window is not None and asked.captured != self.captured:
            raise InputError(
                f"{name} reads the samples {self.captured.start}:{self.captured.stop}, as it was fitted to; "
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
        """The window after the steps that come before alignment."""
        self.require_length(traces)
        traces = select_columns(traces, self.captured)
        steps = self.steps
        if steps.band_pass:
            traces = BandPassed(traces, *steps.edges)
        if steps.absolute:
            traces = Rectified(traces)
        if steps.resample:
            traces = Resampled(traces, steps.ratio)
        return Normalised(traces) if steps.normalise else traces

    def _aligned(self, traces: Rows) -> Rows:
        if self.alignment is None:
            return traces
        return self.alignment.reaching(traces, self.most_shift).apply(traces)

    def apply(self, traces: Rows) -> Rows:
        traces = self.filtered(traces)
        if self.match is not None and self.match.before_alignment is not None:
            traces = self.match.before_alignment.apply(traces)
        traces = self._aligned(traces)
        if self.match is not None:
            traces = self.match.apply(traces)
        return Spectrum(traces) if self.steps.spectrum else traces
