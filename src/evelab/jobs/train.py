"""The three steps of `evaluate`, one at a time: train a model, predict with it, score predictions."""

from dataclasses import replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import Target, TargetLike
from evelab.core.arrays import FloatArray, evenly_spaced
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.views import select_rows
from evelab.jobs import fitting
from evelab.jobs.compared_models import input_framing
from evelab.jobs.preparation import chosen_bytes, clean_sets, held_out_from, split, without_glitches
from evelab.jobs.results import Evaluation, ModelResult, obstacles_of
from evelab.models.base import FINGERPRINTS, Model
from evelab.models.loading import BLIND
from evelab.models.share import ShareModel
from evelab.preparation.cleaning import bounded, survey
from evelab.preparation.framing import Framing, Window
from evelab.scoring.predictions import as_log_proba
from evelab.scoring.score import ScoreOptions, score_predictions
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
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool | None = None,
    progress: Progress = silent,
) -> tuple[Model, list[str]]:
    """A model that remembers its window, alignment and origin, and notes on the data."""
    chosen_target = fitting.default_target(target, data.profiling)
    byte = _one_byte(data.profiling, byte, chosen_target)
    parts = without_glitches(split(data, clean_sets(data, window)), window)
    candidates = fitting.framings([parts.profiling.data, parts.attack.data], window, align)
    views = fitting.views(parts.profiling.data, candidates, chosen_target)
    fitted, view, *_ = fitting.fit_best_view(
        model, views, byte, not ignore_masks and model.name != BLIND, model.seed, progress
    )
    assert isinstance(fitted, Model)
    fitted.framing = view.framing
    fitted.origin = replace(fitted.origin, dataset=data.name, byte=byte, target=view.target.name)
    if isinstance(fitted, ShareModel):
        fitted.shares = [share.moved(view.framing.columns.start) for share in fitted.shares]
    if (fingerprints := parts.profiling.fingerprints) is not None:
        fitted.fingerprints = fingerprints[evenly_spaced(len(fingerprints), FINGERPRINTS)]
    return fitted, list(parts.notes)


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
    target: TargetLike | None = None,
    runs: int = 1000,
    traces: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Score any tool's (attack traces, 256) probabilities or log-probabilities, as `evaluate` scores a model."""
    scoring, attacked = ScoreOptions(runs, traces, seed), data.attack or data.profiling
    chosen_target = fitting.default_target(target, attacked)
    byte = _one_byte(attacked if attacked.key is not None else data.profiling, byte, chosen_target)
    log_proba, first = as_log_proba(predictions), held_out_from(len(attacked))
    last_fifth = data.attack is None and first > 0 and len(log_proba) == len(attacked) - first
    if len(log_proba) != len(attacked) and not last_fifth:
        raise InputError(f"the predictions have {len(log_proba):,} rows, but there are {len(attacked):,} attack traces")
    parts = split(data, clean_sets(data, None), hold_out=last_fifth)
    hypotheses = parts.attack.data.hypotheses(chosen_target, byte)
    scored = score_predictions(log_proba[parts.attack.rows - first * last_fifth], hypotheses, scoring)
    results = [ModelResult(name, byte, chosen_target.name, scored, hypotheses.key_varies)]
    settings = {
        "profiling_traces": 0,
        "attack_traces": len(hypotheses),
        "samples": attacked.samples,
        "bytes": [byte],
        "target": chosen_target.name,
        "runs": runs,
        "traces": traces,
        "seed": seed,
    }
    return Evaluation(data.name, results, (), obstacles_of(results, None), parts.notes, settings)
