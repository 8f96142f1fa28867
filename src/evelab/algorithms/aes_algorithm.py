"""AES as an algorithm under evaluation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.algorithms import aes
from evelab.algorithms.aes_targets import AES_TARGETS, ByteTarget
from evelab.algorithms.aes_variables import aes_variables
from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.enumeration import best_keys
from evelab.algorithms.rounds import DECRYPTING, ENCRYPTING, AesStates, Layers
from evelab.algorithms.states import States
from evelab.algorithms.target import Target
from evelab.algorithms.variables import Variable
from evelab.core.arrays import Array, ByteArray, FloatArray


@dataclass(frozen=True)
class Aes(Algorithm):
    key_length: int = 16

    block_bytes = aes.BLOCK_BYTES
    key_lengths = aes.KEY_LENGTHS
    part_name = "byte"
    usual_targets = ("first-round", "last-round", "last-round-value")
    other_targets = ("first-round-distance", "last-round-distance")
    masked_targets = ("first-round", "last-round-value")

    @property
    def name(self) -> str:
        return f"AES-{8 * self.key_length} {'decryption' if self.decrypts else 'encryption'}"

    @property
    def rounds(self) -> int:
        return aes.round_count(self.key_length)

    @property
    def named_targets(self) -> Mapping[str, Target]:
        own = (target for target in AES_TARGETS.values() if target.decrypts == self.decrypts)
        return {target.name.removesuffix("-decrypt"): target for target in own}

    @property
    def _layers(self) -> Layers:
        return DECRYPTING if self.decrypts else ENCRYPTING

    def run(self, inputs: ByteArray, key: ByteArray) -> ByteArray:
        return aes.decrypt(inputs, key) if self.decrypts else aes.encrypt(inputs, key)

    def round_keys(self, key: ByteArray) -> ByteArray:
        keys = aes.round_keys(key)
        if not self.decrypts:
            return keys
        return np.array([keys[-1], *map(aes.inverse_mix_columns, keys[-2:0:-1]), keys[0]])

    def states(
        self, inputs: ByteArray, outputs: ByteArray, round_key: Callable[[int], Array], masks: ByteArray
    ) -> States:
        return AesStates(self._layers, self.rounds, inputs, outputs, round_key, masks)

    def variables(self, states: States | None = None) -> list[Variable]:
        width = None if states is None or len(states.outputs) else len(states.inputs)
        return aes_variables(self._layers, self.rounds, width)

    def first_round_only(self, texts: Sequence[ByteArray], keys: Sequence[ByteArray]) -> tuple[ByteArray, Array]:
        width = min(self.block_bytes, *(array.shape[1] for array in (*texts, *keys)))
        return np.concatenate([text[:, :width] for text in texts]), np.concatenate([key[:, :width] for key in keys])

    def needed_parts(self, target: Target) -> list[Array]:
        if not isinstance(target, ByteTarget) or (target.is_custom and self.key_length > self.block_bytes):
            return []
        needed = np.arange(2 * self.block_bytes).reshape(2, -1) < self.key_length
        return [parts[::-1] if target.ends_schedule else parts for parts in needed if parts.any()]

    def next_attack(self, target: Target, blocks: ByteArray, scores: Sequence[FloatArray]) -> tuple[Target, ByteArray]:
        assert isinstance(target, ByteTarget)
        layers, round_key = self._layers, scores[0].argmax(axis=1).astype(np.uint8)[:, None]
        state = np.ascontiguousarray(blocks[:, : self.block_bytes].T)
        if target.field == "plaintext":
            return target, layers.mix(layers.sbox[state ^ round_key][layers.shift]).T
        entering = layers.inverse_sbox[layers.substituted_before(state, round_key, mixed=False)]
        inner = target if target.overlay is None else target.with_overlay(target.overlay + self.block_bytes)
        return inner, np.vstack([layers.unmix(entering), entering]).T

    def likely_keys(self, target: Target, scores: Sequence[FloatArray], count: int) -> ByteArray:
        assert isinstance(target, ByteTarget)
        if len(scores) < len(needed := self.needed_parts(target)):
            return self.no_keys()
        tried = best_keys(scores[-1][needed[-1]], count)
        subkeys = [np.tile(best.argmax(axis=1).astype(np.uint8), (len(tried), 1)) for best in scores]
        subkeys[-1][:, needed[-1]] = tried
        if not target.ends_schedule:
            return np.hstack(subkeys)[:, : self.key_length]
        subkeys[1:] = [aes.mix_columns(inner.T).T for inner in subkeys[1:]]
        return aes.key_from_schedule_end(np.hstack(subkeys[::-1])[:, -self.key_length :])

    def subkeys_of(self, target: Target, key: ByteArray) -> list[ByteArray]:
        assert isinstance(target, ByteTarget)
        keys = aes.round_keys(key)
        return [keys[-1], aes.inverse_mix_columns(keys[-2])] if target.ends_schedule else [keys[0], keys[1]]
