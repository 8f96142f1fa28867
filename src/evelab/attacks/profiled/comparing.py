"""Splitting a capture, and attacking the chosen values with each model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from evelab.algorithms.targets import TargetLike
from evelab.attacks.profiled.attacks import Attacks
from evelab.attacks.profiled.compared_models import (
    ComparedModel,
    compared_models,
)
from evelab.attacks.profiled.labelled import evaluate_labels, has_only_labels
from evelab.attacks.profiled.results import ModelResult, RoundAttack, evidence_of
from evelab.attacks.profiled.seeds import repeated
from evelab.attacks.profiled.values import ModelledPart, chosen_values
from evelab.attacks.profiled.whole_round import WholeRounds
from evelab.attacks.scoring.score import ScoreOptions
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, delegated, one_blas_thread, thread_map
from evelab.core.progress import Progress
from evelab.core.user_code import UserCodeError
from evelab.evidence.verdict import Evidence
from evelab.models.share import may_travel
from evelab.preparation.capture import Capture
from evelab.preparation.sets import seen_before
from evelab.preparation.splitting import calm_only, split
from evelab.search.question import Bytes
from evelab.search.result import Search
from evelab.search.stages import Stage

THREADED_SAMPLES = 150
"""On shorter traces, the share model's matrices are too small for several threads."""


class Attacked(NamedTuple):
    results: list[ModelResult]
    rounds: list[RoundAttack]
    notes: list[str]
    counts: dict[str, int]
    """Of the traces in each part of the split."""


def attack_with(
    capture: Capture,
    found: Search,
    models: Sequence[ComparedModel],
    values: Sequence[ModelledPart],
    options: ScoreOptions,
    progress: Progress,
    mapper: Mapper = thread_map,
    seeds: int = 1,
    *,
    join: bool = False,
) -> Attacked:
    """
    Args:
        join: also attack all parts of a round key together.
    """
    job = partial(_attacked, capture, found, models, values, options, mapper, seeds, join)
    travels = all(may_travel(compared.model) for compared in models)
    progress("Fitting the models", 0)
    return delegated(mapper, job, progress) if travels else job(progress)


def _attacked(
    capture: Capture,
    found: Search,
    models: Sequence[ComparedModel],
    values: Sequence[ModelledPart],
    options: ScoreOptions,
    mapper: Mapper,
    seeds: int,
    join: bool,
    progress: Progress,
) -> Attacked:
    fits = not all(compared.trained for compared in models)
    seen = any(seen_before(capture.sets[0], compared.model.fingerprints).any() for compared in models)
    parts = split(capture.sets, len(capture.dataset.profiling), hold_out=fits or seen)
    if not any(finding.rare for finding in found.findings):
        parts = calm_only(parts, capture.framings[0])
    # Beside a finding the models decide no verdict, and so share the level with no other stage.
    share = 1 if found.findings else Stage.MODELS.share
    options = replace(options, tests=options.tests * len(models) * len(values) * seeds / share)
    attacks = Attacks(capture, parts, found, values, options, mapper, attack_traces=len(parts.attack.data))
    small = capture.framed_sets(capture.framings[0])[0].samples < THREADED_SAMPLES
    by_model = []
    rounds = []
    for compared in models:
        with one_blas_thread() if small and compared.model.picks_samples else nullcontext():
            results = repeated(attacks, compared, seeds, progress)
            if join:
                results, of_model = WholeRounds(attacks, compared, progress).attacked(results)
                rounds += of_model
            by_model.append(results)
    notes = [*parts.notes, *dict.fromkeys(attacks.notes)]
    if 0 < attacks.profiling_traces < len(parts.profiling.data) or attacks.attack_traces < len(parts.attack.data):
        notes.append("The models used evenly spaced traces, as many as they hold in memory.")
    counts = {"profiling_traces": attacks.profiling_traces, "attack_traces": attacks.attack_traces}
    return Attacked([results[value] for value in values for results in by_model], rounds, notes, counts)


def with_share_model(
    capture: Capture,
    found: Search,
    byte: Bytes,
    target: TargetLike | None,
    seed: int,
    progress: Progress,
    mapper: Mapper,
) -> Search:
    """With the evidence of the models that `evaluate` fits by default, for a command that shows none."""
    models = compared_models(["share"], False, None, seed)
    try:
        if has_only_labels(capture.dataset):
            evaluation = evaluate_labels(capture, found, models, seed, progress)
            return replace(found, evidence=evaluation.evidence)
        values = chosen_values(capture, found, models, byte, target)
        results = attack_with(capture, found, models, values, ScoreOptions(1, 1, seed), progress, mapper).results
    except UserCodeError:
        raise
    except InputError as refusal:  # `evaluate` would give no verdict
        return found.adding(Evidence(not_tested=(f"a model, since {refusal}",)))
    return found.adding(evidence_of(results))
