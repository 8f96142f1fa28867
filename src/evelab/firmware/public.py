"""Which values hang only on the plaintext and the ciphertext, though they are computed from the key.

Those are the bits that are XORs of the ciphertext's bits in every survey. Each survey has other masks and another
plaintext, and holds both still. So that covers the ciphertext in any packing, under any mask, and its transitions with
anything public. The kernel leaves such bits out, and takes whatever is computed from a whole such word as public too.
"""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array
from evelab.firmware.comparisons import KeyComparison, ordinary_comparison
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import draw_inputs
from evelab.firmware.kernel.formats import LANES, ONES
from evelab.firmware.survey import SURVEYED, survey
from evelab.firmware.tables import NOTHING_PUBLIC, PublicBits

MOST_SURVEYS = 32
"""A word that is the key under one mask in eight, and else the ciphertext, then hardly ever passes for public."""
PATH_SURVEYS = 12
"""Each takes one way at a branch on something random."""
FEWEST_SURVEYS = 2
SURVEY_WORK = 3e8
"""Instructions in all runs. A long function gets fewer surveys."""
LISTED_STEPS = 200_000
"""Up to so many, a survey lists every row, so that a row which it did not reach can be told from a secret one."""
MOST_RESURVEYED_BYTES = 128
"""A longer ciphertext gets the fewest surveys, and so does a function of more steps than that."""


class Public:
    def __init__(self, emulator: Emulator, steps: int, seed: Sequence[int]) -> None:
        self._emulator = emulator
        self._seed = seed
        self._lists_all = steps <= LISTED_STEPS
        self._general: Array | None = None
        self._resurveys = 0
        self._holds_plaintext = True
        self._plaintext_chooses_paths = False
        if emulator.output:
            self._general = self._general_rows(steps, emulator.output.size)
        self.spells_key = emulator.output is not None and self._general is None
        """Whether the ciphertext spells bits of the key, so that nothing can be called public."""
        self._bits = NOTHING_PUBLIC if self._general is None else _public_bits(self._general)

    def _general_rows(self, steps: int, size: int) -> Array | None:
        count = FEWEST_SURVEYS
        if size <= MOST_RESURVEYED_BYTES and self._lists_all:
            self._resurveys = PATH_SURVEYS if self._parts_lanes(masks=None) else FEWEST_SURVEYS
            count = min(max(int(SURVEY_WORK / (steps * LANES)), self._resurveys), MOST_SURVEYS)
            self._plaintext_chooses_paths = self._parts_lanes(masks=self._seed)
        ordinary = [ordinary_comparison(self._emulator, [*self._seed, 4, number]) for number in range(count)]
        if (rows := self._surveyed(ordinary)) is not None:
            return rows
        # Under one plaintext, a toy cipher such as plaintext ^ key spells its key.
        self._holds_plaintext = False
        return self._surveyed([None] * count)

    def _parts_lanes(self, masks: Sequence[int] | None) -> bool:
        """Under one key: with random masks and one plaintext, or with these masks and random plaintexts."""
        emulator = self._emulator
        texts = draw_inputs(emulator.buffers, self._seed).first_texts()
        if masks:
            texts.pop("plaintext", None)
        inputs = draw_inputs(emulator.buffers, self._seed, masks=masks, coins=masks, **texts)
        return bool(emulator.finished(inputs).control["has_parted"])

    def under(self, comparison: KeyComparison) -> PublicBits:
        """Random inputs tell nothing of special ones, nor of code that only some plaintexts reach."""
        if self._general is None or not (self._holds_plaintext and self._resurveys):
            return self._bits
        if not (comparison.name or self._plaintext_chooses_paths):
            return self._bits
        if (rows := self._surveyed([comparison] * self._resurveys)) is None:
            return self._bits
        return _public_bits(self._agreed([self._general, rows]))

    def syndromes(self, comparison: KeyComparison) -> dict[int, bytes]:
        """As `Survey` gives them."""
        if self._general is None:
            return {}
        found = survey(self._emulator, self._seed, 0, comparison if self._holds_plaintext else None)
        return found.syndromes() if found else {}

    def _surveyed(self, likes: Sequence[KeyComparison | None]) -> Array | None:
        def rows_of(number: int) -> Array | None:
            found = survey(self._emulator, self._seed, number, likes[number])
            return found.rows(lists_all=self._lists_all) if found else None

        parts = [rows for rows in self._emulator.map(rows_of, range(len(likes))) if rows is not None]
        return self._agreed(parts) if len(parts) == len(likes) else None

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
