"""Learned ciphers, and their files."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evelab.cipher.game.players import Eve, outputs
from evelab.cipher.game.recipes import Recipe
from evelab.cipher.kernel.wiring import ALICE, BOB, Networks
from evelab.core.arrays import Array, ByteArray, FloatArray
from evelab.core.errors import InputError, reading
from evelab.core.store import Stored, read_stored, write_stored


def random_bits(rng: np.random.Generator, examples: int, bits: int) -> ByteArray:
    return np.unpackbits(rng.integers(0, 256, (examples, -(-bits // 8)), np.uint8), axis=1, count=bits)


def as_signs(bits: Array) -> FloatArray:
    return np.asarray(2 * bits.astype(np.float32) - 1)


class Cipher(ABC):
    """Alice and Bob, and the best Eve that was trained against them. Never use one for real secrets."""

    def __init__(self, recipe: Recipe, parameters: FloatArray, eve: Eve | None = None) -> None:
        self.recipe, self.parameters, self.eve = recipe, parameters, eve
        self.bits, self.key_bits = recipe.bits, recipe.key_bits

    def encrypt(self, message: Any, key: Any) -> Array:
        """(n, bits) floats, or bits for a pad, from (n, bits) and (n, key_bits) arrays of 0 and 1."""
        message = _checked_bits(message, self.bits, "message")
        return self.encrypt_signs(as_signs(message), as_signs(self._key_for(message, key)))

    def decrypt(self, ciphertext: Any, key: Any) -> ByteArray:
        """(n, bits) of 0 and 1."""
        values = np.asarray(ciphertext, np.float32)
        if values.ndim != 2 or values.shape[1] != self.bits or not np.isfinite(values).all():
            raise InputError(f"the ciphertext must be finite, of shape (n, {self.bits}), not {values.shape}")
        return (self.estimate(values, as_signs(self._key_for(values, key))) > 0).astype(np.uint8)

    def _key_for(self, blocks: Array, key: Any) -> Array:
        checked = _checked_bits(key, self.key_bits, "key")
        if len(checked) != len(blocks):
            raise InputError(f"there are {len(checked):,} keys for {len(blocks):,} blocks; each needs its own")
        return checked

    @abstractmethod
    def encrypt_signs(self, message: FloatArray, key: FloatArray) -> Array:
        """`encrypt` for unchecked inputs of −1 and 1."""

    @abstractmethod
    def estimate(self, ciphertext: Array, key: FloatArray) -> FloatArray:
        """Bob's estimate of each message bit, from −1 to 1, given a key of −1 and 1."""

    @abstractmethod
    def tensors(self) -> dict[str, Array]: ...

    def save(self, path: str | PathLike[str]) -> None:
        tensors = self.tensors()
        if self.eve is not None:
            tensors |= {name: self.eve.parameters[places] for name, places in self.eve.networks.places.items()}
        write_stored(Path(path), "cipher", Stored(tensors, {"recipe": asdict(self.recipe)}))


class NetworkCipher(Cipher):
    def __init__(
        self, recipe: Recipe, parameters: FloatArray, eve: Eve | None = None, networks: Networks | None = None
    ) -> None:
        super().__init__(recipe, parameters, eve)
        self._networks = networks or Networks(recipe.network, recipe.bits, recipe.key_bits)

    def encrypt_signs(self, message: FloatArray, key: FloatArray) -> Array:
        return outputs(self._networks, self._networks.wiring.alice, self.parameters, [message, key], message[:, :0])

    def estimate(self, ciphertext: Array, key: FloatArray) -> FloatArray:
        return outputs(self._networks, self._networks.wiring.bob, self.parameters, [key], ciphertext)

    def tensors(self) -> dict[str, Array]:
        return {
            name: self.parameters[places]
            for name, places in self._networks.places.items()
            if not name.startswith("eve")
        }


class PadCipher(Cipher):
    """Each output is the sign of (u·x + a)(v·x + b); parameters are (Alice or Bob, inputs + 1, u or v, bits).

    Key bits past the length of the message are not used.
    """

    def _product(self, player: int, block: FloatArray, key: FloatArray) -> FloatArray:
        weights = self.parameters[player].reshape(2 * self.bits + 1, -1)
        factors = _side_by_side(block, key[:, : self.bits]) @ weights[:-1] + weights[-1]
        return np.asarray(factors[:, : self.bits] * factors[:, self.bits :])

    def encrypt_signs(self, message: FloatArray, key: FloatArray) -> Array:
        return (self._product(ALICE, message, key) > 0).astype(np.uint8)

    def estimate(self, ciphertext: Array, key: FloatArray) -> FloatArray:
        return np.tanh(self._product(BOB, as_signs(ciphertext), key))

    def tensors(self) -> dict[str, Array]:
        return {"alice": self.parameters[ALICE], "bob": self.parameters[BOB]}


def _side_by_side(left: Array, right: Array) -> FloatArray:
    joined = np.empty((len(left), left.shape[1] + right.shape[1]), np.float32)
    return np.concatenate([left, right], axis=1, out=joined)


def _checked_bits(values: Any, bits: int, name: str) -> Array:
    array = np.asarray(values)
    if array.ndim != 2 or array.shape[1] != bits:
        raise InputError(f"the {name} must have shape (n, {bits}), not {array.shape}")
    if not ((array == 0) | (array == 1)).all():
        raise InputError(f"the {name} must hold only 0 and 1")
    return array


def eve_networks(recipe: Recipe) -> Networks:
    return Networks("paper" if recipe.network == "paper" else "reference", recipe.bits, 0, recipe.bits)


def load(path: str | PathLike[str]) -> Cipher:
    stored = read_stored(Path(path), "cipher")

    def gathered(networks: Networks) -> FloatArray:
        parameters = np.zeros(networks.size + 1, np.float32)
        for name, places in networks.places.items():
            if not name.startswith("eve") or "eve.0.weight" in stored.tensors:
                parameters[places] = stored.tensors[name].reshape(places.shape)
        return parameters

    with reading(Path(path), "an evelab cipher file"):
        recipe = Recipe(**stored.settings["recipe"])
        alone = eve_networks(recipe)
        eve = Eve(alone, gathered(alone)) if "eve.0.weight" in stored.tensors else None
        if recipe.network != "pad":
            return NetworkCipher(recipe, gathered(Networks(recipe.network, recipe.bits, recipe.key_bits)), eve)
        pair = np.array([stored.tensors["alice"], stored.tensors["bob"]], np.float32)
        return PadCipher(recipe, pair.reshape(2, 2 * recipe.bits + 1, 2, recipe.bits), eve)
