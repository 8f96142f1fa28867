"""Fitting any model on some values, and choosing on validation traces how to look at the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from evelab.algorithms.targets import Target
from evelab.attacks.profiled.values import ModelledPart
from evelab.core.arrays import ByteArray, IndexArray
from evelab.core.parallel import Mapper, delegated
from evelab.core.progress import Progress, working_seconds
from evelab.models.base import Model
from evelab.models.graph.shuffling import PLACES
from evelab.models.profiling import Profiling
from evelab.models.share import ShareModel, may_travel
from evelab.models.shares import strongest_samples
from evelab.models.wide import WideModel
from evelab.preparation.capture import Capture
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing
from evelab.traces.dataset import TraceSet

ALIGNED_BONUS = 1.25
"""Validation cannot see that only the attack traces are misaligned, so the aligned view wins a near tie."""
BURST_MARGIN = 3


class View(NamedTuple):
    """One way to pose a model's task."""

    framing: Framing
    target: Target
    by_bytes: bool = False
    """Whether a wide value is modelled byte by byte, and not by its weight."""


@dataclass(frozen=True)
class FittedModel:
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
    design: Design
    """Of that part."""
    values: Sequence[ModelledPart]
    seed: int
    mapper: Mapper
    attack: TraceSet | None = None
    one_view: bool = False
    """Whether all values must have the same framing and target, as those in one file do."""
    _judged: dict[bool, dict[ModelledPart, FittedModel]] = field(default_factory=dict)

    def fit(
        self, model: Model, values: Sequence[ModelledPart], use_masks: bool, progress: Progress
    ) -> dict[ModelledPart, FittedModel]:
        """A model that validates judges the views itself; for any other, a share model judges first."""
        if model.validates:
            return self._best(model, values, use_masks, progress)
        fitted: dict[ModelledPart, FittedModel] = {}
        for value in values:
            # A user's model is fitted in place, and so gets the weight of a wide value.
            views = [view for view, _ in self._views([value]) if not (view.by_bytes and model.foreign)]
            view = views[0]
            chosen = {}
            if len(views) > 1 or model.takes_chosen_samples:
                if use_masks not in self._judged:
                    self._judged[use_masks] = self._best(ShareModel(seed=self.seed), self.values, use_masks, progress)
                judge = self._judged[use_masks][value]
                view = View(judge.framing, judge.target, isinstance(judge.model, WideModel) and not model.foreign)
                samples = strongest_samples(judge.model.shares, len(self.part.data))
                if not len(samples):
                    samples = _samples_of(value.found_ranges(with_masks=use_masks), view.framing, 0)
                chosen = {value.byte: samples} if len(samples) and model.takes_chosen_samples else {}
            fitted |= self._fit(model, view, [value], use_masks, progress, chosen)
        return fitted

    def profiling_of(self, framing: Framing, target: Target, use_masks: bool) -> Profiling:
        values = [value for value in self.values if value.targets[0].field == target.field]
        return self._profiling(View(framing, target), values, use_masks, {})

    def _views(self, values: Sequence[ModelledPart]) -> list[tuple[View, list[ModelledPart]]]:
        """Each with the values that it is tried on."""
        tasks: dict[tuple[Target, bool], list[ModelledPart]] = {}
        for value in values:
            for target in _without_covered(value.targets):
                tasks.setdefault((target, False), []).append(value)
                if self.part.data.hypotheses(target, value.byte).value_bytes > 1:
                    tasks.setdefault((target, True), []).append(value)
        return [(View(framing, *task), some) for framing in self.capture.framings for task, some in tasks.items()]

    def _best(
        self, model: Model, values: Sequence[ModelledPart], use_masks: bool, progress: Progress
    ) -> dict[ModelledPart, FittedModel]:
        trials = [self._fit(model, view, some, use_masks, progress, {}) for view, some in self._views(values)]
        if self.one_view:
            whole = [trial for trial in trials if len(trial) == len(values)]
            trials = [max(whole, key=lambda trial: sum(fit.merit for fit in trial.values()))]
        best = {}
        for value in values:
            fits = [trial[value] for trial in trials if value in trial]
            best[value] = replace(max(fits, key=lambda fit: fit.merit), seconds=sum(fit.seconds for fit in fits))
        return best

    def _fit(
        self,
        model: Model,
        view: View,
        values: Sequence[ModelledPart],
        use_masks: bool,
        progress: Progress,
        chosen: Mapping[int, IndexArray],
    ) -> dict[ModelledPart, FittedModel]:
        started = working_seconds()
        profiling = self._profiling(view, values, use_masks, chosen)
        job = partial(_fitted_bytes, model, profiling, view.by_bytes)
        models, hidden = delegated(self.mapper, job, progress) if may_travel(model) else job(progress)
        seconds = (working_seconds() - started) / len(values)
        return {
            value: FittedModel(models[value.byte], view.framing, view.target, seconds, value.byte in hidden)
            for value in values
        }

    def _profiling(
        self, view: View, values: Sequence[ModelledPart], use_masks: bool, chosen: Mapping[int, IndexArray]
    ) -> Profiling:
        framing, target, _ = view
        data = framed_part(self.capture, framing, 0, self.part)
        wanted = [value.byte for value in values]
        # A shuffled loop needs every byte's secret, whichever are wanted.
        may_loop = target.is_text_byte and len(target.forms) > 1
        hypotheses = {
            byte: data.hypotheses(target, byte) for byte in (range(data.byte_count(target)) if may_loop else wanted)
        }
        found = {}
        confirmed = {}
        for value in values:
            if value.findings:
                found[value.byte] = _samples_of(value.found_ranges(with_masks=use_masks), framing, 0)
            for form in target.forms:
                if ranges := value.of_target(form.target).found_ranges(with_masks=use_masks):
                    confirmed[value.byte, form] = _samples_of(ranges, framing, BURST_MARGIN)
        return Profiling(
            self.capture.as_attacked(data.traces, framing),
            {byte: of_byte.secret() for byte, of_byte in hypotheses.items()},
            wanted,
            masks=data.masks if use_masks else None,
            order=_order(data, target) if use_masks and may_loop else None,
            forms=target.forms,
            hypotheses=hypotheses,
            attacked={byte: self.attack.hypotheses(target, byte) for byte in wanted if self.attack},
            inputs=None if self.design.is_one_byte else self.design.input_numbers,
            keys_vary=all(self.design.varies(hypotheses[byte].offset) for byte in wanted),
            found=found,
            confirmed=confirmed,
            chosen=chosen,
            mapper=self.mapper,
        )


def _fitted_bytes(
    model: Model, profiling: Profiling, by_bytes: bool, progress: Progress
) -> tuple[Mapping[int, Model], set[int]]:
    """Also the bytes that were fitted with the text's leak hidden."""
    if not by_bytes:
        return model.fit_bytes(profiling, progress), profiling.hidden
    width = max(hypotheses.value_bytes for hypotheses in profiling.hypotheses.values())
    by_byte = [model.fit_bytes(profiling.of_byte(byte), progress) for byte in range(width)]
    return {part: WideModel([fits[part] for fits in by_byte]) for part in by_byte[0]}, profiling.hidden


def _without_covered(targets: Sequence[Target]) -> list[Target]:
    """The model of one side of an S-box holds the other side and the transition too."""
    kept: list[Target] = []
    for target in sorted(targets, key=lambda target: -len(target.forms)):
        if not any(form.target is target for other in kept for form in other.forms):
            kept.append(target)
    return kept


def _order(data: TraceSet, target: Target) -> ByteArray | None:
    """A loop runs over the S-boxes, and in the last round their key bytes stand elsewhere."""
    if data.permutation is None:
        return None
    return np.argsort([target.place_of(byte) for byte in range(PLACES)]).astype(np.uint8)[data.permutation]


def _samples_of(ranges: Sequence[tuple[int, int]], framing: Framing, margin: int) -> IndexArray:
    """Ranges of the whole trace as samples of a framed one."""
    start = framing.columns.start
    inside = np.zeros(framing.columns.stop - start, bool)
    for first, last in ranges:
        inside[max(first - margin - start, 0) : max(last + margin + 1 - start, 0)] = True
    return np.flatnonzero(inside)
