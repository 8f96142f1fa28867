"""What one instruction does, as expressions of the registers before it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from evelab.firmware.kernel.formats import Op, Transfer
from evelab.firmware.translation.words import Node, Word, Words


class Access(NamedTuple):
    address: Word
    size: int
    condition: Word
    value: Word
    is_store: bool


@dataclass
class Effects:
    address: int
    following: int
    """The address of the next instruction."""
    text: str
    target: Word
    """Where it goes on."""
    transfer: Transfer = Transfer.JUMP
    words: Words = field(default_factory=Words)
    before: dict[str, Node] = field(default_factory=dict)
    """The registers and flags that it may read."""
    writes: dict[str, Word] = field(default_factory=dict)
    accesses: list[Access] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    """The registers that it reads, in the order of the operand buses."""
    condition: Word = 1
    """Under which its results are written."""
    compared: Word | None = None
    """A result that only sets flags."""
    divided: list[Word] = field(default_factory=list)
    refusal: str | None = None
    """Why it cannot run; completes "the instruction …"."""

    @property
    def goes_on(self) -> bool:
        """Whether the next instruction always follows."""
        return self.target == self.following and self.refusal is None

    def register(self, name: str) -> Node:
        if name not in self.before:
            self.before[name] = Node(None, name=name)
        return self.before[name]

    def load(self, address: Word, size: int, condition: Word = 1) -> Node:
        value = Node(Op.LOAD, (address, condition, size))
        self.accesses.append(Access(address, size, condition, value, is_store=False))
        return value

    def store(self, address: Word, size: int, value: Word, condition: Word = 1) -> None:
        self.accesses.append(Access(address, size, condition, value, is_store=True))
