"""The game's forward pass, backward pass and Adam, fused, with 64 examples in the lanes of every row.

The workspace holds a row for each unit's output and, `wiring.rows` later, one for the loss's derivative by
that unit's input. See `wiring` for how layers become operations.
"""

from typing import NamedTuple

import numpy as np

from evelab.arrays import Array, FloatArray
from evelab.cipher.wiring import (
    ALICE,
    BACK_THROUGH_BOB_AND_ALICE,
    BACK_THROUGH_EVE,
    BOB,
    EVE,
    SIGMOID,
    TANH,
    Wiring,
)
from evelab.simd import (
    REGISTER_BYTES,
    Vector,
    aligned_zeros,
    fetch_add,
    fold,
    helper,
    kernel,
    load,
    maximum,
    minimum,
    random_word,
    signs,
    store,
    total,
    zeros,
)

ALICE_AND_BOBS_TURN, EVES_TURN = 0, 1
LANES = 64
STRIP = REGISTER_BYTES
"""The lanes in four registers, which one sweep over an operation computes."""
PARTIALS = STRIP // 4
"""Each parameter's gradient is summed in so many lanes, and reduced once a step."""


@helper
def _activate(work: FloatArray, row: int, rows: int, activation: int) -> None:
    """tanh by a minimax rational function, within 1.1e-6; the sigmoid is ½ + ½ tanh(x / 2)."""
    half = np.float32(0.5 if activation == SIGMOID else 1.0)
    for at in range(row * LANES, (row + rows) * LANES, STRIP):
        x = minimum(maximum(load(work, at, STRIP) * half, -7.0), 7.0)
        square = x * x
        above = ((square + 574.073121) * square + 30853.0195) * square + 250396.007
        below = ((square + 146.939876) * square + 3171.8692) * square + 6947.57249
        store(work, at, x * above / below * (half * np.float32(0.027746339)) + (1 - half))


@helper
def _chained(derivative: Vector, output: Vector, activation: int) -> Vector:
    if activation == SIGMOID:
        return derivative * (output - output * output)
    return derivative * (1.0 - output * output) if activation == TANH else derivative


@kernel
def _propagate(wiring: Wiring, section: int, parameters: FloatArray, work: FloatArray) -> None:
    """Run one section: forwards on the outputs, or backwards on the derivatives."""
    backwards, names, operations = section > EVE, wiring.names, wiring.operations
    half = wiring.rows * LANES if backwards else 0
    for index in range(wiring.sections[section], wiring.sections[section + 1]):
        for strip in range(0, LANES, STRIP):
            row, source = operations[index, 0] * LANES + strip, half + operations[index, 1] * LANES + strip
            at, activation = np.intp(operations[index, 3]), operations[index, 4]
            first, second = (zeros(work, STRIP) + parameters[names[at]], zeros(work, STRIP) + parameters[names[at + 1]])
            for tap in range(operations[index, 2]):
                value, place = load(work, source + tap * LANES, STRIP), np.uintp(at + 2 + 2 * tap)
                first += value * parameters[names[place]]
                second += value * parameters[names[place + np.uintp(1)]]
            if backwards:
                store(work, half + row, _chained(first, load(work, row, STRIP), activation))
                store(work, half + row + LANES, _chained(second, load(work, row + LANES, STRIP), activation))
            else:
                store(work, row, first)
                store(work, row + LANES, second)
        count = operations[index, 5]
        if count:
            _activate(work, np.intp(operations[index, 0]) + 2 - count, count, operations[index, 4])


@helper
def _add(partials: FloatArray, name: int, terms: Vector) -> None:
    store(partials, name * PARTIALS, load(partials, name * PARTIALS, PARTIALS) + fold(terms, PARTIALS))


@kernel
def _collect(wiring: Wiring, player: int, work: FloatArray, partials: FloatArray) -> None:
    """Add each weight's input times its unit's derivative to that weight's gradient."""
    names, operations = wiring.names, wiring.operations
    for index in range(wiring.sections[player], wiring.sections[player + 1]):
        source, at = operations[index, 1] * LANES, np.uintp(operations[index, 3])
        for side in range(2):
            derivative = load(work, (wiring.rows + operations[index, 0] + side) * LANES, LANES)
            _add(partials, names[at + np.uintp(side)], derivative)
            for tap in range(operations[index, 2]):
                value = load(work, source + tap * LANES, LANES)
                _add(partials, names[at + np.uintp(2 + side + 2 * tap)], value * derivative)


@helper
def _bits_wrong(wiring: Wiring, player: int, work: FloatArray) -> Vector:
    """Σ |output − message| / 2, which is Σ (1 − output · message) / 2 because |output| ≤ 1."""
    agreement = zeros(work, LANES)
    for bit in range(wiring.bits):
        agreement += load(work, (wiring.outputs[player] + bit) * LANES, LANES) * load(work, bit * LANES, LANES)
    return 0.5 * (wiring.bits - agreement)


@helper
def _start_backwards(wiring: Wiring, player: int, work: FloatArray, by_bits_wrong: Vector) -> None:
    """Set the derivatives of a player's outputs, given the loss's derivative by that player's bits wrong."""
    for bit in range(wiring.bits):
        row = (wiring.outputs[player] + bit) * LANES
        by_output = by_bits_wrong * load(work, bit * LANES, LANES) * -0.5
        store(work, wiring.rows * LANES + row, _chained(by_output, load(work, row, LANES), TANH))


@kernel
def add_gradient(
    wiring: Wiring,
    of_eve: bool,
    averaged: bool,
    examples: int,
    parameters: FloatArray,
    work: FloatArray,
    partials: FloatArray,
) -> None:
    """For the first `examples` lanes of the inputs in `work`, add the gradient of one of the two losses:

    Eve's bits wrong, or Bob's bits wrong / N + (N/2 − Eve's bits wrong)² / (N/2)².
    """
    spare = 2 * wiring.rows * LANES
    for lane in range(LANES):
        work[spare + lane] = lane < examples
    _propagate(wiring, ALICE, parameters, work)
    _propagate(wiring, EVE, parameters, work)
    live = load(work, spare, LANES)
    if of_eve:
        _start_backwards(wiring, EVE, work, live)
        _propagate(wiring, BACK_THROUGH_EVE, parameters, work)
        _collect(wiring, EVE, work, partials)
        return
    excess = (_bits_wrong(wiring, EVE, work) - wiring.bits / 2) * live
    if averaged:
        excess = live * (total(excess) / examples)
    _start_backwards(wiring, EVE, work, excess * (8 / wiring.bits**2))
    _propagate(wiring, BACK_THROUGH_EVE, parameters, work)
    _propagate(wiring, BOB, parameters, work)
    _start_backwards(wiring, BOB, work, load(work, spare, LANES) * (1 / wiring.bits))
    _propagate(wiring, BACK_THROUGH_BOB_AND_ALICE, parameters, work)
    _collect(wiring, BOB, work, partials)
    _collect(wiring, ALICE, work, partials)


@kernel
def _adam(first: int, end: int, step: int, rate: float, gradients: FloatArray, state: FloatArray) -> None:
    """TensorFlow's Adam on parameters first … end; `state` is the parameters and their two moments."""
    corrected, summed = np.float32(rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)), gradients[0, first:end]
    for part in range(1, len(gradients)):
        other = gradients[part, first:end]
        for name in range(len(summed)):
            summed[name] += other[name]
    values, means, squares = state[0, first:end], state[1, first:end], state[2, first:end]
    for name in range(len(summed)):
        # The tiny terms keep an idle weight's moments from becoming denormal, which is very slow.
        means[name] += np.float32(0.1) * (summed[name] - means[name] + np.float32(1e-30))
        squares[name] += np.float32(0.001) * (summed[name] * summed[name] - squares[name] + np.float32(1e-30))
        values[name] -= corrected * means[name] / (np.sqrt(squares[name]) + np.float32(1e-8))


@helper
def _draw_inputs(wiring: Wiring, pool: FloatArray, random: Array, work: FloatArray) -> None:
    if len(pool):
        first = np.intp(random_word(random) % np.uint64(len(pool))) * pool.shape[1]
        for at in range(0, pool.shape[1], LANES):
            store(work, at, load(pool, first + at, LANES))
    else:
        for row in range(wiring.bits + wiring.key_bits):
            store(work, row * LANES, signs(random_word(random)))


class Schedule(NamedTuple):
    turns: Array
    """Whose each step is."""
    seeds: Array
    """(turns, parts): each batch is drawn in parts, so that the result does not depend on the threads."""
    batch: int
    rate: float
    averaged: bool
    pool: FloatArray
    """(blocks, rows × LANES) inputs to draw from; if empty, messages and keys are drawn bit by bit."""


TAKEN, READY, DONE = 0, 16, 32
"""Places in `counters`, on separate cache lines: parts handed out, steps finished, and parts finished."""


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
    work, partials = (
        aligned_zeros((2 * wiring.rows + 1) * LANES, state),
        aligned_zeros(state.shape[1] * PARTIALS, state),
    )
    parts, random = len(gradients), np.empty(1, np.uint64)
    while True:
        # A thread takes a part only once it can start on it, so none waits for a thread that is not running.
        if fetch_add(counters, TAKEN, 0) // parts > fetch_add(counters, READY, 0) < len(schedule.turns):
            continue
        step, part = divmod(fetch_add(counters, TAKEN, 1), parts)
        if step >= len(schedule.turns):
            return
        while fetch_add(counters, READY, 0) < step:
            pass
        turn, random[0] = schedule.turns[step], schedule.seeds[step, part]
        for done in range(part * LANES, schedule.batch, parts * LANES):
            _draw_inputs(wiring, schedule.pool, random, work)
            add_gradient(
                wiring,
                turn == EVES_TURN,
                schedule.averaged,
                min(schedule.batch - done, LANES),
                state[0],
                work,
                partials,
            )
        first, end = (wiring.first_of_eve, state.shape[1] - 1) if turn else (0, wiring.first_of_eve)
        for name in range(first, end):
            gradients[part, name] = total(load(partials, name * PARTIALS, PARTIALS))
            store(partials, name * PARTIALS, zeros(partials, PARTIALS))
        if fetch_add(counters, DONE, 1) % parts == parts - 1:
            steps[turn] += 1
            _adam(first, end, steps[turn], schedule.rate, gradients, state)
            fetch_add(counters, READY, 1)


@kernel
def respond(wiring: Wiring, player: int, parameters: FloatArray, inputs: FloatArray, first_row: int) -> FloatArray:
    """(examples, bits): one player's outputs for (examples, values) inputs that belong at `first_row`."""
    work, outputs = aligned_zeros(wiring.rows * LANES, parameters), np.empty((len(inputs), wiring.bits), np.float32)
    given, taken = work[first_row * LANES :], work[wiring.outputs[player] * LANES :]
    for start in range(0, len(inputs), LANES):
        block, results = inputs[start : start + LANES], outputs[start : start + LANES]
        for lane in range(len(block)):
            for row in range(block.shape[1]):
                given[row * LANES + lane] = block[lane, row]
        _propagate(wiring, player, parameters, work)
        for lane in range(len(block)):
            for row in range(results.shape[1]):
                results[lane, row] = taken[row * LANES + lane]
    return outputs
