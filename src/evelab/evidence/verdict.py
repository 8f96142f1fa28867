"""The verdict of a command, and how its one chance in a thousand of a false alarm is shared out."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from evelab.evidence.doubts import Doubt

Verdict: TypeAlias = Literal["leaks", "no-leak-found", "inconclusive"]

LEVEL = 0.001
"""The chance of a false `leaks` that a whole command may take."""
SEARCH_SHARE = 0.5
"""The other half goes to the t-tests in `leakage`, and to these two in `evaluate` and `score`:"""
MODELS_SHARE = 0.3
CPA_SHARE = 0.2


class Test(Protocol):
    @property
    def leaks(self) -> bool: ...


def decide(tests: Sequence[Test], doubts: Sequence[Doubt]) -> Verdict:
    if any(test.leaks for test in tests):
        return "leaks"
    return "inconclusive" if doubts else "no-leak-found"
