"""Networks in training: their parameters, optimiser state and source of batches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evelab.cipher.game.recipes import Recipe
from evelab.cipher.kernel.passes import respond
from evelab.cipher.kernel.stepping import Pool, Schedule, play
from evelab.cipher.kernel.tiles import EXAMPLES
from evelab.cipher.kernel.wiring import Networks, Player, tile_count, widened
from evelab.core.arrays import Array, FloatArray
from evelab.core.errors import InputError
from evelab.core.parallel import thread_map

LARGEST_WEIGHT = 1e3
DIVERGED = "the training diverged; lower the learning rate"
PART_SHARES = ((1 << 18, [13] * 4 + [3] * 4), (1 << 16, [13, 13, 3, 3]), (1 << 13, [1, 1]), (0, [1]))
"""From so many message bits in a batch on, the relative sizes of its parts."""
NO_POOL = Pool(np.empty((0, 0), np.uint16), np.empty((0, 0), np.float32))


def require_stable(parameters: FloatArray) -> None:
    if not np.abs(parameters).max() < LARGEST_WEIGHT:
        raise InputError(DIVERGED)


def _part_bounds(recipe: Recipe) -> Array:
    """Each thread takes a large part, and then a small one, or more of those if another thread has fallen behind."""
    shares = next(parts for least, parts in PART_SHARES if recipe.batch_size * recipe.bits >= least)
    blocks = np.cumsum([0, *shares]) * -(-recipe.batch_size // EXAMPLES) // sum(shares)
    return np.unique(np.minimum(blocks * EXAMPLES, recipe.batch_size))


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

    def after(self, turns: list[int], repeats: int, recipe: Recipe, pool: Pool = NO_POOL) -> Self:
        """A copy that has taken the turns so many times, so that an interruption never leaves half a step."""
        state, steps, rng = (self.state.copy(), self.steps.copy(), np.random.default_rng([*self.random, *self.steps]))
        bounds = _part_bounds(recipe)
        parts = len(bounds) - 1
        order = np.tile(np.array(turns, np.int64), repeats)
        seeds = rng.integers(0, 2**64, (len(order), parts), np.uint64)
        schedule = Schedule(order, seeds, bounds, float(recipe.learning_rate), recipe.averaged_loss, pool)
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
        layers = players.networks
        return cls(
            Networks(layers.network, layers.bits, 0, layers.cipher_width),
            players.state[0, layers.first_of_eve :].copy(),
        )

    def __call__(self, ciphertext: FloatArray) -> FloatArray:
        """Her estimate of each message bit, from −1 to 1."""
        if ciphertext.shape[1:] != (self.networks.cipher_width,):
            raise InputError(
                f"Eve reads a ciphertext of shape (n, {self.networks.cipher_width}), not {ciphertext.shape}"
            )
        return outputs(self.networks, self.networks.wiring.eve, self.parameters, [], ciphertext)


def outputs(
    networks: Networks, player: Player, parameters: FloatArray, secrets: list[Array], ciphertext: Array
) -> FloatArray:
    """(examples, bits): what a player makes of the secrets (message, key, both or none) and the ciphertext."""
    words = np.concatenate([np.empty((0, len(ciphertext)), np.uint16), *map(_as_words, secrets)])
    result = respond(networks.wiring, player._replace(first_word=0), parameters, words, _in_whole_tiles(ciphertext))
    return np.ascontiguousarray(result[:, : networks.bits])


def pool_of(message: Array, ciphertext: Array) -> Pool:
    return Pool(_as_words(message), _in_whole_tiles(ciphertext))


def _as_words(bits: Array) -> Array:
    """(words, examples) from (examples, bits), where a bit is set if it is positive."""
    words = np.packbits(widened(bits > 0), bitorder="little").view("<u2")
    return np.ascontiguousarray(words.reshape(len(bits), tile_count(bits.shape[1])).T, np.uint16)


def _in_whole_tiles(values: Array) -> FloatArray:
    return np.require(widened(values), np.float32, ["C", "W"])
