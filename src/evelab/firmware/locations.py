"""An address in the words of whoever wrote the code."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evelab.firmware.binary.debugging import DebugInfo, Line
from evelab.firmware.binary.elf import Firmware, Symbol
from evelab.firmware.kernel.formats import NOWHERE
from evelab.firmware.translation.program import Program


@dataclass(frozen=True)
class CodeLocation:
    file: str | None
    """None, like `line`, for code that was built without `-g`."""
    line: int | None
    function: str
    address: int
    instruction: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else f"{self.function}@{self.address:#x}"


class Locator:
    def __init__(self, firmware: Firmware, debug: DebugInfo, program: Program, called: Sequence[int]) -> None:
        self.firmware = firmware
        self.debug = debug
        self.program = program
        self._called = set(called)
        self._functions: list[Symbol] = []
        self._instructions_seen = -1

    @property
    def functions(self) -> list[Symbol]:
        """By address. In assembly code, any label that is called is one."""
        if len(self.program.instructions) != self._instructions_seen:
            instructions = list(self.program.instructions.values())
            called = self._called | {instruction.callee for instruction in instructions}
            code = (symbol for symbol in self.firmware.symbols if symbol.is_code)
            by_address = {symbol.address: symbol for symbol in code if symbol.is_function or symbol.address in called}
            self._functions = list(by_address.values())
            self._instructions_seen = len(instructions)
        return self._functions

    def extent(self, address: int) -> tuple[str, range]:
        """The name and the addresses of the function that holds this one."""
        functions = self.functions
        place = bisect_right(functions, address, key=lambda symbol: symbol.address)
        section = self.firmware.code_section(address)
        if not place or functions[place - 1].address not in section:
            return "?", range(address, address)
        symbol = functions[place - 1]
        stop = min(functions[place].address, section.stop) if place < len(functions) else section.stop
        return symbol.name, range(symbol.address, stop)

    def text(self, address: int) -> str:
        known = self.program.instructions.get(address)
        return known.text if known else ""

    def locate(self, address: int) -> CodeLocation:
        return self.stack(address, ())[0]

    def stack(self, address: int, callers: Iterable[int]) -> list[CodeLocation]:
        """The place itself, and then each call that led to it, inlined ones too."""
        frames = []
        for at in map(int, (address, *callers)):
            if at == NOWHERE:
                break
            line = self.debug.line(at)
            for inlined in self.debug.inlined(at):
                frames.append(self._location(line, inlined.function, at))
                line = inlined.called_at
            frames.append(self._location(line, self.extent(at)[0], at))
        return frames

    def _location(self, line: Line | None, function: str, address: int) -> CodeLocation:
        return CodeLocation(
            line.file if line else None, line.number if line else None, function, address, self.text(address)
        )
