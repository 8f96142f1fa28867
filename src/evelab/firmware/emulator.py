"""A firmware with its calls, ready to run any number of batches."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import chain
from threading import Event
from typing import TypeAlias

import numpy as np

from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError
from evelab.core.parallel import Item, Result, thread_map
from evelab.firmware.address_space import AddressSpace
from evelab.firmware.binary.architectures import THREAD_DATA
from evelab.firmware.binary.debugging import DebugInfo
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.calls import Buffer, Call, Pointer
from evelab.firmware.faults import FaultError, explained
from evelab.firmware.inputs import BatchMaker, Inputs
from evelab.firmware.kernel.formats import LANES, Status
from evelab.firmware.locations import Locator
from evelab.firmware.machine import Machine
from evelab.firmware.stand_ins import StandIns
from evelab.firmware.tables import RowTable
from evelab.firmware.translation.program import Program

HELD_BYTES = 128 << 20
"""Of the machines that one thread holds."""

THREADED_STEPS = 500
"""With fewer, a batch is mostly Python, and threads only wait for each other."""
UNINTERRUPTED_STEPS = 1 << 20

Moved: TypeAlias = Callable[[int], None]
"""Is told how many steps a batch has just taken."""


def unheeded(steps: int) -> None:
    pass


@dataclass(frozen=True)
class BoundCall:
    function: int
    arguments: list[int]


class Emulator:
    """Any thread may use it. The last call is the traced one, and the others set it up."""

    def __init__(
        self,
        firmware: Firmware,
        debug: DebugInfo,
        calls: Sequence[Call],
        buffers: Sequence[Buffer],
        stand_ins: StandIns,
        *,
        timing_only: bool,
        most_steps: int,
    ) -> None:
        self.firmware = firmware
        self.buffers = [*buffers, *stand_ins.variables]
        self.stand_ins = stand_ins
        self.space = AddressSpace(firmware.segments, stand_ins, buffers)
        self.program = Program(firmware, self.space, stand_ins.stubs, timing_only=timing_only)
        self.entries = [
            BoundCall(firmware.function(call.function), list(map(self._passed, call.arguments))) for call in calls
        ]
        self.locator = Locator(firmware, debug, self.program, [entry.function for entry in self.entries])
        self.output = next((buffer for buffer in buffers if buffer.is_output), None)
        self._most_steps = most_steps
        named = {symbol.name: symbol.address for symbol in firmware.symbols} | {THREAD_DATA: firmware.thread_data}
        self._registers = {
            name: named.get(symbol, 0) for name, symbol in firmware.architecture.symbol_registers.items()
        }
        self._stopped = Event()
        self._untraced = RowTable(1, wanted=0)
        self._idle: list[Machine] = []
        self._machine_bytes = 0
        self._is_brief = False
        self.failed_constructors: list[str] = []
        self._add_constructors()

    def _add_constructors(self) -> None:
        """Before the other calls, as the start-up code has them. One that needs the hardware is left out."""
        calls = self.entries
        self.entries = []
        for function in self.firmware.constructors:
            if any(function == call.function for call in calls):
                continue
            self.entries.append(BoundCall(function, []))
            try:
                self.release(self.finished(Inputs({}, {}, {}, np.zeros(LANES, np.uint64))))
            except FaultError as error:
                self.entries.pop()
                self.failed_constructors.append(f"the constructor {self.locator.extent(function)[0]} ({error})")
        self.entries += calls

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """In threads, which stop at their next batch after an interrupt."""

        def stop() -> None:
            if not isinstance(sys.exception(), FaultError):  # the caller may go on after that
                self._stopped.set()

        return list(map(work, items)) if self._is_brief else thread_map(work, items, stop)

    def _passed(self, argument: int | Pointer) -> int:
        if isinstance(argument, int):
            return argument
        if argument.name in self.space.buffers:
            return self.space.buffers[argument.name] + argument.offset
        try:
            symbol = self.firmware.symbol(argument.name)
        except InputError as error:
            raise InputError(
                f"{error} (a buffer needs its size where it first stands: {argument.name}[BYTES])"
            ) from None
        mode = self.firmware.architecture.mode_bit if symbol.is_function and symbol.is_code else 0
        return (symbol.address + argument.offset | mode) % (1 << 32)

    def size_of(self, role: str) -> int:
        """Of the key or the plaintext; 0 if the calls have none."""
        return next((buffer.size for buffer in self.buffers if buffer.role == role), 0)

    def started(self, inputs: Inputs) -> Machine:
        """At the first instruction of the traced call. Hand it to `release` afterwards."""
        try:
            machine = self._idle.pop()
        except IndexError:
            machine = Machine(self.program)
        machine.reset(inputs.seeds)
        for name, content in inputs.contents.items():
            machine.write(self.space.buffers[name], content, inputs.taints[name])
        for entry in self.entries:
            machine.enter(entry.function, entry.arguments, self._registers)
            if entry is not self.entries[-1]:
                self.run(machine)
        return machine

    def release(self, machine: Machine) -> None:
        self._idle.append(machine)

    def run(self, machine: Machine, table: RowTable | None = None, last_step: int | None = None) -> bool:
        """Whether the call has returned. Else it stands at that step, or the table is full."""
        limit = self._most_steps if last_step is None else min(last_step, self._most_steps)
        while True:
            if self._stopped.is_set():
                raise CancelledError
            pause = machine.steps + UNINTERRUPTED_STEPS
            status = machine.run((table or self._untraced).arrays, min(limit, pause))
            if status != Status.PAUSED or machine.steps < pause:
                break
        if status == Status.FINISHED:
            return True
        if status == Status.PAUSED and machine.steps < self._most_steps:
            return False
        raise explained(status, machine, self.locator, self.space, self.buffers)

    def ciphertexts(self, machine: Machine) -> ByteArray:
        """(LANES, bytes), once it has finished."""
        if self.output is None:
            return np.zeros((LANES, 0), np.uint8)
        shares = machine.read(self.space.buffers[self.output.name], self.output.total)
        return np.asarray(np.bitwise_xor.reduce(shares.reshape(LANES, self.output.shares, -1), axis=1))

    def finished(self, inputs: Inputs) -> Machine:
        """After a call that is not traced."""
        machine = self.started(inputs)
        self.run(machine)
        return machine

    def measured(self, inputs: Inputs) -> int:
        """How many steps a batch takes. The size of its machine is noted too."""
        machine = self.finished(inputs)
        self._machine_bytes = machine.size
        self._is_brief = machine.steps < THREADED_STEPS and len(self.entries) == 1
        self.release(machine)
        return machine.steps

    def outputs(self, inputs: Inputs) -> ByteArray:
        """The ciphertexts."""
        machine = self.finished(inputs)
        ciphertexts = self.ciphertexts(machine)
        self.release(machine)
        return ciphertexts

    def stretches(self, batches: Iterable[BatchMaker], table: RowTable, moved: Moved = unheeded) -> Iterator[RowTable]:
        """Fill the table with one stretch of the function after another, each from all batches.

        A function that fits in one stretch needs one machine. A longer one holds a machine for each batch. Where
        bits are counted, it then takes as many batches at a time as `HELD_BYTES` allows.
        """
        fresh = enumerate(self.started(batch()) for batch in batches)
        while (first := next(fresh, None)) is not None:
            held = self._stretch(chain([first], fresh), table, moved, limits=not table.head["columns"])
            yield table
            while held:
                held = self._stretch(held, table, moved, limits=False)
                yield table

    def _stretch(
        self, machines: Iterable[tuple[int, Machine]], table: RowTable, moved: Moved, *, limits: bool
    ) -> list[tuple[int, Machine]]:
        """Returns those that have not finished. The first of them sets the stretch's end for the others."""
        table.clear()
        held: list[tuple[int, Machine]] = []
        for number, machine in machines:
            table.head["column"] = number * LANES
            table.head["last"] = -1
            table.head["most"] = table.capacity if held else table.size
            first_step = machine.steps
            has_returned = self.run(machine, table, held[0][1].steps if held else None)
            moved(machine.steps - first_step)
            if has_returned:
                self.release(machine)
                continue
            held.append((number, machine))
            if limits and len(held) * (self._machine_bytes or machine.size) >= HELD_BYTES:
                break
        return held
