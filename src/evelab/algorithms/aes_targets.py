"""The values of AES that are attacked, as functions of a public byte and a key guess."""

import numpy as np

from evelab.algorithms.aes import BLOCK_BYTES, KEY_LENGTHS, round_keys
from evelab.algorithms.rounds import DECRYPTING, ENCRYPTING, Layers
from evelab.algorithms.target import Field, TableTarget
from evelab.core.arrays import ByteArray, IndexArray
from evelab.core.bits import XOR
from evelab.core.errors import InputError


class ByteTarget(TableTarget):
    """A value that hangs on one byte of an outer round key.

    Args:
        table: [public byte, key guess]
        overlay: for a register's transition, the byte of the text that replaces each value.
    """

    def __init__(
        self,
        name: str,
        table: ByteArray,
        field: Field = "plaintext",
        overlay: IndexArray | None = None,
        *,
        decrypts: bool = False,
        variable: str = "target",
        linear: bool = False,
    ) -> None:
        super().__init__(name, [table] * BLOCK_BYTES, field, variable=variable, linear=linear)
        self.table, self.overlay, self.decrypts = table, overlay, decrypts

    @property
    def is_custom(self) -> bool:
        return self.name not in AES_TARGETS

    @property
    def guesses_are_ample(self) -> bool:
        return not self.is_custom

    @property
    def ends_schedule(self) -> bool:
        """Whether its round key is the last of the key schedule, and not the start of the cipher key."""
        return (self.field == "ciphertext") != self.decrypts

    def place_of(self, part: int) -> int:
        return part if self.field == "plaintext" else int((DECRYPTING if self.decrypts else ENCRYPTING).shift[part])

    def fits(self, blocks: ByteArray) -> bool:
        return self.overlay is None or blocks.shape[1] > self.overlay.max()

    def part_count(self, blocks: ByteArray, key: ByteArray | None) -> int:
        return int(min(blocks.shape[1], BLOCK_BYTES if key is None else key.shape[1], BLOCK_BYTES))

    def has_round_key(self, key: ByteArray) -> bool:
        return not self.ends_schedule or key.shape[-1] in KEY_LENGTHS

    def round_key(self, key: ByteArray) -> ByteArray:
        if not self.ends_schedule:
            return key[..., :BLOCK_BYTES]
        if not self.has_round_key(key):
            raise InputError(f"{self.name} needs a whole key of 16, 24 or 32 bytes, and this one has {key.shape[-1]}")
        return np.asarray(np.moveaxis(round_keys(key)[-1], 0, -1))

    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]:
        if self.overlay is None:
            return blocks[:, part], np.zeros(len(blocks), np.uint8)
        if not self.fits(blocks):
            raise InputError(f"the last round needs 16-byte ciphertexts, and these have {blocks.shape[1]} bytes")
        return blocks[:, part], blocks[:, self.overlay[part]]

    def with_overlay(self, overlay: IndexArray) -> "ByteTarget":
        return ByteTarget(self.name, self.table, self.field, overlay, decrypts=self.decrypts, variable=self.variable)


def _outer_targets(layers: Layers) -> dict[str, ByteTarget]:
    decrypts = layers is DECRYPTING
    sbox, suffix = ("inverse S-box", "-decrypt") if decrypts else ("S-box", "")
    forwards, backwards = layers.sbox[XOR], layers.inverse_sbox[XOR]
    rows: list[tuple[str, ByteArray, Field, IndexArray | None, str]] = [
        ("first-round", forwards, "plaintext", None, f"{sbox} output"),
        ("first-round-input", XOR, "plaintext", None, f"{sbox} input"),
        ("first-round-distance", forwards ^ XOR, "plaintext", None, f"{sbox} transition"),
        ("last-round", backwards, "ciphertext", layers.shift, "register transition"),
        ("last-round-value", backwards, "ciphertext", None, f"{sbox} input"),
        ("last-round-output", XOR, "ciphertext", None, f"{sbox} output"),
        ("last-round-distance", backwards ^ XOR, "ciphertext", None, f"{sbox} transition"),
    ]
    return {
        name + suffix: ByteTarget(
            name + suffix, table, field, overlay, decrypts=decrypts, variable=variable, linear=table is XOR
        )
        for name, table, field, overlay, variable in rows
    }


AES_TARGETS = _outer_targets(ENCRYPTING) | _outer_targets(DECRYPTING)
