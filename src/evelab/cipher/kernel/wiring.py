"""The players' layers, their places in the parameter vector, and the layout in which the kernel wants them.

The kernel splits a dense layer's outputs into two channels, the even and the odd units. Every convolution is
then one that mixes channels at each position, once the paper's network has its three shifted channels too.
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from evelab.cipher.kernel.tiles import TILE, UNITS
from evelab.core.arrays import Array, FloatArray

ALICE, BOB, EVE = range(3)
PLAYERS = ("alice", "bob", "eve")
CONVOLUTIONS = {
    "reference": ((2, 1, 2, 2), (1, 2, 2, 1), (1, 2, 1, 1)),
    "paper": ((4, 1, 2, 1), (2, 2, 4, 2), (1, 4, 4, 1), (1, 4, 1, 1)),
}
"""(width, channels in, channels out, stride), all with same padding."""
SHIFTS = ((1, -1), (0, 1), (1, 1))
"""The channel and the step from which the paper's network takes its channels 2, 3 and 4."""
MIXING = 32
"""Room for one convolution's (outputs, 1 + inputs) biases and weights."""


class Player(NamedTuple):
    first_word: int = 0
    words: int = 0
    """The run of 16-bit words of message and key that the dense layer reads."""
    cipher_tiles: int = 0
    """The tiles of ciphertext that it reads."""
    half: int = 0
    """The size of one channel of the dense layer: biases, then for each tile written a block for each word and
    cipher tile, and then, from `transposed` on, the cipher tiles' blocks again for the way back."""
    transposed: int = 0
    raw: int = 0
    """This and the next three are places in the kernel's weights, and in the sums of their gradients."""
    mixing: int = 0
    """Room for five convolutions; the first is the one that is folded into the dense layer, if there is one."""
    dense: int = 0
    """The dense layer as the passes use it; `layout.lay_out` derives it and the tables from the raw one."""
    tables: int = 0
    planes: int = 0
    """This and the next are places in the workspace, where each layer's planes follow those that it reads."""
    output: int = 0


class Wiring(NamedTuple):
    alice: Player
    bob: Player
    eve: Player
    paper: Literal[True] | None
    """None for the reference network. As the two differ in type, each is compiled without the other's layers."""
    bits: int
    tiles: int
    """In one plane."""
    cipher: int
    by_cipher: int
    """Places in the workspace: the ciphertext, and the loss's derivative by it. The workspace ends a plane later."""
    names: Array
    """For each of the kernel's weights, the index of its parameter. The last parameter is always 0."""
    present: FloatArray
    """For the units of a plane's tiles: 1 up to `bits`, then 0."""
    first_of_eve: int
    """Eve's parameters follow Alice's and Bob's."""


def tile_count(units: int) -> int:
    return -(-units // UNITS)


def widened(values: Array, filler: int = 0) -> Array:
    """The values, with their last axis filled up to whole tiles."""
    missing = -values.shape[-1] % UNITS
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)], constant_values=filler) if missing else values


class Networks:
    """The shapes of the players' layers, and their places in the parameter vector.

    Args:
        cipher_width: if given, there is only an Eve, and she reads so many values of someone else's cipher.
    """

    def __init__(self, network: str, bits: int, key_bits: int, cipher_width: int | None = None) -> None:
        self.network = network
        self.bits = bits
        self.key_bits = key_bits
        self.cipher_width = cipher_width or bits
        self.players = [EVE] if cipher_width else [ALICE, BOB, EVE]
        self.places: dict[str, Array] = {}
        """By name, such as `alice.0.weight`; dense weights are (in, out), and convolutions (width, in, out)."""
        self.size = 0
        for player in self.players:
            self.first_of_eve = self.size
            dense = (self.cipher_width if player == EVE else bits + key_bits, 2 * bits)
            for layer, shape in enumerate([dense, *(convolution[:3] for convolution in CONVOLUTIONS[network])]):
                for part, sizes in (("weight", shape), ("bias", shape[-1:])):
                    self.places[f"{PLAYERS[player]}.{layer}.{part}"] = self.size + np.arange(np.prod(sizes)).reshape(
                        sizes
                    )
                    self.size += int(np.prod(sizes))

    def initial(self, rng: np.random.Generator) -> FloatArray:
        """Zero biases, and weights of Xavier's variance: uniform, or for the paper's network truncated normal."""
        parameters = np.zeros(self.size + 1, np.float32)
        for name, places in self.places.items():
            if name.endswith("weight"):
                deviation = (2 / (places.size / places.shape[-1] + places.size / places.shape[-2])) ** 0.5
                normal = rng.standard_normal(2 * places.size + 20)
                draws = normal[np.abs(normal) < 2][: places.size] / 0.88
                unit = draws if self.network == "paper" else rng.uniform(-(3**0.5), 3**0.5, places.size)
                parameters[places.ravel()] = deviation * unit
        return parameters

    def _tiled(self, names: Array) -> Array:
        """The last axis split into (tiles, UNITS), and filled up with the parameter that is always 0."""
        return widened(names, self.size).reshape(*names.shape[:-1], tile_count(names.shape[-1]), UNITS)

    def _dense(self, player: int, cipher_tiles: int) -> list[Array]:
        """The dense layer's biases, blocks and transposed blocks, each with the channel on its first axis."""
        weights, biases = (self.places[f"{PLAYERS[player]}.0.{part}"] for part in ("weight", "bias"))
        first, key = np.split(weights, [len(weights) if player == EVE else self.bits])
        # Words come before cipher tiles, so Bob's key moves to the front.
        inputs = [self._tiled(part.T) for part in ((first, key) if player == ALICE else (key, first))]

        def by_channel(names: Array) -> Array:
            return self._tiled(np.moveaxis(names.reshape(self.bits, 2, -1), 0, -1)).swapaxes(1, 2)

        blocks = by_channel(np.concatenate(inputs, axis=1)).reshape(2, tile_count(self.bits), -1, UNITS, UNITS)
        transposed = blocks[:, :, blocks.shape[2] - cipher_tiles :].swapaxes(3, 4)
        return [by_channel(biases), blocks, transposed]

    def _convolutions(self, player: int) -> list[Array]:
        """For each, the (outputs, 1 + inputs) biases and weights with which it mixes channels."""
        matrices = []
        for layer, (width, _, outputs, stride) in enumerate(CONVOLUTIONS[self.network], 1):
            weights, biases = (self.places[f"{PLAYERS[player]}.{layer}.{part}"] for part in ("weight", "bias"))
            matrix = weights.reshape(-1, outputs).T
            if width > stride:  # it is applied twice, at the even and at the odd unit of each position
                in_order = np.full((2, outputs, 5), self.size)
                in_order[0, :, :4] = in_order[1, :, 1:] = matrix
                offsets = np.array([0, 1, *(channel + 2 * step for channel, step in SHIFTS)])
                matrix = in_order.reshape(-1, 5)[:, offsets + 1]
                biases = np.tile(biases, 2)
            matrices.append(np.column_stack([biases, matrix]))
        return matrices

    @cached_property
    def wiring(self) -> Wiring:
        tiles = tile_count(self.bits)
        is_paper = self.network == "paper"
        plane = tiles * TILE
        players = [Player()] * 3
        names = np.empty(0, np.intp)
        planes = TILE * (1 if ALICE in self.players else 1 + tile_count(self.cipher_width))
        for player in self.players:
            cipher_tiles = 0 if player == ALICE else tile_count(self.cipher_width)
            biases, blocks, transposed = self._dense(player, cipher_tiles)
            raw = np.hstack([indices.reshape(2, indices[0].size) for indices in (biases, blocks, transposed)])
            matrices = self._convolutions(player)
            if is_paper:
                matrices = [np.empty((0, 0), np.intp), *matrices]
            mixing = np.full((5, MIXING), self.size)
            for room, matrix in zip(mixing, matrices, strict=False):
                room[: matrix.size] = matrix.ravel()
            words = blocks.shape[2] - cipher_tiles
            dense = len(names) + raw.size + mixing.size
            output = planes + plane * sum(matrix.shape[1] - 1 for matrix in matrices[1:])
            players[player] = Player(
                first_word=tiles if player == BOB else 0,
                words=words,
                cipher_tiles=cipher_tiles,
                half=raw.shape[1],
                transposed=raw.shape[1] - transposed[0].size,
                raw=len(names),
                mixing=len(names) + raw.size,
                dense=dense,
                tables=dense + raw.size,
                planes=planes,
                output=output,
            )
            derived = np.full(raw.size + 2 * plane * words, self.size)
            names = np.concatenate([names, raw.ravel(), mixing.ravel(), derived])
            planes = output + plane
        return Wiring(
            players[ALICE],
            players[BOB],
            players[EVE],
            is_paper or None,
            self.bits,
            tiles,
            players[ALICE].output or TILE,
            planes,
            names.astype(np.uint32),
            (np.arange(tiles * UNITS) < self.bits).astype(np.float32),
            self.first_of_eve,
        )
