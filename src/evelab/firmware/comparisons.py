"""The runs of a test. Each comparison has one plaintext, and sets one key against random keys.

Many small ones cover the paths that a plaintext chooses, and the values that a single key hides. A few large ones
find weak leaks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import GROUPS, Batches, draw_inputs, random_bytes

TIERS = ((2, 4), (8, 32))
"""So many comparisons have each such a fraction of the runs."""
MOST_SMALL = 64


@dataclass(frozen=True)
class KeyComparison:
    name: str | None
    """Of a key that is special, and that a cipher may therefore refuse."""
    key: ByteArray
    plaintext: ByteArray
    batches: Batches


def sizes(batches: int) -> list[int]:
    """In batches, the largest first."""
    chosen = [max(batches // fraction, 1) for count, fraction in TIERS for _ in range(count)][:batches]
    left = batches - sum(chosen)
    count = min(left, MOST_SMALL)
    return chosen + [(left + number) // count for number in reversed(range(count))]


def comparisons(emulator: Emulator, seed: Sequence[int], of_sizes: Sequence[int]) -> list[KeyComparison]:
    made = []
    for number, size in enumerate(of_sizes):
        name, key, plaintext = _fixed(emulator, number, np.random.default_rng([*seed, 1, number]))
        draw = partial(draw_inputs, emulator.buffers, key=key, plaintext=plaintext, key_lanes=GROUPS == 0)
        made.append(KeyComparison(name, key, plaintext, Batches(draw, [*seed, 2, number], range(size))))
    return made


def ordinary_comparison(emulator: Emulator, seed: Sequence[int]) -> KeyComparison:
    """Of one batch, under a key that is not special."""
    return comparisons(emulator, seed, [1, 1])[1]


def _fixed(emulator: Emulator, number: int, generator: np.random.Generator) -> tuple[str | None, ByteArray, ByteArray]:
    """The special ones make values 0, all ones or equal, as random inputs hardly ever do."""
    key = random_bytes(generator, 1, emulator.size_of("key"))[0]
    plaintext = random_bytes(generator, 1, emulator.size_of("plaintext"))[0]
    match number:
        case 0:
            return "a key and a plaintext of zeros", key & 0, plaintext & 0
        case 2:
            return "a key of ones", key | 0xFF, plaintext & 0
        case 3:
            return "a key of zeros", key & 0, plaintext
        case 4 if len(plaintext):
            return "a key that equals the plaintext", np.resize(plaintext, len(key)), plaintext
    return None, key, plaintext
