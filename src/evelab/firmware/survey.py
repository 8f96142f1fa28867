"""Which bits of a function's values are XORs of bits of the texts, under random keys and one set of masks."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.firmware.comparisons import KeyComparison
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Batches, BatchMaker, Inputs, draw_inputs
from evelab.firmware.kernel.comparing import failing_bits
from evelab.firmware.kernel.formats import KEY, LANES, ONES
from evelab.firmware.tables import RowTable

MOST_CIPHERTEXT_BYTES = 2048
"""The elimination takes cubic time."""
SURVEYED_BYTES = 1024
"""Of a longer plaintext or key, only so many are set beside the ciphertext."""
CHECKS = 40
"""Any other bit passes them all with a chance of 2^−40."""
SPARE_RUNS = 100
"""Beyond those that any bit could be fitted to."""
STRETCH_BYTES = 8 << 20

SURVEYED = np.dtype([("key", "u8"), ("explained", "u4"), ("moved", "u4")])
"""Of a row: the bits that are XORs of the texts' bits, and those among them that the plaintext alone does not give."""


@dataclass(frozen=True)
class Survey:
    emulator: Emulator
    batches: Batches
    of_texts: Array
    of_plaintext: Array
    """Parity checks, like those of the texts."""

    def rows(self, *, lists_all: bool) -> tuple[Array, bool]:
        """The rows that all runs reach, and whether there are others.

        Args:
            lists_all: also those without an explained bit.
        """
        found = []
        paths_differ = False
        for table, is_whole in self._stretches():
            rows = np.zeros(len(is_whole), SURVEYED)
            rows["key"] = table.rows["key"]
            rows["explained"] = ~_failing(table.words, self.of_texts)
            some = rows["explained"] > 0
            rows["moved"][some] = _failing(table.words[some], self.of_plaintext) & rows["explained"][some]
            found.append(rows[is_whole & (some | lists_all)])
            paths_differ |= not is_whole.all()
        return np.concatenate(found), paths_differ

    def syndromes(self) -> dict[int, bytes]:
        """By the keys of rows. Two rows have the same if their XOR is one of bits of the texts."""
        found: dict[int, bytes] = {}
        for table, is_whole in self._stretches():
            words = table.words[is_whole]
            parities = np.column_stack([np.bitwise_xor.reduce(words & check, axis=1) for check in self.of_texts])
            found |= zip(table.rows["key"][is_whole].tolist(), map(np.ndarray.tobytes, parities), strict=True)
        return found

    def _stretches(self) -> Iterator[tuple[RowTable, Array]]:
        runs = len(self.batches) * LANES
        for table in self.emulator.stretches(
            self.batches, RowTable(max(STRETCH_BYTES // (4 * runs), 256), KEY, columns=runs)
        ):
            yield table, table.rows["runs"].sum(axis=1) == runs


def batch_count(emulator: Emulator, like: KeyComparison | None) -> int:
    assert emulator.output
    return -(-(8 * (emulator.output.size + _varied_bytes(emulator, like)) + SPARE_RUNS) // LANES)


def _varied_bytes(emulator: Emulator, like: KeyComparison | None) -> int:
    return 0 if like else min(emulator.size_of("plaintext"), SURVEYED_BYTES)


def survey(emulator: Emulator, seed: Sequence[int], masking: int, like: KeyComparison | None) -> Survey | None:
    """None if the ciphertext spells bits of the key.

    Args:
        masking: the number of the set of masks. The keys and the plaintexts are the same under each.
        like: take its plaintext, and in one run of each batch its key. By default both are random.
    """

    def draw(of_batch: Sequence[int]) -> Inputs:
        return draw_inputs(
            emulator.buffers,
            of_batch,
            key=like.key if like else None,
            key_lanes=slice(1),
            plaintext=like.plaintext if like else None,
            masks=[*seed, 1, masking],
            coins=[*seed, 2, masking],
        )

    batches = Batches(draw, [*seed, 3], range(batch_count(emulator, like)))
    texts = (_texts(emulator, batch, _varied_bytes(emulator, like)) for batch in batches)
    keys, plaintexts, ciphertexts = map(np.vstack, zip(*texts, strict=True))
    # Both texts together can spell the key of a toy cipher, such as plaintext ^ key.
    for known in (np.hstack([plaintexts, ciphertexts]), ciphertexts):
        if (_failing(keys.T, parity_checks(known)) == 0xFF).all():
            return Survey(emulator, batches, parity_checks(known), parity_checks(plaintexts))
    return None


def _texts(emulator: Emulator, batch: BatchMaker, varied: int) -> tuple[ByteArray, ByteArray, ByteArray]:
    """The keys, so many bytes of the plaintexts, and the ciphertexts."""
    inputs = batch()
    keys = inputs.values["key"][:, :SURVEYED_BYTES].copy()
    plaintexts = inputs.values["plaintext"][:, :varied].copy() if varied else keys[:, :0]
    return keys, plaintexts, emulator.outputs(inputs)


def _failing(words: Array, checks: Array) -> Array:
    failing = np.empty(len(words), np.uint32)
    failing_bits(np.ascontiguousarray(words, np.uint32), checks, failing)
    return failing


def parity_checks(texts: ByteArray) -> Array:
    """(CHECKS, runs) masks of runs, over which every XOR of the texts' bits, and 1, sums to 0."""
    return _parity_checks(texts.tobytes(), len(texts))


@lru_cache(4)
def _parity_checks(texts: bytes, runs: int) -> Array:
    size = len(texts) // runs
    pivots: dict[int, int] = {}
    dependencies = []
    for run in range(runs):
        # Below the bits of the text stand those of the runs that were added up.
        row = (int.from_bytes(texts[run * size : (run + 1) * size]) << 1 | 1) << runs | 1 << run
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
