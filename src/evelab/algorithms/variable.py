"""The graph that a cipher is written as. Each variable is an operation on others, or is read from the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, reduce
from operator import xor as xor_of_two
from typing import Literal, TypeAlias

import numpy as np

from evelab.algorithms.domain import BYTE, Domain
from evelab.core.arrays import Array
from evelab.core.bits import BYTE_BITS

Field: TypeAlias = Literal["plaintext", "ciphertext"]
"""What went into the device, and what came out."""
TEXTS: tuple[Field, Field] = ("plaintext", "ciphertext")


def previous_field(field: str) -> str:
    return f"previous {field}"


@dataclass(frozen=True)
class Column:
    """The operation that reads one byte of a field of the data, or without an index all of them."""

    field: str
    index: int | None
    of_previous: bool = False
    """Whether it is that of the block before."""

    @property
    def source(self) -> str:
        return previous_field(self.field) if self.of_previous else self.field

    def __call__(self, table: Array) -> Array:
        return table if self.index is None else table[..., self.index].copy()


@dataclass(frozen=True)
class Subkey:
    """The operation that marks its operand as a part of a round key. Attacks guess these, and decoys replace them."""

    number: int
    """Of the round key, from 0 in the order of use."""
    part: int

    def __call__(self, value: Array) -> Array:
        return value


def xor_of(*values: Array) -> Array:
    return np.asarray(reduce(xor_of_two, values))


def side_by_side(*values: Array) -> Array:
    """The operation of a word, whose parts lie along a new last axis."""
    return np.stack(np.broadcast_arrays(*values), axis=-1)


@dataclass(frozen=True, eq=False)
class Variable:
    """One number for each run of the cipher.

    >>> keyed = column("plaintext", 0) ^ subkey(column("key", 0), 0, 0)
    >>> keyed.is_linear, lookup(np.arange(256, dtype=np.uint8)[::-1], keyed).is_linear
    (True, False)
    """

    operation: Callable[..., Array]
    operands: tuple["Variable", ...] = field(default=(), repr=False)
    domain: Domain = BYTE
    is_kept: bool = False
    """Whether so much hangs on it that it is computed only once."""
    leaves: frozenset["Variable"] = field(init=False, repr=False)
    """The columns and subkeys that it follows from."""

    def __post_init__(self) -> None:
        if isinstance(self.operation, Column | Subkey):
            leaves = frozenset([self])
        else:
            leaves = reduce(frozenset.union, [operand.leaves for operand in self.operands])
        object.__setattr__(self, "leaves", leaves)

    def __xor__(self, other: "Variable") -> "Variable":
        return xor(self, other)

    @cached_property
    def subkeys(self) -> dict[Subkey, "Variable"]:
        return {leaf.operation: leaf for leaf in self.leaves if isinstance(leaf.operation, Subkey)}

    @cached_property
    def is_public(self) -> bool:
        """Whether it follows from the texts alone."""
        return all(isinstance(leaf.operation, Column) and leaf.operation.field in TEXTS for leaf in self.leaves)

    @cached_property
    def is_key(self) -> bool:
        """Whether it follows from the key alone."""
        return all(isinstance(leaf.operation, Subkey) for leaf in self.leaves)

    @cached_property
    def is_linear(self) -> bool:
        """Whether it is a text XOR the key, so that under one key it looks like the text."""
        if self.operation not in (xor_of, side_by_side) or self.is_public or self.is_key:
            return False
        return all(operand.is_public or operand.is_key or operand.is_linear for operand in self.operands)

    @cached_property
    def holds_linear(self) -> bool:
        """Whether it is linear, or a linear variable is XORed into it."""
        return self.is_linear or (self.operation is xor_of and any(operand.is_linear for operand in self.operands))

    @cached_property
    def public_operands(self) -> tuple["Variable", ...]:
        """The last public variables on the way to it. Under one key, it is a function of those."""
        if self.is_public:
            return (self,)
        if self.is_key:
            return ()
        return tuple(dict.fromkeys(public for operand in self.operands for public in operand.public_operands))


@cache
def column(field: str, index: int | None) -> Variable:
    return Variable(Column(field, index), is_kept=True)


def columns(field: str, count: int) -> list[Variable]:
    return [column(field, index) for index in range(count)]


def subkey(value: Variable, number: int, part: int) -> Variable:
    return Variable(Subkey(number, part), (value,), value.domain, is_kept=True)


def xor(*operands: Variable) -> Variable:
    return Variable(xor_of, operands, operands[0].domain)


def added(first: Sequence[Variable], second: Sequence[Variable]) -> list[Variable]:
    """The XOR of two states, part by part."""
    return [xor(*pair) for pair in zip(first, second, strict=True)]


def lookup(table: Array, index: Variable, domain: Domain = BYTE) -> Variable:
    return Variable(table.take, (index,), domain)


def word(parts: Sequence[Variable]) -> Variable:
    """What a wide register holds. Its Hamming weight is the sum of its parts'."""
    return Variable(side_by_side, tuple(parts), Domain(1 << sum(part.domain.bits for part in parts)))


def bit_field(value: Variable, lowest: int, bits: int) -> Variable:
    """At most eight neighbouring bits, from the lowest on."""
    return Variable(partial(_bit_field, lowest, bits), (value,), Domain(1 << bits))


def _bit_field(lowest: int, bits: int, values: Array) -> Array:
    return np.asarray((values >> lowest).astype(np.uint8) & np.uint8((1 << bits) - 1))


def bytes_of(value: Variable) -> list[Variable]:
    """The lowest first."""
    starts = range(0, value.domain.bits, BYTE_BITS)
    return [bit_field(value, start, min(value.domain.bits - start, BYTE_BITS)) for start in starts]


def kept(state: Sequence[Variable]) -> list[Variable]:
    return [replace(variable, is_kept=True) for variable in state]
