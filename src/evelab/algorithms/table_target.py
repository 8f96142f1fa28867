"""Targets that are read from a cipher's graph, as tables of a few bits of the text and of one subkey."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from evelab.algorithms.domain import BYTE
from evelab.algorithms.hypotheses import TableHypotheses
from evelab.algorithms.target import Form, Target
from evelab.algorithms.values import Values
from evelab.algorithms.variable import TEXTS, Column, Field, Variable, xor, xor_of
from evelab.core.arrays import ByteArray


class Tabulated:
    """A variable of one subkey as table[index, subkey] ^ overlay, where the index and the overlay are public."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.overlay: Variable | None = None
        if variable.operation is xor_of and not variable.is_linear:
            if public := [operand for operand in variable.operands if operand.is_public]:
                self.overlay = xor(*public)
            variable = xor(*(operand for operand in variable.operands if not operand.is_public))
        self._looked_up = variable
        (self.index,) = variable.public_operands

    @cached_property
    def table(self) -> ByteArray:
        (subkey,) = self.variable.subkeys.values()
        indices = np.arange(self.index.domain.size, dtype=np.uint8)
        guesses = np.arange(subkey.domain.size, dtype=np.uint8)
        return Values({}, given={self.index: indices[:, None], subkey: guesses})[self._looked_up]

    @property
    def field(self) -> Field:
        fields = {leaf.operation.field for leaf in self.index.leaves if isinstance(leaf.operation, Column)}
        return next(field for field in TEXTS if field in fields)


class TableTarget(Target, ABC):
    """
    Args:
        tables: for each part, [index, guess].
        like: the variable of one part, if the target is a cipher's own.
    """

    def __init__(
        self, name: str, tables: Sequence[ByteArray], field: Field, variable: str, like: Variable | None
    ) -> None:
        super().__init__(name, len(tables), tables[0].shape[1], self._value, self._subkey, field, variable=variable)
        self._tables = tables
        self.is_custom = like is None
        self._holds_linear = False
        if like is not None:
            self.linear = like.is_linear
            self._holds_linear = like.holds_linear
            self.has_many_guesses = self.guesses >= BYTE.size

    @abstractmethod
    def index_and_overlay(self, blocks: ByteArray, part: int) -> tuple[ByteArray, ByteArray]: ...

    @abstractmethod
    def round_key(self, key: ByteArray) -> ByteArray: ...

    def _value(self, blocks: ByteArray, part: int, guess: int) -> ByteArray:
        index, overlay = self.index_and_overlay(blocks, part)
        return np.asarray(self._tables[part][index, guess] ^ overlay)

    def _subkey(self, keys: ByteArray, part: int) -> ByteArray:
        return self.round_key(keys)[:, part]

    def hypotheses(self, blocks: ByteArray, key: ByteArray | None, part: int) -> TableHypotheses:
        offset, truth = self._offset_and_truth(blocks, key, part)
        index, overlay = self.index_and_overlay(blocks, part)
        return TableHypotheses(self.guesses, offset, truth, blocks, self._tables[part], index, overlay)

    def forms_among(self, others: Iterable["TableTarget"]) -> tuple[Form, ...]:
        """Its own value, and those of the targets on the same index and subkey that are functions of it."""
        forms = []
        for other in dict.fromkeys([self, *others]):
            table = np.arange(BYTE.size, dtype=np.uint8)
            table[self._tables[0]] = other._tables[0]
            if np.array_equal(table[self._tables[0]], other._tables[0]):
                # The text's leak is hidden from a model of the secret itself, unless that is linear.
                holds_linear = other.linear if other is self else other._holds_linear
                forms.append(Form(other.variable, table, other, other.linear, holds_linear))
        return tuple(forms)
