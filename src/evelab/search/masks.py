"""Shares under recorded masks: a value leaks if a mask does, and the value XOR that mask does too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.rounds import States
from evelab.algorithms.variables import Variable
from evelab.core.arrays import ByteArray, evenly_spaced
from evelab.preparation.doubts import Cause, Doubt, numbered
from evelab.search.candidates import Candidate, chi_square_as_z
from evelab.search.decoys import normal_scores
from evelab.search.features import Features
from evelab.search.findings import Finding
from evelab.search.first_order import ClassSummer, sweep
from evelab.search.hypotheses import ANY_FUNCTION, ZERO
from evelab.search.judging import Budget, judge
from evelab.search.naming import Namer
from evelab.search.population import Population

MOST_MASKS = 64
LEAKAGES_A_BYTE = 11


def _mask_variable(column: int) -> Variable:
    return Variable("mask", str(column), None, lambda states: states.masks[[column]], in_detail=True)


def _masked(variable: Variable, column: int) -> Variable:
    def value(states: States) -> ByteArray:
        return variable.value(states) ^ states.masks[[column]]

    return replace(variable, part=f"{variable.part} ^ mask {column}", value=value, public=None)


def _is_clear(candidate: Candidate, population: Population, threshold: float) -> bool:
    """A mask needs no decoys, but a test of its classes needs a normal feature."""
    if candidate.z <= threshold or candidate.hypothesis.leakage is ZERO:
        return False
    if candidate.hypothesis.leakage is not ANY_FUNCTION:
        return True
    labels = candidate.hypothesis.predict(population.states)[0]
    counts = np.bincount(labels)
    energy = np.square(np.bincount(labels, normal_scores(candidate.observed()))) / np.maximum(counts, 1)
    return bool(chi_square_as_z(energy.sum(), int(np.count_nonzero(counts)) - 1) > threshold)


def search_shares(
    features: Features,
    samples: Features,
    population: Population,
    variables: Sequence[Variable],
    level: float,
    command_level: float,
    seed: int,
) -> tuple[list[Finding], list[Doubt]]:
    """
    Args:
        features, samples: at all widths and at the finest, of each trace of the population.
    """
    examples = population.masks[:, evenly_spaced(len(population), 256)]
    columns = sorted(
        column
        for column in np.unique(examples, axis=0, return_index=True)[1].tolist()
        if np.ptp(population.masks[column])
    )
    summer, namer = ClassSummer(features), Namer(samples, population, None)
    threshold = Budget(level, command_level, LEAKAGES_A_BYTE * len(columns), features.count).threshold
    leaking: dict[int, Candidate] = {}
    for candidate in sorted(
        sweep(summer, population, list(map(_mask_variable, columns)), np.inf), key=lambda candidate: -candidate.z
    ):
        column = int(candidate.hypothesis.variable.part)
        if column not in leaking and _is_clear(candidate, population, threshold):
            leaking[column] = candidate
    if not leaking:
        return [], []
    # Under one key, the masked input of the first S-box is the masked text.
    secrets = [
        variable
        for variable in variables
        if variable.in_detail and variable.key_bytes and (population.keys_vary or not variable.linear)
    ]
    masked = {_masked(secret, column): column for column in list(leaking)[:MOST_MASKS] for secret in secrets}
    budget = Budget(level, command_level, LEAKAGES_A_BYTE * len(masked), features.count)
    candidates = sweep(summer, population, list(masked), budget.threshold)
    mask_of = {variable.name: column for variable, column in masked.items()}
    findings = []
    for finding in judge(
        [candidate for candidate in candidates if candidate.z > budget.threshold],
        population,
        budget,
        namer,
        seed,
        pool=False,
    ):
        mask = namer.finding(leaking[mask_of[finding.variable]], 1)
        samples_of_both, ranges = zip(
            *sorted(zip(mask.samples + finding.samples, mask.sample_ranges + finding.sample_ranges, strict=True)),
            strict=True,
        )
        secret = finding.variable.partition(" ^ ")[0]
        method = f"both shares under recorded {mask.variable}"
        findings.append(
            replace(
                finding,
                variable=secret,
                order=2,
                samples=samples_of_both,
                sample_ranges=ranges,
                method=method,
                rare=False,
                used_masks=True,
            )
        )
    reason = (
        f"the recorded {numbered('mask', leaking)} leak{'s' * (len(leaking) == 1)}, but no masked value is explained; "
        "the device may shuffle, or use more shares or another masking"
    )
    return findings, [] if findings else [Doubt(Cause.UNEXPLAINED_MASKS, reason)]
