"""Which bytes and which target the user asks about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.catalogue import BUILT_IN, named_algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.core.errors import InputError
from evelab.traces.dataset import Dataset, TraceSet

Bytes: TypeAlias = int | Sequence[int] | str | None
"""One key byte, several, "all", or None to let the data decide."""


@dataclass(frozen=True)
class Question:
    """How far the user has narrowed the search."""

    key_bytes: Sequence[int] | None = None
    target: Target | None = None

    @property
    def is_narrowed(self) -> bool:
        """Whether a leak of no known value would be beside the question. A user's target is all that is known."""
        return self.key_bytes is not None or not (self.target is None or self.target.is_custom)

    def covers(self, candidate: Candidate, algorithm: Algorithm) -> bool:
        if self.target is not None and not (candidate.key_parts and candidate.round == algorithm.round_of(self.target)):
            return False
        if self.key_bytes is None:
            return True
        asked = [part in self.key_bytes for part in candidate.key_parts]
        # A distance leaks if either of its bytes does, but a word says little of any one.
        return any(asked) if len(asked) <= 2 else all(asked)


def default_target(target: TargetLike | None, data: TraceSet, algorithm: Algorithm) -> Target:
    if target is None:
        target = "last-round" if data.plaintext is None and data.ciphertext is not None else "first-round"
    return algorithm.target(target)


def chosen_bytes(byte: Any, available: int, default: int | None = None) -> list[int]:
    if byte is None and default is not None:
        return [default]
    if byte is None or _is_all(byte):
        return list(range(available))
    chosen = np.atleast_1d(byte)
    if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= available:
        raise InputError(f"byte must be all, or from 0 to {available - 1}, not {byte}")
    return sorted(set(chosen.tolist()))


def check_question(data: Dataset, byte: Bytes, algorithm: str | None, target: TargetLike | None) -> None:
    """Refuse an unknown algorithm, target or byte before any trace is read."""
    # Unless it is named, the algorithm is told later, and a target's name may be that of any.
    named = named_algorithm(algorithm)
    if algorithm is None and isinstance(target, str):
        named = next((known for known in BUILT_IN.values() if target in known.named_targets), named)
    for part in (part for part in data.sets.values() if part.key is not None or data.profiling.labels is None):
        chosen = default_target(target, part, named)
        chosen_bytes(byte, part.byte_count(chosen if chosen.is_custom else default_target(None, part, named)))


def _is_all(byte: Any) -> bool:
    return isinstance(byte, str) and byte == "all"


def question_of(byte: Bytes, target: TargetLike | None, algorithm: Algorithm) -> Question:
    """Only what the user names narrows the search; the file's labels do not."""
    chosen = None if target is None and not algorithm.is_custom else algorithm.target(target or "first-round")
    parts = algorithm.parts if chosen is None else chosen.parts
    return Question(None if byte is None or _is_all(byte) else chosen_bytes(byte, parts), chosen)


def one_byte(data: TraceSet, byte: Bytes, target: Target) -> int:
    chosen = chosen_bytes(byte, data.byte_count(target), data.labelled_byte(target))
    if len(chosen) != 1:
        raise InputError("the data has no labels that show which key byte is meant; name it with --byte")
    return chosen[0]
