"""The `score` job: any tool's predictions, judged as `evaluate` judges a model."""

from dataclasses import replace
from typing import Any

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.attacks.confirmation import find_key
from evelab.attacks.cpa.stated_key import with_cpa
from evelab.attacks.on_feature import with_counts
from evelab.attacks.profiled.attacks import background_of, result_of
from evelab.attacks.profiled.compared_models import compared_models
from evelab.attacks.profiled.comparing import attack_with
from evelab.attacks.profiled.results import Evaluation, ModelResult, RoundAttack, final_scores, with_guesses_of
from evelab.attacks.profiled.values import value_of
from evelab.attacks.scoring.given import GivenPredictions
from evelab.attacks.scoring.score import ScoreOptions, score_predictions
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.jobs.control import require_same_bench, with_control
from evelab.models.origin import Origin
from evelab.preparation.capture import prepare
from evelab.preparation.design import Design
from evelab.preparation.framing import Window
from evelab.preparation.lengths import within
from evelab.preparation.splitting import held_out_from, split
from evelab.search.question import Bytes, Question, default_target
from evelab.search.search import search
from evelab.search.stages import Stage
from evelab.traces.dataset import Dataset, TraceSet


def score(
    predictions: Any,
    data: Dataset,
    byte: Bytes = None,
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
    Of (traces, bytes, 256) predictions, all bytes are scored, or those that `byte` names.

    Predictions that show nothing do not clear a device, so the rest of `evaluate` runs too. `byte` and `target` say
    what was predicted, and do not narrow that. `window` and `control` are as for `evaluate`. Given the `origin` of the
    evelab model that predicted, it refuses another algorithm or target than that model's.

    Returns:
        An `EvaluationResult`.

    >>> import evelab
    >>> import numpy as np
    >>> data = evelab.simulate(evelab.Device(profiling=200, attack=200, samples=40, shares=1, noise=0.3))
    >>> perfect = np.eye(256)[data.attack.labels[:, 0]]
    >>> evelab.score(perfect, data, byte=2, runs=10).results[0].traces_to_disclosure
    1
    """
    data = within(window, data)
    options = ScoreOptions(runs, traces, seed)
    require_same_bench(data, control)
    attacked = data.attack or data.profiling
    given = GivenPredictions(predictions, byte)
    first = held_out_from(len(attacked))
    last_fifth = data.attack is None and first > 0 and given.rows == len(attacked) - first
    if given.rows != len(attacked) and not last_fifth:
        raise InputError(f"the predictions have {given.rows:,} rows, but there are {len(attacked):,} attack traces")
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
    key_bytes = given.key_bytes(attack if attack.key is not None else profiling, chosen)
    question = Question(target=chosen if chosen.is_custom else None)
    found = with_cpa(with_counts(search(capture, question, seed, progress), seed), capture, question, progress)
    found = with_control(found, capture, control, algorithm, question, progress)
    values = [value_of(place, chosen, found.algorithm, found.findings, exactly=True) for place in key_bytes]
    # The predictions take half of the models' share, and the share model the other.
    of_predictions = replace(options, tests=2 * len(values) / Stage.MODELS.share)
    design = Design.of([profiling])
    results: list[ModelResult] = []
    for value in values:
        progress("Scoring the predictions", len(results) / len(values))
        hypotheses = attack.hypotheses(chosen, value.byte)
        background = background_of(value, chosen, profiling, design, found)
        log_proba = given.log_proba(value.byte, hypotheses, chosen)[parts.attack.rows - first * last_fifth]
        scored = score_predictions(log_proba, hypotheses, of_predictions, background)
        results.append(result_of(name, value, chosen, scored, hypotheses, background))
    settings = {
        "algorithm": found.algorithm.name,
        "profiling_traces": 0,
        "attack_traces": len(attack),
        "samples": attacked.samples,
        "bytes": key_bytes,
        "target": chosen.name,
        "runs": runs,
        "traces": traces,
        "seed": seed,
    }
    rounds = []
    if attack.key is None and len(results) == found.algorithm.parts:
        is_vetted = origin is not None and origin.is_vetted
        scores = final_scores(results, tells_nothing=is_vetted or not data.stated_keys.stretches)
        is_counter = capture.identification.input_is_counter
        key = find_key(found.algorithm, chosen, [scores], attack, None, progress, input_is_counter=is_counter)
        results = with_guesses_of(key, results, found.algorithm, chosen)
        rounds.append(RoundAttack(name, chosen.field, found=key, is_vetted=is_vetted))
    notes = [*capture.notes, *parts.notes]
    evaluation = Evaluation(data.name, results, found, notes, settings, capture.framings[0], rounds)
    if evaluation.verdict != "no-leak-found" or profiling.key is None:
        return evaluation
    share = compared_models(["share"], False, None, seed)
    others, _, _, counts = attack_with(capture, found, share, values, replace(options, tests=2), progress)
    others = [result for result in others if result.leaks or result.score.doubt]
    return replace(evaluation, results=[*results, *others], settings=settings | counts) if others else evaluation


def _require_predicted(name: str, origin: Origin, algorithm: Algorithm, target: Target, data: TraceSet) -> None:
    origin.require_target(f"the model behind {name}", algorithm, target, data)
    if origin.built_in_target not in (None, target):
        raise InputError(f"{name} predicts {origin.target}, and not {target.name}; give --target {origin.target}")
