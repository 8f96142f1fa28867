"""Which bits of a function's values are XORs of the ciphertext's bits, under random keys and one set of masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import Array
from evelab.firmware.comparisons import KeyComparison
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import Batches, Inputs, draw_inputs
from evelab.firmware.kernel.formats import KEY, LANES
from evelab.firmware.parities import failing_bits, parity_checks
from evelab.firmware.tables import RowTable

MOST_CIPHERTEXT_BYTES = 2048
"""The elimination takes cubic time."""
SURVEYED_BYTES = 1024
"""Of a longer key, only so many are set beside the ciphertext."""
SPARE_RUNS = 100
"""Beyond those that any bit could be fitted to."""
STRETCH_BYTES = 8 << 20

SURVEYED = np.dtype([("key", "u8"), ("explained", "u4"), ("moved", "u4")])
"""Of a row: the bits that are XORs of the ciphertext's bits, and those that are not constant."""


@dataclass(frozen=True)
class Survey:
    emulator: Emulator
    batches: Batches
    of_ciphertext: Array
    """Its parity checks."""

    def rows(self, *, lists_all: bool) -> Array:
        """The rows that all runs reach.

        Args:
            lists_all: also those without an explained bit, and each once more under the key of its site. In lock
                step, a loop with a branch has more visits than any one run, and those are known only by their site.
        """
        found = []
        for table, is_whole in self._stretches():
            rows = np.zeros(len(is_whole), SURVEYED)
            rows["key"] = table.rows["key"]
            rows["explained"] = ~failing_bits(table.words, self.of_ciphertext)
            rows["moved"] = np.bitwise_or.reduce(table.words, axis=1) & ~np.bitwise_and.reduce(table.words, axis=1)
            found.append(rows[is_whole & ((rows["explained"] > 0) | lists_all)])
            if lists_all:
                rows["key"] = table.rows["site"]
                rows["explained"][~is_whole] = 0
                found.append(rows)
        return np.concatenate(found)

    def syndromes(self) -> dict[int, bytes]:
        """By the keys of rows. Two rows have the same if their XOR is one of bits of the texts."""
        found: dict[int, bytes] = {}
        for table, is_whole in self._stretches():
            words = table.words[is_whole]
            parities = np.column_stack([np.bitwise_xor.reduce(words & check, axis=1) for check in self.of_ciphertext])
            found |= zip(table.rows["key"][is_whole].tolist(), map(np.ndarray.tobytes, parities), strict=True)
        return found

    def _stretches(self) -> Iterator[tuple[RowTable, Array]]:
        runs = len(self.batches) * LANES
        for table in self.emulator.stretches(
            self.batches, RowTable(max(STRETCH_BYTES // (4 * runs), 256), KEY, columns=runs)
        ):
            yield table, table.rows["runs"].sum(axis=1) == runs


def survey(emulator: Emulator, seed: Sequence[int], masking: int, like: KeyComparison | None) -> Survey | None:
    """None if the ciphertext spells bits of the key.

    Args:
        masking: the number of the set of masks.
        like: take its plaintext, and in one run of each batch its key. By default both are random.
    """
    assert emulator.output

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

    count = -(-(8 * emulator.output.size + SPARE_RUNS) // LANES)
    batches = Batches(draw, [*seed, 3, masking], range(count))
    keys = np.vstack([batch().values["key"][:, :SURVEYED_BYTES].copy() for batch in batches])
    ciphertexts = np.vstack([emulator.outputs(batch()) for batch in batches])
    of_ciphertext = parity_checks(ciphertexts)
    if (failing_bits(keys.T, of_ciphertext) != 0xFF).any():
        return None
    return Survey(emulator, batches, of_ciphertext)
