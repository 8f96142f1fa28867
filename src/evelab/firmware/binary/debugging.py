"""Source lines, inlined functions and signatures, from DWARF. A unit is read only once it is needed."""

import posixpath
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

from evelab.core.errors import reading
from evelab.firmware.binary.elf import Firmware

_BOOLEAN = 2
_SIGNED = (5, 6)
"""DWARF's encodings of base types."""


@dataclass(frozen=True)
class Line:
    file: str
    """As the compiler was given it."""
    number: int
    folder: str = ""
    """Where the compiler ran."""


@dataclass(frozen=True)
class Inlined:
    function: str
    called_at: Line | None


@dataclass(frozen=True)
class Prototype:
    bits: int
    """Of the result; 0 for none."""
    is_signed: bool
    parameters: int
    takes_pointer: bool


class DebugInfo:
    def __init__(self, firmware: Firmware) -> None:
        self._path = firmware.path
        self._lock = Lock()
        with self._reading():
            elf = firmware.elf
            units = elf.get_dwarf_info(follow_links=False).iter_CUs() if elf.has_dwarf_info(strict=True) else ()
            self._units = [_Unit(unit, firmware.was_kept) for unit in units]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        # pyelftools parses from one stream, and any thread may have a fault to explain.
        with self._lock, reading(self._path, "an ELF file with DWARF"):
            yield

    def _unit(self, address: int) -> "_Unit | None":
        holding = ((part, unit) for unit in self._units for part in unit.ranges if address in part)
        return max(holding, key=lambda pair: pair[0].start, default=(None, None))[1]

    def line(self, address: int) -> Line | None:
        with self._reading():
            return unit.line(address) if (unit := self._unit(address)) else None

    def inlined(self, address: int) -> list[Inlined]:
        """The functions that were inlined here, the innermost first."""
        with self._reading():
            unit = self._unit(address)
            scopes = unit.scopes(address) if unit else []
            return [
                Inlined(_name(scope), unit.called_at(scope))
                for scope in reversed(scopes)
                if unit and scope.tag == "DW_TAG_inlined_subroutine"
            ]

    def signature(self, address: int) -> Prototype | None:
        """None for assembly code, and for code without debugging information."""
        with self._reading():
            unit = self._unit(address)
            if not (unit and not unit.is_assembly and (scopes := unit.scopes(address))):
                return None
            function = _origin(scopes[0])
            parameters = [_type(child) for child in function.iter_children() if child.tag == "DW_TAG_formal_parameter"]
            takes_pointer = any(kind and kind.tag == "DW_TAG_pointer_type" for kind in parameters)
            if (result := _type(function)) is None:
                return Prototype(0, False, len(parameters), takes_pointer)
            encoding = _value(result, "DW_AT_encoding")
            bits = 1 if encoding == _BOOLEAN else 8 * (_value(result, "DW_AT_byte_size") or 4)
            return Prototype(min(bits, 64), encoding in _SIGNED, len(parameters), takes_pointer)


class _Unit:
    def __init__(self, unit: Any, was_kept: Callable[[range], bool]) -> None:
        self._was_kept = was_kept
        self._unit = unit
        self._top = unit.get_top_DIE()
        self._folder = _text(_value(self._top, "DW_AT_comp_dir") or b"")
        self._ranges: dict[int, list[range]] = {}
        self.is_assembly = _value(self._top, "DW_AT_language") == 0x8001
        self.ranges = self._ranges_of(self._top)

    def _ranges_of(self, entry: Any) -> list[range]:
        if entry.offset not in self._ranges:
            self._ranges[entry.offset] = list(filter(self._was_kept, self._read_ranges(entry)))
        return self._ranges[entry.offset]

    def _read_ranges(self, entry: Any) -> Iterator[range]:
        if high := entry.attributes.get("DW_AT_high_pc"):
            low = _value(entry, "DW_AT_low_pc") & ~1
            yield range(low, high.value if high.form.startswith("DW_FORM_addr") else low + high.value)
        elif (offset := _value(entry, "DW_AT_ranges")) is not None:
            base = _value(self._top, "DW_AT_low_pc") or 0
            for part in self._unit.dwarfinfo.range_lists().get_range_list_at_offset(offset, cu=self._unit):
                if hasattr(part, "base_address"):
                    base = part.base_address
                else:
                    start = 0 if part.is_absolute else base
                    yield range(start + part.begin_offset, start + part.end_offset)

    @cached_property
    def _program(self) -> Any:
        return self._unit.dwarfinfo.line_program_for_CU(self._unit)

    @cached_property
    def _sequences(self) -> list[list[Any]]:
        """The states of each stretch of code, the one that starts last first."""
        sequences: list[list[Any]] = [[]]
        for entry in self._program.get_entries() if self._program else ():
            if entry.state:
                sequences[-1].append(entry.state)
                if entry.state.end_sequence:
                    sequences.append([])
        kept = [
            states for states in sequences if states and self._was_kept(range(states[0].address, states[-1].address))
        ]
        return sorted(kept, key=lambda states: -states[0].address)

    def line(self, address: int) -> Line | None:
        for states in self._sequences:
            if states[0].address <= address < states[-1].address:
                place = bisect_right(states, address, key=lambda state: state.address)
                # Line 0 stands for code of no line in particular.
                state = next((states[at] for at in range(place - 1, -1, -1) if states[at].line), None)
                return state and self._line(state.file, state.line)
        return None

    def _line(self, file: int, number: int) -> Line:
        header = self._program.header
        first = 0 if header.version >= 5 else 1
        entry = header.file_entry[file - first]
        folder = _text(header.include_directory[entry.dir_index - first]) if entry.dir_index else ""
        return Line(posixpath.normpath(posixpath.join(folder, _text(entry.name))), number, self._folder)

    def called_at(self, scope: Any) -> Line | None:
        file = _value(scope, "DW_AT_call_file")
        return None if file is None else self._line(file, _value(scope, "DW_AT_call_line") or 0)

    def scopes(self, address: int) -> list[Any]:
        """The function at this address, and the blocks and inlined functions within it, the outermost first."""
        found: list[Any] = []
        pending = [self._top]
        while pending:
            children = list(pending.pop().iter_children())
            holding = [(part.start, child) for child in children for part in self._ranges_of(child) if address in part]
            if holding:
                found.append(max(holding, key=lambda pair: pair[0])[1])
                pending = [found[-1]]
            else:
                pending += [child for child in children if child.tag == "DW_TAG_namespace"]
        return found


def _value(entry: Any, name: str) -> Any:
    return entry.attributes[name].value if name in entry.attributes else None


def _text(name: bytes) -> str:
    return name.decode(errors="replace").replace("\\", "/")


def _origin(entry: Any) -> Any:
    """The entry that holds the name and the type."""
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entry.attributes:
            return _origin(entry.get_DIE_from_attribute(link))
    return entry


def _name(entry: Any) -> str:
    return _text(_value(_origin(entry), "DW_AT_name") or b"?")


def _type(entry: Any) -> Any:
    """Without typedefs and qualifiers; None for void."""
    if "DW_AT_type" not in entry.attributes:
        return None
    kind = entry.get_DIE_from_attribute("DW_AT_type")
    return _type(kind) if kind.tag in ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type") else kind
