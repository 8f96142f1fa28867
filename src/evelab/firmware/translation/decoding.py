"""Instructions, as pypcode reads them."""

import re
from typing import Any

from evelab.firmware.binary.architectures import CORTEX_M, Processor
from evelab.firmware.translation import errata
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.numbers import UnsupportedError
from evelab.firmware.translation.pcode import Cell, Lowering
from evelab.firmware.translation.words import registers_in

LONGEST = 4
"""Of an instruction, in bytes."""
OPERAND_BUSES = 2


class Decoder:
    """pypcode keeps the conditions of an IT block by address, so its instructions must be asked for in order."""

    def __init__(self, architecture: Processor) -> None:
        import pypcode

        self._undecoded = (pypcode.BadDataError, pypcode.UnimplError, pypcode.DecoderError, pypcode.LowlevelError)
        self._architecture = architecture
        self._context = pypcode.Context(architecture.language)
        self._cells: dict[int, Cell] = {}
        for name in (*architecture.registers, *architecture.flags):
            register = self._context.registers[name]
            for byte in range(register.size):
                self._cells[register.offset + byte] = Cell(name, register.offset, register.size)

    def text(self, address: int, content: bytes) -> tuple[str, int]:
        """The instruction that the bytes begin with, and its length. Unknown bytes are given in hex."""
        try:
            instruction = self._context.disassemble(
                content.ljust(LONGEST, b"\0"), address, max_instructions=1
            ).instructions[0]
        except self._undecoded:
            return content.hex(" "), 2
        return f"{instruction.mnem} {instruction.body}".strip(), instruction.length

    def effects(self, address: int, content: bytes) -> Effects:
        text, length = self.text(address, content)
        effects = Effects(address, address + length, text, address + length)
        try:
            lowering = self._lowered(effects, content)
        except self._undecoded:
            return Effects(address, address + length, text, address + length, refusal="is unknown")
        except UnsupportedError as error:
            return Effects(address, address + length, text, address + length, refusal=str(error))
        effects.operands = self._operands(effects, lowering)[:OPERAND_BUSES]
        return effects

    def _pcode(self, address: int, content: bytes) -> list[Any]:
        return list(self._context.translate(content.ljust(LONGEST, b"\0"), address, max_instructions=1).ops[1:])

    def _lowered(self, effects: Effects, content: bytes) -> Lowering:
        by_zero = self._architecture.quotient_by_zero
        if self._architecture is not CORTEX_M:
            return Lowering(effects, self._cells, by_zero, {}).run(self._pcode(effects.address, content))
        content, renamed = errata.sound_twin(effects.text, content)
        operations = self._pcode(effects.address, content)
        if errata.is_wrong(effects.text):
            raise UnsupportedError("is one that pypcode describes wrongly")
        if carrier := errata.carrier_of_condition(effects.text, effects.following - effects.address):
            carried = self._pcode(effects.address, carrier)
            branches = [place for place, one in enumerate(carried, 1) if one.opcode.name == "CBRANCH"]
            operations = carried[: max(branches, default=0)] + operations
        lowering = Lowering(effects, errata.cells_of(effects.text, self._cells), by_zero, renamed)
        lowering.run(operations)
        computed, written, forgotten = errata.FORGOTTEN_CARRY
        if written in effects.writes and forgotten not in effects.writes:
            lowering.copy_if_computed(self._context.registers[computed], self._context.registers[forgotten])
        return lowering

    def _operands(self, effects: Effects, lowering: Lowering) -> list[str]:
        """Of a load or a store: the registers of its address, and then its data. Else as the assembler lists them."""
        registers = self._architecture.registers
        listed = [word for word in re.findall(r"\w+", effects.text.partition(" ")[2]) if word in registers]
        if effects.accesses:
            addressing = registers_in(effects.accesses[0].address).intersection(registers)
            stored = [registers_in(access.value) for access in effects.accesses if access.is_store]
            ordered = [*(name for name in listed if name in addressing), *sorted(addressing)]
            return [*dict.fromkeys(ordered), *(name for data in stored for name in listed if name in data)]
        read = set(effects.before)
        for result in effects.writes:
            if result not in listed[: len(effects.writes)]:
                continue
            is_read_once = listed.count(result) > 1 and effects.before.get(result) not in lowering.paired
            if result not in read or is_read_once or len(listed) > OPERAND_BUSES:
                listed.remove(result)
        return [name for name in listed if name in read]
