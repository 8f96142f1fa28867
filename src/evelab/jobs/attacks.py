"""Attacking each value with each model, and scoring the predictions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms.targets import TARGETS, Target
from evelab.core.arrays import FloatArray, require_rows
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.progress import Progress
from evelab.jobs.compared_models import ComparedModel, input_framing
from evelab.jobs.excerpt import MODEL_BYTES, Excerpt, excerpt_of, in_memory
from evelab.jobs.fitting import fit_best
from evelab.jobs.results import ModelResult
from evelab.jobs.values import Value
from evelab.models.share import FEWEST_BLIND
from evelab.preparation.checks import FEWEST_VALUES
from evelab.preparation.doubts import Cause
from evelab.preparation.prepared import Prepared
from evelab.preparation.sets import seen_before
from evelab.preparation.splitting import Split
from evelab.scoring.score import Background, Score, ScoreOptions, score_predictions
from evelab.search.findings import Search
from evelab.traces.dataset import TraceSet

SMALLEST_VALIDATED_BITS = 0.01
NOTICEABLE_BITS = 25
"""Over all attack traces, so much information passes the test 9 times in 10."""


def background_of(value: Value, target: Target, profiling: TraceSet, found: Search) -> Background:
    known = profiling.key is not None and target.field in profiling.fields
    hypotheses = profiling.hypotheses(target, value.byte) if known else None
    return Background(
        None if hypotheses is None or hypotheses.key_varies else hypotheses.truth,
        bool(value.findings),
        target.linear,
        (target.field, value.byte) in found.nonlinear_bytes,
        target.limitation,
    )


@dataclass
class Attacks:
    """The traces that all models and bytes share."""

    prepared: Prepared
    parts: Split
    found: Search
    options: ScoreOptions
    excerpts: Sequence[Excerpt]
    captured: tuple[TraceSet, TraceSet | None] | None
    """The attack and the tested traces as they were captured, for models that come with their own framing."""

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        parts: Split,
        found: Search,
        models: Sequence[ComparedModel],
        values: Sequence[Value],
        options: ScoreOptions,
        progress: Progress,
    ) -> "Attacks":
        unfitted = [compared for compared in models if not compared.trained]
        mask_uses = {compared.use_masks for compared in unfitted if compared.model.picks_samples}
        whole_traces = not all(compared.model.picks_samples for compared in unfitted)
        excerpts = [
            excerpt_of(prepared, parts, framing, values, mask_uses, whole_traces, progress)
            for framing in prepared.framings
            if unfitted
        ]

        def hold(data: TraceSet) -> TraceSet:
            return data if prepared.held else in_memory(data, MODEL_BYTES)

        captured = None
        if len(unfitted) < len(models):
            captured = hold(parts.attack.data), None if parts.tested is None else hold(parts.tested.data)
        return cls(prepared, parts, found, options, excerpts, captured)

    def run(self, compared: ComparedModel, value: Value, progress: Progress) -> ModelResult:
        return (
            self._with_trained(compared, value, progress)
            if compared.trained
            else self._with_fitted(compared, value, progress)
        )

    def _with_trained(self, compared: ComparedModel, value: Value, progress: Progress) -> ModelResult:
        assert self.captured is not None
        model, likelier = compared.model, self.prepared.framings[0]
        if seen_before(self.parts.tested or self.parts.attack, model.fingerprints).any():
            raise InputError(
                f"{compared.name} was fitted on some of the traces that it would be tested on; "
                "give others with --attack"
            )
        target = value.targets[0]
        fitted_on = TARGETS.get(model.origin.target or "", target)
        target = fitted_on if fitted_on.field == target.field and not target.is_custom else target
        framing = input_framing(model, likelier)
        progress(f"Attacking with {compared.name}", 0)
        result = self._scored(
            compared.name, lambda data: model.log_proba(framing.apply(data.traces)), *self.captured, value, target
        )
        aligned, score = model.framing is not None and model.framing.alignment is not None, result.score
        if model.origin.byte not in (None, value.byte) or fitted_on.field != target.field:
            reason = (
                f"{compared.name} was fitted on {fitted_on.name} byte {model.origin.byte}, and says nothing of another"
            )
            score = replace(score, doubt=None).doubted(Cause.WRONG_MODEL, reason)
        if likelier.alignment and not aligned:
            score = score.doubted(
                Cause.WRONG_MODEL, f"the traces look misaligned, and {compared.name} was not fitted with an alignment"
            )
        shares = [replace(share, samples=share.samples + framing.columns.start) for share in model.shares]
        return replace(
            result,
            score=score,
            masks_used=model.masks_used,
            aligned=aligned,
            parameters=model.parameters,
            shares=shares,
        )

    def _with_fitted(self, compared: ComparedModel, value: Value, progress: Progress) -> ModelResult:
        first, target = self.excerpts[0], value.targets[0]
        if not np.ptp(first.profiling.hypotheses(target, value.byte).secret()):  # there is nothing to fit
            result = self._scored(compared.name, _knowing_nothing, first.attack, first.tested, value, target)
            untestable = result.score.untestable or "the secret is the same in every profiling trace"
            return replace(result, score=replace(result.score, untestable=untestable), parameters=0)
        fitted = fit_best(compared.model, self.excerpts, value, compared.use_masks, self.options.seed, progress)
        model, excerpt = fitted.model, fitted.excerpt
        progress(f"Attacking with {compared.name}", 0)
        result = self._scored(
            compared.name,
            lambda data: model.log_proba(data.traces),
            excerpt.attack,
            excerpt.tested,
            value,
            fitted.target,
        )
        secret = excerpt.profiling.hypotheses(fitted.target, value.byte).secret()
        score = result.score
        if not (score.leaks or score.untestable):
            score = replace(score, untestable=_too_little_to_fit(len(secret), len(np.unique(secret))))
        if (fitted.target.field, value.byte) not in self.found.nonlinear_bytes and _lost_on_attack(
            model.validation_information, score
        ):
            reason = (
                "a model works on held-out profiling traces but not on the attack traces; "
                "check their texts, key and scale"
            )
            score = score.doubted(Cause.WRONG_MODEL, reason)
        return replace(
            result,
            score=score,
            masks_used=model.masks_used,
            aligned=excerpt.framing.alignment is not None,
            parameters=model.parameters,
            fit_seconds=fitted.seconds,
            shares=[share.within(excerpt.columns) for share in model.shares],
        )

    def _scored(
        self,
        name: str,
        predict: Callable[[TraceSet], FloatArray],
        attack: TraceSet,
        tested: TraceSet | None,
        value: Value,
        target: Target,
    ) -> ModelResult:
        background = background_of(value, target, self.parts.profiling.data, self.found)

        def score_on(data: TraceSet) -> tuple[Score, float]:
            started = time.perf_counter()
            log_proba, seconds = predict(data), time.perf_counter() - started
            require_rows(f"the prediction of {name}", log_proba, len(data))
            return score_predictions(log_proba, data.hypotheses(target, value.byte), self.options, background), seconds

        score, seconds = score_on(attack)
        if tested is not None:
            score = score.with_verdict_of(score_on(tested)[0])
        key_varies = attack.hypotheses(target, value.byte).key_varies
        return ModelResult(
            name, value.byte, target.name, score, key_varies, target.field, background.found, predict_seconds=seconds
        )


def _knowing_nothing(data: TraceSet) -> FloatArray:
    return np.full((len(data), len(VALUES)), -np.log(len(VALUES)), np.float32)


def _too_little_to_fit(traces: int, values: int) -> str | None:
    if traces < FEWEST_BLIND:
        return f"there are only {traces} traces to fit a model on"
    return f"the secret takes only {values} of its values in the profiling traces" if values < FEWEST_VALUES else None


def _lost_on_attack(validated_bits: float, score: Score) -> bool:
    """Whether the attack traces were enough to show what validation promised, and did not."""
    if score.information is None or validated_bits < max(
        SMALLEST_VALIDATED_BITS, NOTICEABLE_BITS / score.tested_traces
    ):
        return False
    return score.information.value < validated_bits / 4
