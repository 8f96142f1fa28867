"""Which bits of a function's values are XORs of bits of the texts, under random keys and one set of masks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Batches, BatchMaker, draw_inputs
from evelab.firmware.kernel.comparing import failing_bits
from evelab.firmware.kernel.formats import KEY, LANES, ONES
from evelab.firmware.tables import PublicBits, RowTable

MOST_CIPHERTEXT_BYTES = 2048
"""The elimination takes cubic time."""
SURVEYED_BYTES = 256
"""Of a longer plaintext or key, only so many are set beside the ciphertext."""
CHECKS = 40
"""Any other bit passes them all with a chance of 2^−40."""
SPARE_RUNS = 200
"""Beyond those that any bit could be fitted to."""
STRETCH_BYTES = 8 << 20


@dataclass(frozen=True)
class Survey:
    public: PublicBits
    paths_differ: bool
    """Whether some rows were reached by only some of the runs. Of those, nothing is public."""


def survey(emulator: Emulator, seed: Sequence[int], plaintext: ByteArray | None, *, lists_all: bool) -> Survey | None:
    """None if the ciphertext spells bits of the key.

    Args:
        plaintext: by default random ones.
        lists_all: also the rows that have no public bit.
    """
    assert emulator.output
    varied = min(emulator.size_of("plaintext"), SURVEYED_BYTES) if plaintext is None else 0
    draw = partial(draw_inputs, emulator.buffers, plaintext=plaintext, masks=[*seed, 1, 1], coins=[*seed, 1, 2])
    count = -(-(8 * (emulator.output.size + varied) + SPARE_RUNS) // LANES)
    batches = Batches(draw, [*seed, 2], range(count))
    keys, plaintexts, ciphertexts = map(
        np.vstack, zip(*(_texts(emulator, one, varied) for one in batches), strict=True)
    )
    # Both texts together can spell the key of a toy cipher, such as plaintext ^ key.
    choices = (parity_checks(texts) for texts in (np.hstack([plaintexts, ciphertexts]), ciphertexts))
    of_texts = next((checks for checks in choices if (_failing(keys.T, checks) == 0xFF).all()), None)
    if of_texts is None:
        return None
    of_plaintext = parity_checks(plaintexts)
    runs = count * LANES
    found = []
    paths_differ = False
    for table in emulator.stretches(batches, RowTable(max(STRETCH_BYTES // (4 * runs), 256), KEY, columns=runs)):
        is_whole = table.rows["runs"].sum(axis=1) == runs
        paths_differ |= not is_whole.all()
        bits = np.where(is_whole, _public_bits(table.words, of_texts, of_plaintext), 0)
        listed = (bits > 0) | lists_all
        found.append((table.rows["key"][listed], bits[listed]))
    return Survey(PublicBits(*map(np.concatenate, zip(*found, strict=True))), paths_differ)


def _texts(emulator: Emulator, batch: BatchMaker, varied: int) -> tuple[ByteArray, ByteArray, ByteArray]:
    """The keys, so many bytes of the plaintexts, and the ciphertexts."""
    inputs = batch()
    keys = inputs.values["key"][:, :SURVEYED_BYTES].copy()
    plaintexts = inputs.values["plaintext"][:, :varied].copy() if varied else keys[:, :0]
    return keys, plaintexts, emulator.outputs(inputs)


def _public_bits(words: Array, of_texts: Array, of_plaintext: Array) -> Array:
    explained = ~_failing(words, of_texts)
    # A bit that the key did not move here may still hang on rare keys, or on other masks.
    moved = np.zeros_like(explained)
    moved[explained > 0] = _failing(words[explained > 0], of_plaintext)
    return np.where((explained == ONES) & (moved > 0), explained, explained & moved)


def _failing(words: Array, checks: Array) -> Array:
    failing = np.empty(len(words), np.uint32)
    failing_bits(np.ascontiguousarray(words, np.uint32), checks, failing)
    return failing


def parity_checks(texts: ByteArray) -> Array:
    """(CHECKS, runs) masks of runs, over which every XOR of the texts' bits, and 1, sums to 0."""
    runs = len(texts)
    pivots: dict[int, int] = {}
    dependencies = []
    for run, text in enumerate(texts):
        # Below the bits of the text stand those of the runs that were added up.
        row = (int.from_bytes(text.tobytes()) << 1 | 1) << runs | 1 << run
        while (top := row.bit_length()) in pivots:
            row ^= pivots[top]
        if top > runs:
            pivots[top] = row
        else:
            dependencies.append(row)
    coin = random.Random(0)
    checks = np.zeros((CHECKS, runs), np.uint32)
    for check in checks:
        members = 0
        for dependency in dependencies:
            members ^= dependency * coin.getrandbits(1)
        packed = np.frombuffer(members.to_bytes(runs // 8, "little"), np.uint8)
        check[np.unpackbits(packed, bitorder="little") > 0] = ONES
    return checks
