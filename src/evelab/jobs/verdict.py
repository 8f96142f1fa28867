"""The verdict of a command, and how its one chance in a thousand of a false alarm is shared out."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["leaks", "no-leak-found", "inconclusive"]

MODELS_SHARE = 0.5
"""Of the level, for `evaluate`'s models. Up to four CPAs take a tenth each, and the last tenth is below."""
KNOWN_KEY_LEVEL = 0.0001 / 6
"""For each of the screen's tests with the known key: one after each CPA, and two of the S-box input."""


def decide(leaks: bool, obstacles: Sequence[str]) -> Verdict:
    return "leaks" if leaks else "inconclusive" if obstacles else "no-leak-found"
