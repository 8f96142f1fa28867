"""The values of DES that are attacked, each behind one S-box and its six bits of a round key.

Seen from the ciphertext, the last round is the first round of the opposite direction. So both ends share their code.
"""

from dataclasses import replace
from enum import StrEnum

import numpy as np

from evelab.algorithms import des
from evelab.algorithms.hypotheses import TableHypotheses
from evelab.algorithms.target import Field, TableTarget, Target
from evelab.core.arrays import ByteArray
from evelab.core.bits import XOR
from evelab.core.errors import InputError

_KEYED = np.ascontiguousarray(XOR[:64, :64])


class Kind(StrEnum):
    INPUT = "S-box input"
    OUTPUT = "S-box output"
    HALF = "inner half"
    """The four bits that the S-box changes, of the half that is in neither the nearer text's left nor its right."""
    TRANSITION = "register transition"
    """Between those bits and the ones that they replace in the register."""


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
        tables = [_KEYED if kind is Kind.INPUT else box[_KEYED] for box in des.SBOXES]
        super().__init__(name, tables, field, variable=kind.value, linear=kind is Kind.INPUT)
        self.kind, self.decrypts, self.stage, self._previous = kind, decrypts, stage, previous

    @property
    def backwards(self) -> bool:
        """Whether the way inwards from its text is that of a decryption."""
        return (self.field == "ciphertext") != self.decrypts

    def fits(self, blocks: ByteArray) -> bool:
        return bool(blocks.shape[1] == des.BLOCK_BYTES)

    def part_count(self, blocks: ByteArray, key: ByteArray | None) -> int:
        if not self.fits(blocks):
            raise InputError(f"DES has blocks of 8 bytes, and the {self.field} has {blocks.shape[1]}")
        if key is not None:
            self._require_round_key(key)
        return self.parts

    def has_round_key(self, key: ByteArray) -> bool:
        return key.shape[-1] in des.KEY_LENGTHS[bool(self.stage) :]

    def _require_round_key(self, key: ByteArray) -> None:
        if not self.has_round_key(key):
            lengths = "16 or 24" if self.stage else "8, 16 or 24"
            raise InputError(f"{self.name} needs a key of {lengths} bytes, and this one has {key.shape[-1]}")

    def round_key(self, key: ByteArray) -> ByteArray:
        self._require_round_key(key)
        stage_key, decrypts = des.stage_keys(key, decrypts=self.backwards)[self.stage]
        return np.moveaxis(des.subkeys(stage_key, des.STAGE_ROUNDS if decrypts else 1), 0, -1)

    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]:
        left, right = des.halves(blocks.T)
        if self.kind in (Kind.INPUT, Kind.OUTPUT):
            return des.expanded(right, part), np.zeros(len(blocks), np.uint8)
        return des.expanded(right, part), des.by_box(left if self.kind is Kind.HALF else left ^ right)[part]

    def as_outer(self, blocks: ByteArray, key: ByteArray | None) -> tuple[Target, ByteArray]:
        if not self.stage:
            return self, blocks
        if key is None:
            raise InputError(f"{self.name} needs the key of the stages before it; give it with --key")
        self.part_count(blocks, key)
        keys = des.round_keys(key, decrypts=self.backwards)[: self.stage * des.STAGE_ROUNDS]
        return self.after_stage(keys[-1].reshape(des.BOXES, -1)[:, 0]), des.through_rounds(blocks, keys)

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
DES_TARGETS = {
    (name := f"des-{place}{ending}{'-decrypt' * decrypts}"): DesTarget(
        name, kind, field, decrypts=decrypts, stage=stage
    )
    for decrypts in (False, True)
    for place, kinds, field, stage in _PLACES
    for ending, kind in kinds.items()
}
