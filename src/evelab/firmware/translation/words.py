"""Expressions of 32-bit words, which fold constants and are built only once."""

import operator
from collections.abc import Callable
from typing import TypeAlias

from evelab.firmware.kernel.formats import ONES, Op

SIGN = 1 << 31


class Node:
    """An operation on other words; without one, what the register `name` held when the instruction began."""

    __slots__ = ("name", "op", "operands")

    def __init__(self, op: Op | None, operands: "tuple[Word, ...]" = (), name: str = "") -> None:
        self.op = op
        self.operands = operands
        self.name = name


Word: TypeAlias = Node | int

FOLDS: dict[Op, Callable[..., int]] = {
    Op.XOR: operator.xor,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.HIGH_PRODUCT: lambda a, b: a * b >> 32,
    Op.DIVIDE: lambda a, b: a // (b or 1),
    Op.LEFT: lambda a, b: a << min(b, 32),
    Op.RIGHT: operator.rshift,
    Op.SIGNED_RIGHT: lambda a, b: (a ^ SIGN) - SIGN >> b,
    Op.EQUAL: operator.eq,
    Op.LESS: operator.lt,
    Op.LEADING_ZEROS: lambda a: 32 - a.bit_length(),
}
_COMMUTING = {Op.XOR, Op.AND, Op.OR, Op.ADD, Op.MULTIPLY, Op.HIGH_PRODUCT, Op.EQUAL}
_NEUTRAL = {
    **dict.fromkeys((Op.XOR, Op.OR, Op.ADD, Op.SUBTRACT, Op.LEFT, Op.RIGHT, Op.SIGNED_RIGHT), 0),
    Op.AND: ONES,
    Op.MULTIPLY: 1,
}


class Words:
    """The expressions of one instruction. A condition is a word of 0 or 1."""

    def __init__(self) -> None:
        self._built: dict[tuple[Op, tuple[Word, ...]], Node] = {}

    def __call__(self, op: Op, *operands: Word) -> Word:
        if not any(isinstance(operand, Node) for operand in operands):
            return int(FOLDS[op](*operands)) & ONES
        if op in _COMMUTING and isinstance(operands[0], int):
            operands = operands[::-1]
        if op == Op.SUBTRACT and isinstance(operands[1], int):
            return self(Op.ADD, operands[0], -operands[1] & ONES)
        if op == Op.ADD and isinstance(operands[1], int):
            base, offset = base_and_offset(operands[0])
            operands = (base, offset + operands[1] & ONES)
        if op == Op.OR and (rotated := self._rotation(*operands)):
            return rotated
        if operands[-1] == _NEUTRAL.get(op):
            return operands[0]
        if operands[-1] == 0 and op in (Op.AND, Op.MULTIPLY, Op.HIGH_PRODUCT):
            return 0
        if operands[0] is operands[-1] and op in (Op.XOR, Op.SUBTRACT):
            return 0
        return self._node(op, operands)

    def _rotation(self, first: Word, second: Word) -> Node | None:
        shifts = {word.op: word.operands for word in (first, second) if isinstance(word, Node)}
        if shifts.keys() != {Op.LEFT, Op.RIGHT}:
            return None
        word, distance = shifts[Op.RIGHT]
        is_rotation = isinstance(distance, int) and 0 < distance < 32 and shifts[Op.LEFT] == (word, 32 - distance)
        return self._node(Op.ROTATE, (word, distance)) if is_rotation else None

    def _node(self, op: Op, operands: tuple[Word, ...]) -> Node:
        if (op, operands) not in self._built:
            self._built[op, operands] = Node(op, operands)
        return self._built[op, operands]

    def select(self, condition: Word, chosen: Word, other: Word) -> Word:
        if isinstance(condition, int) or chosen == other:
            return chosen if condition else other
        return self._node(Op.SELECT, (condition, chosen, other))

    def negated(self, condition: Word) -> Word:
        if isinstance(condition, Node) and condition.op == Op.XOR and condition.operands[1] == 1:
            return condition.operands[0]
        return self(Op.XOR, condition, 1)

    def both(self, first: Word, second: Word) -> Word:
        return second if first == 1 else first if second == 1 else self(Op.AND, first, second)

    def cut(self, word: Word, size: int) -> Word:
        """Its lowest bytes."""
        return self(Op.AND, word, ONES >> max(32 - 8 * size, 0))

    def signed(self, word: Word, size: int) -> Word:
        """Its lowest bytes, with their sign in all bits above."""
        spare = max(32 - 8 * size, 0)
        return self(Op.SIGNED_RIGHT, self(Op.LEFT, word, spare), spare)

    def signed_less(self, a: Word, b: Word) -> Word:
        return self(Op.RIGHT, a, 31) if b == 0 else self(Op.LESS, self(Op.XOR, a, SIGN), self(Op.XOR, b, SIGN))


def base_and_offset(word: Word) -> tuple[Word, int]:
    if isinstance(word, Node) and word.op == Op.ADD and isinstance(offset := word.operands[1], int):
        return word.operands[0], (offset ^ SIGN) - SIGN
    return word, 0


def registers_in(word: Word) -> set[str]:
    """Those that it is computed from, without going through memory."""
    seen: set[Node] = set()
    pending = [word]
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and node not in seen and node.op != Op.LOAD:
            seen.add(node)
            pending += node.operands
    return {node.name for node in seen if node.op is None}
