"""Why a run could not go on, and the option that helps."""

from collections.abc import Sequence

from evelab.core.errors import InputError
from evelab.firmware.address_space import GAP, STACK_BYTES, AddressSpace
from evelab.firmware.calls import Buffer
from evelab.firmware.kernel.formats import MOST_DEPTH, PAGE_BYTES, RegionKind, Status
from evelab.firmware.locations import Locator
from evelab.firmware.machine import MOST_PAGES, Machine

POLLING_STEPS = 1000
"""An endless loop that has read a register within so many steps is taken to wait for it."""
NULL_BYTES = 4096
SHOWN_CALLERS = 3


class FaultError(InputError):
    """The firmware did something that the emulator cannot follow."""


def explained(
    status: Status, machine: Machine, locator: Locator, space: AddressSpace, buffers: Sequence[Buffer]
) -> FaultError:
    control = machine.control
    address = int(control["address"])
    callers = machine.state.frames["caller"][min(int(control["depth"]), MOST_DEPTH) : 1 : -1]
    place, *stack = locator.stack(address, callers[:SHOWN_CALLERS])
    function = locator.extent(address)[0]
    instruction = f"`{place.instruction}`" if place.instruction else "the call"
    skipping = f"if {function} is not needed, replace it with --constant {function}=0"
    fault = int(control["fault"])
    match status:
        case Status.REFUSED:
            problem = f"the instruction {instruction} {locator.program.instructions[address].refusal}; {skipping}"
        case Status.BAD_READ | Status.BAD_WRITE:
            problem = f"{instruction} {_bad_access(fault, status == Status.BAD_WRITE, space, buffers)}"
        case Status.BAD_JUMP:
            problem = (
                f"{instruction} goes to {fault:#x}, where there is no code; "
                "if that is a pointer which other code sets, run that code with --setup"
            )
        case Status.CHANGED_CODE:
            problem = f"the firmware has overwritten {instruction}, and code that changes cannot run; {skipping}"
        case Status.NEEDS_PAGES:
            problem = (
                f"a run writes to over {MOST_PAGES * PAGE_BYTES >> 20} MB of memory, which is the limit; {skipping}"
            )
        case _ if control["polled_at"] >= max(control["steps"] - POLLING_STEPS, 0):
            polled = f"{int(control['polled']):#x}"
            problem = (
                f"the register at {polled} is polled for ever; "
                f"give it the value that the loop waits for, with --constant {polled}=VALUE"
            )
        case _:
            problem = (
                f"no return after {int(control['steps']):,} instructions, at {instruction}; if the loop waits for a "
                f"variable, set it with --constant NAME=VALUE, and if it is only long, raise --max-instructions"
            )
    called = "".join(f", called from {caller}" for caller in stack[:SHOWN_CALLERS])
    return FaultError(f"{place}: in {place.function}{called}: {problem}")


def _bad_access(address: int, is_write: bool, space: AddressSpace, buffers: Sequence[Buffer]) -> str:
    access = f"{'writes to' if is_write else 'reads'} {address:#x}"
    if (area := space.area(address)) and area.kind == RegionKind.READ_ONLY and is_write:
        return f"{access}, which is read-only; to ignore that, add --constant {address & ~3:#x}=0"
    for buffer in buffers:
        offset = address - space.buffers[buffer.name]
        if -GAP // 2 <= offset < buffer.total + GAP // 2:
            return f"{access}, byte {offset:,} of {buffer}; check that buffer's size and place in --call or --setup"
    if space.stack.start - GAP <= address < space.stack.start:
        return f"{access}, below the stack of {STACK_BYTES >> 20} MB; check the arguments in --call"
    if address < NULL_BYTES:
        return (
            f"{access}, through a null pointer; pass every argument in --call, "
            "and run the code that sets up pointers with --setup"
        )
    register = f"{address & ~3:#x}"
    generator = "" if is_write else f"for a random generator add --random {register}, "
    return (
        f"{access}, which is not mapped; {generator}for a register add --constant {register}=VALUE, "
        "and for a heap or a block of registers --memory START:STOP"
    )
