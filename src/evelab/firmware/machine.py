"""One batch of runs, as Python drives it."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.core.simd import aligned_array
from evelab.firmware.kernel import interpreter
from evelab.firmware.kernel.formats import (
    ACTIVE,
    CONTROL,
    END,
    FRAME,
    LANES,
    MOST_DEPTH,
    NOWHERE,
    ONES,
    PAGE_BYTES,
    VISIT,
    WIDTH,
    BatchState,
    RowArrays,
    Status,
)
from evelab.firmware.kernel.regrouping import NOBODY
from evelab.firmware.translation.program import Program

MOST_PAGES = (2 << 20) // PAGE_BYTES
"""That a run may write to. Each takes `LANES` times its size."""
_PAGE_WORDS = PAGE_BYTES // 4


class Machine:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._space = program.space
        self.state = BatchState(
            control=np.zeros(1, CONTROL),
            slots=aligned_array((program.slot_count * LANES,), np.uint32),
            taints=np.zeros(program.slot_count, np.uint8),
            lane_taints=np.zeros((max(program.slots.values()) + 1, LANES), np.uint8),
            writers=np.zeros(program.slot_count, np.uint32),
            lane_writers=np.zeros((max(program.slots.values()) + 1, LANES), np.uint32),
            places=np.zeros(LANES, np.int64),
            targets=np.zeros(LANES, np.int64),
            frames=np.zeros(MOST_DEPTH + 2, FRAME),
            visits=np.zeros(0, VISIT),
            seeds=np.zeros(LANES, np.uint64),
            page_of=np.zeros(len(self._space.image) // PAGE_BYTES, np.int32),
            memory=np.zeros(0, np.uint32),
            memory_taints=np.zeros(0, np.uint8),
            memory_writers=np.zeros(0, np.uint32),
        )
        self.control = self.state.control[0]

    @property
    def steps(self) -> int:
        """Of the last call."""
        return int(self.control["steps"])

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in self.state)

    def reset(self, seeds: Array) -> None:
        """Memory is as the firmware's file has it. The seeds are those of each lane's random words."""
        self.state.page_of.fill(-1)
        self.control["pages"] = 0
        self.state.seeds[:] = seeds

    def write(self, address: int, content: ByteArray, taint: Array | int) -> None:
        """(LANES, bytes), or (1, bytes) for all, to pages that hold only zeros."""
        start = address % PAGE_BYTES
        size = start + content.shape[1]
        first = int(self.control["pages"])
        count = -(-size // PAGE_BYTES)
        self._make_room(first + count)
        self.control["pages"] = first + count
        state = self.state
        page = self._space.offset(address) // PAGE_BYTES
        state.page_of[page : page + count] = range(first, first + count)
        whole = np.pad(content, ((0, 0), (start, -size % 4))) if start or size % 4 else content
        words = np.ascontiguousarray(whole).view("<u4").T
        memory = state.memory.reshape(-1, LANES)[first * _PAGE_WORDS : (first + count) * _PAGE_WORDS]
        memory[: len(words)] = words
        memory[len(words) :] = 0
        taints = state.memory_taints[first * PAGE_BYTES : (first + count) * PAGE_BYTES]
        taints.fill(0)
        taints[start:size] = taint

    def _copies(self, address: int, size: int) -> Array:
        """Where each byte lies among the pages that were written, or a negative number."""
        offsets = self._space.offset(address) + np.arange(size)
        return np.asarray(self.state.page_of[offsets // PAGE_BYTES].astype(np.intp) * PAGE_BYTES + offsets % PAGE_BYTES)

    def has_written(self, address: int, size: int) -> bool:
        """In the last call."""
        copies = self._copies(address, size)
        return bool((self.state.memory_writers[copies[copies >= 0]] != NOWHERE).any())

    def read(self, address: int, size: int) -> ByteArray:
        """(LANES, size)"""
        copies = self._copies(address, size)
        content = np.tile(self._space.image[self._space.offset(address) :][:size], (LANES, 1))
        written = copies[copies >= 0]
        words = self.state.memory.reshape(-1, LANES)[written // 4].T
        content[:, copies >= 0] = words >> (8 * (written % 4)).astype(np.uint32) & 0xFF
        return content

    def enter(self, function: int, arguments: Sequence[int], registers: dict[str, int]) -> None:
        """With a stack and buses of zeros, so that nothing of an earlier call meets this one's values."""
        architecture = self._program.architecture
        state = self.state
        stack = self._space.stack
        first_page = self._space.offset(stack.start) // PAGE_BYTES
        state.page_of[first_page : first_page + len(stack) // PAGE_BYTES] = -1
        # Some code reads or spills just above the stack pointer, whether arguments lie there or not.
        top = stack.stop - PAGE_BYTES * (len(arguments) * 4 // PAGE_BYTES + 1)
        if stacked := arguments[len(architecture.arguments) :]:
            self.write(top, np.array([stacked], "<u4").view(np.uint8), 0)
        values = dict(zip(architecture.arguments, arguments, strict=False)) | registers
        values |= {architecture.stack: top, architecture.link: END | architecture.mode_bit}
        slots = state.slots.reshape(-1, LANES)
        slots[:, :WIDTH] = 0
        slots[ACTIVE] = ONES
        for name, value in values.items():
            slots[self._program.slots[name]] = value
        state.taints.fill(0)
        state.writers.fill(NOWHERE)
        state.memory_writers.fill(NOWHERE)
        serial = int(self.control["serial"]) + 1
        state.frames[1] = (NOWHERE, END, top, serial, 0)
        start = {"cursor": -1, "target": function, "address": function, "depth": 1, "serial": serial, "waiting": NOBODY}
        for name, value in (start | {"taint": 0, "has_parted": 0, "steps": 0, "polled_at": -1}).items():
            self.control[name] = value

    def run(self, rows: RowArrays, last_step: int) -> Status:
        """Until it has finished or failed, has taken so many steps, or `rows` is full."""
        while True:
            code = self._program.code
            if len(self.state.visits) < (needed := len(self._program.instructions)):
                spare = np.zeros(2 * needed - len(self.state.visits), VISIT)
                self.state = self.state._replace(visits=np.concatenate([self.state.visits, spare]))
            status = Status(interpreter.run(code, self.state, rows, last_step))
            if status == Status.NEEDS_CODE:
                self._program.translate(int(self.control["target"]))
            elif status == Status.NEEDS_ORDER:
                self._program.order(int(self.control["target"]))
            elif status == Status.NEEDS_PAGES and self.control["pages"] < MOST_PAGES:
                self._make_room(int(self.control["pages"]) + 1)
            else:
                return status

    def _make_room(self, pages: int) -> None:
        state = self.state
        if pages * PAGE_BYTES <= len(state.memory_taints):
            return
        grown = len(state.memory_taints) // PAGE_BYTES * 3 // 2 + 4
        size = PAGE_BYTES * max(pages, min(grown, MOST_PAGES))
        memory = aligned_array((size // 4 * LANES,), np.uint32)
        memory[: len(state.memory)] = state.memory
        self.state = state._replace(
            memory=memory,
            memory_taints=np.resize(state.memory_taints, size),
            memory_writers=np.resize(state.memory_writers, size),
        )
