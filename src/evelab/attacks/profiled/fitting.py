"""Fitting any model on some values, and choosing on validation traces how to look at the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evelab.algorithms.masked_values import forms_of
from evelab.algorithms.targets import Target
from evelab.attacks.profiled.values import Value
from evelab.core.arrays import Array, ByteArray, IndexArray
from evelab.core.parallel import Mapper
from evelab.core.progress import Progress, working_seconds
from evelab.models.base import Model
from evelab.models.graph.shuffling import PLACES
from evelab.models.profiling import Profiling
from evelab.models.share import ShareModel
from evelab.models.shares import strongest_samples
from evelab.preparation.capture import Capture
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.framing import Framing
from evelab.preparation.sets import input_numbers, varies_in_several_bytes
from evelab.traces.dataset import TraceSet

ALIGNED_BONUS = 1.25
"""Validation cannot see that only the attack traces are misaligned, so the aligned view wins a near tie."""
BURST_MARGIN = 3


@dataclass(frozen=True)
class Fitted:
    model: Model
    """Applies to traces in that framing."""
    framing: Framing
    target: Target
    seconds: float
    public_hidden: bool

    @property
    def merit(self) -> float:
        return self.model.validation_information * (ALIGNED_BONUS if self.framing.alignment else 1)


def framed_part(capture: Capture, framing: Framing, index: int, part: Cleaned) -> TraceSet:
    """Some rows of one of the prepared sets."""
    rows = np.searchsorted(capture.sets[index].rows, part.rows)
    is_span = rows[-1] - rows[0] + 1 == len(rows)
    return capture.framed_sets(framing)[index].take(slice(rows[0], rows[-1] + 1) if is_span else rows)


@dataclass
class Fitter:
    """The profiling traces that all models share."""

    capture: Capture
    part: Cleaned
    values: Sequence[Value]
    seed: int
    mapper: Mapper
    attack: TraceSet | None = None
    one_view: bool = False
    """Whether all values must have the same framing and target, as those in one file do."""
    _judged: dict[bool, dict[Value, Fitted]] = field(default_factory=dict)

    def fit(self, model: Model, values: Sequence[Value], use_masks: bool, progress: Progress) -> dict[Value, Fitted]:
        """A model that validates judges the views itself; for any other, a share model judges first."""
        if model.validates:
            return self._best(model, values, use_masks, progress)
        fitted: dict[Value, Fitted] = {}
        for value in values:
            framing, target, chosen = self.capture.framings[0], value.targets[0], {}
            if len(self.capture.framings) * len(value.targets) > 1 or model.takes_chosen_samples:
                if use_masks not in self._judged:
                    self._judged[use_masks] = self._best(ShareModel(seed=self.seed), self.values, use_masks, progress)
                judge = self._judged[use_masks][value]
                framing, target = judge.framing, judge.target
                samples = strongest_samples(judge.model.shares, len(self.part.data))
                if not len(samples):
                    samples = _samples_of(value.found_ranges(with_masks=use_masks), framing, 0)
                chosen = {value.byte: samples} if len(samples) and model.takes_chosen_samples else {}
            fitted |= self._fit(model, framing, target, [value], use_masks, progress, chosen)
        return fitted

    def _best(self, model: Model, values: Sequence[Value], use_masks: bool, progress: Progress) -> dict[Value, Fitted]:
        by_target: dict[Target, list[Value]] = {}
        for value in values:
            for target in _without_covered(value.targets):
                by_target.setdefault(target, []).append(value)
        trials = [
            self._fit(model, framing, target, own, use_masks, progress, {})
            for framing in self.capture.framings
            for target, own in by_target.items()
        ]
        if self.one_view:
            trials = [max(trials, key=lambda trial: sum(fit.merit for fit in trial.values()))]
        best = {}
        for value in values:
            own = [trial[value] for trial in trials if value in trial]
            best[value] = replace(max(own, key=lambda trial: trial.merit), seconds=sum(trial.seconds for trial in own))
        return best

    def _fit(
        self,
        model: Model,
        framing: Framing,
        target: Target,
        values: Sequence[Value],
        use_masks: bool,
        progress: Progress,
        chosen: Mapping[int, IndexArray],
    ) -> dict[Value, Fitted]:
        started, data = working_seconds(), framed_part(self.capture, framing, 0, self.part)
        forms, wanted = forms_of(target), [value.byte for value in values]
        places = range(data.byte_count(target)) if len(forms) > 1 else wanted
        hypotheses = {byte: data.hypotheses(target, byte) for byte in places}
        confirmed = {
            (value.byte, form.name): _samples_of(ranges, framing, BURST_MARGIN)
            for value in values
            for form in forms
            if (ranges := _ranges_of(value, form.name, use_masks))
        }
        profiling = Profiling(
            data.traces,
            {byte: own.secret() for byte, own in hypotheses.items()},
            wanted,
            data.masks if use_masks else None,
            _order(data, target) if use_masks else None,
            forms,
            hypotheses,
            {byte: self.attack.hypotheses(target, byte) for byte in wanted if self.attack},
            self._inputs,
            {
                value.byte: _samples_of(value.found_ranges(with_masks=use_masks), framing, 0)
                for value in values
                if value.findings
            },
            confirmed,
            chosen,
            self.mapper,
        )
        models = model.fit_bytes(profiling, progress)
        seconds = (working_seconds() - started) / len(values)
        return {
            value: Fitted(models[value.byte], framing, target, seconds, value.byte in profiling.hidden)
            for value in values
        }

    @cached_property
    def _inputs(self) -> Array | None:
        return input_numbers([self.part.data]) if varies_in_several_bytes(self.part.data) else None


def _without_covered(targets: Sequence[Target]) -> list[Target]:
    """The model of one side of an S-box holds the other side and the transition too."""
    kept: list[Target] = []
    for target in sorted(targets, key=lambda target: -len(forms_of(target))):
        if not any(target.variable == form.name for other in kept for form in forms_of(other)):
            kept.append(target)
    return kept


def _order(data: TraceSet, target: Target) -> ByteArray | None:
    """A loop runs over the S-boxes, and in the last round their key bytes stand elsewhere."""
    if data.permutation is None or len(forms_of(target)) == 1:
        return None
    return np.argsort([target.place_of(byte) for byte in range(PLACES)]).astype(np.uint8)[data.permutation]


def _ranges_of(value: Value, variable: str, use_masks: bool) -> list[tuple[int, int]]:
    findings = [finding for finding in value.findings if finding.target and finding.target.variable == variable]
    return replace(value, findings=findings).found_ranges(with_masks=use_masks)


def _samples_of(ranges: Sequence[tuple[int, int]], framing: Framing, margin: int) -> IndexArray:
    """Ranges of the whole trace as samples of a framed one."""
    start = framing.columns.start
    inside = np.zeros(framing.columns.stop - start, bool)
    for first, last in ranges:
        inside[max(first - margin - start, 0) : max(last + margin + 1 - start, 0)] = True
    return np.flatnonzero(inside)
