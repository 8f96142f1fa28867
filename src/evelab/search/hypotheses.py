"""What is tested: a variable, and the way in which it may leak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.states import States
from evelab.algorithms.targets import Target
from evelab.algorithms.variables import Variable
from evelab.core.arrays import Array, ByteArray
from evelab.core.bits import BITS, HAMMING_WEIGHT, VALUES
from evelab.search.population import Population

FEWEST_KEYS = 16
"""Under fewer, a leak of the key itself cannot be told from a difference between the captures."""


@dataclass(frozen=True, eq=False)
class Leakage:
    name: str
    table: Array
    """What each value of a byte adds."""


WEIGHT = Leakage("Hamming weight", HAMMING_WEIGHT)
ZERO = Leakage("zero value", (VALUES == 0).astype(np.uint8))
SINGLE_BITS = tuple(Leakage(f"bit {bit}", np.ascontiguousarray(BITS[:, bit])) for bit in range(8))
ANY_FUNCTION = Leakage("value", VALUES)
"""The classes' means differ, in any pattern."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    variable: Variable
    leakage: Leakage = WEIGHT

    def predict(self, states: States) -> ByteArray:
        """(key sets, traces)"""
        value = self.variable.value(states)
        if self.leakage is WEIGHT:
            predicted = (
                np.bitwise_count(value[0]) if len(value) == 1 else np.bitwise_count(value).sum(axis=0, dtype=np.uint8)
            )
        else:
            predicted = self.leakage.table.take(value[0])
        return np.broadcast_to(predicted, (len(predicted), states.inputs.shape[-1]))

    @property
    def resembles_text(self) -> bool:
        """Whether, under one key, a plain leak of the text could match it by chance: one key byte in 256 does."""
        return self.variable.linear or (self.leakage is ZERO and self.variable.public is not None)

    @property
    def family(self) -> tuple[str, int | None, Leakage, int]:
        """Shared by the hypotheses that differ only in their byte, and so are pooled."""
        return self.variable.kind, self.variable.round, self.leakage, len(self.variable.part.split())


@dataclass(frozen=True)
class Question:
    """How far the user has narrowed the search."""

    key_bytes: Sequence[int] | None = None
    target: Target | None = None

    @property
    def is_custom(self) -> bool:
        return self.target is not None and self.target.is_custom

    def variables(self, population: Population) -> list[Variable]:
        variables, many_keys = population.algorithm.variables(population.states), population.key_count >= FEWEST_KEYS
        if self.target is not None:
            round = population.algorithm.round_of(self.target)
            variables = [variable for variable in variables if variable.key_bytes and variable.round == round]
        return [variable for variable in variables if (many_keys or not variable.is_key) and self._includes(variable)]

    def _includes(self, variable: Variable) -> bool:
        if self.key_bytes is None:
            return True
        chosen = [byte in self.key_bytes for byte in variable.key_bytes]
        # A sum leaks if any of its bytes does, and a distance only if both take part.
        return any(chosen) if len(chosen) <= 2 else all(chosen)

    def covers_text(self, field: str) -> bool:
        return self.target is None or self.target.field == field


def leakages_of(variable: Variable, population: Population) -> list[Leakage]:
    """Those worth a test on single samples."""
    if not variable.in_detail:
        return [WEIGHT]
    bits = SINGLE_BITS[: variable.bits]
    # Under one key, any function of an outer round's value is one of the text too, and a narrow one's zero as well.
    if population.keys_vary or not (variable.public or variable.public_bits):
        return [WEIGHT, ZERO, *bits, ANY_FUNCTION]
    return [WEIGHT, ZERO, *bits] if variable.public else [WEIGHT, *bits]


def hypotheses_of(variables: Iterable[Variable], *leakages: Leakage) -> list[Hypothesis]:
    """Each variable under those of the leakages that apply to it."""
    return [
        Hypothesis(variable, leakage)
        for variable in variables
        for leakage in leakages
        if leakage is WEIGHT or (variable.in_detail and _applies(leakage, variable))
    ]


def _applies(leakage: Leakage, variable: Variable) -> bool:
    return variable.public_bits is None if leakage is ZERO else leakage not in SINGLE_BITS[variable.bits :]
