"""The main job: find what leaks, fit models of it, attack the key, and give a verdict."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from evelab.algorithms.targets import TARGETS, TargetLike
from evelab.attacks.profiled.attacks import Attacks
from evelab.attacks.profiled.compared_models import (
    ComparedModel,
    ModelLike,
    compared_models,
    input_framing,
    require_unseen_traces,
)
from evelab.attacks.profiled.labelled import evaluate_labels, has_only_labels
from evelab.attacks.profiled.results import Evaluation, ModelResult
from evelab.attacks.profiled.seeds import check_seeds, repeated
from evelab.attacks.profiled.values import Value, value_of, values_to_model
from evelab.attacks.scoring.score import ScoreOptions
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, one_blas_thread, thread_map
from evelab.core.progress import Progress, silent
from evelab.evidence.findings import Search
from evelab.evidence.verdict import MODELS_SHARE
from evelab.jobs.cluster import workers
from evelab.jobs.evidence import searched, with_cpa
from evelab.models.networks.schedule import Training
from evelab.preparation.capture import Capture, prepare
from evelab.preparation.framing import Framing, Window
from evelab.preparation.sets import seen_before
from evelab.preparation.splitting import split, without_glitches
from evelab.search.question import Bytes, check_question, chosen_bytes, default_target, question_of
from evelab.traces.dataset import Dataset

THREADED_SAMPLES = 150
"""On shorter traces, the share model's matrices are too small for several threads."""


def evaluate(
    data: Dataset,
    byte: Bytes = None,
    models: Sequence[ModelLike] | Mapping[str, ModelLike] = ("share",),
    *,
    algorithm: str | None = None,
    ignore_masks: bool = False,
    target: TargetLike | None = None,
    runs: int = 1000,
    traces: int | None = None,
    window: Window | None = None,
    align: bool | None = None,
    training: Training | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    progress: Progress = silent,
) -> Evaluation:
    """Find out whether the traces give the key away, and how many an attacker needs.

    Args:
        byte: one key byte or several, to which the whole evaluation is narrowed, or "all". By default everything
            is searched, and models are fitted to what was found and to the byte that the labels match, else to all.
        models: names, files, scikit-learn classifiers, or objects with `fit` and `log_proba`; a mapping labels them.
        algorithm: `aes`, `des`, either with `-decrypt`, or `MODULE:NAME`; by default told from the key and the texts.
        ignore_masks: learn the shares without the recorded masks.
        target: a name, a `Target`, or a function of the plaintext byte and the key guess, which is called on uint8
            arrays. It narrows the search too.
        runs: how many random orders of the attack traces the mean rank is taken over.
        traces: the length of the rank curves. The verdict does not depend on it.
        window: (start, stop) of the samples to use.
        align: True aligns and False does not; by default, misaligned traces are tried both ways.
        training: options for the networks.
        scheduler: the address of a Dask cluster, whose workers then make the passes of the checks and the models.
        seeds: fit and attack with so many seeds, from `seed` on, and report the spread.

    Returns:
        An `EvaluationResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=1000, attack=300, samples=40, shares=1, noise=0.3))
    >>> result = evelab.evaluate(data, byte=2, runs=10)
    >>> result.verdict, result.results[0].recovered
    ('leaks', True)
    """
    options = ScoreOptions(runs, traces, seed)
    compared = compared_models(models, ignore_masks, training, seed)
    check_seeds(seeds)
    require_unseen_traces(compared, data)
    _refuse_early(data, compared, window)
    check_question(data, byte, algorithm, target)
    progress("Checking the traces", 0)
    with workers(scheduler) as (_, mapper):
        capture = prepare(data, algorithm, window, align, mapper)
        question = question_of(byte, target, capture.algorithm)
        found = searched(capture, question, seed, progress, masks_last=ignore_masks)
        found = with_cpa(found, capture, question, progress)
        if has_only_labels(data):
            return evaluate_labels(capture, found, compared, seed, progress)
        values = _values(capture, found, compared, byte, target)
        results, notes, counts = attack_with(capture, found, compared, values, options, progress, mapper, seeds)
    settings = {
        "algorithm": found.algorithm.name,
        **counts,
        "samples": data.profiling.samples,
        "window": window,
        "bytes": sorted({value.byte for value in values}),
        "target": values[0].targets[0].name,
        "masks_offered": data.profiling.masks is not None and not ignore_masks,
        "runs": runs,
        "traces": traces,
        "seed": seed,
        "seeds": seeds,
    }
    return Evaluation(data.name, results, found, [*capture.notes, *notes], settings, capture.framings[0])


def attack_with(
    capture: Capture,
    found: Search,
    models: Sequence[ComparedModel],
    values: Sequence[Value],
    options: ScoreOptions,
    progress: Progress,
    mapper: Mapper = thread_map,
    seeds: int = 1,
) -> tuple[list[ModelResult], list[str], dict[str, int]]:
    """The results, notes on the split, and the sizes of its parts."""
    fits = not all(compared.trained for compared in models)
    seen = any(seen_before(capture.sets[0], compared.model.fingerprints).any() for compared in models)
    parts = split(capture.sets, len(capture.dataset.profiling), hold_out=fits or seen)
    if not any(finding.rare for finding in found.findings):
        parts = without_glitches(parts, capture.framings[0].window)
    options = replace(options, tests=options.tests * len(models) * len(values) * seeds / MODELS_SHARE)
    attacks = Attacks(capture, parts, found, values, options, mapper, attack_traces=len(parts.attack.data))
    small = capture.framed_sets(capture.framings[0])[0].samples < THREADED_SAMPLES
    by_model = []
    for compared in models:
        with one_blas_thread() if small and compared.model.picks_samples else nullcontext():
            by_model.append(repeated(attacks, compared, seeds, progress))
    notes = [*parts.notes, *dict.fromkeys(attacks.notes)]
    if 0 < attacks.profiling_traces < len(parts.profiling.data) or attacks.attack_traces < len(parts.attack.data):
        notes.append("The models used evenly spaced traces, as many as they hold in memory.")
    counts = {"profiling_traces": attacks.profiling_traces, "attack_traces": attacks.attack_traces}
    return [results[value] for value in values for results in by_model], notes, counts


def _values(
    capture: Capture, found: Search, models: Sequence[ComparedModel], byte: Bytes, target: TargetLike | None
) -> list[Value]:
    sets, origins = (
        [part.data for part in capture.sets],
        [compared.model.origin for compared in models if compared.trained],
    )
    named: TargetLike | None = target or next((TARGETS.get(origin.target or "") for origin in origins), None)
    chosen = default_target(named, sets[0], found.algorithm)
    available = min(part.byte_count(chosen) for part in sets)
    fitted_on = sorted({place for compared in models for place in compared.model.by_byte()})
    labelled = sets[0].labelled_byte(chosen) if byte is None and not fitted_on else None
    key_bytes = chosen_bytes(fitted_on if byte is None and fitted_on else byte, available, labelled)
    if origins:  # a fitted model knows one value only
        return [value_of(place, chosen, found.algorithm, found.findings, exactly=True) for place in key_bytes]
    fields = [name for name in sets[0].fields if all(name in part.fields for part in sets)]
    values = values_to_model(found, chosen, key_bytes, fields, labelled=labelled is not None, asked=target is not None)
    asked = None if byte is None else set(key_bytes)
    return [value for value in values if asked is None or value.byte in asked]


def _refuse_early(data: Dataset, models: Sequence[ComparedModel], window: Window | None) -> None:
    """What would fail after minutes of reading or searching fails now."""
    framing = Framing.of(data, window)
    for compared in models:
        if compared.trained:
            blank = np.zeros((1, data.profiling.samples), data.profiling.traces.dtype)
            compared.model.log_proba(input_framing(compared.model, framing).apply(blank))
        elif not has_only_labels(data):
            require_key(data)


def require_key(data: Dataset) -> None:
    if data.profiling.key is None:
        raise InputError("profiling needs the key of the profiling traces; give it with --key, or try evelab cpa")
