"""Choosing among the names in a file or folder: the traces, and the fields that belong with them."""

from collections.abc import Collection, Mapping
from itertools import takewhile
from pathlib import PurePosixPath

from evelab.core.errors import InputError
from evelab.traces.formats.names import ATTACK, PROFILING, Meaning, meaning_of, set_of, telling_words, words_of
from evelab.traces.formats.series import Series


def listed(names: Collection[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more or "nothing"


def named_by(variable: str, series: Mapping[str, Series]) -> list[Series]:
    """The series, or the members of one, that the user means; a whole name goes before a part of one."""
    wanted = variable.strip("/").lower()

    def is_whole(name: str) -> bool:
        return name.strip("/") == variable.strip("/")

    def is_last_part(name: str) -> bool:
        path = PurePosixPath(name.lower())
        return wanted in (str(path), path.name, path.stem)

    def is_group(name: str) -> bool:
        return name.lower().startswith(f"{wanted}/")

    for matches in (is_whole, is_last_part, is_group, lambda name: wanted in name.lower()):
        found = []
        for one in series.values():
            members = {number: name for number, name in one.members.items() if matches(name)}
            if matches(one.name) or len(members) == len(one.members):
                found.append(one)
            elif members:
                name = next(iter(members.values())) if len(members) == 1 else one.name
                found.append(Series(name, members, whole=False))
        if found:
            return found
    return []


def traces_named_by(variable: str, series: Mapping[str, Series], where: object) -> list[Series]:
    found = {one.name: one for one in named_by(variable, series)}
    if not found:
        raise InputError(f"{where} holds no {variable!r}; it holds {listed(series)}")
    meanings = {name: meaning_of(name, set(words_of(variable))) for name in found}
    if len(found) == 1 or not any(meaning.role in ("traces", None) for meaning in meanings.values()):
        meanings = dict.fromkeys(found, Meaning(None))
    return [found[name] for name in choose_traces(meanings, where)]


def choose_traces(meanings: Mapping[str, Meaning], where: object) -> list[str]:
    """The name of the traces, or those of the profiling and the attack traces.

    What only might be the traces is considered only where nothing is named so.
    """
    named = {name: meaning for name, meaning in meanings.items() if meaning.role == "traces"}
    chosen = [name for name in named if not any(_outranks(other, name, named) for other in named)]
    chosen = chosen or [name for name, meaning in meanings.items() if meaning.role is None]
    if not chosen:
        cure = f"; name one of {listed(meanings)} with --variable" if meanings else ""
        raise InputError(f"{where} holds nothing that is named like traces{cure}")
    sets = set(map(set_of, chosen))
    if len(chosen) == 2 and (sets == {PROFILING, ATTACK} or (named and sets == {None, ATTACK})):
        return sorted(chosen, key=lambda name: set_of(name) == ATTACK)
    if len(chosen) == 3 == len(sets) and None not in sets:
        return sorted(chosen, key=lambda name: set_of(name) or 0)[:2]
    if len(chosen) > 1:
        raise InputError(f"in {where}, any of {listed(chosen)} could be the traces; name one with --variable")
    return chosen


def _outranks(name: str, other: str, meanings: Mapping[str, Meaning]) -> bool:
    """By a clearer name or a place nearer the top, where the two do not disagree."""
    clearer = meanings[name].certainty - meanings[other].certainty
    nearer = other.count("/") - name.count("/")
    return set_of(name) == set_of(other) and min(clearer, nearer) >= 0 and max(clearer, nearer) > 0


def choose_field(role: str, traces: str, names: Collection[str], rivals: Collection[str], where: object) -> str | None:
    """The name of the field that belongs with these traces.

    Args:
        rivals: the names of all traces. A field that is closer to one of the others is not taken.
    """
    shared = set(words_of(traces))
    wanted_set = set_of(traces)
    ranks = {}
    for name in names:
        meaning = meaning_of(name, shared)
        its_set = set_of(name)
        if meaning.role != role or its_set not in (None, wanted_set or PROFILING):
            continue
        if all(_closeness(name, rival) <= _closeness(name, traces) for rival in rivals):
            ranks[name] = (_closeness(name, traces), meaning.certainty, -name.count("/"))
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise InputError(f"in {where}, any of {listed(best)} could be the {role}; name one with --{role}")
    return best[0] if best else None


def _closeness(name: str, traces: str) -> tuple[bool, int, int]:
    pairs = zip(name.split("/")[:-1], traces.split("/")[:-1], strict=False)
    folders = list(takewhile(lambda pair: pair[0] == pair[1], pairs))
    return set_of(name) == set_of(traces), len(folders), len(telling_words(name) & telling_words(traces))
