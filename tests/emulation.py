"""The test firmware, and unicorn as the oracle of what it computes."""

import re
from pathlib import Path

import numpy as np
import unicorn
from unicorn import arm_const, riscv_const

from evelab.firmware.binary.debugging import DebugInfo
from evelab.firmware.binary.elf import Firmware
from evelab.firmware.calls import parse_calls
from evelab.firmware.emulator import Emulator
from evelab.firmware.stand_ins import stand_ins

PROGRAMS = Path(__file__).parent / "firmware" / "programs"
BUILT = PROGRAMS / "built"
COMPILED = [BUILT / f"c-{cpu}-{level}.elf" for cpu in ("m0", "m4", "rv32") for level in ("O0", "Os", "O2")]
ONE_OF_EACH = [BUILT / f"c-{name}.elf" for name in ("m0-Os", "m4-O2", "rv32-O0")]
PAGE = 4096
RETURN = 0x1F000000


def emulator_of(path, *calls, random=(), constant=(), timing_only=False):
    firmware = Firmware(Path(path))
    debug = DebugInfo(firmware)
    hardware = stand_ins(firmware, debug, random, constant, ())
    return Emulator(firmware, debug, *parse_calls(calls), hardware, timing_only=timing_only, most_steps=10**8)


def buffers_after(emulator, inputs):
    """(lanes, bytes) by name."""
    machine = emulator.started(inputs)
    emulator.run(machine)
    found = {one.name: machine.read(emulator.space.buffers[one.name], one.total) for one in emulator.buffers}
    emulator.release(machine)
    return found


class Oracle:
    """The same calls, with the buffers at the same addresses, one run at a time."""

    def __init__(self, emulator):
        self.emulator = emulator
        self.is_arm = emulator.firmware.architecture.name == "Cortex-M"
        if self.is_arm:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
            self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        regions = emulator.space.regions
        pages = {
            page
            for start, stop in regions[["start", "stop"]].tolist()
            for page in range(start // PAGE, -(-stop // PAGE))
        }
        pages = np.array(sorted(pages | {RETURN // PAGE}))
        for run in np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1):
            self.cpu.mem_map(int(run[0]) * PAGE, len(run) * PAGE)
        self.load(emulator.firmware.segments)
        self.symbols = {symbol.name: symbol.address for symbol in emulator.firmware.symbols}

    def load(self, segments):
        for segment in segments:
            self.cpu.mem_write(segment.start, segment.content.ljust(segment.size, b"\0"))

    def register(self, name):
        return getattr(
            arm_const if self.is_arm else riscv_const, f"UC_{'ARM' if self.is_arm else 'RISCV'}_REG_{name.upper()}"
        )

    def buffers_after(self, inputs, lane):
        emulator = self.emulator
        architecture = emulator.firmware.architecture
        places = emulator.space.buffers
        self.load(segment for segment in emulator.firmware.segments if segment.writable)
        for one in emulator.buffers:
            content = inputs.contents[one.name][lane].tobytes() if one.name in inputs.contents else bytes(one.total)
            self.cpu.mem_write(places[one.name], content)
        for entry in emulator.entries:
            top = emulator.space.stack.stop - 256
            self.cpu.mem_write(top, np.array(entry.arguments[len(architecture.arguments) :], "<u4").tobytes())
            values = dict(zip(architecture.arguments, entry.arguments, strict=False))
            values |= {"sp": top, architecture.link: RETURN | self.is_arm}
            values |= {name: self.symbols.get(symbol, 0) for name, symbol in architecture.symbol_registers.items()}
            for name, value in values.items():
                self.cpu.reg_write(self.register(name), value)
            self.cpu.emu_start(entry.function | self.is_arm, RETURN)
        return {one.name: bytes(self.cpu.mem_read(places[one.name], one.total)) for one in emulator.buffers}


def differences(emulator, inputs, lanes, oracle=None):
    """The lanes and buffers in which the two emulators disagree."""
    ours = buffers_after(emulator, inputs)
    oracle = oracle or Oracle(emulator)
    return [
        (lane, name)
        for lane in lanes
        for name, content in oracle.buffers_after(inputs, lane).items()
        if ours[name][lane].tobytes() != content
    ]


def with_edge_values(inputs, seed):
    """Most words of the key are made of bytes at which sums overflow, or are small, as the distance of a shift is."""
    chance = np.random.default_rng(seed)
    key = inputs.contents["key"].view(np.uint32)
    edgy = chance.choice(np.array([0, 0, 0xFF, 0xFF, 0x80, 0x7F, 1], np.uint8), inputs.contents["key"].shape).view(
        np.uint32
    )
    extreme = chance.choice(
        np.array([0, 1, 31, 32, 33, 1 << 31, (1 << 31) - 1, (1 << 32) - 1, 0x80008000], np.uint32), key.shape
    )
    key[:] = np.choose(chance.integers(0, 3, key.shape), [key, edgy, extreme])
    return inputs


def line_of(source, mark):
    """The number of the one line that holds this comment."""
    (number,) = (
        at for at, text in enumerate((PROGRAMS / source).read_text().split("\n"), 1) if f"/* {mark} */" in text
    )
    return number


def marks(cpu, name):
    """{line: the words of its comment} within a gadget."""
    lines = (PROGRAMS / f"gadgets-{cpu}.S").read_text().split("\n")
    first = lines.index(f"function {name}") + 1
    body = enumerate(lines[first : lines.index("", first)], first + 1)
    return {number: found[1].split() for number, text in body if (found := re.search("[@#] ([A-Z]{5}.*)", text))}
