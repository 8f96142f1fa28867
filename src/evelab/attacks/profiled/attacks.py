"""Attacking each value with each model, and scoring the predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evelab.algorithms.targets import Hypotheses, Target
from evelab.attacks.profiled.compared_models import ComparedModel, input_framing
from evelab.attacks.profiled.fitting import FittedModel, Fitter, framed_part
from evelab.attacks.profiled.results import ModelResult
from evelab.attacks.profiled.second_device import matched_model
from evelab.attacks.profiled.values import ModelledPart
from evelab.attacks.scoring.score import Background, Score, ScoreOptions, score_predictions
from evelab.core.arrays import FloatArray, IndexArray, require_rows, spans
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, reporting_mapper
from evelab.core.progress import Progress, working_seconds
from evelab.core.words import numbered
from evelab.evidence.checks import FEWEST_VALUES
from evelab.evidence.doubts import Cause
from evelab.models.base import Model, columns_read
from evelab.models.learning import FEWEST_BLIND
from evelab.models.shares import Share
from evelab.models.templates.samples import held_rows, read_samples
from evelab.models.templates.validation import validation_count
from evelab.preparation.capture import Capture
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing
from evelab.preparation.sets import seen_before
from evelab.preparation.splitting import Split
from evelab.search.result import Search
from evelab.traces.dataset import TraceSet

PREDICTED_TRACES = 400_000
"""Of all bytes together, so many predictions are held at once."""
NOTICEABLE_BITS = 25
"""Over all inputs of a set, so much information passes the test 9 times in 10."""


def background_of(
    value: ModelledPart, target: Target, profiling: TraceSet, design: Design, found: Search
) -> Background:
    known = profiling.key is not None and target.field in profiling.fields
    hypotheses = profiling.hypotheses(target, value.byte) if known else None
    return Background(
        hypotheses,
        bool(value.findings),
        target.linear,
        (target.field, value.byte) in found.nonlinear_bytes,
        hypotheses is not None and design.varies(hypotheses.offset),
    )


def result_of(
    name: str, value: ModelledPart, target: Target, score: Score, attacked: Hypotheses, background: Background
) -> ModelResult:
    return ModelResult(
        name,
        value.byte,
        target.name,
        score,
        attacked.key_varies,
        target.field,
        bool(value.findings),
        may_recall=background.may_recall(score, attacked),
    )


@dataclass
class Attacks:
    """The traces that all models and bytes share."""

    capture: Capture
    parts: Split
    found: Search
    values: Sequence[ModelledPart]
    options: ScoreOptions
    mapper: Mapper
    notes: list[str] = field(default_factory=list)
    profiling_traces: int = 0
    attack_traces: int = 0
    kept_fits: dict[ModelledPart, FittedModel] = field(default_factory=dict)
    """Of the last run, where its models were fitted together."""

    def run(self, compared: ComparedModel, progress: Progress) -> dict[ModelledPart, ModelResult]:
        self.kept_fits = {}
        if compared.trained:
            return {value: self._with_trained(compared, value, progress) for value in self.values}
        results = {value: self._unfitted(compared, value) for value in self.values if value not in self.fitter.values}
        # Other models are large, or are fitted again in place, so each byte's is used before the next is fitted.
        together = compared.model.picks_samples
        for values in [self.fitter.values] if together else [[value] for value in self.fitter.values]:
            prefix = f"Byte {values[0].byte}: " if len(values) == 1 < len(self.values) else ""
            fitted = self.fitter.fit(compared.model, values, compared.use_masks, _labelled(progress, prefix))
            if together:
                self.kept_fits = fitted
            attacking = reporting_mapper(f"{prefix}Attacking with {compared.name}", progress)
            for framing in self.capture.framings:
                of_framing = {value: fit for value, fit in fitted.items() if fit.framing is framing}
                results |= self._with_fitted(compared, of_framing, attacking)
        return results

    @cached_property
    def _design(self) -> Design:
        return Design.of([self.parts.profiling.data])

    @cached_property
    def fitter(self) -> Fitter:
        data = self.parts.profiling.data
        varied = [value for value in self.values if np.ptp(data.hypotheses(value.targets[0], value.byte).secret())]
        return Fitter(
            self.capture,
            self.parts.profiling,
            self._design,
            varied,
            self.options.seed,
            self.mapper,
            self.parts.attack.data,
        )

    @cached_property
    def _captured(self) -> list[TraceSet]:
        """The attack and the tested traces, for models that come with their own framing."""
        return [
            self._held(part.data, np.arange(part.data.samples))
            for part in (self.parts.attack, self.parts.tested)
            if part
        ]

    def _held(self, data: TraceSet, columns: IndexArray) -> TraceSet:
        rows = held_rows(len(data), len(columns) * data.traces.dtype.itemsize)
        return data.take(rows).with_traces(read_samples(data.traces, rows, columns, self.mapper).values)

    def _with_trained(self, compared: ComparedModel, value: ModelledPart, progress: Progress) -> ModelResult:
        by_byte = compared.model.by_byte()
        likelier = self.capture.framings[0]
        model = by_byte.get(value.byte, next(iter(by_byte.values()), compared.model))
        if seen_before(self.parts.tested or self.parts.attack, model.fingerprints).any():
            raise InputError(
                f"{compared.name} was fitted on some of the traces that it would be tested on; "
                "give others with --attack"
            )
        target = value.targets[0]
        fitted_on = model.origin.built_in_target or target
        target = fitted_on if fitted_on.field == target.field and not target.is_custom else target
        framing = input_framing(model, likelier)
        attack = self._captured[0]
        progress(f"Attacking with {compared.name}", 0)
        matched, notes = matched_model(model, attack.with_traces(framing.apply(attack.traces)), self.capture.dataset)
        self.notes += notes
        started = working_seconds()
        predictions = [
            each.log_proba(framing.apply(data.traces), data.hypotheses(target, value.byte).public)
            for each, data in zip((matched, model), self._captured, strict=False)
        ]
        seconds = working_seconds() - started
        result = replace(
            self._scored(compared.name, predictions, self._captured, value, target), predict_seconds=seconds
        )
        aligned = model.framing is not None and model.framing.alignment is not None
        score = result.score
        if (by_byte and value.byte not in by_byte) or fitted_on.field != target.field:
            known = f"{fitted_on.name} {numbered('byte', by_byte)}"
            reason = f"{compared.name} was fitted on {known}, and says nothing of another"
            score = replace(score, doubt=None).doubted(Cause.WRONG_MODEL, reason)
        if likelier.alignment and not aligned:
            score = score.doubted(
                Cause.WRONG_MODEL, f"the traces look misaligned, and {compared.name} was not fitted with an alignment"
            )
        return replace(
            result,
            score=score,
            masks_used=model.masks_used,
            aligned=aligned,
            parameters=model.parameters,
            shares=_shares_shown(result, model, framing),
        )

    def _unfitted(self, compared: ComparedModel, value: ModelledPart) -> ModelResult:
        sets = [part.data for part in (self.parts.attack, self.parts.tested) if part]
        result = self._scored(compared.name, list(map(_knowing_nothing, sets)), sets, value, value.targets[0])
        untestable = result.score.untestable or "the secret is the same in every profiling trace"
        return replace(result, score=replace(result.score, untestable=untestable), parameters=0)

    def _with_fitted(
        self, compared: ComparedModel, fitted: Mapping[ModelledPart, FittedModel], attacking: Mapper
    ) -> dict[ModelledPart, ModelResult]:
        """Models of one framing, for which the attack traces are read once."""
        if not fitted:
            return {}
        framing = next(iter(fitted.values())).framing
        models = [fit.model for fit in fitted.values()]
        columns = columns_read(models, framing.columns.stop - framing.columns.start)
        parts = [(-1, self.parts.attack), (0, self.parts.tested)]
        sets = [self._held(framed_part(self.capture, framing, index, part), columns) for index, part in parts if part]
        self.attack_traces = len(sets[0])
        self.profiling_traces = min(model.origin.traces or 0 for model in models)
        results: dict[ModelledPart, ModelResult] = {}
        for kind in dict.fromkeys(map(type, models)):
            alike = [(value, fit) for value, fit in fitted.items() if type(fit.model) is kind]
            for batch in spans(len(alike), PREDICTED_TRACES // sum(map(len, sets))):
                results |= self._together(compared.name, dict(alike[batch]), sets, columns, attacking)
        return results

    def _together(
        self,
        name: str,
        fitted: Mapping[ModelledPart, FittedModel],
        sets: Sequence[TraceSet],
        columns: IndexArray,
        attacking: Mapper,
    ) -> dict[ModelledPart, ModelResult]:
        models = [fit.model for fit in fitted.values()]
        started = working_seconds()
        predictions = []
        for data in sets:
            # Matching a device takes the mean of its traces away, and one key's leak with it.
            publics = [
                None if self.capture.attack_framings else data.hypotheses(fit.target, value.byte).public
                for value, fit in fitted.items()
            ]
            predictions.append(models[0].predict_together(models, data.traces, columns, publics))
        seconds = (working_seconds() - started) / len(models)

        def attack(numbered_value: tuple[int, ModelledPart]) -> ModelResult:
            index, value = numbered_value
            by_set = [of_set[index] for of_set in predictions]
            fit = fitted[value]
            result = self._scored(name, by_set, sets, value, fit.target, tells_key=fit.model.tells_key)
            return self._judged(replace(result, predict_seconds=seconds), fitted[value])

        return dict(zip(fitted, attacking(attack, enumerate(fitted)), strict=True))

    def _judged(self, result: ModelResult, fitted: FittedModel) -> ModelResult:
        model = fitted.model
        target = fitted.target
        score = result.score
        profiling = self.parts.profiling.data
        if not (score.leaks or score.untestable):
            score = replace(score, untestable=_too_little_to_fit(profiling.hypotheses(target, result.byte)))
        # Under one key, a model of a value of few bits learns from any leak of the text.
        learns_text = not (target.has_many_guesses or self._design.keys_vary)
        learns_text |= (target.field, result.byte) in self.found.nonlinear_bytes
        if not learns_text and self._is_lost_on_attack(model.validation_information, score):
            reason = (
                "a model works on held-out profiling traces but not on the attack traces; "
                "check their texts, key and scale"
            )
            score = score.doubted(Cause.WRONG_MODEL, reason)
        if self.capture.identification.input_is_counter and score.doubt and score.doubt.cause is Cause.WRONG_MODEL:
            score = replace(score, doubt=None, untestable="the counter takes other values in the attack traces")
        return replace(
            result,
            score=score,
            masks_used=model.masks_used,
            aligned=fitted.framing.alignment is not None,
            parameters=model.parameters,
            fitted_here=True,
            fit_seconds=fitted.seconds,
            public_hidden=fitted.public_hidden,
            shares=_shares_shown(result, model, fitted.framing),
        )

    def _is_lost_on_attack(self, validated_bits: float, score: Score) -> bool:
        """Whether validation clearly promised more than the attack traces show, and those were enough to show it."""
        inputs = min(validation_count(len(self._design.repeats.counts)), score.tested_traces)
        if score.information is None or validated_bits * inputs < NOTICEABLE_BITS:
            return False
        return score.information.value < validated_bits / 4

    def _scored(
        self,
        name: str,
        predictions: Sequence[FloatArray],
        sets: Sequence[TraceSet],
        value: ModelledPart,
        target: Target,
        *,
        tells_key: bool = False,
    ) -> ModelResult:
        """
        Args:
            sets: the attack traces and, where their key is unknown, the traces that decide the verdict.
        """
        background = background_of(value, target, self.parts.profiling.data, self._design, self.found)
        scores = []
        background = replace(background, found=True) if tells_key else background
        for log_proba, data in zip(predictions, sets, strict=True):
            require_rows(f"the prediction of {name}", log_proba, len(data))
            scores.append(score_predictions(log_proba, data.hypotheses(target, value.byte), self.options, background))
        score = scores[0].with_verdict_of(scores[1]) if len(scores) > 1 else scores[0]
        attacked = sets[0].hypotheses(target, value.byte)
        return result_of(name, value, target, score, attacked, background)


def _shares_shown(result: ModelResult, model: Model, framing: Framing) -> list[Share]:
    """Numbered as the captured samples. Those of a model that may only recall the key are that key's imprint."""
    return [] if result.may_recall else [share.moved(framing.columns.start) for share in model.shares]


def _labelled(progress: Progress, prefix: str) -> Progress:
    return lambda task, fraction: progress(prefix + task, fraction)


def _knowing_nothing(data: TraceSet) -> FloatArray:
    return np.full((len(data), len(VALUES)), -np.log(len(VALUES)), np.float32)


def _too_little_to_fit(profiling: Hypotheses) -> str | None:
    if len(profiling) < FEWEST_BLIND:
        return f"there are only {len(profiling)} traces to fit a model on"
    if (values := len(np.unique(profiling.secret()))) < min(FEWEST_VALUES, int(np.count_nonzero(profiling.prior))):
        return f"the secret takes only {values} of its values in the profiling traces"
    return None
