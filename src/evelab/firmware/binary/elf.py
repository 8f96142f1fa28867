"""The memory and the symbols of a linked ELF file."""

from bisect import bisect_right
from dataclasses import dataclass
from difflib import get_close_matches
from io import BytesIO
from pathlib import Path
from struct import iter_unpack
from typing import Any

from evelab.core.errors import InputError, reading
from evelab.firmware.binary.architectures import ARCHITECTURES, Processor

MOST_BYTES = 512 << 20


@dataclass(frozen=True)
class Segment:
    start: int
    size: int
    content: bytes
    """Zeros follow it."""
    writable: bool
    executable: bool


@dataclass(frozen=True)
class Symbol:
    name: str
    address: int
    size: int
    """0 where assembly code states none."""
    is_code: bool
    is_function: bool
    """Declared as one, or global. Any other code symbol may be a mere label."""
    is_global: bool
    is_declared: bool
    """As a function, unlike the linker's own symbols at the same address."""


class Firmware:
    def __init__(self, path: Path) -> None:
        from elftools.elf.constants import SH_FLAGS
        from elftools.elf.elffile import ELFFile

        self.path = path
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than {MOST_BYTES >> 20} MB, which no microcontroller's firmware is")
        with reading(path, "an ELF file (a .bin or .hex has no symbols)"):
            self.elf: Any = ELFFile(BytesIO(path.read_bytes()))
            self.architecture = self._architecture()
            self.segments = [self._segment(part) for part in self.elf.iter_segments("PT_LOAD") if part["p_memsz"]]
            self.thread_data = next((part["p_vaddr"] for part in self.elf.iter_segments("PT_TLS")), 0)
            lists = (part for kind in ("SHT_PREINIT_ARRAY", "SHT_INIT_ARRAY") for part in self.elf.iter_sections(kind))
            self.constructors = [address & ~1 for part in lists for (address,) in iter_unpack("<I", part.data())]
            table: Any = self.elf.get_section_by_name(".symtab")
            if table is None:
                raise InputError(f"{path} has no symbols; give the file as it was before `strip`")
            self._code_sections = {
                number: range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
                for number, section in enumerate(self.elf.iter_sections())
                if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR
            }
            listed = [self._symbol(entry) for entry in table.iter_symbols() if _is_defined(entry)]
        listed.sort(key=lambda symbol: (symbol.address, symbol.is_declared, symbol.is_global))
        # Arm's and RISC-V's tools mark where code and data begin with symbols such as $t, $x and $d.
        self._marks = [symbol for symbol in listed if symbol.name.startswith("$") and symbol.is_code]
        self.symbols = [symbol for symbol in listed if not symbol.name.startswith(("$", ".L"))]

    def _architecture(self) -> Processor:
        elf = self.elf
        machine = elf["e_machine"]
        if machine not in ARCHITECTURES or elf.elfclass != 32 or not elf.little_endian:
            found = f"{elf.elfclass}-bit {'little' if elf.little_endian else 'big'}-endian {elf.get_machine_arch()}"
            raise InputError(f"{self.path} is for {found}; the emulator runs Cortex-M0 to M4 and RV32IMC")
        if elf["e_type"] != "ET_EXEC":
            raise InputError(f"{self.path} is an object file or a library; give the program that it is linked into")
        return ARCHITECTURES[machine]

    def _segment(self, segment: Any) -> Segment:
        from elftools.elf.constants import P_FLAGS

        content = segment.data()
        if not len(content) == segment["p_filesz"] <= segment["p_memsz"] <= (1 << 32) - segment["p_vaddr"]:
            raise ValueError("a segment does not fit")
        flags = segment["p_flags"]
        return Segment(
            segment["p_vaddr"], segment["p_memsz"], content, bool(flags & P_FLAGS.PF_W), bool(flags & P_FLAGS.PF_X)
        )

    def _symbol(self, entry: Any) -> Symbol:
        kind = entry["st_info"]["type"]
        is_global = entry["st_info"]["bind"] != "STB_LOCAL"
        is_code = entry["st_shndx"] in self._code_sections and kind != "STT_OBJECT"
        address = entry["st_value"] & ~1 if is_code and kind == "STT_FUNC" else entry["st_value"]
        is_function = is_code and (kind == "STT_FUNC" or is_global)
        return Symbol(entry.name, address, entry["st_size"], is_code, is_function, is_global, kind == "STT_FUNC")

    def symbol(self, name: str) -> Symbol:
        named = [symbol for symbol in self.symbols if symbol.name == name]
        named = [symbol for symbol in named if symbol.is_global] or named
        if not named:
            names = {symbol.name for symbol in self.symbols}
            similar = get_close_matches(name, names) or sorted(other for other in names if name in other)[:3]
            hint = f"did you mean {' or '.join(similar)}?" if similar else "the compiler may have inlined or dropped it"
            raise InputError(f"{self.path.name} has no symbol {name}; {hint}")
        if len({symbol.address for symbol in named}) > 1:
            addresses = " or ".join(f"{symbol.address:#x}" for symbol in named)
            raise InputError(f"{self.path.name} has several static symbols {name}; write {addresses} for the name")
        return named[0]

    def function(self, name: str) -> int:
        """The address of a function, from its name or from that address in hex."""
        if name.lower().startswith("0x"):
            return int(name, 16) & ~1
        symbol = self.symbol(name)
        if not symbol.is_code:
            raise InputError(f"{name} is data, and no function")
        if self.mark_at(symbol.address) == "$a":
            raise InputError(f"{name} is Arm code, and a Cortex-M runs only Thumb; build with -mcpu=cortex-m4 -mthumb")
        return symbol.address

    def mark_at(self, address: int) -> str:
        """`$d` in data that lies among the code, and `$a` in Arm code."""
        place = bisect_right(self._marks, address, key=lambda mark: mark.address)
        return self._marks[place - 1].name[:2] if place else ""

    def was_kept(self, code: range) -> bool:
        """The linker leaves the debugging information of code that it drops, and moves that to the address 0."""
        if code.start:
            return True
        functions = [symbol for symbol in self.symbols if symbol.is_function]
        if not functions or functions[0].address:
            return False
        return not functions[0].size or any(0 <= code.stop - one.address - one.size < 4 for one in functions)

    def is_inner(self, address: int, target: int) -> bool:
        """Whether the target has no name, and lies within the compiled function around the address."""
        place = bisect_right(self.symbols, target, key=lambda symbol: symbol.address)
        before = self.symbols[place - 1] if place else None
        return bool(
            before and before.address < min(address + 1, target) and max(address, target) < before.address + before.size
        )

    def between_functions(self, address: int) -> range:
        """From the last declared function at or before this address, up to the next."""
        section = self.code_section(address)
        starts = [symbol.address for symbol in self.symbols if symbol.is_function and symbol.address in section]
        place = bisect_right(starts, address)
        return range(starts[place - 1] if place else section.start, starts[place] if starts[place:] else section.stop)

    def code_section(self, address: int) -> range:
        return next((section for section in self._code_sections.values() if address in section), range(0))


def _is_defined(entry: Any) -> bool:
    is_place = entry["st_info"]["type"] not in ("STT_FILE", "STT_SECTION")
    return bool(entry.name) and is_place and entry["st_shndx"] != "SHN_UNDEF"
