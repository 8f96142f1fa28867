"""The sweeps over one capture, each judged against its part of the chance of a false alarm."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from evelab.algorithms.variables import Variable
from evelab.evidence.doubts import Doubt
from evelab.evidence.findings import Finding
from evelab.search.candidates import Candidate
from evelab.search.features import Features, at_all_widths, with_level_apart
from evelab.search.first_order import ClassSummer, sweep
from evelab.search.higher_order import Resolutions, sweep_products
from evelab.search.hypotheses import WEIGHT, ZERO, Hypothesis, hypotheses_of, leakages_of
from evelab.search.judging import Budget, judge
from evelab.search.masks import RecordedShares
from evelab.search.naming import Namer
from evelab.search.odd_shapes import odd_leaks
from evelab.search.pointing import judge_pointers, pointers_of_products, pointers_of_samples
from evelab.search.population import Population, Repeats
from evelab.search.public_leaks import PublicLeak, public_leaks, without_linear_part


@dataclass(frozen=True)
class Levels:
    """Chances of a false alarm."""

    search: float
    command: float

    def part(self, share: float) -> "Levels":
        return replace(self, search=self.search * share)

    def budget(self, share: float, hypotheses: int, features: int) -> Budget:
        return Budget(self.search * share, self.command, hypotheses, features)


@dataclass
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    threshold: float = 0.0
    """The z-score that a single hypothesis had to pass."""


class Sweeps:
    """
    Args:
        samples: a feature for each sample, and a row for each trace of `population`.
    """

    def __init__(self, samples: Features, population: Population, levels: Levels, seed: int) -> None:
        samples, as_read = with_level_apart(samples), samples
        self._unlevelled = None if samples is as_read else as_read
        self.traces, self.repeats = population, Repeats(population)
        self.inputs = self.distinct(population)
        self._levels, self._seed, self._finest = levels, seed, slice(samples.count)
        self.features = at_all_widths(samples)
        self._named: list[Candidate] = []

    def distinct(self, population: Population) -> Population:
        return population.take(self.repeats.firsts) if self.repeats.exist else population

    @property
    def samples(self) -> Features:
        return self.features.take(self._finest)

    @cached_property
    def _summer(self) -> ClassSummer:
        return ClassSummer(self.features.averaged(self.repeats))

    @cached_property
    def _resolutions(self) -> Resolutions:
        return Resolutions(self.samples)

    def complete_width(self, most: int) -> int | None:
        return self._resolutions.complete_width(most)

    def _namer(self, population: Population) -> Namer:
        namer = Namer(self.samples, population, self.repeats, self._unlevelled)
        if population is self.inputs:
            namer.named = self._named
        return namer

    def pointers(self, variables: Sequence[Variable], share: float) -> Outcome:
        """The first-order test of what resembles a text. It must come before the texts' leaks are taken out."""
        if self.inputs.keys_vary:
            return Outcome()
        hypotheses = [hypothesis for hypothesis in hypotheses_of(variables, WEIGHT, ZERO) if hypothesis.resembles_text]
        rows, summer = self.inputs.under_commonest_key, self._summer
        if len(rows) < len(self.inputs):
            summer = ClassSummer(summer.features.of_rows(rows))
        pointers = [
            replace(pointer, candidate=replace(pointer.candidate, features=self._summer.features))
            for pointer in pointers_of_samples(summer, self.inputs, hypotheses)
        ]
        budget = self._levels.budget(share, len(hypotheses), self.features.count)
        return Outcome(*judge_pointers(pointers, budget, self._namer(self.inputs)))

    def odd_leaks(self, variables: Sequence[Variable]) -> dict[Variable, int]:
        """This too must come before the texts' leaks are taken out."""
        return odd_leaks(self._summer.features, self.inputs, variables)

    def remove_public_leaks(self) -> list[PublicLeak]:
        """Returns how each byte of the input, and then of the output, leaked."""
        if len(self.inputs.varying_bytes) <= 1:
            # The output is then a function of that byte, and repeats are the only measure of the noise.
            texts = self.traces.inputs
            leaks = public_leaks(ClassSummer(self.features), texts)
        else:
            texts = np.vstack([self.traces.inputs, self.traces.outputs])
            leaks = public_leaks(self._summer, np.vstack([self.inputs.inputs, self.inputs.outputs]))
        if (cleared := without_linear_part(self.features, texts, leaks, len(self.inputs))) is not self.features:
            self.features = cleared
            vars(self).pop("_summer", None)
        return leaks

    def first_order(self, population: Population, variables: Sequence[Variable], share: float) -> Outcome:
        """
        Args:
            population: one entry for each distinct input.
        """
        variables = [variable for variable in variables if population.keys_vary or not variable.linear]
        count = sum(len(leakages_of(variable, population)) for variable in variables)
        budget = self._levels.budget(share, count, self.features.count)
        candidates, _ = _apart(sweep(self._summer, population, variables, budget.threshold), population)
        namer = self._namer(population)
        return Outcome(judge(candidates, population, budget, namer, self._seed), namer.doubts(), budget.threshold)

    def shares(self, population: Population, rows: slice, share: float) -> RecordedShares:
        """
        Args:
            population: with masks, for the given rows.
        """
        features = self.features.of_rows(rows)
        budget = partial(self._levels.budget, share, features=features.count)
        return RecordedShares(features, features.take(self._finest), population, budget, self._seed)

    def products(
        self,
        population: Population,
        hypotheses: Sequence[Hypothesis],
        order: int,
        most: int,
        share: float,
        *,
        hurry: bool,
        thorough: bool = True,
    ) -> Outcome:
        """
        Args:
            most: features at one resolution.
            hurry: stop at the coarsest resolution that shows a leak.
            thorough: use every resolution, and not only the finest ones.
        """
        resolutions, namer = self._resolutions.products(order, most, every_resolution=thorough), self._namer(population)
        # The text-like hypotheses are judged apart, on the other half.
        budget = self._levels.budget(share / 2, len(hypotheses), sum(products.count for products in resolutions))
        candidates: list[Candidate] = []
        findings: list[Finding] = []
        for products in resolutions:
            candidates += sweep_products(products, population, self.repeats, hypotheses)
            if hurry or products is resolutions[-1]:
                findings = judge(
                    _apart(candidates, population)[0],
                    population,
                    budget,
                    namer,
                    self._seed,
                    pool=products is resolutions[-1],
                )
            if findings:
                break
        pointed, doubts = judge_pointers(
            pointers_of_products(_apart(candidates, population)[1], population, budget), budget, namer
        )
        return Outcome(findings + pointed, doubts + namer.doubts(), budget.threshold)


def _apart(candidates: Sequence[Candidate], population: Population) -> tuple[list[Candidate], list[Candidate]]:
    """Those that decoys can judge, and those that they cannot."""
    if population.keys_vary:
        return list(candidates), []
    return (
        [candidate for candidate in candidates if not candidate.hypothesis.resembles_text],
        [candidate for candidate in candidates if candidate.hypothesis.resembles_text],
    )
