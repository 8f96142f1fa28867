"""Which hits of one stage are leaks, alone or pooled over their bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import centred, evenly_spaced
from evelab.core.chances import SMALLEST_P
from evelab.evidence.decoys import unit_rows
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.tails import fisher, normal_scores, two_sided_chance, z_at
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.executions import Executions
from evelab.search.confirming import Tested, against_decoys
from evelab.search.explain import Explanation
from evelab.search.hits import FEWEST_ROWS, Hit, z_scores
from evelab.search.hypotheses import WEIGHT, ZERO, Hypothesis

NAMED_CHANCE = 0.05
"""Of a pooled finding, the bytes that are so significant alone are named."""
DOUBT_LEVEL = 0.01
"""Few decoys may prove nothing. But of a stage's clear hits, one that fits the key's shape so well is a doubt."""
RELATED = 0.3
"""Predictions that correlate so strongly would repeat the same luck."""


@dataclass(frozen=True)
class Budget:
    """A chance of a false alarm: half for single hypotheses, and half for their pools."""

    level: float
    hypotheses: int
    features: int

    @property
    def single_level(self) -> float:
        return self.level / 2 / max(self.hypotheses * self.features, 1)

    @property
    def threshold(self) -> float:
        return z_at(self.single_level)

    def pool_level(self, pools: int) -> float:
        return self.level / 2 / max(pools, 1)

    def anywhere(self, chance: float) -> float:
        """Of one hypothesis reaching such a chance on some feature."""
        return float(-np.expm1(self.features * np.log1p(-min(chance, 1 - 1e-9))))


def corrected(chance: float, level: float) -> float:
    """A p-value that reaches the command's level where `chance` reaches `level`."""
    return float(np.clip(chance / level * LEVEL, SMALLEST_P, 1))


def best_by_family(hits: Sequence[Hit]) -> list[list[Hit]]:
    families: dict[object, dict[Hypothesis, Hit]] = {}
    for hit in sorted(hits, key=lambda hit: hit.z):
        families.setdefault(hit.hypothesis.family, {})[hit.hypothesis] = hit
    return [list(members.values()) for members in families.values()]


@dataclass(frozen=True)
class Judge:
    executions: Executions
    """One for each distinct input."""
    explanation: Explanation
    seed: int

    def __call__(self, hits: Sequence[Hit], budget: Budget, *, pool: bool = True) -> Evidence:
        threshold = budget.threshold
        tested = against_decoys([hit for hit in hits if hit.z > threshold], self.executions, self.seed)
        chances = {one.hit: one.chance for one in tested if one.chance <= budget.single_level}
        named = self.explanation.unexplained(list(chances), threshold)
        findings = [self.explanation.finding(hit, corrected(chances[hit], budget.single_level)) for hit in named]
        if pool:
            settled = {hit.candidate for hit in chances}
            findings += self._pooled([hit for hit in hits if hit.candidate not in settled], named, budget)
        return Evidence(tuple(findings), _unproven(tested, budget))

    def _pooled(self, hits: Sequence[Hit], named: Sequence[Hit], budget: Budget) -> Iterator[Finding]:
        families = best_by_family([hit for hit in hits if hit.hypothesis.leakage in (WEIGHT, ZERO)])
        level = budget.pool_level(len(families))
        leaking = {hit.hypothesis.family for hit in named}
        for family in families:
            # Beside a named leak, pooling only adds its fainter bytes.
            if len(family) < 2 or (self.explanation.named and family[0].hypothesis.family not in leaking):
                continue
            if fisher([budget.anywhere(two_sided_chance(hit.z)) for hit in family]) > level:
                continue
            if (
                family[0].hypothesis.leakage is ZERO
                and fisher([budget.anywhere(self._if_normal(hit)) for hit in family]) > level
            ):
                continue
            tested = against_decoys(self._unrelated(family), self.executions, self.seed)
            chances = {one.hit: budget.anywhere(one.chance) for one in tested}
            if (chance := fisher(list(chances.values()))) <= level:
                yield self.explanation.pooled_finding(clearest(chances), corrected(chance, level), "pooled over bytes")

    def _if_normal(self, hit: Hit) -> float:
        """The chance of a rare event's hit on the feature's normal scores. Long tails mostly explain such a hit."""
        predicted = centred(hit.hypothesis.predict(self.executions.values))
        return two_sided_chance(float(z_scores(predicted, normal_scores(hit.observed()))))

    def _unrelated(self, hits: Sequence[Hit]) -> list[Hit]:
        """Parts with equal inputs and keys would repeat the same luck.

        So would narrow parts with equal subkeys, under a public leak that is alike in all.
        """
        some = self.executions.take(evenly_spaced(len(self.executions), FEWEST_ROWS))
        predicted = unit_rows(centred(np.array([hit.hypothesis.predict(some.values) for hit in hits])))
        is_related = np.triu(np.abs(predicted @ predicted.T) > RELATED, 1).any(axis=0)
        by_subkeys: dict[object, Hit] = {}
        for hit in (hit for hit, related in zip(hits, is_related, strict=True) if not related):
            variable = hit.candidate.variable
            if hit.candidate.has_few_guesses and not some.key_varies(variable):
                (subkey,) = variable.subkeys.values()
                values = np.broadcast_to(some.values[subkey], len(some))
                by_subkeys.setdefault(int(values[some.design.under_one_key[0]]), hit)
            else:
                by_subkeys[hit] = hit
        return list(by_subkeys.values())


def _unproven(tested: Sequence[Tested], budget: Budget) -> tuple[Doubt, ...]:
    unproven = [one for one in tested if one.chance > budget.single_level and one.among_few]
    # Where each key was captured at another level, every value of the keys is a hit, and only the best were tested.
    tried = {False: len(unproven), True: budget.hypotheses * budget.features}
    fitting = [one.hit for one in unproven if one.chance <= DOUBT_LEVEL / tried[one.hit.candidate.variable.is_key]]
    return (too_few_guesses(max(fitting, key=lambda hit: hit.z)),) if fitting else ()


def clearest(chances: dict[Hit, float]) -> list[Hit]:
    """The members of a pool that are named."""
    return [hit for hit, chance in chances.items() if chance <= max(NAMED_CHANCE, min(chances.values()))]


def too_few_guesses(hit: Hit) -> Doubt:
    reason = (
        f"a leak near sample {hit.ranges[0][0]} fits {hit.candidate.full_name}, but under so few keys a leak of "
        "the text could fit it by chance; capture more traces, or with varying keys"
    )
    return Doubt(Cause.PUBLIC_OR_KEY, reason)
