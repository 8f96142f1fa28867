"""The game's forward and backward passes, 64 examples at a time; `wiring` lays out what they work on.

Message and key are (words, EXAMPLES) of uint16. The workspace starts with a tile of scratch. On the way back,
each of its planes is overwritten with the loss's derivative by the inputs of its units.
"""

import numpy as np

from evelab.cipher.kernel import tiles
from evelab.cipher.kernel.convolutions import convolve, convolve_back, logistic
from evelab.cipher.kernel.layout import block_at, lay_out, table_at
from evelab.cipher.kernel.tiles import BLOCK, EXAMPLES, STRIP, TILE, UNITS
from evelab.cipher.kernel.wiring import MIXING, SHIFTS, Player, Wiring
from evelab.core.arrays import Array, FloatArray
from evelab.core.simd import aligned_zeros, helper, kernel, load, signs, spliced, store, subroutine, total, zeros


@subroutine
def forward(wiring: Wiring, player: Player, weights: FloatArray, words: Array, work: FloatArray) -> None:
    plane = wiring.tiles * TILE
    first = player.planes
    mixing = weights[player.mixing :]
    player_words = words[player.first_word : player.first_word + player.words]
    for tile in range(wiring.tiles):
        biases = weights[player.dense + tile * UNITS :]
        tables = weights[table_at(player, 0, tile, 0) :]
        tiles.look_up(work, first + tile * TILE, plane, player_words, biases, player.half, tables)
        for channel in range(2):
            target = first + channel * plane + tile * TILE
            for read in range(player.cipher_tiles):
                block = block_at(wiring, player, channel, tile, player.words + read)
                tiles.add_product(work, target, work, wiring.cipher + read * TILE, weights, block)
    for at in range(first, first + 2 * plane, STRIP):
        store(work, at, logistic(load(work, at, STRIP)))
    if wiring.paper is not None:
        for index, (channel, step) in enumerate(SHIFTS):
            tiles.shift(work, first + (2 + index) * plane, first + channel * plane, wiring.bits, step)
        convolve(work, first, plane, 5, 4, mixing[MIXING:])
        convolve(work, first + 5 * plane, plane, 4, 4, mixing[2 * MIXING :])
        convolve(work, first + 9 * plane, plane, 4, 4, mixing[3 * MIXING :])
        convolve(work, first + 13 * plane, plane, 4, 1, mixing[4 * MIXING :])
    else:
        convolve(work, first, plane, 2, 2, mixing[MIXING:])
        convolve(work, first + 2 * plane, plane, 2, 1, mixing[2 * MIXING :])


@subroutine
def _backward(wiring: Wiring, player: Player, weights: FloatArray, work: FloatArray, sums: FloatArray) -> None:
    """From the output's plane to the dense layer's; `sums` takes the gradients of the convolutions."""
    plane = wiring.tiles * TILE
    first = player.planes
    mixing = weights[player.mixing :]
    if wiring.paper is not None:
        convolve_back(work, first + 13 * plane, plane, 4, 1, mixing[4 * MIXING :], sums[4 * MIXING :])
        convolve_back(work, first + 9 * plane, plane, 4, 4, mixing[3 * MIXING :], sums[3 * MIXING :])
        convolve_back(work, first + 5 * plane, plane, 4, 4, mixing[2 * MIXING :], sums[2 * MIXING :])
        convolve_back(work, first, plane, 5, 4, mixing[MIXING:], sums[MIXING:])
        for index, (channel, step) in enumerate(SHIFTS):
            tiles.shift(work, player.output, first + (2 + index) * plane, wiring.bits, -step)
            tiles.add_plane(work, first + channel * plane, player.output, plane)
    else:
        convolve_back(work, first + 2 * plane, plane, 2, 1, mixing[2 * MIXING :], sums[2 * MIXING :])
        convolve_back(work, first, plane, 2, 2, mixing[MIXING:], sums[MIXING:])


@subroutine
def _add_dense_gradient(
    wiring: Wiring, player: Player, examples: int, words: Array, work: FloatArray, sums: FloatArray
) -> None:
    plane = wiring.tiles * TILE
    player_words = words[player.first_word : player.first_word + player.words]
    for tile in range(wiring.tiles):
        biases = sums[player.dense + tile * UNITS :]
        tables = sums[table_at(player, 0, tile, 0) :]
        tiles.look_up_back(work, player.planes + tile * TILE, plane, player_words, biases, player.half, tables)
        for channel in range(2):
            source = player.planes + channel * plane + tile * TILE
            for read in range(player.cipher_tiles):
                block = block_at(wiring, player, channel, tile, player.words + read)
                tiles.add_transposed_product(sums, block, work, wiring.cipher + read * TILE, work, source, examples)


@subroutine
def _add_by_cipher(wiring: Wiring, player: Player, weights: FloatArray, work: FloatArray) -> None:
    for channel in range(2):
        for tile in range(wiring.tiles):
            source = player.planes + (channel * wiring.tiles + tile) * TILE
            blocks = player.dense + channel * player.half + player.transposed + tile * player.cipher_tiles * BLOCK
            for read in range(player.cipher_tiles):
                tiles.add_product(work, wiring.by_cipher + read * TILE, work, source, weights, blocks + read * BLOCK)


@helper
def _bits_wrong(wiring: Wiring, player: Player, words: Array, work: FloatArray, example: int) -> np.float32:
    """Σ |output − message| / 2, which is Σ (1 − output · message) / 2 because |output| ≤ 1."""
    agreement = zeros(work, UNITS)
    for tile in range(wiring.tiles):
        message = signs(words[tile, example]) * load(wiring.present, tile * UNITS, UNITS)
        agreement += load(work, player.output + tile * TILE + example * UNITS, UNITS) * message
    return np.float32((wiring.bits - total(agreement)) / 2)


@subroutine
def _start_backward(wiring: Wiring, player: Player, words: Array, work: FloatArray) -> None:
    """The start of the workspace holds, for each example, the loss's derivative by the player's bits wrong."""
    for tile in range(wiring.tiles):
        by_agreement = load(wiring.present, tile * UNITS, UNITS) * -0.5
        for example in range(EXAMPLES):
            at = player.output + tile * TILE + example * UNITS
            output = load(work, at, UNITS)
            by_output = signs(words[tile, example]) * by_agreement * work[example]
            store(work, at, by_output * (1.0 - output * output))


@spliced
def add_gradient(
    wiring: Wiring,
    of_eve: bool,
    averaged: bool,
    examples: int,
    weights: FloatArray,
    words: Array,
    work: FloatArray,
    sums: FloatArray,
) -> None:
    """For the first so many examples, whose ciphertext is in the workspace, add the gradient of one of two losses:

    Eve's bits wrong, or Bob's bits wrong / N + (N/2 − Eve's bits wrong)² / (N/2)².
    """
    alice = wiring.alice
    bob = wiring.bob
    eve = wiring.eve
    by_bits_wrong = work[:examples]
    work[examples:EXAMPLES] = 0
    forward(wiring, eve, weights, words, work)
    if of_eve:
        by_bits_wrong[:] = 1
        _start_backward(wiring, eve, words, work)
        _backward(wiring, eve, weights, work, sums[eve.mixing :])
        _add_dense_gradient(wiring, eve, examples, words, work, sums)
        return
    for example in range(examples):
        work[example] = (_bits_wrong(wiring, eve, words, work, example) - wiring.bits / 2) * (8 / wiring.bits**2)
    if averaged:
        by_bits_wrong[:] = total(load(work, 0, EXAMPLES)) / examples
    _start_backward(wiring, eve, words, work)
    _backward(wiring, eve, weights, work, work[EXAMPLES:])  # her own gradient is not wanted, so it goes to scratch
    _add_by_cipher(wiring, eve, weights, work)
    forward(wiring, bob, weights, words, work)
    by_bits_wrong[:] = 1 / wiring.bits
    _start_backward(wiring, bob, words, work)
    _backward(wiring, bob, weights, work, sums[bob.mixing :])
    _add_dense_gradient(wiring, bob, examples, words, work, sums)
    _add_by_cipher(wiring, bob, weights, work)
    for at in range(0, wiring.tiles * TILE, STRIP):
        sent = load(work, alice.output + at, STRIP)
        by_sent = load(work, wiring.by_cipher + at, STRIP)
        store(work, alice.output + at, by_sent * (1.0 - sent * sent))
        store(work, wiring.by_cipher + at, zeros(work, STRIP))
    _backward(wiring, alice, weights, work, sums[alice.mixing :])
    _add_dense_gradient(wiring, alice, examples, words, work, sums)


@subroutine
def take_examples(
    wiring: Wiring, first: int, all_words: Array, ciphertext: FloatArray, words: Array, work: FloatArray
) -> None:
    """Take the examples from `first` on out of (words, examples) and (examples, whole tiles of values) arrays."""
    for example in range(min(EXAMPLES, len(ciphertext) - first)):
        for word in range(len(all_words)):
            words[word, example] = all_words[word, first + example]
        for tile in range(ciphertext.shape[1] // UNITS):
            row = load(ciphertext[first + example], tile * UNITS, UNITS)
            store(work, wiring.cipher + tile * TILE + example * UNITS, row)


@kernel
def respond(
    wiring: Wiring, player: Player, parameters: FloatArray, all_words: Array, ciphertext: FloatArray
) -> FloatArray:
    """(examples, whole tiles of values): one player's outputs, for inputs as `take_examples` wants them."""
    weights = aligned_zeros(len(wiring.names), parameters)
    work = aligned_zeros(wiring.by_cipher, parameters)
    words = np.zeros((len(all_words), EXAMPLES), np.uint16)
    outputs = np.empty((len(ciphertext), wiring.tiles * UNITS), np.float32)
    lay_out(wiring, player, parameters, weights)
    for first in range(0, len(outputs), EXAMPLES):
        take_examples(wiring, first, all_words, ciphertext, words, work)
        forward(wiring, player, weights, words, work)
        for example in range(min(EXAMPLES, len(outputs) - first)):
            for tile in range(wiring.tiles):
                row = load(work, player.output + tile * TILE + example * UNITS, UNITS)
                store(outputs, (first + example) * outputs.shape[1] + tile * UNITS, row)
    return outputs
