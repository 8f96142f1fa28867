"""The three networks as one table of banded matrices, which is all that the kernel knows of them.

Every unit is a row of the kernel's workspace. An operation fills two neighbouring rows from a run of other
rows, and names its weights by their place in one parameter vector. A dense layer, a convolution and their
transposes differ only in those names.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from evelab.arrays import Array, FloatArray

LINEAR, SIGMOID, TANH = range(3)
ALICE, BOB, EVE, BACK_THROUGH_EVE, BACK_THROUGH_BOB_AND_ALICE = range(5)
PLAYERS = ("alice", "bob", "eve")
CONVOLUTIONS = {
    "reference": ((2, 1, 2, 2), (1, 2, 2, 1), (1, 2, 1, 1)),
    "paper": ((4, 1, 2, 1), (2, 2, 4, 2), (1, 4, 4, 1), (1, 4, 1, 1)),
}
"""(width, channels in, channels out, stride), all with same padding."""


class Wiring(NamedTuple):
    operations: Array
    """(operations, 6): first row written, first row read, rows read, place in `names`, activation, and the
    number of rows to activate, which is 0 until a layer is complete."""
    names: Array
    """For each operation two biases, then two weights for each row read. The last parameter is always 0."""
    sections: Array
    """Where each of ALICE … BACK_THROUGH_BOB_AND_ALICE starts in `operations`, and where the last ends."""
    outputs: Array
    """The first output row of each player. The message starts at row 0, and the key follows it."""
    rows: int
    bits: int
    key_bits: int
    first_of_eve: int
    """Eve's parameters follow Alice's and Bob's."""


class Networks:
    """The shapes of the players' layers, and their places in the parameter vector.

    Args:
        cipher_width: if given, there is only an Eve, and she reads so many values of someone else's cipher.
    """

    def __init__(self, network: str, bits: int, key_bits: int, cipher_width: int | None = None) -> None:
        self.network, self.bits, self.key_bits, self.cipher_width = (network, bits, key_bits, cipher_width or bits)
        self.players = [EVE] if cipher_width else [ALICE, BOB, EVE]
        self.places: dict[str, Array] = {}
        """By name, such as `alice.0.weight`; dense weights are (in, out), and convolutions (width, in, out)."""
        self.size = 0
        for player in self.players:
            self.first_of_eve = self.size
            dense = (self.cipher_width if player == EVE else bits + key_bits, 2 * bits)
            for layer, shape in enumerate([dense, *(convolution[:3] for convolution in CONVOLUTIONS[network])]):
                for part, own in (("weight", shape), ("bias", shape[-1:])):
                    self.places[f"{PLAYERS[player]}.{layer}.{part}"] = self.size + np.arange(np.prod(own)).reshape(own)
                    self.size += int(np.prod(own))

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

    def _matrices(self, player: int) -> list[tuple[Array, Array, int]]:
        """For each layer: the (out, in) names of its weights, those of its biases, and its activation."""
        name, convolutions = PLAYERS[player], CONVOLUTIONS[self.network]
        dense = self.places[f"{name}.0.weight"].T
        if player == BOB:  # he takes the ciphertext first, but in the workspace it follows the key
            dense = np.roll(dense, self.key_bits, axis=1)
        layers = [(dense, self.places[f"{name}.0.bias"], SIGMOID if self.network == "paper" else LINEAR)]
        length = 2 * self.bits
        for layer, (width, inputs, outputs, stride) in enumerate(convolutions, 1):
            positions = length // stride
            left = max((positions - 1) * stride + width - length, 0) // 2
            matrix = np.full((positions, outputs, length, inputs), self.size)
            for position in range(positions):
                for tap, weights in enumerate(self.places[f"{name}.{layer}.weight"]):
                    if 0 <= (source := position * stride + tap - left) < length:
                        matrix[position, :, source] = weights.T
            biases = np.tile(self.places[f"{name}.{layer}.bias"], positions)
            layers.append((matrix.reshape(len(biases), -1), biases, TANH if layer == len(convolutions) else SIGMOID))
            length = positions
        return layers

    @cached_property
    def wiring(self) -> Wiring:
        layers = {player: self._matrices(player) for player in self.players}
        depth, cipher = len(layers[EVE]), self.bits + self.key_bits
        first_row, rows = {(ALICE, depth - 1): cipher}, cipher + self.cipher_width + self.cipher_width % 2
        for layer in range(depth):  # Bob's and Eve's first layers lie together, so one run leads back to Alice
            for player in self.players:
                if (player, layer) not in first_row:
                    first_row[player, layer], count = rows, len(layers[player][layer][1])
                    rows += count + count % 2
        matrix, biases = np.full((rows, rows), self.size, np.uint32), np.full(rows, self.size, np.uint32)
        pairs: list[list[list[tuple[int, int]]]] = [[] for _ in PLAYERS]
        for player, own in layers.items():
            source = (0, self.bits, cipher)[player]
            for layer, (weights, bias, activation) in enumerate(own):
                row = first_row[player, layer]
                (matrix[row : row + len(bias), source : source + weights.shape[1]], biases[row : row + len(bias)]) = (
                    weights,
                    bias,
                )
                pairs[player].append([(pair, activation) for pair in range(row, row + len(bias), 2)])
                source = row
        sections = [*pairs, pairs[EVE][-2::-1], pairs[BOB][-2::-1] + pairs[ALICE][::-1]]
        operations = []
        names: list[int] = []
        for index, section in enumerate(sections):
            for layer_pairs, (row, activation) in ((own, pair) for own in section for pair in own):
                band = (matrix if index <= EVE else matrix.T)[row : row + 2]
                first, last = np.flatnonzero((band != self.size).any(axis=0))[[0, -1]]
                completes = index <= EVE and activation != LINEAR and row == layer_pairs[-1][0]
                operations.append(
                    (row, first, last + 1 - first, len(names), activation, 2 * len(layer_pairs) * completes)
                )
                names += [
                    *(biases[row : row + 2] if index <= EVE else [self.size] * 2),
                    *band[:, first : last + 1].T.ravel(),
                ]
        starts = np.cumsum([0, *(sum(map(len, section)) for section in sections)])
        outputs = np.array([first_row.get((player, depth - 1), 0) for player in (ALICE, BOB, EVE)])
        return Wiring(
            np.array(operations, np.uint32),
            np.array(names, np.uint32),
            starts,
            outputs,
            rows,
            self.bits,
            self.key_bits,
            self.first_of_eve,
        )
