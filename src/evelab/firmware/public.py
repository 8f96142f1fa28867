"""Which values hang only on the plaintext and the ciphertext, though they are computed from the key.

With the masks held still, a batch of random keys and plaintexts shows whether a bit is an XOR of bits of the texts.
That holds for the ciphertext in any packing, under any mask, and for its transitions. The kernel leaves such bits out,
and takes whatever is computed from a whole such word as public too.
"""

import random
from collections.abc import Sequence
from functools import partial

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.core.parallel import thread_map
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import draw_inputs
from evelab.firmware.kernel.comparing import failing_bits
from evelab.firmware.kernel.formats import KEY, LANES, ONES
from evelab.firmware.tables import NOTHING_PUBLIC, PublicBits, Table

MOST_CIPHERTEXT_BYTES = 2048
"""The elimination takes cubic time."""
MOST_PLAINTEXT_BYTES = 256
"""Of a longer one, only so many are combined with the ciphertext."""
CHECKS = 40
SPARE_RUNS = 200
"""Beyond those that any bit could be fitted to."""
MASKINGS = 2
STRETCH_BYTES = 8 << 20


def public_bits(emulator: Emulator, seed: Sequence[int]) -> PublicBits | None:
    """None if the ciphertext spells bits of the key, so that nothing can be called public."""
    if emulator.output is None:
        return NOTHING_PUBLIC
    surveys = thread_map(lambda masking: _survey(emulator, [*seed, masking]), range(MASKINGS))
    first, *others = surveys
    for other in others:
        if first is None or other is None:
            return None
        keys, ours, theirs = np.intersect1d(first.keys, other.keys, return_indices=True)
        first = PublicBits(keys, first.bits[ours] & other.bits[theirs])
    return first


def _survey(emulator: Emulator, seed: Sequence[int]) -> PublicBits | None:
    assert emulator.output
    bits = 8 * (emulator.output.size + min(emulator.size_of("plaintext"), MOST_PLAINTEXT_BYTES))
    draw = partial(draw_inputs, emulator.buffers, masks=[*seed, 1, 1], coins=[*seed, 1, 2])
    batches = [partial(draw, [*seed, 2, number]) for number in range(-(-(bits + SPARE_RUNS) // LANES))]
    inputs = [batch() for batch in batches]
    keys = np.vstack([one.values["key"] for one in inputs]).T.astype(np.uint32)
    ciphertexts = np.vstack([emulator.outputs(one) for one in inputs])
    plaintexts = np.vstack([one.values.get("plaintext", ciphertexts[:LANES, :0]) for one in inputs])
    plaintexts = plaintexts[:, :MOST_PLAINTEXT_BYTES]
    # Both texts together can spell the key of a toy cipher, such as plaintext ^ key.
    choices = (parity_checks(texts) for texts in (np.hstack([plaintexts, ciphertexts]), ciphertexts))
    of_texts = next((checks for checks in choices if (_failing(keys, checks) == 0xFF).all()), None)
    if of_texts is None:
        return None
    of_plaintext = parity_checks(plaintexts)
    runs = len(ciphertexts)
    found = []
    for table in emulator.stretches(batches, Table(max(STRETCH_BYTES // (4 * runs), 256), KEY, columns=runs)):
        explained = np.where(table.rows["runs"].sum(axis=1) == runs, ~_failing(table.words, of_texts), 0)
        # A bit that the key did not move here may still hang on rare keys, or on other masks.
        candidates = np.flatnonzero(explained)
        moved = _failing(table.words[candidates], of_plaintext) & explained[candidates]
        public = np.where(explained[candidates] == ONES, ONES, moved).astype(np.uint32)
        found.append(PublicBits(table.rows["key"][candidates][moved > 0], public[moved > 0]))
    return PublicBits(*map(np.concatenate, zip(*found, strict=True)))


def _failing(words: Array, checks: Array) -> Array:
    failing = np.empty(len(words), np.uint32)
    failing_bits(np.ascontiguousarray(words), checks, failing)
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
