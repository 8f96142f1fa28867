"""Where everything lies: the firmware's segments, what stands in for hardware, the buffers and the stack."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.core.errors import InputError
from evelab.firmware.binary.elf import Segment
from evelab.firmware.calls import Buffer
from evelab.firmware.kernel.formats import PAGE_BYTES, REGION, RegionKind
from evelab.firmware.stand_ins import StandIns

STACK_BYTES = 1 << 20
MOST_IMAGE_BYTES = 256 << 20
GAP = 1 << 16
"""Around each buffer and the stack, so that running over one is noticed."""


@dataclass(frozen=True)
class Area:
    start: int
    stop: int
    kind: RegionKind
    content: bytes = b""
    is_code: bool = False


class AddressSpace:
    def __init__(self, segments: Sequence[Segment], stand_ins: StandIns, buffers: Sequence[Buffer]) -> None:
        areas = _without_overlaps(_given_areas(segments, stand_ins))
        sizes = [STACK_BYTES, *(_rounded(buffer.total, 4) for buffer in buffers)]
        start = _free_address(areas, sum(_rounded(size, GAP) + GAP for size in sizes))
        ours = []
        for size in sizes:
            ours.append(Area(start, start + size, RegionKind.WRITABLE))
            start += _rounded(size, GAP) + GAP
        self.stack = range(ours[0].start, ours[0].stop)
        self.buffers = {buffer.name: area.start for buffer, area in zip(buffers, ours[1:], strict=True)}
        self.buffers |= {variable.name: variable.address or 0 for variable in stand_ins.variables}
        self._areas = sorted([*areas, *ours], key=lambda area: area.start)
        # Code comes first in the image, so that a table by its offsets is short.
        offsets = {}
        size = self.code_bytes = 0
        for area in sorted(self._areas, key=lambda area: not area.is_code):
            offsets[area.start] = size + area.start % PAGE_BYTES
            size = _rounded(offsets[area.start] + area.stop - area.start, PAGE_BYTES)
            if area.is_code:
                self.code_bytes = size
        if size > MOST_IMAGE_BYTES:
            raise InputError(f"the firmware and --memory take {size >> 20:,} MB, and may take {MOST_IMAGE_BYTES >> 20}")
        self.regions = np.array(
            [(area.start, area.stop, offsets[area.start], area.kind, 0) for area in self._areas], REGION
        )
        self.image = np.zeros(size, np.uint8)
        for area in self._areas:
            self.image[offsets[area.start] :][: len(area.content)] = np.frombuffer(area.content, np.uint8)
        self._offsets = offsets

    def area(self, address: int) -> Area | None:
        area = self._areas[bisect_right(self._areas, address, key=lambda area: area.start) - 1]
        return area if area.start <= address < area.stop else None

    def offset(self, address: int) -> int:
        """In the image."""
        area = self.area(address)
        assert area
        return self._offsets[area.start] + address - area.start

    def is_code(self, address: int) -> bool:
        return bool((area := self.area(address)) and area.is_code)

    def is_writable(self, address: int) -> bool:
        return bool((area := self.area(address)) and area.kind == RegionKind.WRITABLE)

    def read(self, address: int, size: int) -> bytes:
        return self.image[self.offset(address) :][:size].tobytes()

    def was_read(self, address: int) -> bool:
        """Of a register."""
        return bool(self.regions["was_read"][self.regions["start"] == address].any())


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _given_areas(segments: Sequence[Segment], stand_ins: StandIns) -> list[Area]:
    """Where they overlap, the earlier holds."""
    areas = []
    for register in stand_ins.registers:
        kind = RegionKind.RANDOM_REGISTER if register.value is None else RegionKind.CONSTANT_REGISTER
        content = (register.value or 0).to_bytes(4, "little")[: register.size]
        areas.append(Area(register.address, register.address + register.size, kind, content))
    areas += [
        Area(one.address, one.address + one.total, RegionKind.WRITABLE) for one in stand_ins.variables if one.address
    ]
    starts = {segment.start for segment in segments}
    for segment in segments:
        stop = segment.start + segment.size
        if not starts.intersection(range(stop, _rounded(stop, 4))):  # code may read the last bytes as a word
            stop = _rounded(stop, 4)
        kind = RegionKind.WRITABLE if segment.writable else RegionKind.READ_ONLY
        areas.append(Area(segment.start, stop, kind, segment.content, segment.executable))
    return [*areas, *(Area(part.start, part.stop, RegionKind.WRITABLE) for part in stand_ins.memory)]


def _without_overlaps(areas: Sequence[Area]) -> list[Area]:
    kept: list[Area] = []
    for area in areas:
        parts = [area]
        for other in kept:
            before = [replace(part, stop=min(part.stop, other.start)) for part in parts]
            after = [replace(part, start=max(part.start, other.stop)) for part in parts]
            parts = [part for part in (*before, *after) if part.start < part.stop]
        kept += [
            replace(part, content=area.content[part.start - area.start : part.stop - area.start]) for part in parts
        ]
    return kept


def _free_address(areas: Sequence[Area], size: int) -> int:
    """Far from where microcontrollers have their memory and registers, so that a stray access is noticed."""
    for start in range(0x3E000000, 0xE0000000, 0x10000000):
        if all(area.stop + GAP <= start or start + size <= area.start for area in areas):
            return start
    raise InputError("the firmware leaves no addresses free for the buffers and the stack")
