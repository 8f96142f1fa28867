"""What stands in for the hardware: `--random`, `--constant` and `--memory`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from evelab.core.errors import InputError
from evelab.firmware.binary.debugging import DebugInfo
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.calls import NAME, NUMBER, number

_PLACE = rf"(?P<place>{NAME}|{NUMBER})"
_RANDOM = re.compile(rf"{_PLACE}(?:\(\))?(?::(?P<bits>\d+))?|(?P<filler>{NAME})\((?P<arguments>[\w,]+)\)")
_CONSTANT = re.compile(rf"{_PLACE}(?:\(\))?=(?P<value>-?{NUMBER})")
_MEMORY = re.compile(rf"(?P<start>{NUMBER}):(?P<stop>{NUMBER})")


@dataclass(frozen=True)
class Register:
    name: str
    address: int
    size: int
    value: int | None
    """None for a random one."""


@dataclass(frozen=True)
class ConstantFunction:
    name: str
    address: int
    value: int


@dataclass(frozen=True)
class RandomFunction:
    name: str
    address: int
    bits: int
    is_signed: bool


@dataclass(frozen=True)
class Filler:
    """A function that writes random bytes, with the places of two of its arguments."""

    name: str
    address: int
    buffer: int
    size: int


Stub: TypeAlias = ConstantFunction | RandomFunction | Filler


@dataclass
class StandIns:
    registers: list[Register] = field(default_factory=list)
    stubs: dict[int, Stub] = field(default_factory=dict)
    """By their addresses."""
    memory: list[range] = field(default_factory=list)


def stand_ins(
    firmware: Firmware, debug: DebugInfo, random: Sequence[str], constant: Sequence[str], memory: Sequence[str]
) -> StandIns:
    found = StandIns(memory=[_range(text) for text in memory])
    chosen: dict[int, Register | Stub] = {}
    for one in [
        *(_random(text, firmware, debug) for text in random),
        *(_constant(text, firmware) for text in constant),
    ]:
        if chosen.setdefault(one.address, one) != one:
            raise InputError(f"{one.name} is given twice, with --random or --constant, and in different ways")
        if isinstance(one, Register):
            found.registers.append(one)
        else:
            found.stubs[one.address] = one
    return found


def _parts(pattern: re.Pattern[str], text: str, forms: str) -> re.Match[str]:
    if not (parts := pattern.fullmatch("".join(text.split()))):
        raise InputError(f"{forms}, not {text!r}")
    return parts


def _located(place: str, firmware: Firmware) -> tuple[int, int | None]:
    """Its address, and its size unless it is a function."""
    if not place[0].isdigit():
        symbol = firmware.symbol(place)
        return symbol.address, None if symbol.is_code else min(symbol.size or 4, 4)
    address = number(place)
    if address > (1 << 32) - 8:
        raise InputError(f"{place} is no 32-bit address")
    if any(symbol.is_function and symbol.address == address & ~1 for symbol in firmware.symbols):
        return address & ~1, None
    return address, 4 - address % 4


def _random(text: str, firmware: Firmware, debug: DebugInfo) -> Register | Stub:
    parts = _parts(_RANDOM, text, "--random takes an address, FUNCTION, FUNCTION:BITS or 'FUNCTION(buffer, size)'")
    if name := parts["filler"]:
        arguments = parts["arguments"].split(",")[: len(firmware.architecture.arguments)]
        if not {"buffer", "size"} <= set(arguments):
            raise InputError(f"--random {text} must call two of its first arguments `buffer` and `size`")
        return Filler(name, firmware.function(name), arguments.index("buffer"), arguments.index("size"))
    name = parts["place"]
    address, size = _located(name, firmware)
    if size and not parts["bits"]:
        return Register(name, address, size, None)
    if parts["bits"]:
        if size or not 1 <= int(parts["bits"]) <= 64:
            raise InputError(f"--random {text}: only a function has a number of bits, from 1 to 64")
        return RandomFunction(name, address, int(parts["bits"]), is_signed=False)
    signature = debug.signature(address)
    if signature and signature.takes_pointer and signature.parameters > 1:
        raise InputError(
            f"{name} seems to fill a buffer; give its arguments in order, as in --random '{name}(buffer, size)'"
        )
    if signature and not signature.bits:
        raise InputError(f"{name} returns no number; --random takes one that does, or 'FUNCTION(buffer, size)'")
    if name == "rand" and (signature is None or signature.is_signed):  # C's is never negative
        return RandomFunction(name, address, 31, is_signed=False)
    return RandomFunction(name, address, signature.bits if signature else 32, bool(signature and signature.is_signed))


def _constant(text: str, firmware: Firmware) -> Register | Stub:
    parts = _parts(_CONSTANT, text, "--constant takes ADDRESS=VALUE or FUNCTION=VALUE")
    value = number(parts["value"])
    if not -(1 << 31) <= value < 1 << 32:
        raise InputError(f"the value of --constant {text} does not fit in 32 bits")
    address, size = _located(parts["place"], firmware)
    value %= 1 << 32
    return Register(parts["place"], address, size, value) if size else ConstantFunction(parts["place"], address, value)


def _range(text: str) -> range:
    parts = _parts(_MEMORY, text, "--memory takes START:STOP, such as 0x20000000:0x20020000")
    addresses = range(number(parts["start"]), number(parts["stop"]))
    if not addresses or addresses.stop >= 1 << 32:
        raise InputError(f"--memory {text} must go from an address up to a higher one, of 32 bits")
    return addresses
