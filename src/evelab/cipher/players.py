"""Networks in training: their parameters, optimiser state and source of batches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evelab.arrays import Array, FloatArray
from evelab.cipher.kernel import LANES, Schedule, play, respond
from evelab.cipher.recipes import Recipe
from evelab.cipher.wiring import EVE, Networks
from evelab.errors import InputError
from evelab.parallel import thread_map

LARGEST_WEIGHT = 1e3
_NO_POOL = np.empty((0, 0), np.float32)


def require_stable(parameters: FloatArray) -> None:
    if not np.abs(parameters).max() < LARGEST_WEIGHT:
        raise InputError("the training diverged; lower the learning rate")


@dataclass(frozen=True)
class Players:
    networks: Networks
    state: FloatArray
    """(3, parameters): their values and Adam's two moments."""
    steps: Array
    random: Array

    @classmethod
    def drawn(cls, networks: Networks, rng: np.random.Generator) -> Self:
        state = np.zeros((3, networks.size + 1), np.float32)
        state[0] = networks.initial(rng)
        return cls(networks, state, np.zeros(2, np.int64), rng.integers(0, 2**64, 1, np.uint64))

    def after(self, turns: list[int], repeats: int, recipe: Recipe, pool: FloatArray = _NO_POOL) -> Self:
        """A copy that has taken the turns so many times, so that an interruption never leaves half a step."""
        state, steps, rng = (self.state.copy(), self.steps.copy(), np.random.default_rng([*self.random, *self.steps]))
        parts = (
            4 if recipe.batch_size * recipe.bits >= 1 << 18 else 2 if recipe.batch_size * recipe.bits >= 1 << 15 else 1
        )
        order = np.tile(np.array(turns, np.int64), repeats)
        seeds = rng.integers(0, 2**64, (len(order), parts), np.uint64)
        schedule = Schedule(order, seeds, recipe.batch_size, float(recipe.learning_rate), recipe.averaged_loss, pool)
        shared = (
            self.networks.wiring,
            schedule,
            state,
            steps,
            np.empty((parts, state.shape[1]), np.float32),
            np.zeros(48, np.int64),
        )
        thread_map(lambda _: play(*shared), range(parts))
        require_stable(state[0])
        return type(self)(self.networks, state, steps, self.random)


@dataclass(frozen=True)
class Eve:
    """An eavesdropper apart from the game."""

    networks: Networks
    parameters: FloatArray

    @classmethod
    def of(cls, players: Players) -> Self:
        own = players.networks
        return cls(Networks(own.network, own.bits, 0, own.cipher_width), players.state[0, own.first_of_eve :].copy())

    def __call__(self, ciphertext: FloatArray) -> FloatArray:
        """Her estimate of each message bit, from −1 to 1."""
        inputs = np.ascontiguousarray(ciphertext, np.float32)
        return respond(self.networks.wiring, EVE, self.parameters, inputs, self.networks.bits)


def pool_of(message: Array, ciphertext: Array) -> FloatArray:
    """Examples of a cipher that the kernel cannot compute, laid out for an Eve to train on."""
    rows = np.hstack([2.0 * message - 1, ciphertext])[: len(message) // LANES * LANES]
    return np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1), np.float32).reshape(
        -1, rows.shape[1] * LANES
    )
