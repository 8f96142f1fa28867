"""The main job: fit models on profiling traces, attack the others, and give a verdict."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.targets import TARGETS, Target, TargetLike
from evelab.core.arrays import require_rows
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.jobs import fitting
from evelab.jobs.compared_models import ComparedModel, ModelLike, compared_models, input_framing
from evelab.jobs.preparation import Bytes, Split, chosen_bytes, clean_sets, seen_before, split, without_glitches
from evelab.jobs.results import Evaluation, ModelResult, obstacles_of
from evelab.jobs.screen import screen
from evelab.jobs.verdict import MODELS_SHARE, doubt_about_fit
from evelab.models.base import Model, Predictor
from evelab.models.networks.schedule import Training
from evelab.models.share import ShareModel, require_blind_length
from evelab.preparation.framing import Framing, Window
from evelab.scoring.predictions import as_log_proba
from evelab.scoring.score import Score, ScoreOptions, score_predictions
from evelab.traces.dataset import Dataset, TraceSet


def evaluate(
    data: Dataset,
    byte: Bytes = None,
    models: Sequence[ModelLike] | Mapping[str, ModelLike] = ("share",),
    *,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    runs: int = 1000,
    traces: int | None = None,
    window: Window | None = None,
    align: bool | None = None,
    training: Training | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Evaluation:
    """Find out whether the traces give the key away, and how many an attacker needs.

    Args:
        byte: one key byte, several, or "all"; by default the one that the labels match, else all.
        models: names, files, or objects with `fit` and `log_proba`; a mapping also gives their labels.
        target: a name, or a function of the plaintext byte and the key guess.
        runs: how many random orders of the attack traces the mean rank is taken over.
        traces: the length of the rank curves. The verdict always uses all attack traces.
        window: (start, stop) of the samples to use.
        align: True aligns and False does not; by default, misaligned traces are tried both ways.
        training: options for the networks.
    """
    scoring = ScoreOptions(runs, traces, seed)
    entrants = compared_models(models, ignore_masks, training, seed)
    trained = [model for entrant in entrants if (model := entrant.trained)]
    chosen_target = fitting.default_target(
        target or next((TARGETS.get(model.origin.target or "") for model in trained), None), data.profiling
    )
    key_bytes = _key_bytes(data, byte, chosen_target, trained)
    _refuse_early(data, entrants, window)
    progress("Checking the traces", 0)
    sets = clean_sets(data, window)
    known = any(seen_before(sets[0], model.fingerprints).any() for model in trained)
    parts = without_glitches(split(data, sets, hold_out=len(trained) < len(entrants) or known), window)
    candidates = fitting.framings([parts.profiling.data, parts.attack.data], window, align)
    scoring = replace(scoring, tests=len(entrants) * len(key_bytes) / MODELS_SHARE)
    views = fitting.views(parts.profiling.data, candidates, chosen_target) if len(trained) < len(entrants) else []
    results = []
    for key_byte in key_bytes:
        for entrant in entrants:
            own = _labelled(progress, f"Byte {key_byte}: " if len(key_bytes) > 1 else "")
            if entrant.trained:
                results.append(
                    _apply_trained(entrant, entrant.trained, parts, candidates, chosen_target, key_byte, scoring, own)
                )
            else:
                results.append(_fit_and_apply(entrant, views, parts, key_byte, scoring, own))
    screened = screen([part.data for part in sets], candidates, None if byte is None else key_bytes, progress)
    obstacles = obstacles_of(results, data.unsupported_masking) + [test.obstacle for test in screened if test.obstacle]
    notes = list(parts.notes)
    if align is None and len(candidates) > 1:
        notes.append("The traces look misaligned, so they were tried both aligned and as they are.")
    settings = {
        "profiling_traces": len(parts.profiling.data) if views else 0,
        "attack_traces": len(parts.attack.data),
        "samples": data.profiling.samples,
        "window": window,
        "bytes": key_bytes,
        "target": chosen_target.name,
        "masks_offered": data.profiling.masks is not None and not ignore_masks,
        "runs": runs,
        "traces": traces,
        "seed": seed,
    }
    return Evaluation(data.name, results, screened, obstacles, notes, settings)


def _labelled(progress: Progress, prefix: str) -> Progress:
    return lambda task, fraction: progress(prefix + task, fraction)


def _key_bytes(data: Dataset, byte: Bytes, target: Target, trained: list[Model]) -> list[int]:
    available = min(part.byte_count(target) for part in data.sets.values())
    fitted_on = sorted({model.origin.byte for model in trained if model.origin.byte is not None})
    if byte is None and fitted_on:
        return chosen_bytes(fitted_on, available)
    return chosen_bytes(byte, available, data.profiling.labelled_byte(target))


def _refuse_early(data: Dataset, entrants: list[ComparedModel], window: Window | None) -> None:
    """What would fail after minutes of reading or training fails now."""
    framing = Framing(data.profiling.samples, window)
    for entrant in entrants:
        if entrant.trained:
            entrant.trained.log_proba(
                np.zeros_like(input_framing(entrant.trained, framing).apply(data.profiling.traces)[:1])
            )
        elif type(entrant.model) is ShareModel and not (entrant.use_masks and data.profiling.masks is not None):
            require_blind_length(framing.columns.stop - framing.columns.start)


def _apply_trained(
    entrant: ComparedModel,
    model: Model,
    parts: Split,
    candidates: list[Framing],
    target: Target,
    byte: int,
    scoring: ScoreOptions,
    progress: Progress,
) -> ModelResult:
    if seen_before(parts.tested or parts.attack, model.fingerprints).any():
        raise InputError(
            f"{entrant.name} was fitted on some of the traces that it would be tested on; give others with --attack"
        )
    own_target = TARGETS.get(model.origin.target or "", target)
    target = own_target if own_target.field == target.field and target.name in TARGETS else target
    result = _attack(entrant.name, model, input_framing(model, candidates[0]), target, parts, byte, scoring, progress)
    aligned = model.framing is not None and model.framing.alignment is not None
    if candidates[0].alignment and not aligned:
        result = _obstructed(result, f"the traces look misaligned, and {entrant.name} was not fitted with an alignment")
    return replace(result, masks_used=model.masks_used, aligned=aligned)


def _fit_and_apply(
    entrant: ComparedModel,
    views: list[fitting.View],
    parts: Split,
    byte: int,
    scoring: ScoreOptions,
    progress: Progress,
) -> ModelResult:
    model = copy.deepcopy(entrant.model) if isinstance(entrant.model, Model) else entrant.model
    model, view, masks_used, seconds = fitting.fit_best_view(
        model, views, byte, entrant.use_masks, scoring.seed, progress
    )
    result = _attack(entrant.name, model, view.framing, view.target, parts, byte, scoring, progress)
    if doubt := doubt_about_fit(model, view.profiling.hypotheses(view.target, byte), result.score):
        result = _obstructed(result, doubt)
    return replace(result, masks_used=masks_used, aligned=view.framing.alignment is not None, fit_seconds=seconds)


def _obstructed(result: ModelResult, reason: str) -> ModelResult:
    return (
        result
        if result.leaks or result.score.obstacle
        else replace(result, score=replace(result.score, obstacle=reason))
    )


def _attack(
    name: str,
    model: Predictor,
    framing: Framing,
    target: Target,
    parts: Split,
    byte: int,
    scoring: ScoreOptions,
    progress: Progress,
) -> ModelResult:
    def scored(data: TraceSet, own: ScoreOptions) -> tuple[Score, float]:
        progress(f"Attacking with {name}", 0)
        traces, started = framing.apply(data.traces), time.perf_counter()
        predictions = model.log_proba(traces if isinstance(model, Model) else np.asarray(traces))
        seconds = time.perf_counter() - started
        log_proba = predictions if isinstance(model, Model) else as_log_proba(predictions)
        require_rows(f"the prediction of {name}", log_proba, len(data))
        return score_predictions(log_proba, data.hypotheses(target, byte), own), seconds

    score, seconds = scored(parts.attack.data, scoring)
    if parts.tested is not None:
        score = score.with_verdict_of(scored(parts.tested.data, scoring)[0])
    result = ModelResult(
        name,
        byte,
        target.name,
        score,
        parts.attack.data.hypotheses(target, byte).key_varies,
        parameters=model.parameters if isinstance(model, Model) else None,
        predict_seconds=seconds,
        shares=[share.moved(framing.columns.start) for share in model.shares] if isinstance(model, ShareModel) else (),
    )
    if isinstance(model, ShareModel) and model.three_shares:
        return _obstructed(
            result, "the secret leaks under two masks at once, and the share model handles two shares, not three"
        )
    return result
