"""The effects of an instruction, from its P-code. A branch within it becomes a condition on all that it skips."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias

from evelab.firmware.kernel.formats import ONES, Op, Transfer
from evelab.firmware.translation.effects import Effects
from evelab.firmware.translation.numbers import Arithmetic, SizedNumber, UnsupportedError
from evelab.firmware.translation.user_operations import user_operation
from evelab.firmware.translation.words import Word, base_and_offset

VarnodeByte: TypeAlias = tuple[str, int]
"""A byte of a register or of a temporary, by its space and offset."""
Byte: TypeAlias = tuple[Word, int, int]
"""A word, the number of a byte in it, and how many of its bytes may be other than 0."""

_TRANSFERS = {
    "BRANCH": Transfer.JUMP,
    "CBRANCH": Transfer.JUMP,
    "BRANCHIND": Transfer.JUMP,
    "CALL": Transfer.CALL,
    "CALLIND": Transfer.CALL,
    "RETURN": Transfer.RETURN,
}


class Cell(NamedTuple):
    """A register or a flag that lasts."""

    name: str
    offset: int
    size: int


class Lowering:
    """Fills in `effects`.

    Args:
        cells: by the offset of each of their bytes.
        renamed: operations to carry out in place of others.
    """

    def __init__(
        self, effects: Effects, cells: Mapping[int, Cell], quotient_by_zero: int, renamed: Mapping[str, str]
    ) -> None:
        self._renamed = renamed
        self._effects = effects
        self._cells = cells
        self._words = effects.words
        self._arithmetic = Arithmetic(effects.words, quotient_by_zero)
        self._bytes: dict[VarnodeByte, Byte] = {}
        self._written: dict[Cell, None] = {}
        self._condition: Word = 1
        self._joining: dict[int, Word] = {}
        self.paired: set[Word] = set()
        """The words that were both operands of an operation."""

    def run(self, operations: Sequence[Any]) -> Self:
        for number, operation in enumerate(operations):
            if number in self._joining:
                self._condition = self._words(Op.OR, self._condition, self._joining[number])
            name = operation.opcode.name
            name = self._renamed.get(name, name)
            if name in _TRANSFERS:
                self._transfer(name, operation.inputs, number)
            elif (result := self._result(name, operation)) is not None:
                self._write(operation.output, result)
        # A processor moves several registers from the lowest address up, whatever the order of their P-code.
        if len({(base_and_offset(one.address)[0], one.is_store) for one in self._effects.accesses}) == 1:
            self._effects.accesses.sort(key=lambda one: base_and_offset(one.address)[1])
        self._effects.divided = self._arithmetic.divided
        self._collect_writes()
        return self

    def copy_if_computed(self, source: Any, destination: Any) -> None:
        if (source.space.name, source.offset) in self._bytes:
            self._write(destination, self._read(source))
            self._collect_writes()

    def _collect_writes(self) -> None:
        for cell in self._written:
            self._effects.writes[cell.name] = self._gathered("register", cell.offset, cell.size)

    def _result(self, name: str, operation: Any) -> SizedNumber | None:
        inputs = operation.inputs
        size = output.size if (output := operation.output) else 0
        if name == "LOAD":
            return self._load(self._read(inputs[1]).low, size)
        if name == "STORE":
            self._store(self._read(inputs[1]).low, self._read(inputs[2]))
            return None
        if name == "CALLOTHER":
            operands = [self._read(part) for part in inputs[1:]]
            mnemonic = self._effects.text.split()[0]
            name = inputs[0].getUserDefinedOpName()
            return user_operation(self._renamed.get(name, name), operands, size, self._arithmetic, mnemonic)
        a = self._read(inputs[0])
        b = self._read(inputs[1]) if len(inputs) > 1 else SizedNumber(1, 0)
        if a.low is b.low or (name == "INT_AND" and b.low is self._words(Op.XOR, a.low, ONES)):
            self.paired.add(a.low)
        if name == "INT_EQUAL" and b == (4, 0, 0):
            self._effects.compared = self._words.select(self._condition, a.low, 0)
        return self._arithmetic.result(name, size, a, b)

    def _transfer(self, name: str, inputs: Sequence[Any], number: int) -> None:
        words = self._words
        holds = self._read(inputs[1]).low if name == "CBRANCH" else 1
        taken = words.both(self._condition, holds)
        self._condition = words.both(self._condition, words.negated(holds))
        destination = inputs[0]
        is_direct = name in ("BRANCH", "CBRANCH", "CALL")
        if is_direct and destination.space.name == "const":
            joins = number + (destination.offset & ONES)
            if joins >= 1 << 31:
                raise UnsupportedError("loops within itself")
            self._joining[joins] = words(Op.OR, self._joining.get(joins, 0), taken)
            return
        target = destination.offset if is_direct else self._read(destination).low
        self._effects.target = words.select(taken, target, self._effects.target)
        self._effects.transfer = max(self._effects.transfer, _TRANSFERS[name])
        if target == self._effects.following and name == "CBRANCH" and not (self._written or self._effects.accesses):
            self._effects.condition = self._condition

    def _load(self, address: Word, size: int) -> SizedNumber:
        parts = [
            self._effects.load(self._words(Op.ADD, address, start), min(size - start, 4), self._condition)
            for start in _word_starts(size)
        ]
        return SizedNumber(size, *parts)

    def _store(self, address: Word, number: SizedNumber) -> None:
        for start, word in zip(_word_starts(number.size), number[1:], strict=False):
            size = min(number.size - start, 4)
            self._effects.store(self._words(Op.ADD, address, start), size, word, self._condition)

    def _read(self, varnode: Any) -> SizedNumber:
        space = varnode.space.name
        size = varnode.size
        offset = varnode.offset
        if space == "const":
            return self._arithmetic.cut(SizedNumber(8, offset & ONES, offset >> 32 & ONES), size)
        if space == "ram":
            return self._load(offset, size)
        return SizedNumber(
            size, *(self._gathered(space, offset + start, min(size - start, 4)) for start in _word_starts(size))
        )

    def _gathered(self, space: str, offset: int, size: int) -> Word:
        words = self._words
        found = [self._byte(space, offset + byte) for byte in range(size)]
        gathered: Word = 0
        for (word, shift, width), run in groupby(
            range(size), lambda at: (found[at][0], found[at][1] - at, found[at][2])
        ):
            places = list(run)
            part = words(Op.RIGHT, word, 8 * (places[0] + shift))
            if places[-1] + shift + 1 < width:
                part = words.cut(part, len(places))
            gathered = words(Op.OR, gathered, words(Op.LEFT, part, 8 * places[0]))
        return gathered

    def _byte(self, space: str, offset: int) -> Byte:
        if (known := self._bytes.get((space, offset))) is not None:
            return known
        if space != "register" or offset not in self._cells:
            raise UnsupportedError("reads a system register")
        cell = self._cells[offset]
        return self._effects.register(cell.name), offset - cell.offset, cell.size

    def _write(self, varnode: Any, number: SizedNumber) -> None:
        space = varnode.space.name
        if space == "ram":
            self._store(varnode.offset, number)
            return
        for start, word in zip(_word_starts(varnode.size), number[1:], strict=False):
            offset = varnode.offset + start
            size = min(varnode.size - start, 4)
            cell = self._cells.get(offset) if space == "register" else None
            if cell:
                self._written[cell] = None
            # Of a temporary, the old value matters only where a branch joins again.
            if self._condition != 1 and (cell or (self._joining and (space, offset) in self._bytes)):
                word = self._words.select(self._condition, word, self._gathered(space, offset, size))
            for byte in range(size):
                self._bytes[space, offset + byte] = (word, byte, size)


def _word_starts(size: int) -> range:
    if size > 8:
        raise UnsupportedError("works on vectors")
    return range(0, size, 4)
