"""The operations of a firmware, translated as its code is reached."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np

from evelab.core.arrays import Array
from evelab.firmware.address_space import AddressSpace
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.kernel.formats import FIRST_FREE_SLOT, ONES, OPERATION, TURN, Code, Op, Transfer
from evelab.firmware.stand_ins import Stub
from evelab.firmware.translation.assembling import TEMPORARIES, Operation, assembled
from evelab.firmware.translation.decoding import LONGEST, Decoder
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.leakage import BUSES, actions
from evelab.firmware.translation.numbers import UnsupportedError
from evelab.firmware.translation.ordering import control_flow, targets, turns, way_out
from evelab.firmware.translation.stubs import FILLED, stub_effects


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
        self, firmware: Firmware, space: AddressSpace, stubs: Mapping[int, Stub], *, timing_only: bool
    ) -> None:
        self.firmware = firmware
        self.architecture = architecture = firmware.architecture
        self.space = space
        self._decoder = Decoder(architecture)
        names = (FILLED, *BUSES, *architecture.flags, *architecture.registers)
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
            self._operations[:1],
            np.zeros(halves, np.int32),
            np.zeros(halves, bool),
            np.zeros(halves, TURN),
            space.regions,
            space.image,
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
                own = [one._replace(c=place) if one.code == Op.GUARD else one for one in self._operations_of(effects)]
                if self.space.is_writable(effects.address) and effects.address not in self._stubs:
                    own.insert(0, Operation(Op.VERIFY, 0, 2 * place, effects.following - effects.address))
                is_guarded = any(one.code == Op.GUARD for one in own)
                operations += [Operation(Op.STEP, is_guarded, effects.address, len(self.instructions), place), *own]
                callee = effects.target if effects.transfer == Transfer.CALL else None
                self.instructions[effects.address] = Instruction(
                    effects.text,
                    effects.following - effects.address,
                    effects.address in self._stubs,
                    effects.refusal,
                    callee if isinstance(callee, int) else None,
                )
            if block[-1].goes_on or is_guarded:
                operations.append(Operation(Op.JUMP, 0, ~block[-1].following, Transfer.JUMP, ONES))
            self._append(operations)
            self.code.entries[list(starts)] = list(starts.values())

    def order(self, address: int) -> None:
        """Rank the instructions of the function around this address."""
        with self._lock:
            if self.code.turns["rank"][self.space.offset(address) // 2]:
                return
            extent = self.firmware.between_functions(address)
            instructions = list(self.swept(extent))
            found = turns(control_flow(instructions))
            first = extent.start + 1
            # Lanes that jump out of the function wait for all the others, which may follow them.
            leaving = {one.address: target for one in instructions if (target := way_out(one, extent)) is not None}
            for at, (rank, head, loop_end, retry_end) in found.items():
                turn = self.code.turns[self.space.offset(at) // 2]
                turn["head"] = leaving.get(at, head)
                turn["loop_end"] = ONES if at in leaving else first + loop_end
                turn["retry_end"] = ONES if at in leaving else first + retry_end
                turn["rank"] = first + rank  # last, since a kernel may be reading
            if address not in found:  # a jump into data, or into the middle of an instruction
                self.code.turns[self.space.offset(address) // 2] = (address + 1, -1, 0, 0)

    def swept(self, extent: range, *, skips_what_ran: bool = False) -> Iterator[Effects]:
        """The instructions at these addresses, read in a row, without the data among them."""
        address = extent.start
        while address < extent.stop:
            if skips_what_ran and self.has_run(address):
                address += self.instructions[address].length
            elif self.firmware.mark_at(address) == "$d" or not self.space.is_code(address):
                address += 2
            else:
                effects = self._decoded(address, self._sweeper)
                yield effects
                address = effects.following

    @cached_property
    def _sweeper(self) -> Decoder:
        """Its own, since data that looks like an IT block would change how later bytes are read."""
        return Decoder(self.architecture)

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
            return stub_effects(self._stubs[address], self.architecture, has_result=self._may_return_a_result(address))
        return self._decoded(address, self._decoder)

    def _decoded(self, address: int, decoder: Decoder) -> Effects:
        effects = decoder.effects(address, self.space.read(address, LONGEST))
        target = effects.target
        # Thumb-1 code jumps far with `bl`.
        if effects.transfer == Transfer.CALL and isinstance(target, int) and self.firmware.is_inner(address, target):
            effects.transfer = Transfer.JUMP
        return effects

    def _may_return_a_result(self, address: int) -> bool:
        """If a function leaves that register alone, the compiler may let its caller rely on that."""
        extent = range(address, self.firmware.between_functions(address).stop)
        for effects in self.swept(extent):
            leaves = effects.transfer != Transfer.RETURN and not all(
                target is not None and target in extent for target in targets(effects.target)
            )
            if leaves or effects.refusal or self.architecture.arguments[0] in effects.writes:
                return True
        return False

    def _operations_of(self, effects: Effects) -> list[Operation]:
        if effects.refusal is None:
            listed = actions(effects, set(self.architecture.registers), timing_only=self._timing_only)
            try:
                return assembled(effects, listed, self.slots, self.architecture.stack)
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
