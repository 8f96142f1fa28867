"""The states that DES and triple DES pass through, and the intermediate values that a device may leak."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from evelab.algorithms import des
from evelab.algorithms.des_targets import Kind
from evelab.algorithms.states import States
from evelab.algorithms.target import Target
from evelab.algorithms.variables import Priority, Value, Variable, part_name, xor
from evelab.core.arrays import Array, ByteArray
from evelab.core.bits import BITS

_ALL_BOXES = tuple(range(des.BOXES))
_PRIORITIES = {
    Kind.OUTPUT: Priority.USUAL_TARGET,
    Kind.TRANSITION: Priority.OUTER_ROUND,
    Kind.HALF: Priority.OUTER_ROUND,
    Kind.INPUT: Priority.OUTER_ROUND,
}


class DesStates(States):
    """A half is (key sets, traces) of uint32, and any other state (8, key sets, traces)."""

    def __init__(
        self, rounds: int, inputs: ByteArray, outputs: ByteArray, round_key: Callable[[int], Array], masks: ByteArray
    ) -> None:
        super().__init__(inputs, outputs, round_key, masks)
        self._rounds = rounds

    def entering(self, round: int) -> tuple[Array, Array]:
        """The left and the right half. Between stages and at the end, they change places."""

        def compute() -> tuple[Array, Array]:
            if round == 1:
                return des.halves(self.inputs)
            if round > self._rounds:
                return des.halves(self.outputs)
            if round <= self._rounds // 2 + 1:
                halves = self.entering(round - 1)[1], self.new_half(round - 1)
                return halves[::-1] if (round - 1) % des.STAGE_ROUNDS == 0 else halves
            return self.new_half(round) ^ self.function(round), self._leaving(round)[0]

        return self.once(("halves", round), compute)

    def _leaving(self, round: int) -> tuple[Array, Array]:
        following = self.entering(round + 1)
        return following[::-1] if round % des.STAGE_ROUNDS == 0 else following

    def right(self, round: int) -> Array:
        return self.entering(round)[1] if round <= self._rounds // 2 else self._leaving(round)[0]

    def new_half(self, round: int) -> Array:
        if round > self._rounds // 2:
            return self._leaving(round)[1]
        return np.asarray(self.entering(round)[0] ^ self.function(round))

    def sbox_input(self, round: int) -> ByteArray:
        return self.once(("input", round), lambda: des.sbox_inputs(self.right(round), self.round_key(round - 1)))

    def sbox_output(self, round: int) -> ByteArray:
        return self.once(("output", round), lambda: np.array(list(map(np.take, des.SBOXES, self.sbox_input(round)))))

    def function(self, round: int) -> Array:
        return self.once(("function", round), lambda: des.feistel(self.sbox_input(round)))


class _Catalogue:
    """
    Args:
        targets: by round and kind, for the rounds that can be attacked.
    """

    def __init__(self, rounds: int, targets: Mapping[tuple[int, str], Target]) -> None:
        self._rounds, self._targets = rounds, targets

    def _inner_half(self, states: DesStates, round: int) -> Array:
        """The one that lies further from the nearer text."""
        return states.entering(round)[0] if round == self._rounds else states.new_half(round)

    def _halves(self, round: int) -> dict[Kind, Value]:
        """Round by round, these would name the half before the last round twice, and a public half."""
        if round == self._rounds - 1:
            return {}
        return {
            Kind.HALF: lambda states: self._inner_half(states, round),
            Kind.TRANSITION: lambda states: self._inner_half(states, round) ^ states.right(round),
        }

    def _by_box(self, kind: Kind, round: int, value: Value) -> list[Variable]:
        """Each S-box's part, and then all eight."""
        target = self._targets.get((round, kind))
        whole = Variable(kind.value, part_name(_ALL_BOXES), round, value, bits=6 if kind is Kind.INPUT else 4)
        if target is not None:
            whole = replace(whole, priority=_PRIORITIES[kind], target=target, linear=target.linear)
        elif kind is Kind.OUTPUT:
            whole = replace(whole, priority=Priority.UNUSUAL)

        def at(box: int) -> Variable:
            part = replace(whole, part=str(box), value=lambda states: value(states)[[box]], in_detail=True)
            if target is None:
                return replace(part, in_detail=kind in (Kind.INPUT, Kind.OUTPUT))
            return replace(part, key_bytes=(box,), public_bits=lambda states: _text_bits(states, round, box))

        if target is None:
            return [*map(at, _ALL_BOXES), replace(whole, priority=Priority.SINGLE_SAMPLES_ONLY)]
        return [*map(at, _ALL_BOXES), replace(whole, priority=Priority.OUTER_ROUND, key_bytes=_ALL_BOXES)]

    def of_round(self, round: int) -> Iterator[Variable]:
        yield from self._by_box(Kind.INPUT, round, lambda states: states.sbox_input(round))
        outputs = self._by_box(Kind.OUTPUT, round, lambda states: states.sbox_output(round))
        yield from outputs
        yield from _neighbours(outputs[:-1])
        yield from _bytes("round function's output", round, lambda states: states.function(round))
        for kind, half in self._halves(round).items():
            yield from self._by_box(kind, round, _kept((kind, round), half, des.by_box))
            yield from _bytes(f"{kind},", round, half)
        if 1 < round < self._rounds:
            yield Variable("register transition of", "both halves", round, _both_halves(round))
        if round < self._rounds:
            changes = xor(lambda states: states.sbox_output(round), lambda states: states.sbox_output(round + 1))
            yield Variable("transition of the S-box outputs", part_name(_ALL_BOXES), round, changes)

    def round_key(self, round: int) -> Iterator[Variable]:
        for box in _ALL_BOXES:

            def value(states: States, box: int = box) -> ByteArray:
                return states.round_key(round - 1)[[box]]

            outer = (round, Kind.OUTPUT) in self._targets
            yield Variable("round key part", str(box), round, value, key_bytes=(box,) * outer, is_key=True, bits=6)


def _kept(name: object, half: Value, cut: Callable[[Array], ByteArray]) -> Value:
    return lambda states: states.once(name, lambda: cut(half(states)))


def _text_bits(states: DesStates, round: int, box: int) -> ByteArray:
    return np.asarray(BITS[des.expanded(states.right(round)[0], box), :6].T, np.uint8)


def _neighbours(outputs: list[Variable]) -> Iterator[Variable]:
    """Software handles two S-boxes in a byte, or one after the other in a register."""
    for first, second in pairwise(outputs):
        yield _pair(first, second, f"distance between {first.kind}s", xor(first.value, second.value))


def _pair(first: Variable, second: Variable, kind: str, value: Value) -> Variable:
    key_bytes = first.key_bytes + second.key_bytes
    return Variable(kind, f"{first.part} and {second.part}", first.round, value, key_bytes=key_bytes, bits=4)


def _bytes(kind: str, round: int, half: Value) -> Iterator[Variable]:
    """Of a word, as an 8-bit processor holds it."""
    cut = _kept((kind, round), half, lambda word: des.pieces(word, 4, 8))
    for place in range(4):
        yield Variable(f"{kind} byte", str(place), round, lambda states, place=place: cut(states)[[place]])  # type: ignore[misc]


def _both_halves(round: int) -> Value:
    def value(states: DesStates) -> ByteArray:
        left, right = states.entering(round)
        changes = np.broadcast_arrays(left ^ right, right ^ states.new_half(round))
        return np.concatenate([des.pieces(change, 4, 8) for change in changes])

    return value


def des_variables(rounds: int, targets: Mapping[tuple[int, str], Target]) -> list[Variable]:
    catalogue, variables = _Catalogue(rounds, targets), list[Variable]()
    for round in range(1, rounds + 1):
        variables += [*catalogue.of_round(round), *catalogue.round_key(round)]
    return variables
