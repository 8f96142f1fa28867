"""The main job: find what leaks, fit models of it, attack the key, and give a verdict."""

from collections.abc import Mapping, Sequence

import numpy as np

from evelab.algorithms.targets import TargetLike
from evelab.attacks.cpa.stated_key import with_cpa
from evelab.attacks.on_feature import with_counts
from evelab.attacks.profiled.compared_models import (
    ComparedModel,
    ModelLike,
    compared_models,
    input_framing,
    require_unseen_traces,
)
from evelab.attacks.profiled.comparing import attack_with
from evelab.attacks.profiled.labelled import evaluate_labels, has_only_labels
from evelab.attacks.profiled.results import Evaluation
from evelab.attacks.profiled.seeds import check_seeds
from evelab.attacks.profiled.values import chosen_values
from evelab.attacks.scoring.score import ScoreOptions
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.jobs.cluster import workers
from evelab.jobs.control import require_same_bench, with_control
from evelab.models.networks.schedule import Training
from evelab.preparation.capture import Capture, prepare
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.search.question import Bytes, check_question, default_target, question_of
from evelab.search.repeats import has_repeats
from evelab.search.result import Search
from evelab.search.search import search
from evelab.traces.dataset import Dataset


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
    control: Dataset | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    join: bool = True,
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
        control: a capture from the same bench with the protection off. A pass needs one where no text leaks, or
            where no pair of texts confirms the key.
        scheduler: the address of a Dask cluster, whose workers then search, fit and attack.
        seeds: fit and attack with so many seeds, from `seed` on, and report the spread.
        join: where all bytes of a round key have a model, attack them together too, and search for an unknown key.

    Returns:
        An `EvaluationResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=1000, attack=300, samples=40, shares=1, noise=0.3))
    >>> result = evelab.evaluate(data, byte=2, runs=10)
    >>> result.verdict, result.results[0].recovered
    ('leaks', True)
    """
    data = within(window, data)
    options = ScoreOptions(runs, traces, seed)
    compared = compared_models(models, ignore_masks, training, seed)
    check_seeds(seeds)
    require_unseen_traces(compared, data)
    _refuse_early(data, compared, window)
    require_same_bench(data, control)
    check_question(data, byte, algorithm, target)
    progress("Checking the traces", 0)
    with workers(scheduler) as (_, mapper):
        capture = prepare(data, algorithm, window, align, mapper, progress)
        question = question_of(byte, target, capture.algorithm)
        _require_own_targets(compared, capture, target)
        found = search(capture, question, seed, progress, mapper, masks_last=ignore_masks)
        found = with_cpa(with_counts(found, seed), capture, question, progress)
        found = with_control(found, capture, control, algorithm, question, progress)
        if has_only_labels(data):
            return evaluate_labels(capture, found, compared, seed, progress)
        if data.profiling.key is None and not any(one.trained for one in compared):
            return _without_models(capture, found, window, seed)
        values = chosen_values(capture, found, compared, byte, target)
        attacked = attack_with(capture, found, compared, values, options, progress, mapper, seeds, join=join)
    settings = {
        "algorithm": found.algorithm.name,
        **attacked.counts,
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
    notes = [*capture.notes, *attacked.notes]
    return Evaluation(data.name, attacked.results, found, notes, settings, capture.framings[0], attacked.rounds)


def _refuse_early(data: Dataset, models: Sequence[ComparedModel], window: Window | None) -> None:
    """What would fail after minutes of reading or searching fails now."""
    framing = Framing.of(data, window)
    for compared in models:
        if compared.trained:
            blank = np.zeros((1, data.profiling.samples), data.profiling.traces.dtype)
            compared.model.log_proba(input_framing(compared.model, framing).apply(blank))
        elif data.profiling.key is None and not has_only_labels(data) and not has_repeats(data.profiling):
            require_key(data)


def _require_own_targets(models: Sequence[ComparedModel], capture: Capture, target: TargetLike | None) -> None:
    if has_only_labels(capture.dataset):  # those are scored, whatever they stand for
        return
    data = capture.sets[0].data
    chosen = default_target(target, data, capture.algorithm)
    for compared in (compared for compared in models if compared.trained):
        compared.model.origin.require_target(f"the model {compared.name}", capture.algorithm, chosen, data)


def _without_models(capture: Capture, found: Search, window: Window | None, seed: int) -> Evaluation:
    """Repeated inputs need no key."""
    data = capture.dataset
    settings = {"profiling_traces": 0, "attack_traces": 0, "samples": data.profiling.samples, "window": window}
    return Evaluation(data.name, [], found, capture.notes, settings | {"seed": seed}, capture.framings[0])


def require_key(data: Dataset) -> None:
    if data.profiling.key is None:
        raise InputError("profiling needs the key of the profiling traces; give it with --key, or try evelab cpa")
