"""The intermediate values of AES that a device may leak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from evelab.algorithms.aes import BLOCK_BYTES
from evelab.algorithms.aes_targets import AES_TARGETS
from evelab.algorithms.rounds import DECRYPTING, Layers
from evelab.algorithms.variables import Priority, Value, Variable, part_name, xor

_COLUMNS = [tuple(range(first, first + 4)) for first in range(0, BLOCK_BYTES, 4)]
_ROWS = [tuple(range(first, BLOCK_BYTES, 4)) for first in range(4)]
_NEIGHBOURS = [(byte, byte + step) for step in (1, 4) for byte in range(BLOCK_BYTES - step)]


@dataclass(frozen=True)
class _State:
    """All bytes of one state, from which variables are cut."""

    whole: Variable
    key_byte_at: Sequence[int] = ()
    """In an outer round: the byte of the text and of the round key behind each place."""
    text: Value | None = None

    def at(self, *places: int) -> Variable:
        whole, chosen = self.whole, list(places)
        part = replace(
            whole,
            part=part_name(places),
            value=lambda states: whole.value(states)[chosen],
            in_detail=whole.in_detail and len(places) == 1,
            key_bytes=tuple(int(self.key_byte_at[place]) for place in places if len(self.key_byte_at)),
        )
        if (text := self.text) is None or len(places) > 1:
            return part
        return replace(part, public=lambda states: text(states)[list(part.key_bytes)])

    def bytes(self, width: int = BLOCK_BYTES) -> list[Variable]:
        return [self.at(place) for place in range(width)]

    def words(self) -> list[Variable]:
        words = [self.at(*places) for places in (*_COLUMNS, *_ROWS, range(BLOCK_BYTES))]
        priority = Priority.OUTER_ROUND if len(self.key_byte_at) else Priority.SINGLE_SAMPLES_ONLY
        return [replace(word, priority=priority) for word in words]

    def distances(self, width: int = BLOCK_BYTES) -> Iterator[Variable]:
        """Between two bytes, as when one follows the other on a bus or both have one mask.

        Any two, of the outer rounds' usual targets; elsewhere neighbours in a row or a column.
        """
        if not len(self.key_byte_at):
            yield from (
                _distance(self.at(first), self.at(second), Priority.SINGLE_SAMPLES_ONLY)
                for first, second in _NEIGHBOURS
            )
            return
        for pair in combinations(range(width), 2):
            if pair in _NEIGHBOURS or not self.whole.linear:
                yield _distance(
                    self.at(pair[0]),
                    self.at(pair[1]),
                    Priority.OUTER_ROUND if pair in _NEIGHBOURS else Priority.UNUSUAL,
                )


def _distance(first: Variable, second: Variable, priority: Priority) -> Variable:
    return replace(
        first,
        kind=f"distance between {first.kind}s",
        part=f"{first.part} and {second.part}",
        value=xor(first.value, second.value),
        priority=priority,
        in_detail=False,
        key_bytes=first.key_bytes + second.key_bytes,
        target=None,
        public=xor(first.public, second.public) if first.linear and first.public and second.public else None,
    )


class _Catalogue:
    def __init__(self, layers: Layers, rounds: int) -> None:
        self._rounds, self._unshift = rounds, np.argsort(layers.shift).tolist()
        self._suffix = "-decrypt" if layers is DECRYPTING else ""
        self._sbox = "inverse S-box" if layers is DECRYPTING else "S-box"
        self._mixed = "inverse MixColumns input" if layers is DECRYPTING else "MixColumns output"

    def _state(self, kind: str, round: int, value: Value, *, in_detail: bool = False) -> _State:
        priority = Priority.UNUSUAL if in_detail else Priority.SINGLE_SAMPLES_ONLY
        return _State(Variable(kind, "", round, value, priority, in_detail))

    def _outer(self, state: _State, target_name: str | None, priority: Priority) -> _State:
        target = None if target_name is None else AES_TARGETS[target_name + self._suffix]
        whole = replace(state.whole, target=target, priority=priority, linear=target is not None and target.linear)
        first = whole.round == 1
        text: Value = (lambda states: states.inputs) if first else (lambda states: states.outputs)
        return _State(whole, range(BLOCK_BYTES) if first else self._unshift, text if whole.in_detail else None)

    def _around_sbox(self, round: int) -> tuple[_State, _State, _State]:
        before = self._state(f"{self._sbox} input", round, lambda states: states.sbox_input(round), in_detail=True)
        after = self._state(f"{self._sbox} output", round, lambda states: states.sbox_output(round), in_detail=True)
        return (
            before,
            after,
            self._state(f"{self._sbox} transition", round, xor(before.whole.value, after.whole.value)),
        )

    def _register(self, round: int) -> _State:
        return self._state(
            "register transition", round, lambda states: states.sbox_input(round) ^ states.sbox_input(round + 1)
        )

    def first_round(self, width: int) -> Iterator[Variable]:
        before, after, transition = self._around_sbox(1)
        overwritten = self._state(
            f"distance between the input and {self._sbox} output",
            1,
            lambda states: states.inputs ^ states.sbox_output(1),
        )
        for state in (
            self._outer(after, "first-round", Priority.USUAL_TARGET),
            self._outer(before, "first-round-input", Priority.OUTER_ROUND),
        ):
            yield from state.bytes(width)
            yield from state.words() if width == BLOCK_BYTES else ()
            yield from state.distances(width)
        yield from self._outer(transition, "first-round", Priority.UNUSUAL).bytes(width)
        yield from self._outer(overwritten, None, Priority.UNUSUAL).bytes(width)
        yield from self._in_a_loop(before, after, width)

    def _in_a_loop(self, before: _State, after: _State, width: int = BLOCK_BYTES) -> Iterator[Variable]:
        """On a bus, one S-box's output is followed by the next one's input."""
        outputs, inputs = (
            self._outer(state, None, Priority.SINGLE_SAMPLES_ONLY).bytes(width) for state in (after, before)
        )
        for output, following in zip(outputs, inputs[1:], strict=False):
            distance = _distance(output, following, Priority.SINGLE_SAMPLES_ONLY)
            yield replace(distance, kind=f"distance between {self._sbox} output and input")

    def last_round(self) -> Iterator[Variable]:
        before, after, transition = self._around_sbox(self._rounds)
        for state in (
            self._outer(before, "last-round-value", Priority.USUAL_TARGET),
            self._outer(after, "last-round-output", Priority.OUTER_ROUND),
        ):
            yield from (*state.bytes(), *state.words(), *state.distances())
        register = self._outer(self._register(self._rounds), "last-round", Priority.OUTER_ROUND)
        yield from (*register.bytes(), *register.words())
        yield from self._outer(transition, "last-round-value", Priority.UNUSUAL).bytes()
        yield from self._in_a_loop(before, after)

    def inner_round(self, round: int) -> Iterator[Variable]:
        before, after, transition = self._around_sbox(round)
        for state in (before, after):
            yield from (*state.bytes(), *state.words(), *state.distances())
        yield from transition.bytes()

    def leaving(self, round: int) -> Iterator[Variable]:
        """What lies between the S-boxes of a round and those of the next."""
        mixed = self._state(self._mixed, round, lambda states: states.between_mixing_and_key(round))
        substituted = self._state(
            f"register transition after the {self._sbox}",
            round,
            lambda states: states.sbox_output(round) ^ states.sbox_output(round + 1),
        )
        states = [mixed, self._register(round)]
        if round in (1, self._rounds - 1):
            states = [_State(replace(state.whole, priority=Priority.UNUSUAL)) for state in states]
        for state in (*states, substituted):
            yield from (*state.bytes(), *state.words())

    def round_key(self, round: int, width: int) -> Iterator[Variable]:
        priority = Priority.UNUSUAL if round in (0, self._rounds) else Priority.SINGLE_SAMPLES_ONLY
        whole = Variable(
            "round key byte", "", round or 1, lambda states: states.round_key(round), priority, is_key=True
        )
        if round == 0:
            return iter(_State(replace(whole, kind="initial round key byte"), range(BLOCK_BYTES)).bytes(width))
        return iter(_State(whole, range(BLOCK_BYTES) if round == self._rounds else ()).bytes())


def aes_variables(layers: Layers, rounds: int, width: int | None = None) -> list[Variable]:
    """Every variable or, where only `width` bytes of the input and the key are known, those of their S-boxes."""
    catalogue = _Catalogue(layers, rounds)
    if width is not None:
        return [*catalogue.first_round(width), *catalogue.round_key(0, width)]
    variables = [*catalogue.first_round(BLOCK_BYTES), *catalogue.last_round()]
    for round in range(1, rounds):
        variables += catalogue.inner_round(round) if round > 1 else ()
        variables += catalogue.leaving(round)
    for round in range(rounds + 1):
        variables += catalogue.round_key(round, BLOCK_BYTES)
    return variables
