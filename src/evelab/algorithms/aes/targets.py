"""The values of AES that are attacked, as functions of a public byte and a key guess."""

from copy import copy
from functools import cached_property

import numpy as np

from evelab.algorithms.aes.cipher import BLOCK_BYTES, KEY_LENGTHS, key_schedule
from evelab.algorithms.aes.states import states_of
from evelab.algorithms.candidates import State
from evelab.algorithms.table_target import TableTarget, Tabulated
from evelab.algorithms.target import Form
from evelab.algorithms.values import computed
from evelab.algorithms.variable import Field, Variable, xor_of
from evelab.core.arrays import ByteArray, IndexArray
from evelab.core.errors import InputError


class ByteTarget(TableTarget):
    """A value that hangs on one byte of an outer round key.

    Args:
        table: [public byte, key guess]
    """

    is_text_byte = True

    def __init__(
        self,
        name: str,
        table: ByteArray,
        field: Field = "plaintext",
        variable: str = "target",
        like: Variable | None = None,
    ) -> None:
        super().__init__(name, [table] * BLOCK_BYTES, field, variable, like)
        self.table = table
        self.decrypts = False
        self.overlay: IndexArray | None = None
        """For a register's transition, the byte of the text that replaces each value."""
        self._places = np.arange(BLOCK_BYTES)

    @classmethod
    def of(cls, name: str, state: State, *, decrypts: bool) -> "ByteTarget":
        first = Tabulated(state.variables[0])
        target = cls(name, first.table, first.field, state.kind, first.variable)
        target.decrypts = decrypts
        target.is_transition = first.variable.operation is xor_of and not target.linear
        target._places = np.argsort(state.key_parts)
        if first.overlay is not None:  # the output's byte takes the place of the state's
            target.overlay = target._places
        return target

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        if self.is_custom or self.overlay is not None:
            return self.forms_among([])
        same_round = [other for other in TARGETS[self.decrypts].values() if other.field == self.field]
        return self.forms_among(other for other in same_round if other.overlay is None)

    @property
    def ends_schedule(self) -> bool:
        """Whether its round key is the last of the key schedule, and not the start of the cipher key."""
        return (self.field == "ciphertext") != self.decrypts

    def place_of(self, part: int) -> int:
        return int(self._places[part])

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
        return computed(key_schedule(key.shape[-1])[-1], key=key)

    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]:
        if self.overlay is None:
            return blocks[:, part], np.zeros(len(blocks), np.uint8)
        if not self.fits(blocks):
            raise InputError(f"the last round needs 16-byte ciphertexts, and these have {blocks.shape[1]} bytes")
        return blocks[:, part], blocks[:, self.overlay[part]]

    def with_overlay(self, overlay: IndexArray) -> "ByteTarget":
        other = copy(self)
        other.overlay = overlay
        return other


def _targets(*, decrypts: bool) -> dict[str, ByteTarget]:
    suffix = "-decrypt" if decrypts else ""
    attacked = states_of(KEY_LENGTHS[0], decrypts=decrypts).attacked()
    return {name: ByteTarget.of(name + suffix, state, decrypts=decrypts) for name, state in attacked.items()}


TARGETS = {decrypts: _targets(decrypts=decrypts) for decrypts in (False, True)}
"""By whether the device decrypts, and then by the name that a user gives."""
