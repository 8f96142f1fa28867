"""The values of DES that are attacked, each behind one S-box and its six bits of a round key.

Seen from the ciphertext, the last round is the first round of the opposite direction. So both ends share their code.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from evelab.algorithms.des import cipher
from evelab.algorithms.des.states import Kind, by_box
from evelab.algorithms.hypotheses import TableHypotheses
from evelab.algorithms.table_target import TableTarget, Tabulated
from evelab.algorithms.target import Target
from evelab.algorithms.values import computed
from evelab.algorithms.variable import Field, bit_field, columns, subkey
from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError


@cache
def _first_round() -> dict[Kind, list[Tabulated]]:
    """It serves every target, since each is the first round on some text."""
    key = [subkey(bit_field(byte, 0, 6), 0, box) for box, byte in enumerate(columns("key", cipher.BOXES))]
    round = next(cipher.rounds(columns("plaintext", cipher.BLOCK_BYTES), [key]))
    return {kind: list(map(Tabulated, parts)) for kind, parts in by_box(round).items()}


class DesTarget(TableTarget):
    """
    Args:
        stage: from 0; the stages of triple DES that lie before it are undone with the stated key.
        previous: the last subkeys of the stage before. Its last round meets the same half as this first round, so
            CPA would find those too.
    """

    def __init__(
        self, name: str, kind: Kind, field: Field, *, decrypts: bool, stage: int = 0, previous: ByteArray | None = None
    ) -> None:
        parts = _first_round()[kind]
        super().__init__(name, [part.table for part in parts], field, kind.value, parts[0].variable)
        self.is_transition = kind is Kind.TRANSITION
        self.kind = kind
        self.decrypts = decrypts
        self.stage = stage
        self._previous = previous

    @property
    def backwards(self) -> bool:
        """Whether the way inwards from its text is that of a decryption."""
        return (self.field == "ciphertext") != self.decrypts

    def fits(self, blocks: ByteArray) -> bool:
        return bool(blocks.shape[1] == cipher.BLOCK_BYTES)

    def part_count(self, blocks: ByteArray, key: ByteArray | None) -> int:
        if not self.fits(blocks):
            raise InputError(f"DES has blocks of 8 bytes, and the {self.field} has {blocks.shape[1]}")
        if key is not None:
            self._require_round_key(key)
        return self.parts

    def has_round_key(self, key: ByteArray) -> bool:
        return key.shape[-1] in cipher.KEY_LENGTHS[bool(self.stage) :]

    def _require_round_key(self, key: ByteArray) -> None:
        if not self.has_round_key(key):
            lengths = "16 or 24" if self.stage else "8, 16 or 24"
            raise InputError(f"{self.name} needs a key of {lengths} bytes, and this one has {key.shape[-1]}")

    def round_key(self, key: ByteArray) -> ByteArray:
        self._require_round_key(key)
        return computed(self._schedule(key)[self.stage * cipher.STAGE_ROUNDS], key=key)

    def _schedule(self, key: ByteArray) -> list[cipher.Parts]:
        return cipher.key_schedule(key.shape[-1], decrypts=self.backwards)

    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]:
        tabulated = _first_round()[self.kind][part]
        index = computed([tabulated.index], plaintext=blocks)[:, 0]
        if tabulated.overlay is None:
            return index, np.zeros_like(index)
        return index, computed([tabulated.overlay], plaintext=blocks)[:, 0]

    def as_outer(self, blocks: ByteArray, key: ByteArray | None) -> tuple[Target, ByteArray]:
        if not self.stage:
            return self, blocks
        if key is None:
            raise InputError(f"{self.name} needs the key of the stages before it; give it with --key")
        self.part_count(blocks, key)
        keys = self._schedule(key)[: self.stage * cipher.STAGE_ROUNDS]
        texts = computed(cipher.text_after(keys), plaintext=blocks, key=key)
        return self.after_stage(computed(keys[-1], key=key[0])), texts

    def after_stage(self, last_subkeys: ByteArray) -> "DesTarget":
        """On the texts that a known stage gives."""
        return DesTarget(self.name, self.kind, self.field, decrypts=self.decrypts, previous=last_subkeys)

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, part: int) -> TableHypotheses:
        hypotheses = super().hypotheses(self.as_outer(blocks, key)[1], key, part)
        return hypotheses if self._previous is None else replace(hypotheses, known_guess=int(self._previous[part]))


_FIRST = {"": Kind.OUTPUT, "-distance": Kind.TRANSITION, "-half": Kind.HALF, "-input": Kind.INPUT}
_LAST = {"": Kind.TRANSITION, "-value": Kind.OUTPUT, "-half": Kind.HALF, "-input": Kind.INPUT}
_PLACES: list[tuple[str, dict[str, Kind], Field, int]] = [
    ("first-round", _FIRST, "plaintext", 0),
    ("last-round", _LAST, "ciphertext", 0),
    ("second-stage", _FIRST, "plaintext", 1),
    ("third-stage", _FIRST, "plaintext", 2),
]


def _targets(*, decrypts: bool) -> dict[str, DesTarget]:
    suffix = "-decrypt" if decrypts else ""
    return {
        place + ending: DesTarget(f"des-{place}{ending}{suffix}", kind, field, decrypts=decrypts, stage=stage)
        for place, kinds, field, stage in _PLACES
        for ending, kind in kinds.items()
    }


TARGETS = {decrypts: _targets(decrypts=decrypts) for decrypts in (False, True)}
"""By whether the device decrypts, and then by the name that a user gives."""
