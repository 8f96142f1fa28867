"""A value that hangs on a text and on one small part of a key, and so can be attacked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from evelab.algorithms.hypotheses import Hypotheses, TableHypotheses
from evelab.core.arrays import Array, ByteArray, IndexArray, evenly_spaced
from evelab.core.bits import BYTE_BITS, VALUES
from evelab.core.errors import InputError

Field: TypeAlias = Literal["plaintext", "ciphertext"]

MOST_GUESSES = 1 << 16
MOST_PARTS = 4096
PROBED_ROWS, PROBED_GUESSES = 128, 8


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

    linear = False
    """Whether the value is known to be the text XOR the key, so that under one key it looks like the text."""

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
        self.name, self.parts, self.guesses, self.value, self.subkey = name, int(parts), int(guesses), value, subkey
        self.field, self.variable = field, variable

    def __repr__(self) -> str:
        return f"Target({self.name!r}, parts={self.parts}, guesses={self.guesses}, field={self.field!r})"

    @property
    def guesses_are_ample(self) -> bool:
        """Whether its guesses are known to be so many and so unlike that each is a decoy for the others."""
        return False

    @property
    def is_custom(self) -> bool:
        """Whether a user wrote it."""
        return True

    @property
    def is_transition(self) -> bool:
        return "transition" in self.variable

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
        return np.column_stack([self._subkeys(keys, part) for part in range(self.parts)]).reshape(*key.shape[:-1], -1)

    def as_outer(self, blocks: ByteArray, key: ByteArray | None) -> tuple["Target", ByteArray]:
        """A target that needs no key, and its texts. They differ where known rounds lie before the attacked one."""
        return self, blocks

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, part: int) -> Hypotheses:
        """
        Args:
            blocks: (traces, bytes) plaintexts or ciphertexts, as `field` says.
            key: (traces, bytes) cipher keys, if known.
        """
        offset, truth = self._offset_and_truth(blocks, key if self.subkey else None, part)
        return ComputedHypotheses(self.guesses, offset, truth, blocks, Part(self, part, blocks))

    def _offset_and_truth(self, blocks: ByteArray, key: ByteArray | None, part: int) -> tuple[Array, int | None]:
        if not 0 <= part < (count := self.part_count(blocks, key)):
            raise InputError(f"byte must be from 0 to {count - 1} for this {self.field} and key, not {part}")
        nothing = np.zeros(len(blocks), np.min_scalar_type(self.guesses - 1))
        if key is None:
            return nothing, None
        subkeys = self._subkeys(key if (key != key[0]).any() else key[:1], part)
        return (subkeys, 0) if (subkeys != subkeys[0]).any() else (nothing, int(subkeys[0]))

    def _subkeys(self, keys: ByteArray, part: int) -> Array:
        if self.subkey is None:
            raise InputError(f"the target {self.name} needs subkey= to tell the right guess from the key")
        subkeys = _called(self, "subkey", keys, part)
        if subkeys.min() < 0 or subkeys.max() >= self.guesses:
            raise InputError(f"the subkey of {self.name} must be from 0 to {self.guesses - 1}, and part {part} is not")
        return subkeys.astype(np.min_scalar_type(self.guesses - 1))


def _called(target: Target, name: str, rows: ByteArray, *numbers: int) -> Array:
    """The checked result of one of a target's functions. It gets a copy, which it may change."""
    what = f"the {name} of {target.name}"
    try:
        result = np.asarray(getattr(target, name)(np.array(rows, order="C"), *numbers))
    except InputError:
        raise
    except (IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{what} fails on part {numbers[0]} of rows of {rows.shape[1]} bytes: {error}") from error
    if result.dtype.kind not in "biu":
        raise InputError(f"{what} must be integers of up to 64 bits, not {result.dtype}")
    if result.shape != (len(rows),):
        raise InputError(f"{what} must be one integer a trace, not an array of shape {result.shape} for {len(rows):,}")
    return result


class Part:
    """One part of a user's target, with what trying it on some (traces, bytes) texts shows."""

    def __init__(self, target: Target, number: int, texts: ByteArray) -> None:
        self.target, self.number = target, number
        self._texts = texts[evenly_spaced(len(texts), 16 * PROBED_ROWS)]
        self._some_guesses = np.random.default_rng(0).permutation(target.guesses)[:PROBED_GUESSES].tolist()

    def value(self, blocks: ByteArray, guess: int) -> Array:
        """(traces,) unsigned; a negative number counts as its two's complement."""
        values = _called(self.target, "value", blocks, self.number, guess)
        return values.view(f"u{values.itemsize}")

    def under(self, blocks: ByteArray, guesses: Array) -> Array:
        """The values of (traces, bytes) texts under (sets, 1 or traces) guesses, as (sets, traces)."""
        if guesses.shape[1] == 1:
            return np.array([self.value(blocks, guess) for guess in guesses[:, 0].tolist()])
        order, values = np.argsort(guesses, axis=None, kind="stable"), np.empty(guesses.size, np.uint64)
        present, starts = np.unique(guesses.ravel()[order], return_index=True)
        for guess, places in zip(present.tolist(), np.split(order, starts[1:]), strict=True):
            values[places] = self.value(blocks[places % len(blocks)], guess)
        return values.reshape(guesses.shape)

    @cached_property
    def value_bits(self) -> int:
        guesses = {0, self.target.guesses - 1, *self._some_guesses}
        return max(int(self.value(self._texts, guess).max(initial=1)) for guess in guesses).bit_length()

    @property
    def value_bytes(self) -> int:
        return -(-self.value_bits // BYTE_BITS)

    def as_secret(self, values: Array) -> ByteArray:
        if self.value_bytes > 1:
            return np.asarray(np.bitwise_count(values))
        return np.asarray(np.minimum(values, len(VALUES) - 1), np.uint8)

    @cached_property
    def bit_places(self) -> IndexArray:
        """The bits of the text that change the value, counted from the lowest bit of byte 0.

        A bit is flipped only into a byte that the texts have in that place, since others may be no valid input.
        """
        texts = self._texts[evenly_spaced(len(self._texts), PROBED_ROWS)]
        places = np.arange(BYTE_BITS * texts.shape[1])
        columns, seen = places // BYTE_BITS, np.zeros((texts.shape[1], len(VALUES)), bool)
        seen[np.arange(texts.shape[1]), self._texts] = True
        flipped = texts.T[columns] ^ (1 << places % BYTE_BITS).astype(np.uint8)[:, None]
        changed = np.repeat(texts[None], len(places), axis=0)
        changed[places, :, columns] = np.where(seen[columns[:, None], flipped], flipped, texts.T[columns])
        matters = np.zeros(len(places), bool)
        for guess in self._some_guesses:
            after = self.value(changed.reshape(-1, texts.shape[1]), guess).reshape(len(places), -1)
            matters |= (after != self.value(texts, guess)).any(axis=1)
        return places[matters]

    def public_bits(self, blocks: ByteArray) -> ByteArray:
        """(traces, bits)"""
        columns, shifts = np.divmod(self.bit_places, BYTE_BITS)
        return np.asarray(blocks[:, columns] >> shifts.astype(np.uint8) & 1)


@dataclass(frozen=True)
class ComputedHypotheses(Hypotheses):
    part: Part

    @cached_property
    def public(self) -> ByteArray:
        bits = self.public_bits()[:, :BYTE_BITS]
        return np.asarray(bits @ (1 << np.arange(bits.shape[1])), np.uint8)

    def public_bits(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        return self.part.public_bits(self.inputs[rows])

    def _shifted(self, guesses: Array, offset: Array) -> Array:
        """XOR stays among the guesses only if their count is a power of two."""
        return np.asarray(guesses ^ offset if self.guesses.bit_count() == 1 else (guesses + offset) % self.guesses)

    def values(self, rows: IndexArray | slice = slice(None)) -> ByteArray:
        blocks, offset, guesses = self.inputs[rows], self.offset[rows, None], np.arange(self.guesses)
        values = np.array([self.part.as_secret(self.part.value(blocks, guess)) for guess in guesses.tolist()]).T
        return np.take_along_axis(values, self._shifted(guesses, offset), axis=1) if offset.any() else values

    def _weight_of(self, secrets: ByteArray) -> ByteArray:
        return secrets if self.part.value_bytes > 1 else super()._weight_of(secrets)

    def _under(self, guess: int) -> ByteArray:
        guesses = self._shifted(np.array([[guess]]), self.offset if self.key_varies else self.offset[:1])
        return self.part.as_secret(self.part.under(self.inputs, guesses)[0])


class TableTarget(Target, ABC):
    """A look-up by a few bits of the text and the guess, onto which more bits of the text may be XORed.

    Args:
        tables: for each part, [index, guess].
    """

    def __init__(self, name: str, tables: Sequence[ByteArray], field: Field, *, variable: str, linear: bool) -> None:
        super().__init__(name, len(tables), tables[0].shape[1], self._value, self._subkey, field, variable=variable)
        self._tables, self.linear = tables, linear

    @property
    def is_custom(self) -> bool:
        return False

    @abstractmethod
    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]: ...

    @abstractmethod
    def round_key(self, key: ByteArray) -> ByteArray: ...

    def _value(self, blocks: ByteArray, part: int, guess: int) -> ByteArray:
        index, overlay = self.index_and_overlay(blocks, part)
        return np.asarray(self._tables[part][index, guess] ^ overlay)

    def _subkey(self, keys: ByteArray, part: int) -> ByteArray:
        return self.round_key(keys)[:, part]

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, part: int) -> TableHypotheses:
        offset, truth = self._offset_and_truth(blocks, key, part)
        index, overlay = self.index_and_overlay(blocks, part)
        return TableHypotheses(self.guesses, offset, truth, blocks, self._tables[part], index, overlay)
