"""The code that never ran, within the functions that did."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from evelab.firmware.kernel.formats import Transfer
from evelab.firmware.locations import Location, Locator
from evelab.firmware.translation.decoding import LONGEST, Decoder
from evelab.firmware.translation.effects import Effects


@dataclass(frozen=True)
class Unreached:
    """A stretch of instructions."""

    function: str
    file: str | None
    first_line: int | None
    last_line: int | None
    address: int
    instructions: int
    calls: tuple[str, ...]
    """The functions that only such code calls."""

    def __str__(self) -> str:
        lines = str(self.first_line) if self.first_line == self.last_line else f"{self.first_line}-{self.last_line}"
        place = f"{self.file}:{lines}" if self.file else f"{self.address:#x}"
        calls = f", which would call {' and '.join(self.calls)}" if self.calls else ""
        return f"{place} in {self.function}{calls}"


def entered_functions(locator: Locator) -> dict[range, str]:
    """In the order in which they were first reached."""
    program = locator.program
    entered: dict[range, str] = {}
    last = range(0)
    for address, instruction in program.instructions.items():
        if address not in last and not instruction.is_stub and program.has_run(address):
            name, last = locator.extent(address)
            entered[last] = name
    return entered


def never_ran(locator: Locator) -> list[Unreached]:
    decoder = Decoder(locator.firmware.architecture)
    found = []
    for extent, name in sorted(entered_functions(locator).items(), key=lambda pair: pair[0].start):
        for is_gap, run in groupby(_instructions(extent, locator, decoder), lambda effects: effects is not None):
            # Padding does nothing.
            gap = [one for one in run if one and (one.writes or one.accesses or one.target != one.following)]
            if is_gap and gap:
                found.append(_unreached(name, gap, locator))
    return found


def _instructions(extent: range, locator: Locator, decoder: Decoder) -> Iterator[Effects | None]:
    """None for each that ran, and for data."""
    program = locator.program
    address = extent.start
    while address < extent.stop:
        if program.has_run(address):
            yield None
            address += program.instructions[address].length
        elif locator.firmware.mark_at(address) == "$d" or not program.space.is_code(address):
            yield None
            address += 2
        else:
            effects = decoder.effects(address, program.space.read(address, LONGEST))
            effects.writes = {
                name: value for name, value in effects.writes.items() if value is not effects.before.get(name)
            }
            yield effects
            address = effects.following


def _unreached(function: str, gap: list[Effects], locator: Locator) -> Unreached:
    places: list[Location] = [locator.stack(effects.address, ())[-1] for effects in gap]
    lines = [place.line for place in places if place.line and place.file == places[0].file]
    callees = [one.target for one in gap if one.transfer == Transfer.CALL and isinstance(one.target, int)]
    calls = dict.fromkeys(locator.extent(callee)[0] for callee in callees if not locator.program.has_run(callee))
    return Unreached(
        function,
        places[0].file,
        min(lines, default=None),
        max(lines, default=None),
        gap[0].address,
        len(gap),
        (*calls,),
    )
