"""What is tested: a candidate, and the way in which it may leak."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.values import Values
from evelab.core.arrays import Array, ByteArray
from evelab.core.bits import BITS, HAMMING_WEIGHT, VALUES
from evelab.preparation.executions import Executions


@dataclass(frozen=True, eq=False)
class LeakageModel:
    name: str
    table: Array
    """What each value of a byte adds."""

    @property
    def is_fitted(self) -> bool:
        """Whether the table only names the value, and what that adds is learned from the feature."""
        return self.table is VALUES


WEIGHT = LeakageModel("Hamming weight", HAMMING_WEIGHT)
ZERO = LeakageModel("zero value", (VALUES == 0).astype(np.uint8))
SINGLE_BITS = tuple(LeakageModel(f"bit {bit}", np.ascontiguousarray(BITS[:, bit])) for bit in range(8))
ANY_WEIGHTS = LeakageModel("bits of any weight", VALUES)
"""Of either sign too, as under a constant mask."""
ANY_FUNCTION = LeakageModel("value", VALUES)
"""The classes' means differ, in any pattern."""
EVERY_MODEL = (WEIGHT, ZERO, *SINGLE_BITS, ANY_WEIGHTS, ANY_FUNCTION)


@dataclass(frozen=True)
class Hypothesis:
    candidate: Candidate
    leakage: LeakageModel = WEIGHT

    def predict(self, values: Values) -> ByteArray:
        """(traces,), or under decoys (decoys, traces)."""
        if self.leakage is WEIGHT:
            return values.weight(self.candidate.variable)
        value = values[self.candidate.variable]
        return value if self.leakage.is_fitted else self.leakage.table.take(value)

    @property
    def has_product_scan(self) -> bool:
        """If not, it is tried only on the products that other hypotheses found promising."""
        return self.leakage is not ANY_WEIGHTS

    @property
    def resembles_text(self) -> bool:
        """Whether, under one key, a plain leak of the text could match it by chance: one key byte in 256 does."""
        return self.candidate.variable.is_linear or (self.leakage is ZERO and self.candidate.text is not None)

    @property
    def needs_rare_keys(self) -> bool:
        """Whether the traces of a common key show nothing of it: there it is a text, or a constant."""
        return self.resembles_text or self.candidate.variable.is_key

    def has_decoys(self, executions: Executions) -> bool:
        return not self.resembles_text or executions.key_varies(self.candidate.variable)

    @property
    def family(self) -> tuple[object, LeakageModel]:
        """Shared by the hypotheses that differ only in their place, and so are pooled."""
        return self.candidate.family, self.leakage


def leakages_of(candidate: Candidate, executions: Executions) -> list[LeakageModel]:
    """Those that can be told from a leak of the text."""
    if not candidate.in_detail:
        return [WEIGHT]
    variable = candidate.variable
    bits = list(SINGLE_BITS[: variable.domain.bits])
    # Without an S-box, the bits under a decoy are the true ones with other signs.
    if not (candidate.has_few_guesses or variable.is_linear or variable.is_key):
        bits.append(ANY_WEIGHTS)
    # Under one key, any function of an outer round's value is one of the text too, and a narrow one's zero as well.
    if executions.key_varies(variable) or not (candidate.text or candidate.has_few_guesses):
        return [WEIGHT, ZERO, *bits, ANY_FUNCTION]
    return [WEIGHT, *bits] if candidate.has_few_guesses else [WEIGHT, ZERO, *bits]


def hypotheses_of(candidates: Iterable[Candidate], executions: Executions, *wanted: LeakageModel) -> list[Hypothesis]:
    return [
        Hypothesis(candidate, leakage)
        for candidate in candidates
        for leakage in leakages_of(candidate, executions)
        if leakage in wanted
    ]
