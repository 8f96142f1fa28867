"""Shares under recorded masks: a value leaks if a mask does, and the value XOR that mask does too."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.states import States
from evelab.algorithms.variables import Variable
from evelab.core.arrays import ByteArray, evenly_spaced
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.search.candidates import Candidate, chi_square_as_z
from evelab.search.decoys import class_energy, normal_scores
from evelab.search.features import Features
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
        return variable.value(states) ^ states.masks[[column]] & np.uint8((1 << variable.bits) - 1)

    return replace(variable, part=f"{variable.part} ^ mask {column}", value=value, public=None, public_bits=None)


def _is_clear(candidate: Candidate, population: Population, threshold: float) -> bool:
    """A mask needs no decoys, but a test of its classes needs a normal feature."""
    if candidate.z <= threshold or candidate.hypothesis.leakage is ZERO:
        return False
    if candidate.hypothesis.leakage is not ANY_FUNCTION:
        return True
    labels = candidate.hypothesis.predict(population.states)[0]
    energy = np.array(class_energy(labels, normal_scores(candidate.observed())))
    return bool(chi_square_as_z(energy, int(np.count_nonzero(np.bincount(labels))) - 1) > threshold)


class RecordedShares:
    """
    Args:
        features, samples: at all widths and at the finest, of each trace of the population.
        budget: gives a sweep's budget from its number of hypotheses.
    """

    def __init__(
        self, features: Features, samples: Features, population: Population, budget: Callable[[int], Budget], seed: int
    ) -> None:
        self._summer, self._namer = ClassSummer(features), Namer(samples, population, None)
        self._population, self._budget, self._seed = population, budget, seed
        examples = population.masks[:, evenly_spaced(len(population), 256)]
        distinct = np.sort(np.unique(examples, axis=0, return_index=True)[1]).tolist()
        variables = [_mask_variable(column) for column in distinct if np.ptp(population.masks[column])]
        threshold = budget(LEAKAGES_A_BYTE * len(variables)).threshold
        self._leaking: dict[int, Candidate] = {}
        for candidate in sorted(sweep(self._summer, population, variables, np.inf), key=lambda candidate: -candidate.z):
            column = int(candidate.hypothesis.variable.part)
            if column not in self._leaking and _is_clear(candidate, population, threshold):
                self._leaking[column] = candidate

    def findings(self, variables: Sequence[Variable], *, in_detail: bool) -> list[Finding]:
        """
        Args:
            in_detail: test the masked values' bits and classes too, which on long traces costs several times as much.
        """
        # Under one key, the masked input of the first S-box is the masked text.
        secrets = [
            variable
            for variable in variables
            if variable.in_detail and variable.key_bytes and (self._population.keys_vary or not variable.linear)
        ]
        masked = {
            replace(_masked(secret, column), in_detail=in_detail): (secret, column)
            for column in list(self._leaking)[:MOST_MASKS]
            for secret in secrets
        }
        budget = self._budget((LEAKAGES_A_BYTE if in_detail else 1) * len(masked))
        candidates = sweep(self._summer, self._population, list(masked), budget.threshold)
        shares = {(variable.round, variable.name): pair for variable, pair in masked.items()}
        found = judge(candidates, self._population, budget, self._namer, self._seed, pool=False)
        return [self._with_mask(finding, *shares[finding.round, finding.variable]) for finding in found]

    def _with_mask(self, masked: Finding, secret: Variable, column: int) -> Finding:
        mask = self._namer.finding(self._leaking[column], 1)
        first, second = sorted((mask, masked), key=lambda share: share.samples)
        return replace(
            masked,
            variable=secret.name,
            order=2,
            samples=first.samples + second.samples,
            sample_ranges=first.sample_ranges + second.sample_ranges,
            method=f"both shares under recorded {mask.variable}",
            rare=False,
            used_masks=True,
        )

    def doubts(self) -> list[Doubt]:
        """For when there is no finding."""
        reason = (
            f"the recorded {numbered('mask', self._leaking)} leak{'s' * (len(self._leaking) == 1)}, but no masked "
            "value is explained; the device may shuffle, or use more shares or another masking"
        )
        return [Doubt(Cause.UNEXPLAINED_MASKS, reason)] if self._leaking else []
