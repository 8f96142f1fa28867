"""The code that never ran, within the functions that did."""

from dataclasses import dataclass

from evelab.firmware.locations import CodeLocation, Locator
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
    program = locator.program
    entered: dict[range, str] = {}
    last = range(0)
    for address, instruction in program.instructions.items():
        if address not in last and not instruction.is_stub and program.has_run(address):
            name, last = locator.extent(address)
            entered[last] = name
    return entered


def never_ran(locator: Locator) -> list[Unreached]:
    starts = {symbol.address for symbol in locator.functions}
    found = []
    for extent, name in sorted(entered_functions(locator).items(), key=lambda pair: pair[0].start):
        gaps: list[list[Effects]] = [[]]
        for effects in locator.program.swept(extent, skips_what_ran=True):
            if gaps[-1] and gaps[-1][-1].following != effects.address:
                gaps.append([])
            gaps[-1].append(effects)
        stretches = (list(filter(_does_something, gap)) for gap in gaps)
        found += [_unreached(name, stretch, starts, locator) for stretch in stretches if stretch]
    return found


def _does_something(effects: Effects) -> bool:
    """Padding does not."""
    writes = any(value is not effects.before.get(name) for name, value in effects.writes.items())
    return writes or bool(effects.accesses) or effects.target != effects.following


def _unreached(function: str, gap: list[Effects], starts: set[int], locator: Locator) -> Unreached:
    places: list[CodeLocation] = [locator.stack(effects.address, ())[-1] for effects in gap]
    lines = [place.line for place in places if place.line and place.file == places[0].file]
    callees = [one.target for one in gap if isinstance(one.target, int) and one.target in starts and not one.goes_on]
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
