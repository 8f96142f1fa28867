"""Reasons why finding no leak would not be a conclusion."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    """One that can bring about another stands before it."""

    UNKNOWN_KEY = "unknown-key"
    WRONG_KEY = "wrong-key"
    WRONG_ALGORITHM = "wrong-algorithm"
    ROWS_OUT_OF_STEP = "rows-out-of-step"
    DEAD_SAMPLES = "dead-samples"
    PINNED_SAMPLES = "pinned-samples"
    MISALIGNED = "misaligned"
    TOO_FEW_INPUTS = "too-few-inputs"
    DRIFT = "drift"
    UNCONFIRMED = "unconfirmed"
    PUBLIC_OR_KEY = "public-or-key"
    UNEXPLAINED_MASKS = "unexplained-masks"
    WRONG_MODEL = "wrong-model"
    UNTESTABLE_TARGET = "untestable-target"
    NO_CONTROL = "no-control"
    UNCONFIRMED_KEY = "unconfirmed-key"


@dataclass(frozen=True)
class Doubt:
    cause: Cause
    reason: str
    """A clause that names the cause and, where there is one, the cure."""
    refuted_rounds: frozenset[int | None] = frozenset()
    """Those whose stated key an attack has shown not to be the device's."""
    of_values: bool = False
    """Whether it says only that the values which were computed may not be the device's."""
