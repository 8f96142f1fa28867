"""The operations of a firmware, translated as its code is reached."""

from collections.abc import Mapping
from dataclasses import dataclass
from threading import Lock

import numpy as np

from evelab.core.arrays import Array
from evelab.firmware.address_space import AddressSpace
from evelab.firmware.binary.architectures import Architecture
from evelab.firmware.kernel.formats import FIRST_FREE_SLOT, ONES, OPERATION, Code, Op, Transfer
from evelab.firmware.stand_ins import Stub
from evelab.firmware.translation.assembling import TEMPORARIES, Operation, assembled
from evelab.firmware.translation.decoding import LONGEST, Decoder
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.leakage import BUSES, actions
from evelab.firmware.translation.numbers import UnsupportedError
from evelab.firmware.translation.stubs import stub_effects


@dataclass(frozen=True)
class Instruction:
    text: str
    length: int
    is_stub: bool
    refusal: str | None
    callee: int | None
    """Of a direct call."""


class Program:
    """Threads share it. It only grows, so a `code` that was taken earlier stays valid."""

    def __init__(
        self, architecture: Architecture, space: AddressSpace, stubs: Mapping[int, Stub], *, timing_only: bool
    ) -> None:
        self.architecture = architecture
        self.space = space
        self.decoder = Decoder(architecture)
        names = (*BUSES, *architecture.flags, *architecture.registers)
        self.slots = {name: slot for slot, name in enumerate(names, FIRST_FREE_SLOT)}
        self.slot_count = FIRST_FREE_SLOT + len(names) + TEMPORARIES
        self.instructions: dict[int, Instruction] = {}
        self.subjects = [""]
        """For each operation, the register or the bus that it observes."""
        self._stubs = stubs
        self._timing_only = timing_only
        self._lock = Lock()
        self._operations: Array = np.zeros(1024, OPERATION)
        halves = space.code_bytes // 2
        self.code = Code(
            self._operations[:1], np.zeros(halves, np.int32), np.zeros(halves, bool), space.regions, space.image
        )

    def has_run(self, address: int) -> bool:
        return address in self.instructions and bool(self.code.executed[self.space.offset(address) // 2])

    def translate(self, address: int) -> None:
        """From here to the next jump."""
        with self._lock:
            if address in self.instructions:
                return
            block = self._block(address)
            starts = {}
            operations: list[Operation] = []
            for effects in block:
                place = self.space.offset(effects.address) // 2
                starts[place] = len(self.subjects) + len(operations)
                operations.append(Operation(Op.STEP, 0, effects.address, len(self.instructions), place))
                operations += self._operations_of(effects)
                callee = effects.target if effects.transfer == Transfer.CALL else None
                self.instructions[effects.address] = Instruction(
                    effects.text,
                    effects.following - effects.address,
                    effects.address in self._stubs,
                    effects.refusal,
                    callee if isinstance(callee, int) else None,
                )
            if block[-1].goes_on:
                operations.append(Operation(Op.JUMP, 0, ~block[-1].following, Transfer.JUMP, ONES))
            self._append(operations)
            self.code.entries[list(starts)] = list(starts.values())

    def _block(self, address: int) -> list[Effects]:
        block = [self._effects(address)]
        while block[-1].goes_on and self._is_new_code(block[-1].following):
            block.append(self._effects(block[-1].following))
        # Most flags are replaced before anything reads them.
        dead: set[str] = set()
        for effects in reversed(block):
            written = set(effects.writes).intersection(self.architecture.flags)
            effects.writes = {name: value for name, value in effects.writes.items() if name not in dead}
            dead = (dead | written) - set(effects.before)
        return block

    def _is_new_code(self, address: int) -> bool:
        return address not in self.instructions and self.space.is_code(address)

    def _effects(self, address: int) -> Effects:
        if address in self._stubs:
            return stub_effects(self._stubs[address], self.architecture)
        return self.decoder.effects(address, self.space.read(address, LONGEST))

    def _operations_of(self, effects: Effects) -> list[Operation]:
        if effects.refusal is None:
            listed = actions(effects, set(self.architecture.registers), timing_only=self._timing_only)
            try:
                return assembled(effects, listed, self.slots)
            except UnsupportedError as error:
                effects.refusal = str(error)
        return [Operation(Op.REFUSE)]

    def _append(self, operations: list[Operation]) -> None:
        start = len(self.subjects)
        self.subjects += [operation.about for operation in operations]
        if len(self.subjects) > len(self._operations):
            self._operations = np.resize(self._operations, 2 * len(self.subjects))
        self._operations[start : len(self.subjects)] = [operation[:5] for operation in operations]
        self.code = self.code._replace(operations=self._operations[: len(self.subjects)])
