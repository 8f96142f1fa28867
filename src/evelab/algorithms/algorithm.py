"""The algorithm that a device runs: its variables and targets, and the key that its round keys give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.algorithms import aes
from evelab.algorithms.rounds import DECRYPTING, ENCRYPTING, Layers, States
from evelab.algorithms.targets import TARGETS, Target, TargetLike, as_target
from evelab.algorithms.variables import Variable, aes_variables
from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError

NAMES = ("aes", "aes-decrypt")


@dataclass(frozen=True)
class Algorithm:
    """AES of one key length, in one direction. Its input is the ciphertext if it decrypts."""

    key_length: int = 16
    decrypts: bool = False
    block_bytes = aes.BLOCK_BYTES
    key_lengths = aes.KEY_LENGTHS
    parts = aes.BLOCK_BYTES
    """Of a round key, each of which is attacked alone."""

    @classmethod
    def named(cls, name: str | None) -> "Algorithm":
        if name is not None and name.lower() not in NAMES:
            raise InputError(f"there is no algorithm {name!r}; choose from {', '.join(NAMES)}")
        return cls(decrypts=name is not None and name.lower() == "aes-decrypt")

    @property
    def name(self) -> str:
        return f"AES-{8 * self.key_length} {'decryption' if self.decrypts else 'encryption'}"

    @property
    def rounds(self) -> int:
        return aes.round_count(self.key_length)

    @property
    def reversed(self) -> "Algorithm":
        return replace(self, decrypts=not self.decrypts)

    @property
    def _layers(self) -> Layers:
        return DECRYPTING if self.decrypts else ENCRYPTING

    def text_name(self, field: str) -> str:
        """What the text that goes in (the field `plaintext`) or comes out (`ciphertext`) is to this algorithm."""
        return "plaintext" if (field == "plaintext") != self.decrypts else "ciphertext"

    def round_of(self, target: Target) -> int:
        return 1 if target.field == "plaintext" else self.rounds

    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        """The (..., 16) outputs; inputs and keys broadcast."""
        return aes.decrypt(inputs, key) if self.decrypts else aes.encrypt(inputs, key)

    def round_keys(self, key: ByteArray) -> ByteArray:
        """(rounds + 1, 16, ...) in the order and form in which `states` adds them."""
        keys = aes.round_keys(key)
        if not self.decrypts:
            return keys
        return np.array([keys[-1], *map(aes.inverse_mix_columns, keys[-2:0:-1]), keys[0]])

    def states(
        self, inputs: ByteArray, outputs: ByteArray, round_key: Callable[[int], ByteArray], masks: ByteArray
    ) -> States:
        return States(self._layers, self.rounds, inputs, outputs, round_key, masks)

    def variables(self, width: int | None = None) -> list[Variable]:
        """Every variable or, where only `width` bytes of the input and the key are known, those that they give."""
        return aes_variables(self._layers, self.rounds, width)

    def target(self, target: TargetLike) -> Target:
        """A target of this direction, from its name or as it is given."""
        chosen = as_target(target)
        return TARGETS.get(f"{chosen.name}-decrypt", chosen) if self.decrypts else chosen

    def targets(self, *names: str) -> list[Target]:
        return [self.target(name) for name in names]

    def next_round(self, target: Target, blocks: ByteArray, round_key: ByteArray) -> tuple[Target, ByteArray]:
        """The same attack one round further in, and its (traces, bytes) public blocks, given the outer round key."""
        layers, state = self._layers, np.ascontiguousarray(blocks.T)
        if target.field == "plaintext":
            return target, layers.mix(layers.sbox[state ^ round_key[:, None]][layers.shift]).T
        entering = layers.inverse_sbox[layers.substituted_before(state, round_key[:, None], mixed=False)]
        overlay = None if target.overlay is None else target.overlay + self.block_bytes
        return replace(target, overlay=overlay), np.vstack([layers.unmix(entering), entering]).T

    def key_from(self, target: Target, subkeys: Sequence[ByteArray]) -> ByteArray:
        """(..., key length) cipher keys, from the (..., 16) subkeys of an attack and, if long, of `next_round`."""
        parts = list(np.broadcast_arrays(*subkeys))
        if not target.ends_schedule:
            return np.concatenate(parts, axis=-1)[..., : self.key_length]
        parts[1:] = [np.moveaxis(aes.mix_columns(np.moveaxis(part, -1, 0)), 0, -1) for part in parts[1:]]
        return aes.key_from_schedule_end(np.concatenate(parts[::-1], axis=-1)[..., -self.key_length :])

    def next_subkey(self, target: Target, key: ByteArray) -> ByteArray:
        """What the attack of `next_round` should find under a cipher key."""
        keys = aes.round_keys(key)
        return aes.inverse_mix_columns(keys[-2]) if target.ends_schedule else keys[1]
