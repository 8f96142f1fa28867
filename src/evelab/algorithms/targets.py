"""The intermediate values that are attacked, as functions of a public byte and a key guess."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from evelab.algorithms.aes import BLOCK_BYTES, KEY_LENGTHS, round_keys
from evelab.algorithms.rounds import DECRYPTING, ENCRYPTING, Layers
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

    @property
    def is_lopsided(self) -> bool:
        """Whether the secret takes some values more often than others, even for uniform texts."""
        return len(np.unique(self.table[:, 0])) < len(VALUES) or bool(
            self.public.any() and (self.overlay == self.public).all()
        )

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


@dataclass(frozen=True, eq=False)
class Target:
    """A value that hangs on one byte of an outer round key."""

    name: str
    table: ByteArray
    """[public byte, key guess]"""
    field: Literal["plaintext", "ciphertext"] = "plaintext"
    """`plaintext` is what went into the device, and `ciphertext` what came out."""
    overlay: IndexArray | None = None
    """For a register's transition: the byte of the text that replaces each value, and so is XORed onto it."""
    decrypts: bool = False
    variable: str = "target"
    """The value in words."""
    linear: bool = False
    """Whether the value is the text XOR the key, so that under one key it looks like the text."""

    @property
    def is_custom(self) -> bool:
        return self.name not in TARGETS

    @property
    def limitation(self) -> str | None:
        """Why ranks, information and significance would be wrong for this target, if they would."""
        if not self.is_custom:
            return None
        if (values := min(len(np.unique(column)) for column in self.table.T)) < len(VALUES):
            return f"the target takes {values} values, and the test needs all {len(VALUES)} equally often"
        if (guesses := len(np.unique(self.table, axis=1).T)) < len(VALUES):
            return f"the target tells only {guesses} key guesses apart, and the test needs {len(VALUES)}"
        return None

    @property
    def ends_schedule(self) -> bool:
        """Whether its round key is the last of the key schedule, and not the start of the cipher key."""
        return (self.field == "ciphertext") != self.decrypts

    def place_of(self, byte: int) -> int:
        """The S-box behind a byte of the round key."""
        return byte if self.field == "plaintext" else int((DECRYPTING if self.decrypts else ENCRYPTING).shift[byte])

    def part_count(self, blocks: ByteArray, key: ByteArray | None) -> int:
        """How many parts these (traces, bytes) texts and keys are wide enough for."""
        return int(min(blocks.shape[1], BLOCK_BYTES if key is None else key.shape[1], BLOCK_BYTES))

    def has_round_key(self, key: ByteArray) -> bool:
        """Whether enough of the cipher key is there for `round_key`."""
        return not self.ends_schedule or key.shape[-1] in KEY_LENGTHS

    def round_key(self, key: ByteArray) -> ByteArray:
        """The (..., 16) attacked round key of each cipher key."""
        if not self.ends_schedule:
            return key[..., :BLOCK_BYTES]
        if not self.has_round_key(key):
            raise InputError(f"{self.name} needs a whole key of 16, 24 or 32 bytes, and this one has {key.shape[-1]}")
        return np.asarray(np.moveaxis(round_keys(key)[-1], 0, -1))

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, byte: int) -> Hypotheses:
        """
        Args:
            blocks: (traces, bytes) plaintexts or ciphertexts, as `field` says.
            key: (traces, bytes) cipher keys, if known.
        """
        width = self.part_count(blocks, key)
        if not 0 <= byte < width:
            raise InputError(f"byte must be from 0 to {width - 1} for this {self.field} and key, not {byte}")
        if self.overlay is not None and blocks.shape[1] <= self.overlay.max():
            raise InputError(f"the last round needs 16-byte ciphertexts, and these have {blocks.shape[1]} bytes")
        nothing = np.zeros(len(blocks), np.uint8)
        offset, truth = nothing, None
        if key is not None:
            subkeys = self.round_key(key if (key != key[0]).any() else key[:1])[:, byte]
            offset, truth = (subkeys, 0) if (subkeys != subkeys[0]).any() else (nothing, int(subkeys[0]))
        overlay = nothing if self.overlay is None else blocks[:, self.overlay[byte]]
        return Hypotheses(self.table, blocks[:, byte], overlay, offset, truth, blocks)


def _outer_targets(layers: Layers) -> dict[str, Target]:
    decrypts = layers is DECRYPTING
    sbox, suffix = ("inverse S-box", "-decrypt") if decrypts else ("S-box", "")
    forwards, backwards = layers.sbox[XOR], layers.inverse_sbox[XOR]
    targets = [
        Target("first-round", forwards, variable=f"{sbox} output"),
        Target("first-round-input", XOR, variable=f"{sbox} input", linear=True),
        Target("first-round-distance", forwards ^ XOR, variable=f"{sbox} transition"),
        Target("last-round", backwards, "ciphertext", layers.shift, variable="register transition"),
        Target("last-round-value", backwards, "ciphertext", variable=f"{sbox} input"),
        Target("last-round-output", XOR, "ciphertext", variable=f"{sbox} output", linear=True),
        Target("last-round-distance", backwards ^ XOR, "ciphertext", variable=f"{sbox} transition"),
    ]
    return {target.name + suffix: replace(target, name=target.name + suffix, decrypts=decrypts) for target in targets}


TARGETS = _outer_targets(ENCRYPTING) | _outer_targets(DECRYPTING)
FIRST_ROUND, LAST_ROUND, LAST_ROUND_VALUE = (
    TARGETS[name] for name in ("first-round", "last-round", "last-round-value")
)

TargetLike: TypeAlias = str | Target | Callable[[Any, Any], Any]


def as_target(target: TargetLike) -> Target:
    """A target by name, or from a function of the plaintext byte and the key guess, called on uint8 arrays."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str):
        if target not in TARGETS:
            raise InputError(f"there is no target {target!r}; choose from {', '.join(_outer_targets(ENCRYPTING))}")
        return TARGETS[target]
    table = as_bytes(target(*np.meshgrid(VALUES, VALUES, indexing="ij")), "the target's result")
    if table.shape != (256, 256):
        raise InputError(f"a target must work element by element, but it turned (256, 256) arrays into {table.shape}")
    return Target("custom", table)
