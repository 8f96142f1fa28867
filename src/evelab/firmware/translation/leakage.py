"""The model of what an instruction leaks, as the operations that carry it out and observe it."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from evelab.firmware.kernel.formats import LeakCause, Op
from evelab.firmware.translation.effects import Access, Effects
from evelab.firmware.translation.words import Node, Word

DIVIDER = "divider"
DATA_BUS = "data bus"
BUSES = ("first operand bus", "second operand bus", DATA_BUS)
"""They are registers like any other, which the instructions write without saying so."""


class Action(NamedTuple):
    """An operation whose operands are still expressions."""

    op: Op
    out: Word | str
    a: Word
    b: Word = 0
    c: Word = 0
    about: str = ""
    """Of an observation: the register or the bus."""


def actions(effects: Effects, registers: Set[str], *, timing_only: bool) -> list[Action]:
    """In order, up to the jump. Every register changes only after all that is read from it."""
    listed = list(_timing(effects, registers) if timing_only else _power(effects, registers))
    if isinstance(effects.target, Node):
        listed.append(_observed(LeakCause.BRANCH, effects.target))
    return listed


def _observed(cause: LeakCause, value: Word, replaced: Word = 0, about: str = "") -> Action:
    return Action(Op.OBSERVE, cause, value, replaced, about=about)


def _timing(effects: Effects, registers: Set[str]) -> Iterator[Action]:
    for access in effects.accesses:
        yield from _address(effects, access)
        yield _carried_out(access)
    for operand in effects.divided:  # a divider stops early
        yield _observed(LeakCause.OPERAND, effects.words.select(effects.condition, operand, 0), about=DIVIDER)
    yield from _values(effects, registers)
    yield from (Action(Op.MOVE, name, value) for name, value in effects.writes.items())


def _power(effects: Effects, registers: Set[str]) -> Iterator[Action]:
    buses: dict[str, Word] = {}

    def driven(bus: str, value: Word, condition: Word) -> Action:
        earlier = buses.get(bus, effects.register(bus))
        buses[bus] = effects.words.select(condition, value, earlier)
        return _observed(LeakCause.BUS if bus == DATA_BUS else LeakCause.OPERAND, buses[bus], earlier, bus)

    for bus, name in zip(BUSES, effects.operands, strict=False):
        yield driven(bus, effects.register(name), effects.condition)
    for access in effects.accesses:
        yield from _address(effects, access)
        if access.is_store:
            earlier = Node(Op.PEEK, (access.address, access.condition, access.size))
            yield _observed(LeakCause.MEMORY, effects.words.select(access.condition, access.value, earlier), earlier)
        yield _carried_out(access)
        yield driven(DATA_BUS, access.value, access.condition)
    yield from _values(effects, registers)
    for name, value in effects.writes.items():
        if name in registers:
            yield _observed(LeakCause.OVERWRITE, value, effects.register(name), name)
    yield from (Action(Op.MOVE, name, value) for name, value in (buses | effects.writes).items())


def _values(effects: Effects, registers: Set[str]) -> Iterator[Action]:
    results = {name: value for name, value in effects.writes.items() if name in registers}
    for name, value in results.items():
        yield _observed(LeakCause.VALUE, value, about=name)
    if not results and isinstance(effects.compared, Node) and effects.compared.op is not None:
        yield _observed(LeakCause.VALUE, effects.compared)


def _address(effects: Effects, access: Access) -> Iterator[Action]:
    if isinstance(address := effects.words.select(access.condition, access.address, 0), Node):
        yield _observed(LeakCause.ADDRESS, address)


def _carried_out(access: Access) -> Action:
    op = Op.STORE if access.is_store else Op.LOAD
    return Action(op, access.value, access.address, access.condition, access.size)
