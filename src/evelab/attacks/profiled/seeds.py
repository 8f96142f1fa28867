"""A comparison of models, repeated over several seeds."""

from dataclasses import replace

from evelab.attacks.profiled.attacks import Attacks
from evelab.attacks.profiled.compared_models import ComparedModel
from evelab.attacks.profiled.results import ModelResult
from evelab.attacks.profiled.values import ModelledPart
from evelab.core.errors import InputError
from evelab.core.progress import Progress

MOST_SEEDS = 100


def check_seeds(seeds: int) -> None:
    if not 1 <= seeds <= MOST_SEEDS:
        raise InputError(f"seeds must be from 1 to {MOST_SEEDS}, not {seeds}")


def repeated(
    attacks: Attacks, compared: ComparedModel, seeds: int, progress: Progress
) -> dict[ModelledPart, ModelResult]:
    """The results of the first seed, with those of the next as their `repeats`.

    A seed draws a model's start, its validation traces and the orders of the attack. The traces stay the same.
    """
    first = attacks.run(compared, _numbered(progress, 0, seeds) if seeds > 1 else progress)
    further = []
    for step in range(1, seeds):
        model = compared.model
        if not compared.trained:
            model = model.fresh()
            model.seed += step
        reseeded = replace(attacks, options=replace(attacks.options, seed=attacks.options.seed + step))
        further.append(reseeded.run(replace(compared, model=model), _numbered(progress, step, seeds)))
    return {value: replace(result, repeats=[run[value] for run in further]) for value, result in first.items()}


def _numbered(progress: Progress, step: int, seeds: int) -> Progress:
    return lambda task, fraction: progress(f"Seed {step + 1} of {seeds}: {task}", fraction)
