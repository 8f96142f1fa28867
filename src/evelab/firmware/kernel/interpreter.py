"""The loop over operations."""

from typing import Any

from evelab.core.simd import helper, kernel
from evelab.firmware.kernel.arithmetic import compute, move
from evelab.firmware.kernel.formats import ACTIVE, END, ONES, Code, Op, Rows, State, Status
from evelab.firmware.kernel.memory import access, draw, offset_of
from evelab.firmware.kernel.recording import observe
from evelab.firmware.kernel.regrouping import begin_step, jump, place_of, wait_at


@kernel
def run(code: Code, state: State, rows: Rows, last_step: int) -> int:
    """Until the function has returned in all lanes, or something needs Python. Returns a `Status`."""
    return _run(code, state, rows, last_step)


@helper
def _run(code: Code, state: State, rows: Rows, last_step: int) -> int:
    control = state.control[0]
    head = rows.head[0]
    while True:
        if control.cursor < 0:
            status = _arrive(code, state, control)
            if status != Status.RUNNING:
                return status
        operation = code.operations[control.cursor]
        kind = operation.code
        if kind == Op.OBSERVE:
            observe(state, rows, operation, control)
        elif kind == Op.MOVE:
            move(state, operation, control)
        elif kind <= Op.SELECT:
            compute(state, operation, control.address)
        elif kind == Op.STEP:
            if place_of(control.depth, operation.a) >= control.waiting:
                control.target = operation.a
                control.cursor = -1
                continue
            if control.steps >= last_step or head.count >= head.most:
                return Status.PAUSED.value
            begin_step(state, control, operation)
            if head.wanted and not code.executed[operation.c]:
                code.executed[operation.c] = True
        elif kind == Op.JUMP:
            jump(state, operation)
            continue
        elif kind == Op.DRAW:
            draw(state, operation.out, ACTIVE, ONES)
        elif kind == Op.REFUSE:
            return Status.REFUSED.value
        else:
            status = access(code, state, operation)
            if status != Status.RUNNING:
                return status
        control.cursor += 1


@helper
def _arrive(code: Code, state: State, control: Any) -> int:
    """Find the operation at the target, or let the lanes wait there if others are behind."""
    if place_of(control.depth, control.target) >= control.waiting:
        wait_at(state, control.target)
    if control.target == END:
        return Status.FINISHED.value
    offset = offset_of(code, control, control.target, 2)
    if offset < 0 or offset // 2 >= len(code.entries):
        control.fault = control.target
        return Status.BAD_JUMP.value
    entry = code.entries[offset // 2]
    if not 0 < entry < len(code.operations):  # another thread may just have translated it
        return Status.NEEDS_CODE.value
    control.cursor = entry
    return Status.RUNNING.value
