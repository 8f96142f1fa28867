"""Computing variables, under the true keys or under decoys."""

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from evelab.algorithms.variable import Column, Subkey, Variable, side_by_side
from evelab.core.arrays import Array, spans

LARGEST_WEIGHT = 255
HELD_PARTS = 32
MOST_KEPT_BYTES = 450 << 20
"""Past this, a value is computed again whenever it is needed."""


class Values:
    """The variables of some runs of a cipher. Each is computed when it is asked for, and all shapes broadcast.

    Args:
        fields: (..., bytes) arrays, such as `plaintext`, `key` and `masks`.
        decoy: gives what replaces a subkey.
        given: values that are not computed.
    """

    def __init__(
        self,
        fields: Mapping[str, Array],
        decoy: Callable[[Variable], Array] | None = None,
        given: Mapping[Variable, Array] | None = None,
    ) -> None:
        self._fields = fields
        self._decoy = decoy
        self._given = given or {}
        self.forget()

    def forget(self) -> None:
        """Free what was computed."""
        self._kept = dict(self._given)
        self._kept_bytes = 0

    def __getitem__(self, variable: Variable) -> Array:
        if variable in self._kept:
            return self._kept[variable]
        operands = self._operands(variable)
        if variable.is_kept or not all(operand in self._kept for operand in operands):
            return self.of([variable])[0]
        return self._computed(variable, [self._kept[operand] for operand in operands])

    def of(self, variables: Sequence[Variable], *, keep: bool = True) -> list[Array]:
        """
        Args:
            keep: False where nothing more will be asked, which saves memory.
        """
        order = in_order(variables, self._kept, self._operands)
        last_user = {operand: variable for variable in order for operand in self._operands(variable)}
        wanted = set(variables)
        fresh: dict[Variable, Array] = {}

        def value(variable: Variable) -> Array:
            return fresh[variable] if variable in fresh else self._kept[variable]

        for variable in order:
            fresh[variable] = self._computed(variable, [value(operand) for operand in self._operands(variable)])
            if keep and variable.is_kept and self._kept_bytes < MOST_KEPT_BYTES:
                self._kept[variable] = fresh[variable]
                self._kept_bytes += fresh[variable].nbytes
            for operand in self._operands(variable):
                if last_user[operand] is variable and operand not in wanted:
                    fresh.pop(operand, None)
        return [value(variable) for variable in variables]

    def weight(self, variable: Variable) -> Array:
        """The Hamming weight, as uint8. That of a very wide word is moved down, so that all likely ones fit."""
        if variable.operation is not side_by_side:
            return np.asarray(np.bitwise_count(self[variable]))
        excess = variable.domain.bits - LARGEST_WEIGHT
        total: Array = np.zeros((), np.uint8 if excess <= 0 else np.int16)
        for parts in spans(len(variable.operands), HELD_PARTS):
            total = sum(map(np.bitwise_count, self.of(variable.operands[parts])), total)
        return np.asarray(total if excess <= 0 else np.clip(total - excess // 2, 0, LARGEST_WEIGHT), np.uint8)

    def knows(self, variable: Variable) -> bool:
        """Whether the fields are wide enough for it."""
        read = [needed.operation for needed in in_order([variable], (), self._operands)]
        return all((one.index or 0) < self._fields[one.field].shape[-1] for one in read if isinstance(one, Column))

    def _operands(self, variable: Variable) -> tuple[Variable, ...]:
        return () if self._decoy and isinstance(variable.operation, Subkey) else variable.operands

    def _computed(self, variable: Variable, operands: Sequence[Array]) -> Array:
        operation = variable.operation
        if isinstance(operation, Column):
            return operation(self._fields[operation.source])
        if self._decoy and isinstance(operation, Subkey):
            return self._decoy(variable)
        return operation(*operands)


def computed(variables: Sequence[Variable], **fields: Array) -> Array:
    """(..., variables) from (..., bytes) fields."""
    # With a leading axis, no operand is a scalar, whose arithmetic would warn of overflows.
    values = Values({name: table[None] for name, table in fields.items()}).of(variables, keep=False)
    return np.asarray(side_by_side(*values)[0])


def in_order(
    variables: Sequence[Variable], known: Container[Variable], operands: Callable[[Variable], Sequence[Variable]]
) -> list[Variable]:
    """All that the variables need, each after its operands. Triple DES is too deep for a recursion."""
    ordered: dict[Variable, None] = {}
    pending = list(reversed(variables))
    while pending:
        variable = pending[-1]
        if variable in ordered or variable in known:
            pending.pop()
        elif missing := [one for one in operands(variable) if one not in ordered and one not in known]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)
