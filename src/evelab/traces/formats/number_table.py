"""A table of numbers from text, whatever its separator, decimal mark, title and header."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from evelab.core.arrays import Array, spans
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.traces.formats.channels import MOST_CHANNELS
from evelab.traces.formats.lines import HEX_CELL, cells_of, counts_up, with_content
from evelab.traces.formats.names import role_of

_NUMBER = re.compile(
    r"[+-]?((\d{1,3}([.,]\d{3})+[.,]\d+|\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE
)
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "∞": "inf", "\xa0": " ", "\x1a": None})
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LONG_HEX = re.compile(r"(?<![\w.])(0x)?(?=[0-9e]*[a-df])[0-9a-f]{16,}\b", re.IGNORECASE)
_WORDS = re.compile(r"[^\W\d].*|\d+[-/:]\d+[-/:]\d.*|")
_FLAWED_NUMBER = re.compile(r".*\d.*|#.*|n/?a|null|none|", re.IGNORECASE)
_PAIR = re.compile(r"([+-]?\d+),(\d+(e[+-]?\d+)?)", re.IGNORECASE)
_AS_ZEROS = str.maketrans("123456789", "000000000")
BLOCK_CHARACTERS = 1 << 23
FEWEST_UNEVEN_VALUES = MOST_CHANNELS + 2
"""A narrower table may be the time and a scope's channels, where a short line is a flaw."""


@dataclass(frozen=True)
class Table:
    values: Array
    """Rows of unequal length are cut to the shortest."""
    lengths: list[int]
    """Of each row."""
    names: list[str]
    """From the header; empty if there is none."""
    places: list[int]
    """Of each column of numbers, among the cells of a line."""
    texts: dict[str, list[str]]
    """The columns of hex by name, with a cell for every line of the file."""
    preamble: list[str]
    notes: list[str]


def _shapes(lines: Iterable[str], separator: str | None) -> set[str]:
    """The cells with zeros for their digits. A thousand numbers have only a few shapes to be looked at."""
    cells = (separator or " ").join(lines).translate(_AS_ZEROS).split(separator)
    return {shape.strip(" ") for shape in set(cells)} - {""}


def _is_numeric(cells: list[str]) -> bool:
    return any(cells) and all(map(_NUMBER.fullmatch, set("\n".join(cells).translate(_AS_ZEROS).split("\n")) - {""}))


def _holds_only_numbers(lines: list[str], separator: str | None) -> bool:
    return all(_NUMBER.fullmatch(shape) and not HEX_CELL.fullmatch(shape) for shape in _shapes(lines, separator))


def _separator(sample: list[str], decimal: str | None, path: Path) -> str | None:
    """None stands for white space."""
    text = "".join(sample)
    for separator in (";", "\t", "|"):
        if separator in text and sum(separator in line.strip() for line in sample) > len(sample) / 2:
            return separator
    if decimal == ",":
        return "," if any('","' in line for line in sample) else None
    numeric = sample
    if not _holds_only_numbers(sample, ","):
        sample = [_LONG_HEX.sub("0.0", line) for line in sample]
        numeric = [line for line in sample if _is_numeric(cells_of(line, ","))]
    if len(numeric) <= len(sample) / 2 and any(_is_numeric(line.split()) for line in sample):
        return None
    with_comma = [line for line in numeric if "," in line] if "," in text else []
    pairs: list[Any] = list(takewhile(bool, (_PAIR.fullmatch(line.strip()) for line in with_comma)))
    if decimal is None and pairs and len(pairs) == len(with_comma):
        if len(pairs) < len(numeric) or any(re.fullmatch(r"0\d.*|.*e.*", pair[2], re.IGNORECASE) for pair in pairs):
            return None
        if len(pairs) < 3 or not (np.diff([float(pair[1]) for pair in pairs]) > 0).all():
            raise InputError(
                f"in {path}, {pairs[0][0]!r} could be two numbers or a decimal comma; say --separator , or --decimal ,"
            )
    return ","


def _has_symbols(text: str) -> bool:
    return not text.isascii() or "\x1a" in text


def _numbers_columns(cells: list[str]) -> bool:
    """Whether this is a header like pandas's: an empty corner, then 0, 1, 2 and so on."""
    return len(cells) > 1 and not cells[0] and counts_up(cells[1:])


def parse_table(
    text: list[str], path: Path, separator: str | None = None, decimal: str | None = None, progress: Progress = silent
) -> Table:
    """The separator and the decimal mark are found, unless they are given."""
    numbers, whole = with_content(text)
    if _has_symbols("".join(whole)):
        whole = [line.translate(_SYMBOLS) for line in whole]
    sample = whole[len(whole) // 2 :][:200]
    if separator is None:
        separator = _separator(sample, decimal, path)
    else:
        decimal = decimal or ("." if separator == "," else None)
        separator = separator.strip(" ") or None
    in_hex, worded = _columns_without_numbers(sample, separator)
    listed = whole
    inner = separator
    dropped = {*in_hex, *worded}
    if dropped:
        listed = [_without(dropped, line, separator) for line in whole]
        inner = "\t"
    start, header = _start_of_numbers(listed, inner, path)
    above = start - 1
    if start + 1 < len(listed) and _names_texts(cells_of(whole[start], separator), in_hex):
        above = start
        header = cells_of(listed[start], inner)
        start = start + 1  # the samples are named by numbers
    elif header and start > 1 and _holds_units(header, cells_of(listed[start - 2], inner)):
        above = start - 2
        header = cells_of(listed[start - 2], inner)
    numbers = numbers[start:]
    first_line = numbers[0]
    first = cells_of(listed[start], inner)
    used = [index for index, cell in enumerate(first) if cell]
    ends_early = len(header) == len(first) and any(header[used[-1] + 1 :])
    if len(used) <= used[-1] - used[0] or (ends_early and len(used) < FEWEST_UNEVEN_VALUES):
        raise InputError(f"line {first_line} of {path} has an empty cell")
    values, lengths = _numbers(numbers, listed[start:], inner, decimal, path, progress)
    span = slice(used[0], used[0] + values.shape[1])
    names = header[span]
    preamble = text[: first_line - 1]
    title = whole[above] if header else "".join(preamble[-1:]).lstrip("#% ")
    return Table(
        values,
        lengths,
        names if len(names) == values.shape[1] and any(names[-1:]) else [],
        [place for place in range(len(first) + len(dropped)) if place not in dropped][span],
        _hex_columns(in_hex, cells_of(title, separator), numbers, whole[start:], separator),
        preamble,
        [f"Left out column {', '.join(str(place + 1) for place in worded)}, which holds words."] if worded else [],
    )


def _names_texts(cells: list[str], in_hex: list[int]) -> bool:
    if not (texts := [cells[place] for place in in_hex if place < len(cells)]):
        return False
    others = [cell for place, cell in enumerate(cells) if cell and place not in in_hex]
    numbered = len(others) > 2 and counts_up(others)
    return not any(map(HEX_CELL.fullmatch, texts)) and (numbered or any(map(role_of, texts)))


def _holds_units(cells: list[str], names: list[str]) -> bool:
    """Such as (ms), (V), (V) under Time, Channel A, Channel B."""
    return len(set(cells)) < len(cells) == len(names) == len(set(names))


def _columns_without_numbers(sample: list[str], separator: str | None) -> tuple[list[int], list[int]]:
    """Those of texts in hex, and those of words, such as a name or a remark beside each trace."""
    if _holds_only_numbers(sample[:20], separator):
        return [], []
    columns = list(zip(*(cells_of(line, separator) for line in sample[:20]), strict=False))
    in_hex = [
        place
        for place, cells in enumerate(columns)
        if sum(bool(HEX_CELL.fullmatch(cell)) for cell in cells) > len(cells) / 2
    ]
    worded = [
        place
        for place, cells in enumerate(columns)
        if place not in in_hex
        and any(cells)
        and all(_WORDS.fullmatch(cell) and not _NUMBER.fullmatch(cell) for cell in cells)
    ]
    return in_hex, worded if len(sample) > 2 and len(worded) <= len(columns) / 2 else []


def _without(places: set[int], line: str, separator: str | None) -> str:
    return "\t".join(cell for place, cell in enumerate(cells_of(line, separator)) if place not in places)


def _hex_columns(
    places: list[int], header: list[str], numbers: Sequence[int], body: list[str], separator: str | None
) -> dict[str, list[str]]:
    if not places:
        return {}
    columns = {place: [""] * numbers[-1] for place in places}
    for number, line in zip(numbers, body, strict=True):
        cells = cells_of(line, separator)
        for place, column in columns.items():
            column[number - 1] = "".join(cells[place : place + 1]) or "?"
    names = {place: "".join(header[place : place + 1]) for place in places}
    unique = [name for name in names.values() if name and header.count(name) == 1]
    return {
        names[place] if names[place] in unique else f"the hex in [{place}:{place + 1}]": columns[place]
        for place in places
    }


def _start_of_numbers(lines: list[str], separator: str | None, path: Path) -> tuple[int, list[str]]:
    """The first row of the table, and the cells of the line above it."""
    start = next((index for index, line in enumerate(lines) if _is_numeric(cells_of(line, separator))), None)
    if start is None:
        odd = [cell for line in lines[-1:] for cell in cells_of(line, separator) if not _is_numeric([cell])]
        example = f"; its last line holds {odd[0][:40]!r}" if odd else ""
        raise InputError(f"{path} holds no rows of numbers{example}")
    if _numbers_columns(cells_of(lines[start], separator)) and start + 1 < len(lines):
        start += 1
    header = cells_of(lines[start - 1], separator) if start else []
    words = [cell for cell in header if not _NUMBER.fullmatch(cell)]
    flawed = len(words) < len(header) / 2 or (
        len(words) == len(header) / 2 and all(map(_FLAWED_NUMBER.fullmatch, words))
    )
    width = len(cells_of(lines[start], separator))
    holds_a_row = len(header) > width > 3 and _is_numeric(header[-width:]) and not counts_up(header[-width:])
    if holds_a_row or (flawed and len(header) == width and not _numbers_columns(["", *header[1:]])):
        return start - 1, []
    return start, header


def _numbers(
    numbers: Sequence[int], body: list[str], separator: str | None, decimal: str | None, path: Path, progress: Progress
) -> tuple[Array, list[int]]:
    edge = f" \t{separator or ''}"
    written_separator = separator
    has_quotes = '"' in "".join(body)
    rows = [line.replace('""', "") for line in body] if has_quotes else body
    rows = list(map(str.strip, rows, repeat(edge)))
    if separator == "," and has_quotes and any('"' in row for row in rows):
        rows = [";".join(cells_of(row, ",")) for row in rows]
        separator = ";"
    if separator != ",":
        if decimal is None:
            _refuse_mixed_marks(rows, path)
        else:
            rows = _without_grouping(rows, "." if decimal == "," else ",")
        if decimal != ".":
            rows = [row.replace(",", ".") for row in rows]
    load = partial(np.loadtxt, delimiter=separator, quotechar='"', comments=None, ndmin=2)
    with suppress(ValueError):
        values = load(chain.from_iterable(_in_blocks(rows, progress)))
        return values, [values.shape[1]] * len(values)
    lengths = _lengths(dict(zip(numbers, rows, strict=True)), separator, path)
    _refuse_late_starts(dict(zip(numbers, body, strict=True)), written_separator, path)
    try:
        return load(rows, usecols=range(min(lengths))), lengths
    except ValueError as error:
        raise InputError(f"{path} is not a table of numbers: {error}") from error


def _in_blocks(rows: list[str], progress: Progress) -> Iterator[list[str]]:
    for block in spans(len(rows), BLOCK_CHARACTERS // max(len(rows[0]), 1)):
        if block.start:  # a small file is no step of its own
            progress("Reading the numbers", block.start / len(rows))
        yield rows[block]


def _lengths(rows: dict[int, str], separator: str | None, path: Path) -> list[int]:
    """Of rows that are no matrix, unless they are no traces either."""
    lengths: list[int] = []
    for number, row in rows.items():
        cells = cells_of(row, separator)
        if wrong := [cell for cell in cells if not _NUMBER.fullmatch(cell) or cell.count(".") > 1]:
            raise InputError(f"line {number} of {path} holds {wrong[0][:40]!r}, which is not a number")
        lengths.append(len(cells))
        if len(cells) != lengths[0] and min(len(cells), lengths[0]) < FEWEST_UNEVEN_VALUES:
            raise InputError(
                f"line {number} of {path} has {len(cells):,} values, and line {next(iter(rows))} has {lengths[0]:,}"
            )
    return lengths


def _refuse_late_starts(lines: dict[int, str], separator: str | None, path: Path) -> None:
    """A trace may end early. One that lacks its first sample would be read as shifted."""
    late = [number for number, line in lines.items() if separator and line.lstrip(" ").startswith(separator)]
    if 0 < len(late) < len(lines):
        raise InputError(f"line {late[0]} of {path} has an empty cell")


def _refuse_mixed_marks(rows: list[str], path: Path) -> None:
    """1,234 beside 567 may be a thousands mark, and reading it as a decimal one would go unnoticed."""
    cells = re.findall(r"[^\s;|\"]+", "\n".join(rows[:200])[:1_000_000])
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if marked and len(marked) < len(cells) and all(map(_GROUPED.fullmatch, marked)):
        raise InputError(
            f"in {path}, {marked[0]!r} could hold a thousands mark or a decimal one; name the latter with --decimal"
        )


def _without_grouping(rows: list[str], mark: str) -> list[str]:
    """Any other use of the thousands mark becomes a ?, so that it is refused and not read as a decimal mark."""
    grouped = re.compile(rf"(?<![\d.,])[1-9]\d{{0,2}}(\{mark}\d{{3}})+(?!\d)")
    return [grouped.sub(lambda found: found[0].replace(mark, ""), row).replace(mark, "?") for row in rows]
