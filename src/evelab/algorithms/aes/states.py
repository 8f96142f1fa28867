"""The states that a device passes through as it runs AES, under the names that reports give them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice

from evelab.algorithms.aes.cipher import (
    BLOCK_BYTES,
    Bytes,
    Round,
    backwards,
    column_sums,
    forwards,
    key_schedule,
    shifted,
    substituted,
    takes_sboxes,
    unmixed,
)
from evelab.algorithms.alive import Lifetimes, sums_over_rounds
from evelab.algorithms.candidates import Candidate, Priority, State
from evelab.algorithms.target import Target
from evelab.algorithms.variable import Variable, added, columns

_COLUMNS = [range(first, first + 4) for first in range(0, BLOCK_BYTES, 4)]
_ROWS = [range(first, BLOCK_BYTES, 4) for first in range(4)]
_WORDS = [*_COLUMNS, *_ROWS, range(BLOCK_BYTES)]
_NEIGHBOURS = [(byte, byte + step) for step in (1, 4) for byte in range(BLOCK_BYTES - step)]


class AesStates:
    """The first half of the rounds follows from the input, and the second from the output.

    Under decoy keys, a state is then as closely tied to the nearer text as under the true ones.
    """

    def __init__(self, key_length: int, *, decrypts: bool) -> None:
        self._decrypts = decrypts
        self._sbox = "inverse S-box" if decrypts else "S-box"
        self._input = columns("plaintext", BLOCK_BYTES)
        self._output = columns("ciphertext", BLOCK_BYTES)
        keys = key_schedule(key_length, decrypts=decrypts)
        self._last = len(keys) - 1
        plaintext, ciphertext = (self._output, self._input) if decrypts else (self._input, self._output)
        rounds = list(islice(forwards(plaintext, keys), self._last // 2))
        rounds += reversed(list(islice(backwards(ciphertext, keys), self._last // 2)))
        self._rounds = dict(enumerate(_as_decrypted(rounds) if decrypts else rounds, 1))
        self._keys = keys[::-1] if decrypts else keys
        self._key_words = key_length // 4

    def sbox_input(self, round: int) -> State:
        return State(f"{self._sbox} input", round, self._rounds[round].sbox_input, Priority.UNUSUAL, in_detail=True)

    def sbox_output(self, round: int) -> State:
        return State(f"{self._sbox} output", round, self._rounds[round].sbox_output, Priority.UNUSUAL, in_detail=True)

    def sbox_transition(self, round: int) -> State:
        return State(f"{self._sbox} transition", round, added(*self._rounds[round][:2]))

    def register_transition(self, round: int) -> State:
        following = self._output if round == self._last else self._rounds[round + 1].sbox_input
        return State("register transition", round, added(self._rounds[round].sbox_input, following))

    def mixed(self, round: int) -> State:
        kind = "inverse MixColumns input" if self._decrypts else "MixColumns output"
        return State(kind, round, self._rounds[round].mixed)

    def attacked(self) -> dict[str, State]:
        """By the name of their target."""
        return {
            "first-round": _outer(self.sbox_output(1), Priority.USUAL_TARGET),
            "first-round-input": _outer(self.sbox_input(1), Priority.OUTER_ROUND),
            "first-round-distance": _outer(self.sbox_transition(1), Priority.UNUSUAL),
            "last-round": _outer(self.register_transition(self._last), Priority.OUTER_ROUND),
            "last-round-value": _outer(self.sbox_input(self._last), Priority.USUAL_TARGET),
            "last-round-output": _outer(self.sbox_output(self._last), Priority.OUTER_ROUND),
            "last-round-distance": _outer(self.sbox_transition(self._last), Priority.UNUSUAL),
        }

    def candidates(self, targets: Mapping[str, Target]) -> Iterator[Candidate]:
        outer = {name: replace(state, target=targets[name]) for name, state in self.attacked().items()}
        # The model of one side of an S-box holds its transition too.
        transition = replace(outer["first-round-distance"], target=targets["first-round"])
        yield from self._around_outer_sbox(outer["first-round-input"], outer["first-round"], transition)
        overwritten = added(self._input, self._rounds[1].sbox_output)
        kind = f"distance between the input and {self._sbox} output"
        yield from _outer(State(kind, 1, overwritten), Priority.UNUSUAL).parts()
        transition = replace(outer["last-round-distance"], target=targets["last-round-value"])
        yield from self._around_outer_sbox(outer["last-round-value"], outer["last-round-output"], transition)
        yield from outer["last-round"].parts()
        yield from outer["last-round"].words(_WORDS)
        for round in range(2, self._last):
            yield from _around_sbox(self.sbox_input(round), self.sbox_output(round), self.sbox_transition(round))
        for round in range(1, self._last):
            for state in self._between_rounds(round):
                yield from state.parts()
                yield from state.words(_WORDS)
            yield from self._within_columns(round)
        yield from sums_over_rounds(list(self._in_every_round()))
        for state in self._round_keys():
            yield from state.parts()
            yield from state.words(_WORDS)
        for state in self._key_schedule_sboxes():
            yield from state.parts()

    @cached_property
    def lifetimes(self) -> Lifetimes:
        attacked = self.attacked()
        inner = range(2, self._last)
        inputs = [attacked["first-round-input"], *map(self.sbox_input, inner), attacked["last-round-value"]]
        outputs = [attacked["first-round"], *map(self.sbox_output, inner), attacked["last-round-output"]]
        keys = [State("initial round key byte", 1, self._keys[0])]
        keys += [State("round key byte", round, key) for round, key in enumerate(self._keys[1:], 1)]
        groups = []
        key_additions: list[tuple[Variable, Variable]] = []
        for round in range(1, self._last):
            index = round - 1
            mixed = self.mixed(round)
            groups.append([inputs[index], outputs[index], mixed, inputs[round], keys[index], keys[round]])
            if self._decrypts:
                key_additions += zip(outputs[index].variables, shifted(mixed.variables), strict=True)
            else:
                key_additions += zip(mixed.variables, inputs[round].variables, strict=True)
        groups[0].append(State("input", 1, self._input))
        groups.append([inputs[-1], outputs[-1], State("output", self._last, self._output), *keys[-2:]])
        return Lifetimes(groups, frozenset(key_additions))

    def _in_every_round(self) -> Iterator[State]:
        for round in range(1, self._last + 1):
            yield from (self.sbox_input(round), self.sbox_output(round), self.sbox_transition(round))
            yield from self._between_rounds(round) if round < self._last else [self.register_transition(round)]

    def _within_columns(self, round: int) -> Iterator[Candidate]:
        """Single sums of two are among the distances between S-box outputs."""
        entering = self._rounds[round].mixed if self._decrypts else shifted(self._rounds[round].sbox_output)
        sums = column_sums(entering)
        yield from State("sum of column", round, sums.totals[::4], self._priority_between(round)).parts()
        yield from State("sum of a column without byte", round, added(sums.totals, entering)).parts()
        yield from State("sums of two in a column,", round, sums.pairs).words(_WORDS)
        yield from State("doubled sum of two in a column,", round, sums.doubled).parts()
        yield from State("change by MixColumns in byte", round, added(sums.totals, sums.doubled)).parts()

    def _priority_between(self, round: int) -> Priority:
        return Priority.UNUSUAL if round in (1, self._last - 1) else Priority.SINGLE_SAMPLES_ONLY

    def _key_schedule_sboxes(self) -> Iterator[State]:
        schedule = [byte for key in (self._keys[::-1] if self._decrypts else self._keys) for byte in key]
        for index in range(len(schedule) // 4):
            if takes_sboxes(index, self._key_words):
                round = self._last - index // 4 if self._decrypts else index // 4
                yield State("key schedule's S-box output", round, substituted(schedule[4 * index - 4 : 4 * index]))

    def _around_outer_sbox(self, before: State, after: State, transition: State) -> Iterator[Candidate]:
        yield from _around_sbox(before, after, transition)
        # In a loop, one S-box's output is followed on the bus by the next one's input.
        for place in range(BLOCK_BYTES - 1):
            yield after.distance(place, before, place + 1, f"distance between {self._sbox} output and input")

    def _between_rounds(self, round: int) -> Iterator[State]:
        priority = self._priority_between(round)
        yield replace(self.mixed(round), priority=priority)
        yield replace(self.register_transition(round), priority=priority)
        outputs = added(self._rounds[round].sbox_output, self._rounds[round + 1].sbox_output)
        yield State(f"register transition after the {self._sbox}", round, outputs)

    def _round_keys(self) -> Iterator[State]:
        yield _outer(State("initial round key byte", 1, self._keys[0]), Priority.UNUSUAL)
        for round in range(1, self._last):
            yield State("round key byte", round, self._keys[round])
            if self._decrypts:  # code with tables stores them so
                yield State("unmixed round key byte", round, unmixed(self._keys[round]))
        yield _outer(State("round key byte", self._last, self._keys[-1]), Priority.UNUSUAL)


@cache
def states_of(key_length: int, *, decrypts: bool) -> AesStates:
    return AesStates(key_length, decrypts=decrypts)


def _as_decrypted(rounds: list[Round]) -> Iterator[Round]:
    """A decryption passes through the same states in the opposite order, and shifts the rows at another step."""
    earlier: list[Bytes] = [[], *(round.mixed for round in rounds[:-1])]
    for round, mixed in zip(reversed(rounds), reversed(earlier), strict=True):
        yield Round(shifted(round.sbox_output), shifted(round.sbox_input), mixed)


def _outer(state: State, priority: Priority) -> State:
    """A state whose variables each hang on a single subkey."""
    key_parts = [subkey.part for variable in state.variables for subkey in variable.subkeys]
    return replace(state, priority=priority, key_parts=key_parts)


def _around_sbox(before: State, after: State, transition: State) -> Iterator[Candidate]:
    for state in sorted((before, after), key=lambda state: state.priority):
        yield from state.parts()
        yield from state.words(_WORDS)
        yield from state.distances(_NEIGHBOURS)
    yield from transition.parts()
