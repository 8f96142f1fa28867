"""Which candidates of one sweep are leaks, alone or pooled over their bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import evenly_spaced
from evelab.core.chances import SMALLEST_P
from evelab.evidence.findings import Finding
from evelab.search.candidates import Candidate, centred, fisher, two_sided_chance, z_at
from evelab.search.decoys import confirm
from evelab.search.hypotheses import WEIGHT, ZERO, Hypothesis
from evelab.search.naming import Namer, unexplained
from evelab.search.population import Population

NAMED_CHANCE = 0.05
"""Of a pooled finding, the bytes that are so significant alone are named."""


@dataclass(frozen=True)
class Budget:
    """One sweep's part of the command's chance of a false alarm: half for single hypotheses, and half for pools."""

    level: float
    command_level: float
    hypotheses: int
    features: int

    @property
    def single_level(self) -> float:
        return self.level / 2 / max(self.hypotheses * self.features, 1)

    @property
    def threshold(self) -> float:
        return z_at(self.single_level)

    def corrected(self, chance: float, level: float) -> float:
        """A p-value that reaches the command's level where `chance` reaches `level`."""
        return max(chance / level * self.command_level, SMALLEST_P)


def best_by_family(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    families: dict[object, dict[Hypothesis, Candidate]] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.z):
        families.setdefault(candidate.hypothesis.family, {})[candidate.hypothesis] = candidate
    return [list(members.values()) for members in families.values()]


def judge(
    candidates: Sequence[Candidate],
    population: Population,
    budget: Budget,
    namer: Namer,
    seed: int,
    *,
    pool: bool = True,
) -> list[Finding]:
    threshold = budget.threshold
    strong = confirm([candidate for candidate in candidates if candidate.z > threshold], population, seed)
    namer.unproven += [entry.candidate for entry in strong if entry.fits and entry.chance > budget.single_level]
    strong = [entry for entry in strong if entry.chance <= budget.single_level]
    named = unexplained(strong, namer.named, population, threshold)
    findings = [namer.finding(entry.candidate, budget.corrected(entry.chance, budget.single_level)) for entry in named]
    if not pool:
        return findings
    settled = {entry.candidate.hypothesis.variable for entry in strong}
    families = best_by_family([candidate for candidate in candidates if candidate.hypothesis.leakage in (WEIGHT, ZERO)])
    level = budget.level / 2 / max(len(families), 1)
    leaking = {entry.candidate.hypothesis.family for entry in named}
    for family in families:
        # Beside a named leak, pooling only adds its fainter bytes.
        if not namer.named or family[0].hypothesis.family in leaking:
            members = [member for member in family if member.hypothesis.variable not in settled]
            findings += _pooled(members, population, budget, level, namer, seed)
    return findings


def _pooled(
    members: Sequence[Candidate], population: Population, budget: Budget, level: float, namer: Namer, seed: int
) -> Iterator[Finding]:
    def anywhere(chance: float) -> float:
        return float(-np.expm1(budget.features * np.log1p(-min(chance, 1 - 1e-9))))

    if len(members) < 2 or fisher([anywhere(two_sided_chance(member.z)) for member in members]) > level:
        return
    confirmed = confirm(_unrelated(members, population), population, seed)
    chances = [anywhere(entry.chance) for entry in confirmed]
    if chances and (chance := fisher(chances)) <= level:
        named = [
            entry.candidate
            for entry, alone in zip(confirmed, chances, strict=True)
            if alone <= max(NAMED_CHANCE, min(chances))
        ]
        yield namer.pooled_finding(named, budget.corrected(chance, level), "pooled over bytes")


def _narrow_subkey(member: Candidate, population: Population) -> int | None:
    variable = member.hypothesis.variable
    if variable.public_bits is None:
        return None
    key = population.key_numbers[population.under_commonest_key[0]]
    return int(population.round_keys[(variable.round or 1) - 1, variable.key_bytes[0], key])


def _unrelated(members: Sequence[Candidate], population: Population) -> list[Candidate]:
    """Bytes with equal inputs and keys would repeat the same luck."""
    rows = evenly_spaced(len(population), 4096)
    predicted = centred(np.array([member.hypothesis.predict(population.states)[0, rows] for member in members]))
    predicted /= np.maximum(np.linalg.norm(predicted, axis=1, keepdims=True), 1e-9)
    related = np.triu(np.abs(predicted @ predicted.T) > 0.2 + 4 / len(rows) ** 0.5, 1).any(axis=0)
    if not population.keys_vary:  # and so would narrow parts with equal subkeys, under a leak that is alike in all
        subkeys = [_narrow_subkey(member, population) for member in members]
        related |= [subkey is not None and subkey in subkeys[:index] for index, subkey in enumerate(subkeys)]
    return [member for member, repeated in zip(members, related, strict=True) if not repeated]
