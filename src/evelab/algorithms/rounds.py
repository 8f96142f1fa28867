"""The states that AES passes through, in either direction, under the true keys or under decoys."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evelab.algorithms import aes
from evelab.algorithms.states import States
from evelab.core.arrays import ByteArray, IndexArray


@dataclass(frozen=True, eq=False)
class Layers:
    """The steps of a round. With its middle round keys unmixed, decryption has the shape of encryption."""

    sbox: ByteArray
    inverse_sbox: ByteArray
    shift: IndexArray
    mix: Callable[[ByteArray], ByteArray]
    unmix: Callable[[ByteArray], ByteArray]

    def substituted_before(self, keyed: ByteArray, round_key: ByteArray, *, mixed: bool) -> ByteArray:
        """The S-box outputs that lead to a state."""
        shifted = self.unmix(keyed ^ round_key) if mixed else keyed ^ round_key
        return shifted[np.argsort(self.shift)]


ENCRYPTING = Layers(aes.SBOX, aes.INVERSE_SBOX, aes.SHIFT_ROWS, aes.mix_columns, aes.inverse_mix_columns)
DECRYPTING = Layers(aes.INVERSE_SBOX, aes.SBOX, aes.INVERSE_SHIFT_ROWS, aes.inverse_mix_columns, aes.mix_columns)


class AesStates(States):
    """Each state is (16, key sets, traces). Round key r is added after round r."""

    def __init__(
        self,
        layers: Layers,
        rounds: int,
        inputs: ByteArray,
        outputs: ByteArray,
        round_key: Callable[[int], ByteArray],
        masks: ByteArray,
    ) -> None:
        super().__init__(inputs, outputs, round_key, masks)
        self._layers, self._rounds = layers, rounds

    def sbox_input(self, round: int) -> ByteArray:
        """After the last round, this is the output."""

        def compute() -> ByteArray:
            if round == 1:
                return self.inputs ^ self.round_key(0)
            if round <= self._rounds // 2:
                return self._layers.mix(self.sbox_output(round - 1)[self._layers.shift]) ^ self.round_key(round - 1)
            return self._layers.inverse_sbox.take(self.sbox_output(round))

        return self.outputs if round > self._rounds else self.once(("input", round), compute)

    def sbox_output(self, round: int) -> ByteArray:
        def compute() -> ByteArray:
            if round <= self._rounds // 2:
                return self._layers.sbox.take(self.sbox_input(round))
            following, round_key = self.sbox_input(round + 1), self.round_key(round)
            return self._layers.substituted_before(following, round_key, mixed=round < self._rounds)

        return self.once(("output", round), compute)

    def between_mixing_and_key(self, round: int) -> ByteArray:
        """MixColumns' output or, when decrypting, the input of its inverse."""

        def compute() -> ByteArray:
            following = self.sbox_input(round + 1)
            return following ^ self.round_key(round) if self._layers is ENCRYPTING else aes.mix_columns(following)

        return self.once(("mixed", round), compute)
