"""The loop over operations."""

from typing import Any

from evelab.core.simd import helper, kernel
from evelab.firmware.kernel.arithmetic import compute, holds_anywhere, move
from evelab.firmware.kernel.formats import ACTIVE, END, ONES, BatchState, Code, Op, RowArrays, Status
from evelab.firmware.kernel.memory import access, draw
from evelab.firmware.kernel.pages import has_changed, offset_of
from evelab.firmware.kernel.recording import observe
from evelab.firmware.kernel.regrouping import begin_step, give_way, jump


@kernel
def run(code: Code, state: BatchState, rows: RowArrays, last_step: int) -> int:
    """Until the function has returned in all lanes, or something needs Python. Returns a `Status`."""
    return _run(code, state, rows, last_step)


@helper
def _run(code: Code, state: BatchState, rows: RowArrays, last_step: int) -> int:
    """Apart from `run`, so that numba counts no references within the loop."""
    control = state.control[0]
    status = Status.RUNNING.value
    while status == Status.RUNNING:
        if control.cursor < 0:
            status = _arrive(code, state, control)
            continue
        operation = code.operations[control.cursor]
        kind = operation.code
        if kind == Op.OBSERVE:
            observe(state, rows, operation, control)
        elif kind == Op.MOVE:
            move(state, operation, control)
        elif kind <= Op.SELECT:
            compute(state, operation, control.address)
        elif kind == Op.STEP:
            status = _step(code, state, rows, operation, last_step)
        elif kind == Op.GUARD:
            if holds_anywhere(state, operation.a):
                _note_execution(code, rows, operation)
            else:
                control.cursor += operation.b
        elif kind == Op.JUMP:
            status = jump(code, state, operation)
        elif kind == Op.DRAW:
            draw(state, operation.out, ACTIVE, ONES)
        elif kind == Op.VERIFY:
            if has_changed(code, state, operation.a, operation.b):
                status = Status.CHANGED_CODE.value
        elif kind == Op.REFUSE:
            status = Status.REFUSED.value
        else:
            status = access(code, state, operation)
        if status == Status.RUNNING and control.cursor >= 0:
            control.cursor += 1
    return status


@helper
def _step(code: Code, state: BatchState, rows: RowArrays, operation: Any, last_step: int) -> int:
    control = state.control[0]
    head = rows.head[0]
    if control.taint and control.came_from >= 0:
        status = give_way(code, state, operation.a)
        if status != Status.RUNNING or control.cursor < 0:
            return status
    if control.steps >= last_step or head.count >= head.most:
        return Status.PAUSED.value
    begin_step(state, control, operation)
    if not operation.out:
        _note_execution(code, rows, operation)
    return Status.RUNNING.value


@helper
def _note_execution(code: Code, rows: RowArrays, operation: Any) -> None:
    if rows.head[0].notes_execution and not code.executed[operation.c]:  # threads share it, so it is seldom written
        code.executed[operation.c] = True


@helper
def _arrive(code: Code, state: BatchState, control: Any) -> int:
    """Find the operation at the target."""
    if control.target == END:
        return give_way(code, state, END) if control.taint else Status.FINISHED.value
    offset = offset_of(code, control, control.target, 2)
    if offset < 0 or offset // 2 >= len(code.entries):
        control.fault = control.target
        return Status.BAD_JUMP.value
    entry = code.entries[offset // 2]
    if not 0 < entry < len(code.operations):  # another thread may just have translated it
        return Status.NEEDS_CODE.value
    control.cursor = entry
    return Status.RUNNING.value
