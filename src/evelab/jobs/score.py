"""The `score` job: any tool's predictions, judged as `evaluate` judges a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.attacks.cpa.stated_key import with_cpa
from evelab.attacks.on_feature import with_counts
from evelab.attacks.profiled.attacks import background_of, result_of
from evelab.attacks.profiled.compared_models import compared_models
from evelab.attacks.profiled.comparing import attack_with
from evelab.attacks.profiled.results import Evaluation
from evelab.attacks.profiled.values import value_of
from evelab.attacks.scoring.score import ScoreOptions, score_predictions
from evelab.core.arrays import FloatArray, as_rows, spans
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.views import select_columns
from evelab.jobs.control import require_same_bench, with_control
from evelab.models.origin import Origin
from evelab.models.predictions import WEIGHT_PRIOR, as_log_proba
from evelab.preparation.capture import prepare
from evelab.preparation.design import Design
from evelab.preparation.framing import Window
from evelab.preparation.lengths import within
from evelab.preparation.splitting import held_out_from, split
from evelab.search.question import Question, default_target, one_byte
from evelab.search.search import search
from evelab.search.stages import Stage
from evelab.traces.dataset import Dataset, TraceSet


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
    window: Window | None = None,
    control: Dataset | None = None,
    origin: Origin | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Evaluation:
    """Score any tool's (attack traces, 256) probabilities or log-probabilities, as `evaluate` scores a model.

    Nine columns are Hamming weights. A target of fewer bits needs only as many columns as it has values, such as 16
    for DES, and a wider one 256 for each of its bytes, the lowest first.
    Of (traces, bytes, 256) predictions, those of `byte` are scored.

    Predictions that show nothing do not clear a device, so the rest of `evaluate` runs too. `byte` and `target` say
    what was predicted, and do not narrow that. `window` and `control` are as for `evaluate`. Given the `origin` of the
    evelab model that predicted, it refuses another algorithm or target than that model's.

    Returns:
        An `EvaluationResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=200, attack=200, samples=40, shares=1, noise=0.3))
    >>> perfect = np.eye(256)[data.attack.labels[:, 0]]
    >>> evelab.score(perfect, data, byte=2, runs=10).results[0].traces_to_disclosure
    1
    """
    data = within(window, data)
    options = ScoreOptions(runs, traces, seed)
    require_same_bench(data, control)
    attacked = data.attack or data.profiling
    if np.ndim(predictions) == 3:
        if byte is None or not 0 <= byte < np.shape(predictions)[1]:
            raise InputError(f"the predictions are of {np.shape(predictions)[1]} bytes; name one with --byte")
        predictions = predictions[:, byte]
    columns = as_rows(predictions, "predictions").shape[1]
    narrow = 1 < columns < len(VALUES) and columns.bit_count() == 1
    log_proba = _log_proba(_widened(predictions) if narrow else predictions)
    first = held_out_from(len(attacked))
    last_fifth = data.attack is None and first > 0 and len(log_proba) == len(attacked) - first
    if len(log_proba) != len(attacked) and not last_fifth:
        raise InputError(f"the predictions have {len(log_proba):,} rows, but there are {len(attacked):,} attack traces")
    capture = prepare(data, algorithm, window)
    parts = split(
        capture.sets,
        len(data.profiling),
        hold_out=last_fifth or (data.attack is not None and attacked.key is not None),
    )
    profiling = parts.profiling.data
    attack = parts.attack.data
    chosen = default_target(target, attack, capture.algorithm)
    if origin is not None:
        _require_predicted(name, origin, capture.algorithm, chosen, attack)
    key_byte = one_byte(attack if attack.key is not None else profiling, byte, chosen)
    question = Question(target=chosen if chosen.is_custom else None)
    found = with_cpa(with_counts(search(capture, question, seed, progress), seed), capture, question, progress)
    found = with_control(found, capture, control, algorithm, question, progress)
    value = value_of(key_byte, chosen, found.algorithm, found.findings, exactly=True)
    hypotheses = attack.hypotheses(chosen, key_byte)
    if narrow and columns < (needed := int(np.flatnonzero(hypotheses.prior)[-1]) + 1):
        raise InputError(
            f"the predictions have {columns} columns, and {chosen.name} needs {needed}, one for each value"
        )
    if columns == len(WEIGHT_PRIOR) and not hypotheses.prior[len(VALUES) // 2 :].any():
        raise InputError(f"9 columns are the weights of a byte, and {chosen.name} is narrower; give one for each value")
    if log_proba.shape[1] not in (len(VALUES), len(VALUES) * hypotheses.value_bytes):
        raise InputError(f"the predictions have {columns:,} columns, and {chosen.name} needs 256 for each of its bytes")
    background = background_of(value, chosen, profiling, Design.of([profiling]), found)
    # The predictions take half of the models' share, and the share model the other.
    scored = score_predictions(
        log_proba[parts.attack.rows - first * last_fifth],
        hypotheses,
        replace(options, tests=2 / Stage.MODELS.share),
        background,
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
    results = [result_of(name, value, chosen, scored, hypotheses, background)]
    evaluation = Evaluation(data.name, results, found, [*capture.notes, *parts.notes], settings, capture.framings[0])
    if evaluation.verdict != "no-leak-found" or profiling.key is None:
        return evaluation
    share = compared_models(["share"], False, None, seed)
    others, _, counts = attack_with(capture, found, share, [value], replace(options, tests=2), progress)
    others = [result for result in others if result.leaks or result.score.doubt]
    return replace(evaluation, results=[*results, *others], settings=settings | counts) if others else evaluation


def _require_predicted(name: str, origin: Origin, algorithm: Algorithm, target: Target, data: TraceSet) -> None:
    origin.require_target(f"the model behind {name}", algorithm, target, data)
    if origin.built_in_target not in (None, target):
        raise InputError(f"{name} predicts {origin.target}, and not {target.name}; give --target {origin.target}")


def _log_proba(predictions: Any) -> FloatArray:
    """Those of a wide value have 256 columns for each of its bytes."""
    matrix = as_rows(predictions, "predictions")
    if matrix.shape[1] % len(VALUES):
        return as_log_proba(matrix)
    return np.hstack([as_log_proba(select_columns(matrix, block)) for block in spans(matrix.shape[1], len(VALUES))])


def _widened(predictions: Any) -> FloatArray:
    """To 256 columns, the new ones impossible."""
    matrix = np.asarray(as_rows(predictions, "predictions"), np.float32)
    impossible = 0 if matrix.min() >= 0 and matrix.max() > 0 else -np.inf
    return np.pad(matrix, ((0, 0), (0, len(VALUES) - matrix.shape[1])), constant_values=impossible)
