"""`evaluate` of traces that have labels and no key: each model is fitted on the labels, and scored on held-out ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.attacks.profiled.compared_models import ComparedModel, input_framing
from evelab.attacks.profiled.results import Evaluation, ModelResult
from evelab.attacks.profiled.second_device import matched_model
from evelab.attacks.scoring.labels import label_prior, score_labels
from evelab.core.arrays import ByteArray, FloatArray
from evelab.core.errors import InputError
from evelab.core.progress import Progress, working_seconds
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.capture import Capture, framed
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.sets import seen_before
from evelab.preparation.splitting import split
from evelab.search.labels import NAME, follow_from_texts, label_finding
from evelab.search.result import Search
from evelab.search.stages import Stage
from evelab.traces.dataset import Dataset, TraceSet


def has_only_labels(data: Dataset) -> bool:
    return data.profiling.key is None and data.profiling.labels is not None


def evaluate_labels(
    capture: Capture, found: Search, models: Sequence[ComparedModel], seed: int, progress: Progress
) -> Evaluation:
    """
    Args:
        found: what the checks and CPA have shown.
    """
    data = capture.dataset
    framing = capture.framings[0]
    notes = list(capture.notes)
    profiling = capture.sets[0]
    attack = capture.sets[-1]
    if profiling.data.labels is None or profiling.data.labels.shape[1] != 1:
        raise InputError("without a key, profiling needs one label from 0 to 255 for each trace")
    if attack is profiling or attack.data.labels is None:
        parts = split([profiling], len(data.profiling))
        profiling = parts.profiling
        attack = parts.attack
        notes.append(f"No other traces have labels, so {len(attack.data):,} of these were held out to test the models.")
    if not np.ptp(_labels(profiling.data)):
        raise InputError("the labels are the same for every profiling trace, so there is nothing to fit")
    prior = label_prior(np.concatenate([_labels(profiling.data), _labels(attack.data)]))
    results = [
        _result(one, capture, profiling, attack, prior, len(models) / Stage.MODELS.share, notes, progress)
        for one in models
    ]

    whole = capture.framed_sets(framing)[0]
    finding = label_finding(whole, _labels(whole), framing.columns.start, 1 / Stage.LABELS.share)
    reasons = dict.fromkeys(result.score.untestable for result in results if result.score.untestable)
    doubts = [Doubt(Cause.UNTESTABLE_TARGET, reason) for reason in reasons]
    findings = (finding,) if finding and finding.p_value <= LEVEL else ()
    if not (findings or found.findings) and any(result.leaks for result in results):
        doubts.append(_unproven(whole))
        results = [replace(result, score=replace(result.score, may_be_public=True)) for result in results]
    evidence = Evidence(findings, tuple(doubts), tested=(Stage.LABELS.covers,))
    settings = {
        "algorithm": found.algorithm.name if found.findings else None,
        "profiling_traces": 0 if all(one.trained for one in models) else len(profiling.data),
        "attack_traces": len(attack.data),
        "samples": data.profiling.samples,
        "window": framing.window,
        "bytes": [0],
        "target": NAME,
        "seed": seed,
    }
    return Evaluation(data.name, results, found.adding(evidence), notes, settings, framing)


def _labels(data: TraceSet) -> ByteArray:
    assert data.labels is not None
    return data.labels[:, 0]


def _unproven(data: TraceSet) -> Doubt:
    if follow_from_texts(data, _labels(data)):
        return Doubt(Cause.PUBLIC_OR_KEY, "the labels follow from the bits of the texts, so their leak may be public")
    return Doubt(Cause.PUBLIC_OR_KEY, "a model learns the labels, but it could do so from a leak of the text alone")


def _result(
    compared: ComparedModel,
    capture: Capture,
    profiling: Cleaned,
    attack: Cleaned,
    prior: FloatArray,
    tests: float,
    notes: list[str],
    progress: Progress,
) -> ModelResult:
    model = compared.model
    framing = capture.framings[0]
    fit_seconds = 0.0
    if compared.trained:
        if seen_before(attack, model.fingerprints).any():
            raise InputError(f"{compared.name} was fitted on some of the traces that it would be tested on")
        traces = input_framing(model, framing).apply(attack.data.traces)
        model, remarks = matched_model(model, attack.data.with_traces(traces), capture.dataset)
        notes += remarks
    else:
        started = working_seconds()
        fitting = framed(profiling.data, framing)
        masks = fitting.masks if compared.use_masks else None
        model = model.fresh().fit(fitting.traces, _labels(fitting), masks, progress=progress)
        is_second_set = len(capture.sets) == 2 and attack is capture.sets[1]
        traces = framed(attack.data, capture.for_attack(framing) if is_second_set else framing).traces
        fit_seconds = working_seconds() - started
    progress(f"Predicting with {compared.name}", 0)
    started = working_seconds()
    log_proba = model.log_proba(traces)
    predict_seconds = working_seconds() - started
    return ModelResult(
        compared.name,
        0,
        NAME,
        score_labels(log_proba, _labels(attack.data), prior, tests),
        key_varies=False,
        masks_used=model.masks_used,
        aligned=framing.alignment is not None,
        parameters=model.parameters,
        fitted_here=not compared.trained,
        fit_seconds=fit_seconds,
        predict_seconds=predict_seconds,
        shares=[share.moved(framing.columns.start) for share in model.shares],
    )
