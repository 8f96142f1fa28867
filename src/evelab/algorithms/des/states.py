"""The states that a device passes through as it runs DES, under the names that reports give them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import cache, cached_property
from itertools import islice, pairwise

from evelab.algorithms.alive import Lifetimes, sums_over_rounds
from evelab.algorithms.candidates import Candidate, Priority, State
from evelab.algorithms.des.cipher import BLOCK_BYTES, BOXES, Parts, Round, bytes_from_top, key_schedule, rounds
from evelab.algorithms.target import Target
from evelab.algorithms.variable import added, columns, word, xor

_ALL_BOXES = range(BOXES)
_NEIGHBOURS = list(pairwise(_ALL_BOXES))


class Kind(StrEnum):
    INPUT = "S-box input"
    OUTPUT = "S-box output"
    HALF = "inner half"
    """The four bits that the S-box changes, of the half that is in neither the nearer text's left nor its right."""
    TRANSITION = "register transition"
    """Between those bits and the ones that they replace in the register."""


def by_box(round: Round) -> dict[Kind, Parts]:
    """Of a round as it is seen from the nearer text."""
    changes = zip(round.sbox_output, round.left.by_box, round.right.by_box, strict=True)
    return {
        Kind.INPUT: round.sbox_input,
        Kind.OUTPUT: round.sbox_output,
        Kind.HALF: round.new_half.by_box,
        Kind.TRANSITION: [xor(*terms) for terms in changes],
    }


class DesStates:
    """The first half of the rounds follows from the input, and the second from the output.

    Under decoy keys, a state is then as closely tied to the nearer text as under the true ones.
    """

    def __init__(self, key_length: int, *, decrypts: bool) -> None:
        self._keys = key_schedule(key_length, decrypts=decrypts)
        self._last = len(self._keys)
        first_half = islice(rounds(columns("plaintext", BLOCK_BYTES), self._keys), self._last // 2)
        second_half = islice(rounds(columns("ciphertext", BLOCK_BYTES), self._keys[::-1]), self._last // 2)
        self.rounds = dict(enumerate([*first_half, *reversed(list(second_half))], 1))

    def candidates(self, targets: Mapping[tuple[int, Kind], Target]) -> Iterator[Candidate]:
        """
        Args:
            targets: by round and kind, for the rounds that are attacked.
        """
        for number, round in self.rounds.items():
            states = {kind: _state(kind, number, parts, targets) for kind, parts in by_box(self._named(number)).items()}
            words = {"round function's output": round.function}
            # Round by round, the half before the last round would be named twice, and so would a public one.
            if number == self._last - 1:
                del states[Kind.HALF], states[Kind.TRANSITION]
            else:
                inner_half = self._named(number).new_half.word
                words |= {f"{Kind.HALF},": inner_half, f"{Kind.TRANSITION},": inner_half ^ round.right.word}
            for state in states.values():
                yield from state.parts()
                yield from state.words([_ALL_BOXES])
            outputs = states[Kind.OUTPUT]
            # Software handles two S-boxes in a byte, or one after the other in a register.
            for first, second in _NEIGHBOURS:
                yield outputs.distance(first, outputs, second, f"distance between {Kind.OUTPUT}s")
            for name, value in words.items():
                yield from State(f"{name} byte", number, bytes_from_top(value)).parts()
            yield from self._whole_registers(number)
            yield from State("round key part", number, self._keys[number - 1], key_parts=outputs.key_parts).parts()
        transitions = [
            State(Kind.TRANSITION.value, number, by_box(round)[Kind.TRANSITION])
            for number, round in self.rounds.items()
            if number != self._last - 1
        ]
        yield from sums_over_rounds([*transitions, *(group[0] for group in self.lifetimes.groups)])

    @cached_property
    def lifetimes(self) -> Lifetimes:
        """Halves and S-box outputs are cut differently, so they do not meet."""
        groups = []
        for number, round in self.rounds.items():
            key_parts = _ALL_BOXES if number in (1, self._last) else ()
            groups.append([State(Kind.OUTPUT.value, number, round.sbox_output, key_parts=key_parts)])
            groups.append([State(f"{Kind.HALF} byte", number, bytes_from_top(round.new_half.word))])
        return Lifetimes(groups)

    def _named(self, number: int) -> Round:
        """An inner round's half is the one that the device computes in it. Seen from the output, that is the left."""
        round = self.rounds[number]
        if self._last // 2 < number < self._last:
            return round._replace(left=round.new_half, new_half=round.left)
        return round

    def _whole_registers(self, number: int) -> Iterator[Candidate]:
        round = self.rounds[number]
        if 1 < number < self._last:
            both = word([round.left.word ^ round.right.word, round.right.word ^ round.new_half.word])
            yield Candidate(both, "register transition of", "both halves", number, both)
        if number < self._last:
            changes = added(round.sbox_output, self.rounds[number + 1].sbox_output)
            yield from State("transition of the S-box outputs", number, changes).words([_ALL_BOXES])


@cache
def states_of(key_length: int, *, decrypts: bool) -> DesStates:
    return DesStates(key_length, decrypts=decrypts)


def _state(kind: Kind, number: int, variables: Parts, targets: Mapping[tuple[int, Kind], Target]) -> State:
    state = State(kind.value, number, variables, in_detail=kind in (Kind.INPUT, Kind.OUTPUT))
    if target := targets.get((number, kind)):
        priority = Priority.USUAL_TARGET if kind is Kind.OUTPUT else Priority.OUTER_ROUND
        return replace(state, priority=priority, in_detail=True, key_parts=_ALL_BOXES, target=target)
    return replace(state, priority=Priority.UNUSUAL) if kind is Kind.OUTPUT else state
