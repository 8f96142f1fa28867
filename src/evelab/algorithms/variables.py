"""An intermediate value that a device may leak."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from evelab.algorithms.target import Target
from evelab.core.arrays import ByteArray

Value = Callable[[Any], ByteArray]
"""Of the algorithm's `States`."""


class Priority(IntEnum):
    """How much of the costly search among products of samples a value deserves."""

    USUAL_TARGET = 0
    OUTER_ROUND = 1
    UNUSUAL = 2
    SINGLE_SAMPLES_ONLY = 3


@dataclass(frozen=True, eq=False)
class Variable:
    kind: str
    """Such as `S-box output`."""
    part: str
    """Which of its kind, such as `0` or `0 to 3`."""
    round: int | None
    value: Value
    """(bytes, key sets, traces)"""
    priority: Priority = Priority.SINGLE_SAMPLES_ONLY
    in_detail: bool = False
    """Whether this is one byte whose bits and zero may leak too, and not only its Hamming weight."""
    key_bytes: tuple[int, ...] = ()
    """The parts of an outer round key that it hangs on, if it hangs on nothing else."""
    target: Target | None = None
    """What a model of each of those parts should predict."""
    linear: bool = False
    """Whether it is a text XOR the key, so that under one key it looks like the text."""
    public: Value | None = None
    """The public byte of which, under one key, it is a one-to-one function."""
    is_key: bool = False
    bits: int = 8
    """Of each of its bytes, how many are used."""
    public_bits: Value | None = None
    """Where its key has too few guesses to serve as decoys: the (bits, traces) of the text that it hangs on."""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.part}"


def part_name(places: Sequence[int]) -> str:
    if len(places) > 1 and places[1] == places[0] + 1:
        return f"{places[0]} to {places[-1]}"
    return ", ".join(map(str, places))


def xor(first: Value, second: Value) -> Value:
    return lambda states: first(states) ^ second(states)
