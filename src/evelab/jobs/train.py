"""The three steps of `evaluate`, one at a time: train a model, predict with it, score predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import Target, TargetLike
from evelab.core.arrays import FloatArray, evenly_spaced
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.views import select_rows
from evelab.jobs.attacks import background_of
from evelab.jobs.compared_models import compared_models, input_framing
from evelab.jobs.evaluate import attack_with, require_key
from evelab.jobs.evidence import searched, with_cpa
from evelab.jobs.excerpt import excerpt_of
from evelab.jobs.fitting import fit_best
from evelab.jobs.question import chosen_bytes, default_target, question_of
from evelab.jobs.results import Evaluation, ModelResult
from evelab.jobs.values import value_of
from evelab.models.base import FINGERPRINTS, Model
from evelab.models.loading import BLIND
from evelab.preparation.cleaning import bounded, survey
from evelab.preparation.framing import Framing, Window
from evelab.preparation.prepared import prepare
from evelab.preparation.splitting import held_out_from, split, without_glitches
from evelab.scoring.predictions import as_log_proba
from evelab.scoring.score import ScoreOptions, score_predictions
from evelab.scoring.verdict import MODELS_SHARE
from evelab.traces.dataset import Dataset, TraceSet


def _one_byte(data: TraceSet, byte: int | None, target: Target) -> int:
    chosen = chosen_bytes(byte, data.byte_count(target), data.labelled_byte(target))
    if len(chosen) != 1:
        raise InputError("the data has no labels that show which key byte is meant; name it with --byte")
    return chosen[0]


def train(
    data: Dataset,
    model: Model,
    byte: int | None = None,
    *,
    algorithm: str | None = None,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool | None = None,
    progress: Progress = silent,
) -> tuple[Model, list[str]]:
    """A model that remembers its window, alignment and origin, and notes on the data."""
    require_key(data)
    prepared = prepare(data, algorithm, window, align)
    chosen = default_target(target, prepared.sets[0].data, prepared.algorithm)
    value = value_of(_one_byte(prepared.sets[0].data, byte, chosen), chosen, prepared.algorithm)
    parts = without_glitches(split(prepared.sets, len(data.profiling)), window)
    use_masks = not ignore_masks and model.name != BLIND
    mask_uses = {use_masks} if model.picks_samples else set()
    excerpts = [
        excerpt_of(prepared, parts, framing, [value], mask_uses, not mask_uses, progress)
        for framing in prepared.framings
    ]
    fitted = fit_best(model, excerpts, value, use_masks, model.seed, progress)
    model, excerpt = fitted.model, fitted.excerpt
    shares, columns = [share.within(excerpt.columns) for share in model.shares], excerpt.framing.columns
    if len(excerpt.columns) < columns.stop - columns.start:
        model.widen(excerpt.columns - columns.start, columns.stop - columns.start)
    model.framing, model.shares = excerpt.framing, shares
    model.origin = replace(model.origin, dataset=data.name, byte=value.byte, target=fitted.target.name)
    if (fingerprints := parts.profiling.fingerprints) is not None:
        model.fingerprints = fingerprints[evenly_spaced(len(fingerprints), FINGERPRINTS)]
    return model, [*prepared.notes, *parts.notes]


def predict(model: Model, data: Dataset, window: Window | None = None) -> tuple[FloatArray, list[str]]:
    """One row for each attack trace; of a single set, for every trace unless the model was fitted on it."""
    assert model.framing is not None
    traces, notes = (data.attack or data.profiling).traces, list(data.notes)
    framing = input_framing(model, Framing(traces.shape[1], window))
    model.framing.require_length(framing.apply(traces))
    found = survey(traces, (framing if framing.window else model.framing).columns)
    seen = np.isin(found.fingerprints, model.fingerprints) & found.identifies & ~found.blank & ~found.duplicate
    first = held_out_from(len(traces)) if data.attack is None and seen.any() else 0
    if seen[first:].any() and data.attack is None:
        raise InputError("the model was fitted on these traces, so its predictions for them would flatter it")
    if first:
        notes.append(
            f"The model was fitted on this file, so only its last {len(traces) - first:,} traces were predicted."
        )
    return model.log_proba(framing.apply(select_rows(bounded(traces, found), slice(first, None)))), notes


def score(
    predictions: Any,
    data: Dataset,
    byte: int | None = None,
    *,
    name: str = "predictions",
    algorithm: str | None = None,
    target: TargetLike | None = None,
    runs: int = 1000,
    traces: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Evaluation:
    """Score any tool's (attack traces, 256) probabilities or log-probabilities, as `evaluate` scores a model.

    Predictions that show nothing do not clear a device, so the rest of `evaluate` runs too.
    """
    options, attacked = ScoreOptions(runs, traces, seed), data.attack or data.profiling
    log_proba, first = as_log_proba(predictions), held_out_from(len(attacked))
    last_fifth = data.attack is None and first > 0 and len(log_proba) == len(attacked) - first
    if len(log_proba) != len(attacked) and not last_fifth:
        raise InputError(f"the predictions have {len(log_proba):,} rows, but there are {len(attacked):,} attack traces")
    prepared = prepare(data, algorithm)
    parts = split(
        prepared.sets,
        len(data.profiling),
        hold_out=last_fifth or (data.attack is not None and attacked.key is not None),
    )
    profiling, attack = parts.profiling.data, parts.attack.data
    chosen = default_target(target, attack, prepared.algorithm)
    key_byte = _one_byte(attack if attack.key is not None else profiling, byte, chosen)
    question = question_of(byte, target, prepared.algorithm)
    found = with_cpa(searched(prepared, question, seed, progress), prepared, question, progress)
    value, hypotheses = (
        value_of(key_byte, chosen, prepared.algorithm, found.findings, exactly=True),
        attack.hypotheses(chosen, key_byte),
    )
    # The predictions take half of the models' share, and the share model the other.
    scored = score_predictions(
        log_proba[parts.attack.rows - first * last_fifth],
        hypotheses,
        replace(options, tests=2 / MODELS_SHARE),
        background_of(value, chosen, profiling, found),
    )
    settings = {
        "algorithm": found.algorithm.name,
        "profiling_traces": 0,
        "attack_traces": len(hypotheses),
        "samples": attacked.samples,
        "bytes": [key_byte],
        "target": chosen.name,
        "runs": runs,
        "traces": traces,
        "seed": seed,
    }
    results = [
        ModelResult(name, key_byte, chosen.name, scored, hypotheses.key_varies, chosen.field, bool(value.findings))
    ]
    evaluation = Evaluation(data.name, results, found, [*prepared.notes, *parts.notes], settings)
    if evaluation.verdict != "no-leak-found" or profiling.key is None:
        return evaluation
    share = compared_models(["share"], False, None, seed)
    others, _, counts = attack_with(prepared, found, share, [value], replace(options, tests=2), progress)
    others = [result for result in others if result.leaks or result.score.doubt]
    return replace(evaluation, results=[*results, *others], settings=settings | counts) if others else evaluation
