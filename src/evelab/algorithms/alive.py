"""Values that meet in a device: those that are alive together, and those of one block and the block before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product

from evelab.algorithms.candidates import Candidate, State
from evelab.algorithms.values import in_order
from evelab.algorithms.variable import Column, Variable, added, word

WORD_PARTS = 4


@dataclass(frozen=True)
class Meeting:
    """The distances between the parts of two states. They are too many to make a `Candidate` of each beforehand."""

    first: State
    second: State
    in_place: bool = False
    """Whether each part meets only the one in its own place, as in a register."""
    left_out: frozenset[tuple[Variable, Variable]] = frozenset()
    """Pairs whose distance is tested elsewhere, such as a part of a round key."""

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        parts = range(len(self.first.variables))
        if self.first is self.second:
            return list(combinations(parts, 2))
        if self.in_place:
            return [(place, place) for place in parts]
        pairs = product(enumerate(self.first.variables), enumerate(self.second.variables))
        return [
            (place, other_place) for (place, one), (other_place, other) in pairs if (one, other) not in self.left_out
        ]

    @cached_property
    def words(self) -> list[range]:
        """The places that a wide register may hold together."""
        parts = len(self.first.variables)
        starts = range(0, parts, WORD_PARTS) if parts > WORD_PARTS else ()
        words = [*(range(start, start + WORD_PARTS) for start in starts), range(parts)]
        return words if {(place, place) for place in range(parts)} <= set(self.places) else []

    @cached_property
    def example(self) -> Candidate:
        """All its candidates hang alike on the texts and the key."""
        return self.candidate(0)

    def candidate(self, index: int) -> Candidate:
        """They are numbered through `places`, and then through `words`."""
        if index >= len(self.places):
            return next(self._transition.words([self.words[index - len(self.places)]]))
        place, other_place = self.places[index]
        if place == other_place:
            return self._transition.part(place)
        candidate = self.first.distance(place, self.second, other_place, self._kind)
        return candidate if self._is_attacked else replace(candidate, key_parts=())

    @cached_property
    def _transition(self) -> State:
        changes = added(self.first.variables, self.second.variables)
        key_parts = [subkey.part for change in changes for subkey in change.subkeys]
        is_attacked = self._is_attacked and len(key_parts) == len(changes)
        return State(self._kind, self.first.round, changes, key_parts=key_parts if is_attacked else ())

    @cached_property
    def _is_attacked(self) -> bool:
        """Whether it hangs on one attacked round key alone."""
        keyed = [state for state in (self.first, self.second) if not state.variables[0].is_public]
        return all(state.key_parts and state.round == self.first.round for state in keyed)

    @property
    def _kind(self) -> str:
        if self.first is self.second:
            return f"distance between {self.first.kind}s"
        if self.in_place and self.second.kind.endswith(self.first.kind):
            return f"distance to the {self.second.kind}"
        later = "next " if self.second.round > self.first.round and not self.in_place else ""
        return f"distance between {self.first.kind} and {later}{self.second.kind}"


@dataclass(frozen=True, eq=False)
class Lifetimes:
    """When a device holds which states."""

    groups: Sequence[Sequence[State]] = ()
    """Those that are alive together, in the order of time. The states of a group have parts of one width."""
    key_additions: frozenset[tuple[Variable, Variable]] = frozenset()
    """The variables before and after each."""

    @cached_property
    def _states(self) -> list[State]:
        return list(dict.fromkeys(state for group in self.groups for state in group))

    @cached_property
    def _previous(self) -> dict[State, State]:
        earlier = _in_previous_block([variable for state in self._states for variable in state.variables])
        return {
            state: State(
                f"previous block's {state.kind}",
                state.round,
                [earlier[variable] for variable in state.variables],
                key_parts=state.key_parts,
            )
            for state in self._states
        }

    @cached_property
    def meetings(self) -> list[Meeting]:
        pairs = (pair for group in self.groups for pair in combinations_with_replacement(group, 2))
        return [Meeting(*pair, left_out=self.key_additions) for pair in dict.fromkeys(pairs)]

    @cached_property
    def meetings_with_previous(self) -> list[Meeting]:
        """Each state overwrites its own last value, and the first states meet the last of the block before."""
        meetings = [Meeting(state, earlier, in_place=True) for state, earlier in self._previous.items()]
        for state, earlier in self._previous.items():
            if state.key_parts:  # in a loop, the first part overwrites the last
                in_place = frozenset(zip(state.variables, earlier.variables, strict=True))
                meetings.append(Meeting(state, earlier, left_out=in_place))
        for first, last in product(self.groups[0], self.groups[-1]) if self.groups else ():
            if len(first.variables) == len(last.variables):
                meetings.append(Meeting(first, self._previous[last], in_place=True))
        return meetings

    @cached_property
    def attacked_changes(self) -> list[Candidate]:
        """From the previous block to this one, of the values in the attacked rounds."""
        meetings = [one for one in self.meetings_with_previous if one.in_place and one.first.key_parts]
        own = [
            one for one in meetings if one.second is self._previous[one.first] and not one.example.variable.is_linear
        ]
        return [meeting.candidate(index) for meeting in own for index in range(len(meeting.places))]

    @cached_property
    def of_previous(self) -> list[Candidate]:
        """Its values in the attacked rounds, and the sums over all rounds of what changes from it to this block."""
        candidates = [part for state in self._previous.values() if state.key_parts for part in state.parts()]
        changes = [
            State(f"distance to the {earlier.kind}", state.round, added(state.variables, earlier.variables))
            for state, earlier in self._previous.items()
        ]
        return candidates + list(sums_over_rounds(changes))


def sums_over_rounds(states: Sequence[State]) -> Iterator[Candidate]:
    """Of each kind of state, as a sensor sees them that is slower than the cipher.

    What looks like a text is left out: under a key of zeros, it would make the sum follow the text's own leak.
    """
    by_kind: dict[str, list[State]] = {}
    for state in states:
        if not (state.variables[0].is_public or state.variables[0].is_linear):
            by_kind.setdefault(state.kind, []).append(state)
    for kind, alike in by_kind.items():
        if len(alike) > 1:
            total = word([variable for state in alike for variable in state.variables])
            yield Candidate(total, kind, "summed over all rounds", None, total)


def _in_previous_block(variables: Sequence[Variable]) -> dict[Variable, Variable]:
    earlier: dict[Variable, Variable] = {}
    for variable in in_order(variables, (), lambda one: one.operands):
        operation = variable.operation
        if isinstance(operation, Column):
            operation = replace(operation, of_previous=True)
        earlier[variable] = replace(
            variable, operation=operation, operands=tuple(map(earlier.__getitem__, variable.operands))
        )
    return earlier
