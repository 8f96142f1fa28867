"""Traces as text: a matrix, or an oscilloscope's export with a preamble and a time column."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evelab.arrays import Array
from evelab.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.contents import Contents, RawSet, ReadOptions
from evelab.traces.formats.lines import has_content, read_lines
from evelab.traces.formats.named import choose_traces, role_of

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.IGNORECASE)
_SYMBOLS = str.maketrans({"−": "-", "∞": "inf", "\xa0": " ", "\x1a": None})
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_CHANNEL = re.compile(r"(c|ch|chan|channel)\s*[1-8a-h]\b.*", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    values: Array
    names: list[str]
    """From the header; empty if there is none."""


def read_text(path: Path, options: ReadOptions) -> Contents:
    lines = {number: line.translate(_SYMBOLS) for number, line in enumerate(read_lines(path), 1) if has_content(line)}
    table = _parse(lines, path)
    values, names, notes = table.values, table.names, []
    if not names and len(values) > 1 and values.shape[1] >= 4 and _counts_up(values[0]):
        values = values[1:]
        notes.append("Took the first row as column numbers.")
    timed = False
    if values.shape[1] > 1:
        timed = bool(names) and role_of(names[0]) == "time" and role_of(names[1]) != "time"
        numbered = len(values) >= 3 and _counts_up(values[:, 0])
        timed = timed or (not numbered and _is_time_axis(values[:, 0]))
        if timed or numbered or names[:1] == [""]:
            values, names = values[:, 1:], names[1:]
            notes.append(f"Took the first column as {'time' if timed else 'row numbers'}.")
    if len(names) > 1 and (options.variable or all(map(_CHANNEL.fullmatch, names))):
        values = values[:, [names.index(choose_traces(names, options.variable, path)[0])]]
    elif len(names) > 1 and (known := [name for name in names if role_of(name) in FIELDS]):
        raise InputError(f"{path} mixes samples with the column {known[0]!r}; save those bytes in a file of their own")
    if timed and options.traces_in is None:
        return Contents([RawSet(np.ascontiguousarray(values.T))], notes)
    return Contents([RawSet(values, oriented=False)], notes)


def _counts_up(values: Array) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_time_axis(values: Array) -> bool:
    if len(values) < 8 or not np.isfinite(values).all():
        return False
    step = (values[-1] - values[0]) / (len(values) - 1)
    return bool(step > 0 and np.abs(values - np.linspace(values[0], values[-1], len(values))).max() < 0.6 * step)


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
    return len(cells) > 1 and any(cells == ["", *map(str, range(start, start + len(cells) - 1))] for start in (0, 1))


def _parse(lines: dict[int, str], path: Path) -> _Table:
    listed = list(lines.values())
    try:
        separator = _separator(listed[len(listed) // 2 :][:200], path)
        start = next((index for index, line in enumerate(listed) if _is_numeric(_cells(line, separator))), None)
        if start is None:
            raise InputError(f"{path} holds no rows of numbers")
        if _numbers_columns(_cells(listed[start], separator)) and start + 1 < len(listed):
            start += 1
        first, header = _cells(listed[start], separator), _cells(listed[start - 1], separator) if start else []
        if (
            len(header) == len(first)
            and sum(map(bool, map(_NUMBER.fullmatch, header))) > len(header) / 2
            and not _numbers_columns(["", *header[1:]])
        ):
            start, header = start - 1, []  # not a header, but a row with a flaw
        used = [index for index, cell in enumerate(first) if cell]
        body = dict(list(lines.items())[start:])
        if len(used) <= used[-1] - used[0]:
            raise InputError(f"line {next(iter(body))} of {path} has an empty cell")
        values = _numbers(body, separator, slice(used[0], used[-1] + 1), path)
    except csv.Error as error:
        raise InputError(f"{path} is not a table of numbers: {error}") from error
    names = header[used[0] : used[-1] + 1]
    return _Table(values, names if len(names) == values.shape[1] and any(names[-1:]) else [])


def _numbers(body: dict[int, str], separator: str | None, used: slice, path: Path) -> Array:
    edge = f" \t{separator or ''}"
    rows = [line.replace('""', "").strip(edge) for line in body.values()]
    if separator == "," and any('"' in row for row in rows):
        rows, separator = [";".join(_cells(row, ",")) for row in rows], ";"
    if separator != ",":
        _refuse_mixed_marks(rows, path)
        rows = [row.replace(",", ".") for row in rows]
    try:
        return np.loadtxt(rows, delimiter=separator, quotechar='"', ndmin=2)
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
