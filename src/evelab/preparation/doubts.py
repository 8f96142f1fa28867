"""Reasons why finding no leak would not be a conclusion."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    UNKNOWN_KEY = "unknown-key"
    WRONG_KEY = "wrong-key"
    WRONG_ALGORITHM = "wrong-algorithm"
    ROWS_OUT_OF_STEP = "rows-out-of-step"
    DEAD_SAMPLES = "dead-samples"
    PINNED_SAMPLES = "pinned-samples"
    TOO_FEW_INPUTS = "too-few-inputs"
    DRIFT = "drift"
    UNCONFIRMED = "unconfirmed"
    PUBLIC_OR_KEY = "public-or-key"
    UNEXPLAINED_MASKS = "unexplained-masks"
    WRONG_MODEL = "wrong-model"
    UNTESTABLE_TARGET = "untestable-target"


@dataclass(frozen=True)
class Doubt:
    cause: Cause
    reason: str
    """A clause that names the cause and, where there is one, the cure."""


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def ranges(numbers: Iterable[int], most: int = 4) -> str:
    """Ascending numbers in words, such as 3–7, 12, …"""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    words = [str(first) if first == last else f"{first}–{last}" for first, last in runs[:most]]
    return ", ".join(words + ["…"] * (len(runs) > most)) or "none"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as `byte 2` or `bytes 0–3, 7`."""
    listed = sorted(set(numbers))
    plural = f"{noun}es" if noun.endswith("x") else f"{noun}s"
    return f"{noun if len(listed) == 1 else plural} {ranges(listed, most=8)}"
