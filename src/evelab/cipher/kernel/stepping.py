"""Many steps of the game in one call: drawing the batches, sharing them among threads, and Adam."""

from typing import NamedTuple

import numpy as np

from evelab.cipher.kernel.layout import gather_gradient, lay_out
from evelab.cipher.kernel.passes import add_gradient, forward, take_examples
from evelab.cipher.kernel.tiles import EXAMPLES, TILE
from evelab.cipher.kernel.wiring import Wiring
from evelab.core.arrays import Array, FloatArray
from evelab.core.simd import aligned_zeros, fetch_add, kernel, random_word, spliced, subroutine

ALICE_AND_BOBS_TURN = 0
EVES_TURN = 1
SIDES = (ALICE_AND_BOBS_TURN, ALICE_AND_BOBS_TURN, EVES_TURN)
"""On which turn each player learns."""
TAKEN = 0
READY = 16
DONE = 32
"""Places in `counters`, on separate cache lines: parts handed out, steps finished, and parts finished."""


class Pool(NamedTuple):
    """Examples of a cipher that the kernel cannot compute, as `take_examples` wants them."""

    messages: Array
    ciphertext: FloatArray


class Schedule(NamedTuple):
    turns: Array
    """Whose each step is."""
    seeds: Array
    """(turns, parts): each batch is drawn in parts, so that the result does not depend on the threads."""
    bounds: Array
    """Where each part of a batch starts, and where the last ends."""
    rate: float
    averaged: bool
    pool: Pool
    """If it is empty, messages and keys are drawn afresh, and Alice encrypts them."""


@subroutine
def _adam(first: int, end: int, step: int, rate: float, gradients: FloatArray, state: FloatArray) -> None:
    """TensorFlow's Adam on parameters first … end; `state` is the parameters and their two moments."""
    corrected = np.float32(rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step))
    summed = gradients[0, first:end]
    for part in range(1, len(gradients)):
        other = gradients[part, first:end]
        for name in range(len(summed)):
            summed[name] += other[name]
    values = state[0, first:end]
    means = state[1, first:end]
    squares = state[2, first:end]
    for name in range(len(summed)):
        # The tiny terms keep an idle weight's moments from becoming denormal, which is very slow.
        means[name] += np.float32(0.1) * (summed[name] - means[name] + np.float32(1e-30))
        squares[name] += np.float32(0.001) * (summed[name] * summed[name] - squares[name] + np.float32(1e-30))
        values[name] -= corrected * means[name] / (np.sqrt(squares[name]) + np.float32(1e-8))


@spliced
def _draw(wiring: Wiring, pool: Pool, random: Array, weights: FloatArray, words: Array, work: FloatArray) -> None:
    if len(pool.ciphertext):
        first = int(random_word(random) % np.uint64(len(pool.ciphertext) // EXAMPLES)) * EXAMPLES
        take_examples(wiring, first, pool.messages, pool.ciphertext, words, work)
        return
    for word in range(len(words)):
        for example in range(0, EXAMPLES, 4):
            drawn = random_word(random)
            for quarter in range(4):
                words[word, example + quarter] = drawn >> np.uint64(16 * quarter)
    forward(wiring, wiring.alice, weights, words, work)


@kernel
def play(
    wiring: Wiring, schedule: Schedule, state: FloatArray, steps: Array, gradients: FloatArray, counters: Array
) -> None:
    """Take the schedule's steps. Any number of threads may call this together, and then share each batch.

    A step lasts under a millisecond, so threads wait for each other by spinning, not by sleeping.

    Args:
        steps: how many each side has taken so far.
        gradients: (parts, parameters) of scratch space.
        counters: zeros.
    """
    parameters = state[0]
    players = (wiring.alice, wiring.bob, wiring.eve)
    weights = aligned_zeros(len(wiring.names), parameters)
    sums = aligned_zeros(len(wiring.names), parameters)
    work = aligned_zeros(wiring.by_cipher + wiring.tiles * TILE, parameters)
    words = np.zeros((max(wiring.alice.words, len(schedule.pool.messages)), EXAMPLES), np.uint16)
    parts = len(gradients)
    random = np.empty(1, np.uint64)
    laid_at = np.full(3, -1)
    while True:
        # A thread takes a part only once it can start on it, so none waits for a thread that is not running.
        if fetch_add(counters, TAKEN, 0) // parts > fetch_add(counters, READY, 0) < len(schedule.turns):
            continue
        step, part = divmod(fetch_add(counters, TAKEN, 1), parts)
        if step >= len(schedule.turns):
            return
        while fetch_add(counters, READY, 0) < step:
            pass
        turn = schedule.turns[step]
        random[0] = schedule.seeds[step, part]
        for index, side in enumerate(SIDES):
            if laid_at[index] != steps[side]:
                lay_out(wiring, players[index], parameters, weights)
                laid_at[index] = steps[side]
        for done in range(schedule.bounds[part], schedule.bounds[part + 1], EXAMPLES):
            _draw(wiring, schedule.pool, random, weights, words, work)
            examples = min(schedule.bounds[part + 1] - done, EXAMPLES)
            add_gradient(wiring, turn == EVES_TURN, schedule.averaged, examples, weights, words, work, sums)
        first, end = (wiring.first_of_eve, len(parameters) - 1) if turn == EVES_TURN else (0, wiring.first_of_eve)
        gradients[part, first:end] = 0
        for index, side in enumerate(SIDES):
            if side == turn:
                gather_gradient(wiring, players[index], weights, sums, gradients[part])
        if fetch_add(counters, DONE, 1) % parts == parts - 1:
            steps[turn] += 1
            _adam(first, end, steps[turn], schedule.rate, gradients, state)
            fetch_add(counters, READY, 1)
