"""From the parameter vector to the weights that the kernel works with, and from their gradients back.

The reference network has no activation between its dense layer and its first convolution. So that convolution is
applied to the dense layer's weights, once a step, and not to every example.
"""

import numpy as np

from evelab.cipher.kernel import tiles
from evelab.cipher.kernel.convolutions import TO_EXPONENT
from evelab.cipher.kernel.tiles import BLOCK, EXAMPLES, NIBBLES, TILE, UNITS
from evelab.cipher.kernel.wiring import Player, Wiring
from evelab.core.arrays import FloatArray
from evelab.core.simd import helper, load, store, subroutine, total, zeros


@helper
def block_at(wiring: Wiring, player: Player, channel: int, tile: int, read: int) -> int:
    blocks = player.dense + channel * player.half + wiring.tiles * UNITS
    return blocks + (tile * (player.words + player.cipher_tiles) + read) * BLOCK


@helper
def table_at(player: Player, channel: int, tile: int, word: int) -> int:
    return player.tables + ((tile * player.words + word) * 2 + channel) * TILE


@helper
def _folded(
    wiring: Wiring, player: Player, weights: FloatArray, channel: int
) -> tuple[np.float32, np.float32, np.float32]:
    """The bias, and the weights of the even and the odd units, in a channel of the first sigmoid's input."""
    if wiring.paper is not None:
        return np.float32(0), np.float32(1 - channel), np.float32(channel)
    taps = weights[player.mixing + 3 * channel :]
    return taps[0], taps[1], taps[2]


@subroutine
def lay_out(wiring: Wiring, player: Player, parameters: FloatArray, weights: FloatArray) -> None:
    names = wiring.names[player.raw : player.dense]
    raw = weights[player.raw : player.dense]
    for at in range(len(names)):
        raw[at] = parameters[names[at]]
    for channel in range(2):
        bias, of_even, of_odd = _folded(wiring, player, weights, channel)
        for at in range(0, player.half, UNITS):
            row = of_even * load(raw, at, UNITS) + of_odd * load(raw, player.half + at, UNITS)
            row = row + bias if at < wiring.tiles * UNITS else row
            store(
                weights, player.dense + channel * player.half + at, row * TO_EXPONENT if at < player.transposed else row
            )
        for tile in range(wiring.tiles):
            for word in range(player.words):
                table = table_at(player, channel, tile, word)
                tiles.clear(weights, table, TILE)
                tiles.add_product(weights, table, NIBBLES, 0, weights, block_at(wiring, player, channel, tile, word))


@subroutine
def gather_gradient(
    wiring: Wiring, player: Player, weights: FloatArray, sums: FloatArray, gradient: FloatArray
) -> None:
    """The transpose of `lay_out`: add a player's sums to the parameters' gradient, and clear them."""
    for channel in range(2):
        for tile in range(wiring.tiles):
            for word in range(player.words):
                block = block_at(wiring, player, channel, tile, word)
                table = table_at(player, channel, tile, word)
                tiles.add_transposed_product(sums, block, NIBBLES, 0, sums, table, EXAMPLES)
        _, of_even, of_odd = _folded(wiring, player, weights, channel)
        by_bias = by_even = by_odd = zeros(sums, UNITS)
        for at in range(0, player.transposed, UNITS):
            row = load(sums, player.dense + channel * player.half + at, UNITS)
            even = player.raw + at
            odd = player.raw + player.half + at
            by_bias = by_bias + row if at < wiring.tiles * UNITS else by_bias
            by_even = by_even + row * load(weights, even, UNITS)
            by_odd = by_odd + row * load(weights, odd, UNITS)
            store(sums, even, load(sums, even, UNITS) + of_even * row)
            store(sums, odd, load(sums, odd, UNITS) + of_odd * row)
        gradients = sums[player.mixing + 3 * channel :]
        gradients[0] = total(by_bias)
        gradients[1] = total(by_even)
        gradients[2] = total(by_odd)
    for start, size in (
        (player.raw, player.transposed),
        (player.raw + player.half, player.transposed),
        (player.mixing, player.dense - player.mixing),
    ):
        names = wiring.names[start : start + size]
        terms = sums[start : start + size]
        for at in range(len(names)):
            gradient[names[at]] += terms[at]
    tiles.clear(sums, player.raw, table_at(player, 0, wiring.tiles, 0) - player.raw)
