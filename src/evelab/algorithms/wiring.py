"""A factor graph, read from the variables of a cipher's outer rounds.

Its nodes are the bytes of the attacked round key, those of the next one, and in each trace every XOR of others.
Whatever a table makes of one node is only a view of it. Variables that always have one value are one node.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate
from evelab.algorithms.domain import BYTE
from evelab.algorithms.target import Target
from evelab.algorithms.values import Values
from evelab.algorithms.variable import TEXTS, Column, Variable, columns, xor_of
from evelab.core.arrays import ByteArray
from evelab.core.bits import VALUES

PARTS = 16
KEY_NODES = 2 * PARTS
IDENTITY = VALUES.tobytes()
PROBES = 16
MOST_TERMS = 8
"""Of a relation."""


class View(NamedTuple):
    """table[node ^ before] ^ after, where each of those is the XOR of the text's bytes that its bits name."""

    node: int
    table: bytes = IDENTITY
    before: int = 0
    after: int = 0

    @property
    def values(self) -> ByteArray:
        return np.frombuffer(self.table, np.uint8)


Relation = tuple[View, ...]
"""Views whose XOR is zero."""


@dataclass(frozen=True)
class Wiring:
    views: Sequence[View]
    """Of each variable that was asked for."""
    relations: Sequence[Relation]
    """Those of each trace. The first view is the node that the others make, and comes after their own relations."""
    schedule: Sequence[Relation]
    """Those between the two round keys."""

    @cached_property
    def nodes(self) -> int:
        return max([KEY_NODES, *(relation[0].node + 1 for relation in self.relations)])

    @cached_property
    def reaches_next_key(self) -> bool:
        return any(PARTS <= view.node < KEY_NODES for views in (self.views, *self.relations) for view in views)

    def pair_behind(self, view: View) -> Relation | None:
        """The two terms of its node, if both are views of the attacked round key."""
        terms = self.relations[view.node - KEY_NODES][1:] if view.node >= KEY_NODES else ()
        return terms if len(terms) == 2 and all(term.node < PARTS for term in terms) else None


@dataclass(frozen=True)
class OuterRounds:
    """The part of a cipher's graph that hangs on one text, a target's round key and the next round key."""

    algorithm: Algorithm
    target: Target

    @cached_property
    def _numbers(self) -> tuple[int, int]:
        last = self.algorithm.rounds
        return (0, 1) if self.target.field == "plaintext" else (last, last - 1)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        algorithm = self.algorithm
        if self.target.is_custom or algorithm.is_custom or (algorithm.parts, algorithm.guesses) != (PARTS, BYTE.size):
            return []
        return [candidate for candidate in algorithm.own_candidates() if self._is_inside(candidate.variable)]

    def _is_inside(self, variable: Variable) -> bool:
        fields = {leaf.operation.field for leaf in variable.leaves if isinstance(leaf.operation, Column)}
        in_reach = all(subkey.number in self._numbers for subkey in variable.subkeys)
        return variable.domain == BYTE and in_reach and fields <= {self.target.field}

    @cached_property
    def subkeys(self) -> list[Variable]:
        """In the order of their nodes."""
        found = {(key.number, key.part): leaf for one in self._candidates for key, leaf in one.variable.subkeys.items()}
        return [found[number, part] for number in self._numbers for part in range(PARTS)] if found else []

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The values that may add to the models of single bytes, each once."""
        probes = self._probes()
        seen = {probes[one.variable].tobytes() for one in self._candidates if one.target}
        seen |= {probes[subkey].tobytes() for subkey in self.subkeys[:PARTS]}
        others = []
        for candidate in self._candidates:
            variable = candidate.variable
            is_wired = not variable.is_key or len(variable.subkeys) == 1
            if is_wired and (name := probes[variable].tobytes()) not in seen:
                seen.add(name)
                others.append(candidate)
        return others

    @property
    def of_single_bytes(self) -> list[Variable]:
        """The text's bytes, and what the models of single bytes predict."""
        return [*columns(self.target.field, PARTS), *(one.variable for one in self._candidates if one.target)]

    def _probes(self) -> Values:
        rng = np.random.default_rng(0)
        widths = {"key": self.algorithm.key_length, **dict.fromkeys(map(str, TEXTS), self.algorithm.block_bytes)}
        return Values({field: rng.integers(0, 256, (PROBES, width), np.uint8) for field, width in widths.items()})

    def wiring(self, variables: Sequence[Variable]) -> Wiring:
        reader = _Reader(self._probes(), self.subkeys, variables)
        views = list(map(reader.view_of, variables))
        wiring = Wiring(views, reader.relations, [])
        return replace(wiring, schedule=list(reader.schedule())) if wiring.reaches_next_key else wiring


@lru_cache(maxsize=8)
def outer_rounds(algorithm: Algorithm, target: Target) -> OuterRounds:
    """Listing the candidates takes a moment, so it is done once."""
    return OuterRounds(algorithm, target)


class _Reader:
    """
    Args:
        probes: some random runs. Variables with equal values in all of them are taken for the same.
    """

    def __init__(self, probes: Values, subkeys: Sequence[Variable], wanted: Sequence[Variable]) -> None:
        self._probes = probes
        self._subkeys = subkeys
        self._wanted = {self._name(variable): variable for variable in wanted}
        self._known = {self._name(subkey): View(node) for node, subkey in enumerate(subkeys)}
        self.relations: list[Relation] = []

    def _name(self, *variables: Variable) -> bytes:
        return xor_of(*(self._probes[variable] for variable in variables)).tobytes()

    def view_of(self, variable: Variable) -> View:
        if (name := self._name(variable)) not in self._known:
            if variable.operation is xor_of:
                self._known[name] = self._sum(self._with_shared_sums(variable))
            else:
                (operand,) = map(self.view_of, variable.operands)
                self._known[name] = _through(variable, self._node([operand]) if operand.after else operand)
        return self._known[name]

    def _with_shared_sums(self, variable: Variable) -> Sequence[Variable]:
        """A partial sum that is a node anyway stands for its terms, which avoids a short loop."""
        operands = variable.operands
        for pair in combinations(operands, 2) if len(operands) > 2 else ():
            partial_sum = self._wanted.get(self._name(*pair))
            if partial_sum and _size(partial_sum) < _size(variable):  # a larger one may be made of this
                return [partial_sum, *(operand for operand in operands if operand not in pair)]
        return operands

    def _sum(self, operands: Sequence[Variable]) -> View:
        text = 0
        tables: dict[tuple[int, int], ByteArray] = {}
        for operand in operands:
            if isinstance(column := operand.operation, Column):
                text ^= 1 << (column.index or 0)
                continue
            view = self.view_of(operand)
            text ^= view.after
            tables[view.node, view.before] = tables.get((view.node, view.before), 0 * VALUES) ^ view.values
        terms = [View(node, table.tobytes(), before) for (node, before), table in tables.items()]
        view = terms[0] if len(terms) == 1 else self._node(terms)
        return view._replace(before=view.before ^ text) if view.table == IDENTITY else view._replace(after=text)

    def _node(self, terms: Sequence[View]) -> View:
        node = View(KEY_NODES + len(self.relations))
        self.relations.append((node, *terms))
        return node

    def schedule(self) -> Iterator[Relation]:
        """The steps of the key schedule that stay within the two round keys."""
        for node, subkey in enumerate(self._subkeys):
            (step,) = subkey.operands
            terms = [view for operand in step.operands if (view := self._of_one_subkey(operand))]
            if step.operation is xor_of and len(terms) == len(step.operands):
                yield (View(node), *terms)

    def _of_one_subkey(self, variable: Variable) -> View | None:
        if view := self._known.get(self._name(variable)):
            return view
        view = self._of_one_subkey(variable.operands[0]) if len(variable.operands) == 1 else None
        return view and _through(variable, view)


def _size(variable: Variable) -> int:
    return 1 if variable.is_key else 1 + sum(map(_size, variable.operands))


def _through(variable: Variable, operand: View) -> View:
    return operand._replace(table=variable.operation(operand.values).tobytes())
