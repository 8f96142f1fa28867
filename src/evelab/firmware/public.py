"""Which values hang only on the plaintext and the ciphertext, though they are computed from the key.

Those are the bits that are XORs of bits of the texts under every set of masks that is surveyed. That holds for the
ciphertext in any packing, under any mask, and for its transitions. The kernel leaves such bits out, and takes whatever
is computed from a whole such word as public too.
"""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array
from evelab.firmware.comparisons import KeyComparison
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import draw_inputs
from evelab.firmware.kernel.formats import LANES, ONES
from evelab.firmware.survey import SURVEYED, batch_count, survey
from evelab.firmware.tables import NOTHING_PUBLIC, PublicBits

MOST_MASKINGS = 32
"""A word that is the key under one mask in eight, and else the ciphertext, then hardly ever passes for public."""
PATH_MASKINGS = 12
"""Each takes one way at a branch on something random."""
FEWEST_MASKINGS = 2
SURVEY_WORK = 5e8
"""Instructions in all runs. A long function gets fewer sets of masks."""
LISTED_STEPS = 200_000
"""Up to so many, a survey lists every row, so that a row which it did not reach can be told from a secret one."""
MOST_RESURVEYED_BYTES = 128
"""Of a ciphertext."""


class Public:
    def __init__(self, emulator: Emulator, steps: int, seed: Sequence[int]) -> None:
        self._emulator = emulator
        self._seed = seed
        self._lists_all = steps <= LISTED_STEPS
        self._paths_differ = False
        self._general: Array | None = None
        if emulator.output:
            self._fewest = PATH_MASKINGS if self._branches_at_random() else FEWEST_MASKINGS
            affordable = int(SURVEY_WORK / (steps * LANES * batch_count(emulator, None)))
            self._general = self._surveyed(None, min(max(affordable, self._fewest), MOST_MASKINGS))
        self.spells_key = emulator.output is not None and self._general is None
        """Whether the ciphertext spells bits of the key, so that nothing can be called public."""
        self._bits = NOTHING_PUBLIC if self._general is None else _public_bits(self._general)

    def under(self, comparison: KeyComparison) -> PublicBits:
        """Random inputs tell nothing of special ones, nor of code that only some of them reach."""
        output = self._emulator.output
        is_apart = comparison.name or (self._paths_differ and len(comparison.plaintext))
        if self._general is None or not (is_apart and output and output.size <= MOST_RESURVEYED_BYTES):
            return self._bits
        if (rows := self._surveyed(comparison, self._fewest)) is None:
            return self._bits
        return _public_bits(rows if self._paths_differ else self._agreed([self._general, rows]))

    def syndromes(self, comparison: KeyComparison) -> dict[int, bytes]:
        """As `Survey` gives them."""
        if self._general is None:
            return {}
        found = survey(self._emulator, self._seed, 0, comparison if self._paths_differ else None)
        return found.syndromes() if found else {}

    def _branches_at_random(self) -> bool:
        emulator = self._emulator
        texts = draw_inputs(emulator.buffers, self._seed).first_texts()
        return bool(emulator.finished(draw_inputs(emulator.buffers, self._seed, **texts)).control["has_parted"])

    def _surveyed(self, like: KeyComparison | None, maskings: int) -> Array | None:
        def rows_under(masking: int) -> tuple[Array, bool] | None:
            found = survey(self._emulator, self._seed, masking, like)
            return found.rows(lists_all=self._lists_all) if found else None

        results = self._emulator.map(rows_under, range(maskings if self._emulator.has_masks else 1))
        if None in results:
            return None
        parts, paths_differ = zip(*filter(None, results), strict=True)
        if like is None:
            self._paths_differ = any(paths_differ)
        return self._agreed(parts)

    def _agreed(self, parts: Sequence[Array]) -> Array:
        """A bit is explained if it is so wherever its row ran, and moved if it is so anywhere."""
        listed = np.concatenate(parts)
        keys, places, counts = np.unique(listed["key"], return_inverse=True, return_counts=True)
        rows = np.zeros(len(keys), SURVEYED)
        rows["key"] = keys
        rows["explained"] = np.where(self._lists_all | (counts == len(parts)), ONES, 0)
        np.bitwise_and.at(rows["explained"], places, listed["explained"])
        np.bitwise_or.at(rows["moved"], places, listed["moved"])
        return rows


def _public_bits(rows: Array) -> PublicBits:
    """A bit that the key never moved may still hang on rare keys. It is left out only with the rest of its word."""
    moved = rows["moved"] & rows["explained"]
    bits = np.where(rows["explained"] == ONES, rows["explained"], moved)
    return PublicBits(rows["key"][moved > 0], bits[moved > 0])
