"""What stands in for the hardware: `--random`, `--constant` and `--memory`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from evelab.core.errors import InputError
from evelab.firmware.binary.debugging import DebugInfo, Prototype
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.calls import NAME, NUMBER, Buffer, checked, number

_PLACE = rf"(?P<place>{NAME}|{NUMBER})"
_RANDOM = re.compile(rf"{_PLACE}(?:\(\))?(?::(?P<bits>\d+))?|(?P<filler>{NAME})\((?P<arguments>[\w,\[\]]+)\)")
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
    returns: bool
    """Whether it is known to have a result."""


@dataclass(frozen=True)
class RandomFunction:
    name: str
    address: int
    bits: int
    is_signed: bool


@dataclass(frozen=True)
class Filler:
    """A function that writes random bytes. Places are those among its arguments."""

    name: str
    address: int
    buffer_place: int
    size_place: int | None
    size: int = 0
    """Where no argument gives it."""


Stub: TypeAlias = ConstantFunction | RandomFunction | Filler


@dataclass
class StandIns:
    registers: list[Register] = field(default_factory=list)
    stubs: dict[int, Stub] = field(default_factory=dict)
    """By their addresses."""
    memory: list[range] = field(default_factory=list)
    variables: list[Buffer] = field(default_factory=list)
    """Those of the firmware that are random in each run."""


def stand_ins(
    firmware: Firmware, debug: DebugInfo, random: Sequence[str], constant: Sequence[str], memory: Sequence[str]
) -> StandIns:
    found = StandIns(memory=[_range(text) for text in memory])
    chosen: dict[int | None, Register | Buffer | Stub] = {}
    for one in [
        *(_random(text, firmware, debug) for text in random),
        *(_constant(text, firmware, debug) for text in constant),
    ]:
        if chosen.setdefault(one.address, one) != one:
            raise InputError(f"{one.name} is given twice, with --random or --constant, and in different ways")
        if isinstance(one, Register):
            found.registers.append(one)
        elif isinstance(one, Buffer):
            found.variables.append(one)
        else:
            found.stubs[one.address] = one
    for variable in found.variables:
        for register in found.registers:
            if 0 <= register.address - (variable.address or 0) < variable.total:
                raise InputError(f"{register.name} lies within {variable.name}; give only one of them")
    return found


def _parts(pattern: re.Pattern[str], text: str, forms: str) -> re.Match[str]:
    if not (parts := pattern.fullmatch("".join(text.split()))):
        raise InputError(f"{forms}, not {text!r}")
    return parts


def _located(place: str, firmware: Firmware) -> tuple[int, int | None]:
    """Its address, and its size unless it is a function."""
    if not place[0].isdigit():
        symbol = firmware.symbol(place)
        return symbol.address, None if symbol.is_code else symbol.size or 4
    address = number(place)
    if address > (1 << 32) - 8:
        raise InputError(f"{place} is no 32-bit address")
    if any(symbol.is_function and symbol.address == address & ~1 for symbol in firmware.symbols):
        return address & ~1, None
    return address, 4 - address % 4


def _random(text: str, firmware: Firmware, debug: DebugInfo) -> Register | Buffer | Stub:
    parts = _parts(_RANDOM, text, "--random takes an address, a name, FUNCTION:BITS or 'FUNCTION(buffer, size)'")
    if parts["filler"]:
        return _filler(parts["filler"], parts["arguments"].split(","), firmware)
    name = parts["place"]
    address, size = _located(name, firmware)
    if parts["bits"]:
        if size or not 1 <= int(parts["bits"]) <= 64:
            raise InputError(f"--random {text} needs a function, and a number of bits from 1 to 64")
        return RandomFunction(name, address, int(parts["bits"]), is_signed=False)
    if size is None:
        return _random_function(name, address, debug.signature(address))
    is_variable = not name[0].isdigit() and any(0 <= address - part.start < part.size for part in firmware.segments)
    if is_variable:  # read twice, it gives the same mask twice
        return checked(Buffer(f"--random {name}", size, 1, "random", is_output=False, address=address))
    return Register(name, address, min(size, 4), None)


def _random_function(name: str, address: int, signature: Prototype | None) -> RandomFunction:
    if signature and (signature.takes_pointer or not signature.bits):
        raise InputError(
            f"say what {name} yields: --random {name}:32 if it returns 32 random bits, and "
            f"--random '{name}(buffer, size)' or '{name}(buffer[4])', with its arguments in order, if it fills a buffer"
        )
    if name == "rand" and (signature is None or signature.is_signed):  # C's is never negative
        return RandomFunction(name, address, 31, is_signed=False)
    return RandomFunction(name, address, signature.bits if signature else 32, bool(signature and signature.is_signed))


def _filler(name: str, arguments: list[str], firmware: Firmware) -> Filler:
    arguments = arguments[: len(firmware.architecture.arguments)]
    for place, argument in enumerate(arguments):
        if sized := re.fullmatch(r"buffer\[(\d{1,5})\]", argument):
            return Filler(name, firmware.function(name), place, None, int(sized[1]))
    if not {"buffer", "size"} <= set(arguments):
        raise InputError(f"--random {name}(…) needs `buffer` and `size`, or `buffer[BYTES]`, among its first arguments")
    if "." in name:
        raise InputError(f"{name} is the compiler's copy of a function, and may lack its size; write buffer[BYTES]")
    return Filler(name, firmware.function(name), arguments.index("buffer"), arguments.index("size"))


def _constant(text: str, firmware: Firmware, debug: DebugInfo) -> Register | Stub:
    parts = _parts(_CONSTANT, text, "--constant takes ADDRESS=VALUE or FUNCTION=VALUE")
    name = parts["place"]
    if not -(1 << 31) <= number(parts["value"]) < 1 << 32:
        raise InputError(f"the value of --constant {text} does not fit in 32 bits")
    value = number(parts["value"]) % (1 << 32)
    address, size = _located(name, firmware)
    if size:
        return Register(name, address, min(size, 4), value)
    signature = debug.signature(address)
    return ConstantFunction(name, address, value, returns=bool(signature and signature.bits))


def _range(text: str) -> range:
    parts = _parts(_MEMORY, text, "--memory takes START:STOP, such as 0x20000000:0x20020000")
    addresses = range(number(parts["start"]), number(parts["stop"]))
    if not addresses or addresses.stop >= 1 << 32:
        raise InputError(f"--memory {text} must go from an address up to a higher one, of 32 bits")
    return addresses
