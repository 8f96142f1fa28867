"""From the actions of one instruction to the kernel's operations, with a slot for each expression."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evelab.firmware.kernel.formats import Op
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.leakage import Action
from evelab.firmware.translation.numbers import UnsupportedError
from evelab.firmware.translation.words import Node, Word

TEMPORARIES = 96


class Operation(NamedTuple):
    code: int
    out: int = 0
    a: int = 0
    b: int = 0
    c: int = 0
    about: str = ""


def assembled(effects: Effects, actions: Sequence[Action], slots: Mapping[str, int], stack: str) -> list[Operation]:
    """Without the step that begins it. `slots` are those of the registers, and temporaries follow them."""
    ordered = _ordered(effects, actions)
    last_use = {word: number for number, action in enumerate(ordered) for word in _read(action)}
    first_temporary = max(slots.values()) + 1
    free = list(range(first_temporary + TEMPORARIES - 1, first_temporary - 1, -1))
    held: dict[Word, int] = {}

    def operand(word: Word) -> int:
        if isinstance(word, int):
            return ~word
        return slots[word.name] if word.op is None else held[word]

    operations = []
    observations = 0
    for number, (op, out, a, b, c, about) in enumerate(ordered):
        if op == Op.OBSERVE:
            operations.append(Operation(op, int(out), operand(a), operand(b), observations, about))  # type: ignore[arg-type]
            observations += 1
        elif op == Op.GUARD:
            operations.append(Operation(op, 0, operand(a), len(ordered) - number - 1))
        elif op == Op.JUMP:
            operations.append(Operation(op, slots[stack], operand(a), effects.transfer, effects.following))
        elif isinstance(out, str):
            is_choice = isinstance(a, Node) and a.op == Op.SELECT and a.operands[2] is effects.before.get(out)
            operations.append(Operation(op, slots[out], operand(a), is_choice))
        else:
            if op != Op.STORE:
                if not free:
                    raise UnsupportedError("moves too many registers at once")
                held[out] = free.pop()
            size = c if isinstance(c, int) and Op.LOAD <= op <= Op.STORE else operand(c)
            operations.append(Operation(op, operand(out), operand(a), operand(b), size))
        free += [held.pop(word) for word in list(held) if last_use.get(word, 0) <= number]
    return operations


def _read(action: Action) -> tuple[Word | str, ...]:
    return (action.a, action.b, action.c, action.out if action.op == Op.STORE else 0)


def _ordered(effects: Effects, actions: Sequence[Action]) -> list[Action]:
    """With an action for each expression, before its first use."""
    ordered: list[Action] = []
    computed: set[Node] = set()

    def compute(word: Word | str) -> None:
        if isinstance(word, Node) and word.op is not None and word not in computed:
            computed.add(word)
            for operand in word.operands:
                compute(operand)
            a, b, c = (*word.operands, 0, 0, 0)[:3]
            ordered.append(Action(word.op, word, a, b, c))

    if isinstance(effects.condition, Node):
        compute(effects.condition)
        ordered.append(Action(Op.GUARD, 0, effects.condition))
    last = [action for action in actions if action.op == Op.MOVE]
    if not effects.goes_on:
        last.append(Action(Op.JUMP, 0, effects.target))
    for action in actions:
        if action.op == Op.LOAD:
            compute(action.out)
        elif action.op != Op.MOVE:
            for word in _read(action):
                compute(word)
            ordered.append(action)
    moved: set[Word | str] = set()
    for number, action in enumerate(last):
        if isinstance(action.a, Node) and action.a.name in moved:  # it would have changed by then
            last[number] = action._replace(a=Node(Op.XOR, (action.a, 0)))
        moved.add(action.out)
        compute(last[number].a)
    return ordered + last
