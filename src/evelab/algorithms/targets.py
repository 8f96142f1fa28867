"""The intermediate values that are attacked, as functions of a public byte and a key guess."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from evelab.algorithms.aes import INVERSE_SBOX, SBOX, SHIFT_ROWS, last_round_key
from evelab.core.arrays import ByteArray, IndexArray, as_bytes
from evelab.core.bits import VALUES, XOR
from evelab.core.errors import InputError


@dataclass(frozen=True)
class Hypotheses:
    """What each guess at one key byte says the secret of each trace is.

    Under guess g, the secret of trace i is table[public[i], g ^ offset[i]] ^ overlay[i].
    """

    table: ByteArray
    public: ByteArray
    overlay: ByteArray
    offset: ByteArray
    """Each trace's own key where keys vary, so that guess 0 is right for all of them; else zeros."""
    truth: int | None
    """The right guess, if the key is known."""
    inputs: ByteArray
    """(traces, bytes): the whole public block, by which repeated measurements are recognised."""

    def __len__(self) -> int:
        return len(self.public)

    @property
    def key_varies(self) -> bool:
        return bool(self.offset.any())

    def values(self, rows: slice = slice(None)) -> ByteArray:
        """(traces, 256): the secret under every guess."""
        public = self.public[rows]
        if self.offset[rows].any():
            return np.asarray(self.table[public[:, None], XOR[self.offset[rows]]] ^ self.overlay[rows, None])
        return np.asarray(self.table[public] ^ self.overlay[rows, None])

    def secret(self, guess: int | None = None) -> ByteArray:
        """(traces,): the secret under one guess, by default the right one."""
        guess = self.truth if guess is None else guess
        if guess is None:
            raise InputError("the key of these traces is unknown; give it with --key")
        return np.asarray(self.table[self.public, self.offset ^ np.uint8(guess)] ^ self.overlay)

    def take(self, rows: IndexArray | slice) -> Self:
        parts = {name: getattr(self, name)[rows] for name in ("public", "overlay", "offset", "inputs")}
        return replace(self, **parts)


@dataclass(frozen=True)
class Target:
    name: str
    table: ByteArray
    """[public byte, key guess]"""
    field: Literal["plaintext", "ciphertext"] = "plaintext"
    overwritten: bool = False
    """Whether the secret is the value XOR the ciphertext byte that replaces it in its register."""

    def round_key(self, key: ByteArray) -> ByteArray:
        if self.field == "plaintext":
            return key
        if key.shape[-1] != 16:
            raise InputError(f"the last round needs a 16-byte AES-128 key, and this one has {key.shape[-1]} bytes")
        return last_round_key(key)

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, byte: int) -> Hypotheses:
        """
        Args:
            blocks: (traces, bytes) plaintexts or ciphertexts, as `field` says.
            key: (traces, bytes) cipher keys, if known.
        """
        width = min(blocks.shape[1], 16 if key is None else key.shape[1], 16)
        if not 0 <= byte < width:
            raise InputError(f"byte must be from 0 to {width - 1} for this {self.field} and key, not {byte}")
        if self.overwritten and blocks.shape[1] != 16:
            raise InputError(f"the last round needs 16-byte ciphertexts, and these have {blocks.shape[1]} bytes")
        nothing = np.zeros(len(blocks), np.uint8)
        offset, truth = nothing, None
        if key is not None:
            own = self.round_key(key if (key != key[0]).any() else key[:1])[:, byte]
            offset, truth = (own, 0) if (own != own[0]).any() else (nothing, int(own[0]))
        overlay = blocks[:, SHIFT_ROWS[byte]] if self.overwritten else nothing
        return Hypotheses(self.table, blocks[:, byte], overlay, offset, truth, blocks)


FIRST_ROUND = Target("first-round", SBOX[XOR])
LAST_ROUND = Target("last-round", INVERSE_SBOX[XOR], "ciphertext", overwritten=True)
LAST_ROUND_VALUE = Target("last-round-value", INVERSE_SBOX[XOR], "ciphertext")
TARGETS = {target.name: target for target in (FIRST_ROUND, LAST_ROUND, LAST_ROUND_VALUE)}

TargetLike: TypeAlias = str | Target | Callable[[Any, Any], Any]


def as_target(target: TargetLike) -> Target:
    """A target by name, or from a function of the plaintext byte and the key guess, called on uint8 arrays."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str):
        if target not in TARGETS:
            raise InputError(f"there is no target {target!r}; choose from {', '.join(TARGETS)}")
        return TARGETS[target]
    table = as_bytes(target(*np.meshgrid(VALUES, VALUES, indexing="ij")), "the target's result")
    if table.shape != (256, 256):
        raise InputError(f"a target must work element by element, but it turned (256, 256) arrays into {table.shape}")
    return Target("custom", table)
