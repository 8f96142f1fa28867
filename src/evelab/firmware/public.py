"""Which values hang only on the plaintext and the ciphertext, though they are computed from the key.

Those are the bits that every survey finds to be XORs of bits of the texts. That holds for the ciphertext in any
packing, under any mask, and for its transitions. The kernel leaves such bits out, and takes whatever is computed from
a whole such word as public too.
"""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.firmware.emulator import Emulator
from evelab.firmware.inputs import draw_inputs
from evelab.firmware.survey import survey
from evelab.firmware.tables import NOTHING_PUBLIC, PublicBits

SURVEYS = 2
SURVEYS_OF_RANDOM_PATHS = 12
"""Each takes one way at a branch on something random."""
MOST_RESURVEYED_BYTES = 128
"""Of a ciphertext."""


class Public:
    def __init__(self, emulator: Emulator, seed: Sequence[int]) -> None:
        self._emulator = emulator
        self._seed = seed
        self._paths_differ = False
        self._by_plaintext: dict[bytes, PublicBits] = {}
        self._has_random_paths = emulator.output is not None and self._branches_at_random()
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

    def _branches_at_random(self) -> bool:
        emulator = self._emulator
        texts = draw_inputs(emulator.buffers, self._seed).first_texts()
        return bool(emulator.finished(draw_inputs(emulator.buffers, self._seed, **texts)).control["has_parted"])

    def _surveyed(self, plaintext: ByteArray | None) -> PublicBits | None:
        lists_all = self._has_random_paths
        count = SURVEYS_OF_RANDOM_PATHS if lists_all else SURVEYS
        seeds = [[*self._seed, number] for number in range(count)]
        results = self._emulator.map(lambda seed: survey(self._emulator, seed, plaintext, lists_all=lists_all), seeds)
        surveys = list(filter(None, results))
        if len(surveys) < count:
            return None
        self._paths_differ |= any(one.paths_differ for one in surveys)
        all_keys, all_bits = map(np.concatenate, zip(*(one.public for one in surveys), strict=True))
        keys, places, listings = np.unique(all_keys, return_inverse=True, return_counts=True)
        bits = ~np.zeros(len(keys), np.uint32)
        np.bitwise_and.at(bits, places, all_bits)
        is_public = (bits > 0) & (lists_all | (listings == count))
        return PublicBits(keys[is_public], bits[is_public])
