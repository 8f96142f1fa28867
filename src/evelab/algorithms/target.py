"""A value that hangs on a text and on one small part of a key, and so can be attacked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evelab.algorithms.computed import ComputedHypotheses, Part, checked_call
from evelab.algorithms.domain import Domain
from evelab.algorithms.hypotheses import Hypotheses
from evelab.algorithms.variable import Field
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import Array, ByteArray
from evelab.core.bits import VALUES
from evelab.core.errors import InputError

MOST_GUESSES = 1 << 16
MOST_PARTS = 4096


class Target:
    """An intermediate value of any cipher.

    Args:
        name: for reports.
        parts: into how many parts the attacked key falls. Each is attacked alone.
        guesses: how many values a part can take, up to 65,536.
        value: `value(blocks, part, guess)` gives (traces,) integers of up to 64 bits, for (traces, bytes) uint8
            texts and two Python integers. It is the value itself, and not its Hamming weight.
        subkey: `subkey(keys, part)` gives the (traces,) right guesses, for (traces, bytes) uint8 keys.
            Only CPA works without it.
        field: `plaintext` is what went into the device, and `ciphertext` what came out.
        variable: the value in words.

    >>> sbox = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])
    >>> target = Target("toy", 8, 16, lambda blocks, part, guess: sbox[blocks[:, part] & 15 ^ guess])
    >>> target.hypotheses(np.uint8([[3] * 8]), None, 0).secret(guess=1)
    array([6], dtype=uint8)
    """

    is_custom = True
    """Whether a user wrote it."""
    linear = False
    """Whether the value is known to be the text XOR the key, so that under one key it looks like the text."""
    is_transition = False
    """Whether it is the distance between two values."""
    has_many_guesses = False
    """Whether its guesses are known to be so many and so unlike that each is a decoy for the others."""
    is_text_byte = False
    """Whether part i meets byte i of the text."""

    def __init__(
        self,
        name: str,
        parts: int,
        guesses: int,
        value: Callable[[Any, int, int], Any],
        subkey: Callable[[Any, int], Any] | None = None,
        field: Field = "plaintext",
        *,
        variable: str = "target",
    ) -> None:
        for what, count, least, most in (("parts", parts, 1, MOST_PARTS), ("guesses", guesses, 2, MOST_GUESSES)):
            if not isinstance(count, int | np.integer) or not least <= count <= most:
                raise InputError(f"a target's {what} must be a count from {least} to {most:,}, not {count!r}")
        if not callable(value) or not (subkey is None or callable(subkey)):
            raise InputError("a target's value and subkey must be functions")
        if field not in ("plaintext", "ciphertext"):
            raise InputError(f"a target's field must be plaintext or ciphertext, not {field!r}")
        self.name = name
        self.parts = int(parts)
        self.guesses = int(guesses)
        self.value = value
        self.subkey = subkey
        self.field = field
        self.variable = variable

    def __repr__(self) -> str:
        return f"Target({self.name!r}, parts={self.parts}, guesses={self.guesses}, field={self.field!r})"

    @cached_property
    def forms(self) -> tuple["Form", ...]:
        """Its own value first, and then the others that follow from that alone."""
        return (Form(self.variable, VALUES, self, self.linear, self.linear),)

    def place_of(self, part: int) -> int:
        """The S-box behind a part of the round key."""
        return part

    def fits(self, blocks: ByteArray) -> bool:
        """Whether (traces, bytes) texts are wide enough."""
        return True

    def part_count(self, blocks: ByteArray, key: ByteArray | None) -> int:
        """How many parts these (traces, bytes) texts and keys are wide enough for."""
        return self.parts

    def has_round_key(self, key: ByteArray) -> bool:
        """Whether `round_key` can be told from these (..., bytes) keys."""
        return self.subkey is not None

    def round_key(self, key: ByteArray) -> Array:
        """The (..., parts) right guesses of (..., bytes) keys."""
        keys = key.reshape(-1, key.shape[-1])
        return np.column_stack([self.subkeys(keys, part) for part in range(self.parts)]).reshape(*key.shape[:-1], -1)

    def as_outer(self, blocks: ByteArray, key: ByteArray | None) -> tuple["Target", ByteArray]:
        """A target that needs no key, and its texts. They differ where known rounds lie before the attacked one."""
        return self, blocks

    @with_python_numbers
    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, part: int) -> Hypotheses:
        """
        Args:
            blocks: (traces, bytes) plaintexts or ciphertexts, as `field` says.
            key: (traces, bytes) cipher keys, if known.
        """
        offset, truth = self._offset_and_truth(blocks, key if self.subkey else None, part)
        return ComputedHypotheses(self.guesses, offset, truth, blocks, self.part(part, blocks))

    def part(self, number: int, blocks: ByteArray) -> Part:
        """With what trying it on these (traces, bytes) texts shows."""
        return Part(self.name, self.value, self.guesses, number, blocks)

    def _offset_and_truth(self, blocks: ByteArray, key: ByteArray | None, part: int) -> tuple[Array, int | None]:
        if not 0 <= part < (count := self.part_count(blocks, key)):
            raise InputError(f"byte must be from 0 to {count - 1} for this {self.field} and key, not {part}")
        nothing = np.zeros(len(blocks), Domain(self.guesses).dtype)
        if key is None:
            return nothing, None
        subkeys = self.subkeys(key if (key != key[0]).any() else key[:1], part)
        return (subkeys, 0) if (subkeys != subkeys[0]).any() else (nothing, int(subkeys[0]))

    def subkeys(self, keys: ByteArray, part: int) -> Array:
        """The (traces,) right guesses of (traces, bytes) keys."""
        if self.subkey is None:
            raise InputError(f"the target {self.name} needs subkey= to tell the right guess from the key")
        subkeys = checked_call(f"the subkey of {self.name}", self.subkey, keys, part)
        if subkeys.min() < 0 or subkeys.max() >= self.guesses:
            raise InputError(f"the subkey of {self.name} must be from 0 to {self.guesses - 1}, and part {part} is not")
        return subkeys.astype(Domain(self.guesses).dtype)


@dataclass(frozen=True, eq=False)
class Form:
    """A variable that is a function of a model's secret, such as the other side of its S-box."""

    name: str
    table: ByteArray
    """(256,): the value for each secret."""
    target: Target | None = None
    """The one whose own value it is."""
    linear: bool = False
    """Whether it is the text XOR the key."""
    holds_linear: bool = False
    """Whether such a value is XORed into it, so that under one key a leak of the text could stand in for that."""


SECRET = Form("secret", VALUES)
