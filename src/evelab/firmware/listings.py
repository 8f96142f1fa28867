"""The lines around some places: from the source where it can be found, and else from the disassembly."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evelab.firmware.locations import CodeLocation, Locator

MOST_LISTED = 2000
"""Of the findings, on a page."""
AROUND = 3
MOST_SOURCE_BYTES = 32 << 20
LONGEST_LINE = 240
SOURCE_SUFFIXES = {".asm", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".i", ".inc", ".jazz", ".rs", ".s", ".sx", ".zig"}
"""The firmware names the files, and must not get any other file of this machine into a report."""


@dataclass(frozen=True)
class ListedLine:
    position: int
    """The number of a line of source, or the address of an instruction."""
    text: str
    follows: bool
    """Whether nothing was left out before it."""


@dataclass(frozen=True)
class CodeListing:
    name: str
    """Of a file or, for disassembly, of a function."""
    is_source: bool
    lines: list[ListedLine]


def listings(places: Sequence[CodeLocation], locator: Locator) -> list[CodeListing]:
    by_file: dict[str | None, list[CodeLocation]] = {}
    for place in places:
        by_file.setdefault(place.file, []).append(place)
    made = []
    by_function: dict[str, list[int]] = {}
    for file, held in by_file.items():
        texts = _source(held[0], locator)
        if file and all((place.line or 0) <= len(texts) for place in held):
            shown = _around([(place.line or 1) - 1 for place in held], len(texts))
            made.append(CodeListing(file, True, [ListedLine(at + 1, texts[at], follows) for at, follows in shown]))
        else:
            for place in held:
                by_function.setdefault(locator.extent(place.address)[0], []).append(place.address)
    known = sorted(locator.program.instructions)
    for function, addresses in by_function.items():
        shown = _around([bisect_left(known, address) for address in addresses], len(known))
        lines = [ListedLine(known[at], locator.text(known[at]), follows) for at, follows in shown]
        made.append(CodeListing(function, False, lines))
    return made


def _around(places: Iterable[int], count: int) -> list[tuple[int, bool]]:
    shown = {at for place in places for at in range(max(place - AROUND, 0), min(place + AROUND + 1, count))}
    return [(at, at - 1 in shown or at == min(shown)) for at in sorted(shown)]


def _source(place: CodeLocation, locator: Locator) -> list[str]:
    if (line := locator.debug.line(place.address)) is None:
        return []
    beside = locator.firmware.path.parent
    for folder in (beside / line.folder, Path(), beside):
        try:
            path = (folder / line.file).resolve()
            if path.suffix.lower() in SOURCE_SUFFIXES and path.is_file() and path.stat().st_size <= MOST_SOURCE_BYTES:
                return [
                    text[:LONGEST_LINE].expandtabs(4)
                    for text in path.read_text("utf-8", "replace").rstrip().split("\n")
                ]
        except (OSError, ValueError):
            continue
    return []
