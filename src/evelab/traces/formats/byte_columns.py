"""Fields as columns of a text table, chosen by their header or their place."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from evelab.core.errors import InputError
from evelab.traces.dataset import FIELDS
from evelab.traces.formats.byte_text import parse_bytes
from evelab.traces.formats.choosing import listed
from evelab.traces.formats.contents import Field
from evelab.traces.formats.lines import HEX_CELL, cells_of, has_content
from evelab.traces.formats.locations import Location, columns_within, require_columns
from evelab.traces.formats.names import is_numbering, role_of

MOST_TITLE_LINES = 50


def bytes_in_text(lines: Sequence[str], location: Location, role: str, separator: str | None = None) -> Field:
    """The field that a location names, or that the header gives this role."""
    parse = partial(parse_bytes, where=location.path, role=role)
    if location.array is None and location.columns is not None:
        return parse(_placed(lines, separator, location.columns, location.path), numbered=False)
    columns = named_columns(lines, separator, location.array)
    if location.array is None and not columns:
        return parse([line.replace(separator, " ") for line in lines] if separator else lines)
    if location.array is None:
        names = [name for name in columns if role_of(name) == role]
    else:
        names = [name for name in columns if location.array.lower() in (name.lower(), name.lower().rstrip("*_ "))]
    if len(names) != 1:
        cure = f"name the {role} as {location.path.name}:NAME or by its place, as {location.path.name}[A:B]"
        raise InputError(f"{location.path} has the columns {listed(columns)}; {cure}")
    table = parse(_picked(lines, separator, *columns[names[0]]), titled=False, numbered=False)
    table = np.asarray(columns_within(table, location.columns, location))
    for name in filter(is_numbering, columns):
        if numbers := _irregular_numbers(_picked(lines, separator, *columns[name]), len(table)):
            return {(number,): row[None] for number, row in zip(numbers, table, strict=True)}
    return table


def _irregular_numbers(cells: list[str], rows: int) -> list[int]:
    """Those in a column of trace numbers or file names, if the rows are out of order or have gaps."""
    found = [re.search(r"(\d+)\D*$", re.sub(r"\.[a-zA-Z]\w*$", "", cell)) for cell in cells if cell]
    numbers = [int(number[1]) for number in found if number]
    return numbers if len(set(numbers)) == len(found) == rows and (np.diff(numbers) != 1).any() else []


def named_columns(
    lines: Sequence[str], separator: str | None, wanted: str | None = None
) -> dict[str, tuple[int, list[int]]]:
    """The header's line and the places of each name, if a header names a field. pt0, pt1 … count as one name, pt*."""
    separator = _separator(lines, separator)
    last = next((line for line in reversed(lines) if has_content(line)), "")
    width = len(_cells(last, separator))
    for index, line in enumerate(lines[:MOST_TITLE_LINES]):
        header = _cells(line.lstrip("# "), separator)
        is_named = any(role_of(name) in FIELDS or name.lower() == (wanted or "\n").lower() for name in header)
        if len(header) == width and (width > 1 or wanted) and is_named and not any(map(HEX_CELL.fullmatch, header)):
            return {name: (index, places) for name, places in grouped(header).items()}
    return {}


def grouped(header: Sequence[str]) -> dict[str, list[int]]:
    """The places of each name, where names that differ only in their numbers are one."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(re.sub(r"\d+", "*", name), []).append(place)
    return {header[found[0]] if len(found) == 1 else name: found for name, found in places.items()}


def _separator(lines: Sequence[str], given: str | None) -> str | None:
    last = next((line for line in reversed(lines) if has_content(line)), "")
    unquoted = re.sub(r'"[^"]*"', "", last)
    return (given or next((mark for mark in ";\t|," if mark in unquoted), " ")).strip(" ") or None


def _cells(line: str, separator: str | None) -> list[str]:
    return cells_of(line.rstrip(f" {separator or ''}"), separator)


def _picked(lines: Sequence[str], separator: str | None, header: int, places: list[int]) -> list[str]:
    """Those columns alone. Other lines are left blank, so that messages give the right number."""
    separator = _separator(lines, separator)
    picked = [""] * (header + 1)
    for line in lines[header + 1 :]:
        cells = _cells(line, separator) if has_content(line) else None
        picked.append("" if cells is None else "\t".join(dict(enumerate(cells)).get(place) or "?" for place in places))
    return picked


def _placed(lines: Sequence[str], separator: str | None, columns: slice, where: object) -> list[str]:
    """The cells from A to B or, where that would split long words of hex, the bytes of those."""
    separator = _separator(lines, separator)
    rows = [_cells(line, separator) if has_content(line) else [] for line in lines]
    last = next((row for row in reversed(rows) if row), [])
    words = [place for place, cell in enumerate(last) if HEX_CELL.fullmatch(cell)]
    whole_words = len(last) > 1 and set(range(columns.start, columns.stop or len(last))) <= set(words)
    if words and not (whole_words and range(len(last))[columns]):
        rows = [_bytes_of([cell for place, cell in enumerate(row) if place in words]) for row in rows]
        last = next(row for row in reversed(rows) if row)
    require_columns(columns, len(last), where)
    first = next(index for index, row in enumerate(rows) if len(row) == len(last))
    placed = [""] * first
    for row in rows[first:]:
        cells = [cell or "?" for cell in row[columns]]
        if row and not cells:
            cells = ["?"]
        placed.append(" ".join(cells))
    return placed


def _bytes_of(words: list[str]) -> list[str]:
    if not all(map(HEX_CELL.fullmatch, words)):
        return ["?"]
    return [f"0x{pair}" for word in words for pair in re.findall("[0-9a-f]{2}", word.lower().replace("0x", ""))]
