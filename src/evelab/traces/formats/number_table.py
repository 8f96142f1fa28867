"""A table of numbers from text, whatever its separator, decimal mark, title and header."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.traces.formats.lines import counts_up, has_content

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_SYMBOLS = str.maketrans({"−": "-", "–": "-", "∞": "inf", "\xa0": " ", "\x1a": None})
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WORDS = re.compile(r"[^\W\d].*|\d+[-/:]\d+[-/:]\d.*|")
_FLAWED_NUMBER = re.compile(r".*\d.*|#.*|n/?a|null|none|", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    values: Array
    names: list[str]
    """From the header; empty if there is none."""
    notes: list[str]


def _cells(line: str, separator: str | None) -> list[str]:
    cells = line.split() if separator is None else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip(" \t\"'") for cell in cells]


def _is_numeric(cells: list[str]) -> bool:
    return any(cells) and all(_NUMBER.fullmatch(cell) for cell in cells if cell)


def _separator(sample: list[str], path: Path) -> str | None:
    """None stands for white space."""
    for separator in (";", "\t", "|"):
        if sum(separator in line.strip() for line in sample) > len(sample) / 2:
            return separator
    numeric = [line.strip() for line in sample if _is_numeric(_cells(line, ","))]
    if len(numeric) <= len(sample) / 2 and any(_is_numeric(line.split()) for line in sample):
        return None
    pairs = [pair for line in numeric if (pair := re.fullmatch(r"([+-]?\d+),(\d+(e[+-]?\d+)?)", line, re.IGNORECASE))]
    if pairs and len(pairs) == sum("," in line for line in numeric):
        if len(pairs) < len(numeric) or any(re.fullmatch(r"0\d.*|.*e.*", pair[2], re.IGNORECASE) for pair in pairs):
            return None
        if len(pairs) < 3 or not (np.diff([float(pair[1]) for pair in pairs]) > 0).all():
            raise InputError(
                f"in {path}, {pairs[0][0]!r} could be two numbers or a decimal comma; save it with decimal points"
            )
    return ","


def _numbers_columns(cells: list[str]) -> bool:
    """Whether this is a header like pandas's: an empty corner, then 0, 1, 2 and so on."""
    return len(cells) > 1 and not cells[0] and counts_up(cells[1:])


def parse_table(text: list[str], path: Path) -> Table:
    lines = {number: line.translate(_SYMBOLS) for number, line in enumerate(text, 1) if has_content(line)}
    sample = list(lines.values())[len(lines) // 2 :][:200]
    try:
        separator, notes = _separator(sample, path), []
        if worded := _columns_of_words(sample, separator):
            lines, separator = {number: _without(worded, line, separator) for number, line in lines.items()}, "\t"
            notes.append(f"Left out column {', '.join(str(index + 1) for index in worded)}, which holds words.")
        listed = list(lines.values())
        start, header = _start_of_numbers(listed, separator, path)
        body, first = dict(list(lines.items())[start:]), _cells(listed[start], separator)
        used = [index for index, cell in enumerate(first) if cell]
        if len(used) <= used[-1] - used[0] or (len(header) == len(first) and any(header[used[-1] + 1 :])):
            raise InputError(f"line {next(iter(body))} of {path} has an empty cell")
        values = _numbers(body, separator, slice(used[0], used[-1] + 1), path)
    except csv.Error as error:
        raise InputError(f"{path} is not a table of numbers: {error}") from error
    names = header[used[0] : used[-1] + 1]
    return Table(values, names if len(names) == values.shape[1] and any(names[-1:]) else [], notes)


def _columns_of_words(sample: list[str], separator: str | None) -> list[int]:
    """Such as a name or a remark beside each trace."""
    columns = list(zip(*(_cells(line, separator) for line in sample[:20]), strict=False))
    worded = [
        index
        for index, cells in enumerate(columns)
        if any(cells) and all(_WORDS.fullmatch(cell) and not _NUMBER.fullmatch(cell) for cell in cells)
    ]
    return worded if len(sample) > 2 and len(worded) <= len(columns) / 2 else []


def _without(columns: list[int], line: str, separator: str | None) -> str:
    return "\t".join(cell for index, cell in enumerate(_cells(line, separator)) if index not in columns)


def _start_of_numbers(lines: list[str], separator: str | None, path: Path) -> tuple[int, list[str]]:
    """The first row of the table, and the cells of the line above it."""
    start = next((index for index, line in enumerate(lines) if _is_numeric(_cells(line, separator))), None)
    if start is None:
        odd = [cell for line in lines[-1:] for cell in _cells(line, separator) if not _is_numeric([cell])]
        example = f"; its last line holds {odd[0][:40]!r}" if odd else ""
        raise InputError(f"{path} holds no rows of numbers{example}")
    if _numbers_columns(_cells(lines[start], separator)) and start + 1 < len(lines):
        start += 1
    header = _cells(lines[start - 1], separator) if start else []
    words = [cell for cell in header if not _NUMBER.fullmatch(cell)]
    flawed = len(words) < len(header) / 2 or (
        len(words) == len(header) / 2 and all(map(_FLAWED_NUMBER.fullmatch, words))
    )
    if flawed and len(header) == len(_cells(lines[start], separator)) and not _numbers_columns(["", *header[1:]]):
        return start - 1, []
    return start, header


def _numbers(body: dict[int, str], separator: str | None, used: slice, path: Path) -> Array:
    edge = f" \t{separator or ''}"
    rows = [line.replace('""', "").strip(edge) for line in body.values()]
    if separator == "," and any('"' in row for row in rows):
        rows, separator = [";".join(_cells(row, ",")) for row in rows], ";"
    if separator != ",":
        _refuse_mixed_marks(rows, path)
        rows = [row.replace(",", ".") for row in rows]
    try:
        return np.loadtxt(rows, delimiter=separator, quotechar='"', comments=None, ndmin=2)
    except ValueError as error:
        width = used.stop - used.start
        for number, row in zip(body, rows, strict=True):
            cells = _cells(row, separator)
            if wrong := [cell for cell in cells if not _NUMBER.fullmatch(cell)]:
                raise InputError(f"line {number} of {path} holds {wrong[0][:40]!r}, which is not a number") from error
            if len(cells) != width:
                raise InputError(
                    f"line {number} of {path} has {len(cells):,} values, and line {next(iter(body))} has {width:,}"
                ) from error
        raise InputError(f"{path} is not a table of numbers: {error}") from error


def _refuse_mixed_marks(rows: list[str], path: Path) -> None:
    """1,234 beside 567 may be a thousands mark, and reading it as a decimal one would go unnoticed."""
    cells = re.findall(r"[^\s;|\"]+", "\n".join(rows[:200])[:1_000_000])
    marked = [cell for cell in cells if "," in cell or "." in cell]
    if marked and len(marked) < len(cells) and all(map(_GROUPED.fullmatch, marked)):
        raise InputError(
            f"in {path}, {marked[0]!r} could hold a thousands mark or a decimal one; save it without grouping"
        )
