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
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Batch, Batches, draw_inputs
from evelab.firmware.kernel.comparing import failing_bits
from evelab.firmware.kernel.formats import KEY, LANES, ONES
from evelab.firmware.tables import NOTHING_PUBLIC, PublicBits, Table

MOST_CIPHERTEXT_BYTES = 2048
"""The elimination takes cubic time."""
MOST_RESURVEYED_BYTES = 128
MOST_INPUT_BYTES = 256
"""Of a longer plaintext or key, only so many are set beside the ciphertext."""
CHECKS = 40
SPARE_RUNS = 200
"""Beyond those that any bit could be fitted to."""
STRETCH_BYTES = 8 << 20


class Public:
    def __init__(self, emulator: Emulator, seed: Sequence[int]) -> None:
        self._emulator = emulator
        self._seed = seed
        self._paths_differ = False
        self._by_plaintext: dict[bytes, PublicBits] = {}
        found = self._surveyed(None) if emulator.output else NOTHING_PUBLIC
        self.spells_key = found is None
        """Whether the ciphertext spells bits of the key, so that nothing can be called public."""
        self._general = found or NOTHING_PUBLIC

    def under(self, plaintext: ByteArray) -> PublicBits:
        """A survey tells nothing of code that only some runs reach. If there is such, each plaintext gets its own."""
        output = self._emulator.output
        if not (self._paths_differ and len(plaintext) and output and output.size <= MOST_RESURVEYED_BYTES):
            return self._general
        if plaintext.tobytes() not in self._by_plaintext:
            self._by_plaintext[plaintext.tobytes()] = self._surveyed(plaintext) or self._general
        return self._by_plaintext[plaintext.tobytes()]

    def _surveyed(self, plaintext: ByteArray | None) -> PublicBits | None:
        """What is public under two sets of masks."""
        first, second = self._emulator.map(lambda masking: self._survey([*self._seed, masking], plaintext), range(2))
        if first is None or second is None:
            return None
        keys, ours, theirs = np.intersect1d(first.keys, second.keys, return_indices=True)
        return PublicBits(keys, first.bits[ours] & second.bits[theirs])

    def _survey(self, seed: Sequence[int], plaintext: ByteArray | None) -> PublicBits | None:
        emulator = self._emulator
        assert emulator.output
        varied = min(emulator.size_of("plaintext"), MOST_INPUT_BYTES) if plaintext is None else 0
        draw = partial(draw_inputs, emulator.buffers, plaintext=plaintext, masks=[*seed, 1, 1], coins=[*seed, 1, 2])
        batches = Batches(draw, [*seed, 2], range(-(-(8 * (emulator.output.size + varied) + SPARE_RUNS) // LANES)))

        def texts_of(batch: Batch) -> tuple[ByteArray, ByteArray, ByteArray]:
            inputs = batch()
            key = inputs.values["key"]
            text = inputs.values.get("plaintext", key)
            return key[:, :MOST_INPUT_BYTES].copy(), text[:, :varied].copy(), emulator.outputs(inputs)

        keys, plaintexts, ciphertexts = map(np.vstack, zip(*map(texts_of, batches), strict=True))
        # Both texts together can spell the key of a toy cipher, such as plaintext ^ key.
        choices = (parity_checks(texts) for texts in (np.hstack([plaintexts, ciphertexts]), ciphertexts))
        of_texts = next((checks for checks in choices if (_failing(keys.T, checks) == 0xFF).all()), None)
        if of_texts is None:
            return None
        of_plaintext = parity_checks(plaintexts)
        runs = len(ciphertexts)
        found = []
        for table in emulator.stretches(batches, Table(max(STRETCH_BYTES // (4 * runs), 256), KEY, columns=runs)):
            is_whole = table.rows["runs"].sum(axis=1) == runs
            self._paths_differ |= not is_whole.all()
            explained = np.where(is_whole, ~_failing(table.words, of_texts), 0)
            # A bit that the key did not move here may still hang on rare keys, or on other masks.
            candidates = np.flatnonzero(explained)
            moved = _failing(table.words[candidates], of_plaintext) & explained[candidates]
            public = np.where(explained[candidates] == ONES, ONES, moved).astype(np.uint32)
            found.append(PublicBits(table.rows["key"][candidates][moved > 0], public[moved > 0]))
        return PublicBits(*map(np.concatenate, zip(*found, strict=True)))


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
