"""Files or arrays whose names differ only in their numbers, and the rows of a table that belong to each."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from evelab.core.arrays import IndexArray
from evelab.core.errors import InputError

Number: TypeAlias = tuple[int | str, ...]
"""What sets a part apart: a counter, or else all that varies in the names, such as a date and a time."""

HEX_TEXT = r"(?:0x)?((?:[0-9a-f]{2}){8,})(?![0-9a-z])"
_VARYING = re.compile(
    rf"(?:(?<![0-9a-f])|(?<=(?<![0-9a-z])c)){HEX_TEXT}"
    r"|(?<![a-z])(?:c|(?:ch|chan|channel)[ _]?)[1-8](?!\d|[0-9a-f]{15})"  # a scope's channels stay apart
    r"|(?<=\.)(?:h5|hdf5)$"
    r"|(\d+)",
    re.IGNORECASE,
)
_HEX_COUNTER = re.compile(r"(.*?(?<![0-9a-z])(?:0x)?)([0-9a-f]{1,8})((?:\.\w+)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Series:
    name: str
    """With * for what varies."""
    members: dict[Number, str]
    """In order."""
    whole: bool = True
    """False where the user picked some of its members."""

    @property
    def first(self) -> str:
        return next(iter(self.members.values()))


def series_of(names: Collection[str]) -> dict[str, Series]:
    found = _counted_in_hex(names)
    groups = defaultdict(list)
    taken = {name for series in found for name in series.members.values()}
    for name in names:
        if name not in taken:
            groups[_pattern(name).lower()].append(name)
    found += [series for group in groups.values() for series in _ordered(group)]
    return {series.name: series for series in found}


def alone(name: str) -> Series:
    return Series(_VARYING.sub(lambda found: "<hex>" if found[1] else found[0], name), {(): name})


def _pattern(name: str) -> str:
    return _VARYING.sub(lambda found: "<hex>" if found[1] else "*" if found[2] else found[0], name)


def _counted_in_hex(names: Collection[str]) -> list[Series]:
    """Such as trace_09, trace_0a. Read as decimal, those without letters would seem a series of their own."""
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if found := _HEX_COUNTER.fullmatch(name):
            groups[f"{found[1]}*{found[3]}"][int(found[2], 16)] = name
    return [
        Series(pattern, {(number,): name for number, name in sorted(members.items())})
        for pattern, members in groups.items()
        if _counts_the_files(list(members)) and _has_the_letters(members)
    ]


def _has_the_letters(numbers: Collection[int]) -> bool:
    """Unlike decimal numbers beside a stray trace_a."""
    lettered = [number in numbers for number in range(max(numbers) + 1) if not f"{number:x}".isdecimal()]
    return sum(lettered) > len(lettered) / 2


def _ordered(names: list[str]) -> list[Series]:
    if len(names) == 1:
        return [alone(names[0])]
    places = zip(*([found for found in _VARYING.findall(name) if any(found)] for name in names), strict=True)
    counters = []
    texts = []
    for place in places:
        if all(digits or text.isdecimal() for text, digits in place):
            counters.append([int(digits or text) for text, digits in place])
        else:
            texts.append([text.lower() for text, _ in place])
    varying: list[Sequence[int | str]] = [place for place in counters if len(set(place)) > 1]
    dense = [place for place in counters if _counts_the_files(place)]
    numbers: list[Number] = list(zip(*(dense[-1:] or varying), strict=True))
    if len(set(numbers)) < len(names):
        numbers = list(zip(*varying, *(place for place in texts if len(set(place)) > 1), strict=True))
    if len(set(numbers)) < len(names):  # such as trace_1 beside trace_01
        return list(map(alone, names))
    return [Series(_pattern(names[0]), dict(sorted(zip(numbers, names, strict=True))))]


def _counts_the_files(values: list[int]) -> bool:
    """Unlike the seconds of a clock, which happen to differ among a few files."""
    return len(set(values)) == len(values) >= 8 and min(values) <= 1 and max(values) < 2 * len(values)


@dataclass(frozen=True)
class Numbering:
    counts: dict[Number, int]
    """The traces in each part, in order, also in the empty ones."""
    whole: bool = True

    @property
    def counters(self) -> list[int] | None:
        counters = [number[0] for number in self.counts if len(number) == 1 and isinstance(number[0], int)]
        return counters if len(counters) == len(self.counts) else None

    @property
    def ordered(self) -> bool:
        """False where only texts tell the parts apart, so that nothing says which came first."""
        return not any(isinstance(part, str) for part in next(iter(self.counts)))

    @property
    def unbroken(self) -> bool:
        """Whether the traces are known to be the first of their capture, without a gap."""
        counters = self.counters
        counts = list(self.counts.values())
        if counters is None or counters[0] > 1 or not self.whole or 0 in np.trim_zeros(counts, "b"):
            return False
        steps = np.diff(counters)
        return bool((steps == 1).all() or (steps == counts[:-1]).all())  # parts may be named by their first trace

    def rows_in(self, length: int, role: str, numbered_from: int | None) -> IndexArray:
        """Each trace's row in a table that also has rows for the parts that are missing."""
        counters = self.counters
        counts = list(self.counts.values())
        mismatch = f"the {role} has {length:,} rows, but there are {sum(counts):,} traces"
        size = max(counts)
        if counters is None or not self.whole or set(counts[:-1]) - {0, size}:
            raise InputError(f"{mismatch}, and their names do not say which rows are theirs")
        lowest = counters[0]
        highest = counters[-1]
        parts = -(-length // size)
        mismatch += f", in parts numbered from {lowest} to {highest}"
        if numbered_from is None:
            starts = [start for start in (0, 1) if start <= lowest and highest - start < parts]
            if len(starts) > 1:
                raise InputError(f"{mismatch}; say which number its first row has: --numbered-from 0 or 1")
            numbered_from = starts[0] if starts else lowest if highest - lowest + 1 == parts else 0
        firsts = [(counter - numbered_from) * size for counter in counters]
        if firsts[0] < 0 or firsts[-1] + counts[-1] > length:
            raise InputError(f"{mismatch}; it needs one row for each trace, or the rows of the missing numbers too")
        return np.concatenate([np.arange(first, first + count) for first, count in zip(firsts, counts, strict=True)])
