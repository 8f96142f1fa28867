"""Keeping keys and folders out of text that is shown or stored."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self, TypeVar, cast

Value = TypeVar("Value")

HIDDEN = "<hidden>"
_LIKE_A_KEY = re.compile(
    r"(?:0x)?[0-9a-f]{16,}"
    r"|(?<![0-9a-z])(?:(?:0x)?[0-9a-f]{2}[ ,:_-]{1,2}){7,}(?:0x)?[0-9a-f]{2}(?![0-9a-z])"
    r"|(?<![0-9a-z])(?:(?:0x)?[0-9a-f]{8}[ ,:_-]{1,2}){3,}(?:0x)?[0-9a-f]{8}(?![0-9a-z])"
    r"|(?<![0-9a-z])(?:[0-9a-f]{4}[ ,:_-]{1,2}){7,}[0-9a-f]{4}(?![0-9a-z])",
    re.IGNORECASE,
)
TELLING_DIGITS = 16
"""So many hex digits in a row tell a key, or half of one."""
_HEX_DIGIT = re.compile(r"(?:0x|\\x)?([0-9a-f])", re.IGNORECASE)
_HEX_BYTE = re.compile(r"(?<![0-9a-z])(?:0x)?([0-9a-f]{1,2})(?![0-9a-f])", re.IGNORECASE)
"""Python's `hex` writes no leading zero."""
_DECIMAL_BYTE = re.compile(r"(?<!\d)(?<!uint)(25[0-5]|2[0-4]\d|[01]?\d?\d)(?!\d)")
_BETWEEN_DIGITS = re.compile(r"(?:np\.uint8|[\W_hu])*+", re.IGNORECASE)
_SPELLINGS: dict[re.Pattern[str], Callable[[str], str]] = {
    _HEX_DIGIT: str.lower,
    _HEX_BYTE: lambda digits: digits.lower().zfill(2),
    _DECIMAL_BYTE: lambda digits: f"{int(digits):02x}",
}
"""The numbers that a key is written in, and how each becomes hex digits."""


@dataclass(frozen=True)
class StatedKeys:
    """Keys that the user or the data gave. Unlike a serial number or a hash, they are hidden in any spelling.

    >>> stated = StatedKeys.of(["2b7e151628aed2a6"])
    >>> stated.hidden_in(["2B7E.1516.28AE.D2A6.npy", "[43, 126, 21, 22, 40, 174, 210, 166]"])
    ['<hidden>.npy', '[<hidden>]']
    """

    stretches: frozenset[str] = frozenset()
    """Every run of `TELLING_DIGITS` in them."""

    @classmethod
    def of(cls, keys: Iterable[str]) -> Self:
        """From keys in hex."""
        every = ("".join(_HEX_DIGIT.findall(key)).lower() for key in keys)
        return cls(frozenset(stretch for digits in every for stretch in _stretches(digits)))

    def __or__(self, other: Self) -> Self:
        return type(self)(self.stretches | other.stretches)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.stretches - other.stretches)

    def __repr__(self) -> str:
        return f"StatedKeys({HIDDEN})"

    def hidden_in(self, value: Value) -> Value:
        """A text, or lists and mappings of texts and other values, without these keys."""
        hidden: Any = value
        if isinstance(value, str):
            hidden = self._hidden(encodable(value))
        elif isinstance(value, Mapping):
            hidden = {self.hidden_in(name): self.hidden_in(item) for name, item in value.items()}
        elif isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float}:
            hidden = [self.hidden_in(item) for item in value]
        return cast(Value, hidden)

    def _hidden(self, text: str) -> str:
        if not self.stretches or len(text) < TELLING_DIGITS:
            return text
        covered = [False] * len(text)
        for digits, places in chain.from_iterable(_runs(text, number) for number in _SPELLINGS):
            for first, stretch in enumerate(_stretches(digits)):
                if stretch in self.stretches:
                    start = places[first].start()
                    stop = places[first + TELLING_DIGITS - 1].end()
                    covered[start:stop] = [True] * (stop - start)
        parts = groupby(zip(covered, text, strict=True), key=lambda pair: pair[0])
        return "".join(HIDDEN if is_key else "".join(letter for _, letter in part) for is_key, part in parts)


def _stretches(digits: str) -> list[str]:
    return [digits[first : first + TELLING_DIGITS] for first in range(len(digits) - TELLING_DIGITS + 1)]


def _runs(text: str, number: re.Pattern[str]) -> Iterator[tuple[str, list[re.Match[str]]]]:
    """Numbers with only separators between them: their hex digits, and where each of those stands."""
    digits = ""
    places: list[re.Match[str]] = []
    for found in number.finditer(text):
        if places and not _BETWEEN_DIGITS.fullmatch(text, places[-1].end(), found.start()):
            yield digits, places
            digits = ""
            places = []
        spelled = _SPELLINGS[number](found[1])
        digits += spelled
        places += [found] * len(spelled)
    yield digits, places


def without_keys(text: str) -> str:
    """The text without runs of eight or more bytes in hex. People put keys into the names of their files."""
    return _LIKE_A_KEY.sub(HIDDEN, text)


def without_folder(text: str, folder: Path) -> str:
    """A message about the files in a folder, fit for a report."""
    return text.replace(f"{folder}{os.sep}", "").replace(f"in {folder},", "in the folder,") if folder.name else text


def encodable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8, which neither fonts nor JSON can take."""
    return text.encode(errors="replace").decode()


def presentable(text: str) -> str:
    return without_keys(encodable(text))
