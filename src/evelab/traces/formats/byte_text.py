"""Plaintexts, keys and masks as text: one trace a line, in hex or decimal."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import dropwhile

import numpy as np

from evelab.core.arrays import Array, ByteArray
from evelab.core.errors import InputError
from evelab.traces.formats.lines import counts_up, has_content
from evelab.traces.formats.names import role_of

_SEPARATORS = re.compile(r"[\s,;:|\"'\[\](){}\x1a]+")
_CELL = re.compile(r"(0x)?[0-9a-f]{1,2}|(0x)?([0-9a-f]{2}){3,}|\d{1,9}(\.\d*)?(e[+-]\d\d?)?")
_HEX_WORD = re.compile(r"0x[0-9a-f]{1,16}")
_DECIMAL_WORD = re.compile(r"-?\d{1,20}(\.\d*)?(e[+-]\d\d?)?")
_CELL_OR_WORD = re.compile("|".join(kind.pattern for kind in (_CELL, _HEX_WORD, _DECIMAL_WORD)))
_HEX_ONLY = re.compile(r"[0-9]*[a-fx][0-9a-fx]*")
_PACKED = re.compile(r"(0x)?([0-9a-f]{2}){4,}")


def parse_bytes(
    lines: Sequence[str], where: object, role: str = "", *, titled: bool = True, numbered: bool = True
) -> Array:
    """(lines, bytes), from the lines that are not blank.

    Args:
        role: the field that is wanted. Masks may also be integers that are wider than a byte.
        titled: titles and headers may stand above the values.
        numbered: the first column may hold row numbers.
    """
    if len(set(map(len, lines))) == 1 and all(map(_PACKED.fullmatch, lines)):
        return _packed(list(lines))
    rows = {
        number: [cell for cell in _SEPARATORS.split(line.partition(" # ")[0].lower()) if cell]
        for number, line in enumerate(lines, 1)
        if has_content(line)
    }
    words = role == "masks"
    valid = _CELL_OR_WORD if words else _CELL
    numbers = list(dropwhile(lambda number: titled and _is_heading(rows[number], valid), rows))
    if not numbers:
        raise InputError(f"{where} holds no line of hex or decimal bytes")
    table = [rows[number] for number in numbers]
    if (above := max((number for number in rows if number < numbers[0]), default=None)) is not None:
        _refuse_row_as_title(rows[above], table[0], role, f"line {above} of {where}")
    if titled and len(table) > 2 and len(table[0]) + 1 == len(table[1]) and counts_up(table[0]):
        table = table[1:]
        numbers = numbers[1:]  # pandas numbers the columns
    for number, row in zip(numbers, table, strict=True):
        if wrong := [cell for cell in row if not valid.fullmatch(cell)]:
            raise InputError(f"line {number} of {where} holds {_shown(wrong[0])}, which is not hex or decimal bytes")
        if len(row) != len(table[0]) or not row:
            raise InputError(
                f"line {number} of {where} has {len(row)} values, and line {numbers[0]} has {len(table[0])}"
            )
    if numbered and len(table) > 2 and len(table[0]) not in (1, 16) and counts_up([row[0] for row in table]):
        table = [row[1:] for row in table]
    if words and (wide := _wide_values(table)) is not None:
        return wide
    return _values(table, numbers, where)


def parse_cells(cells: Sequence[str], where: object) -> ByteArray:
    """One text a row, as in a column of a table or an array of strings. `?` stands for a missing one."""
    return parse_bytes(cells, where, titled=False, numbered=False)


def _shown(cell: str) -> str:
    """A long cell could be a key with a typing error."""
    if cell == "?":
        return "an empty cell"
    return repr(cell) if len(cell) <= 6 else f"a value of {len(cell):,} characters"


def _is_heading(row: list[str], valid: re.Pattern[str]) -> bool:
    """A line that is mostly bytes is data, flawed or not; b0, b1, b2 … are names although they are hex."""
    named = len(row) > 3 and row[0][0].isalpha() and counts_up([cell.removeprefix(row[0][0]) for cell in row])
    like_bytes = sum(
        bool(valid.fullmatch(cell) or (len(cell) > 9 and len(re.findall("[^0-9a-fx]", cell)) < 2)) for cell in row
    )
    if row and re.search(r"[0-9a-f]{16}", row[0]):
        return False
    return named or like_bytes <= 0.75 * len(row)


def _refuse_row_as_title(title: list[str], row: list[str], role: str, where: str) -> None:
    """Were it dropped, each trace would get the text of the next. `key: 2b7e…` above plaintexts is a title, though."""
    cells = [cell for cell in title if _CELL.fullmatch(cell)]
    words = " ".join(cell for cell in title if cell not in cells)
    if len(row) == 1:
        holds_a_row = len(row[0]) >= 8 and any(len(cell) == len(row[0]) for cell in cells)
    else:
        holds_a_row = len(cells) >= len(row) > 3 and not counts_up([cell.lstrip("abcdef") for cell in cells])
    if holds_a_row and words and role_of(words) in (None, role):
        raise InputError(f"{where} holds a row of bytes among words; remove the words, or start a title with #")


def _packed(words: list[str]) -> ByteArray:
    return np.frombuffer(bytes.fromhex("".join(words).replace("0x", "")), np.uint8).reshape(len(words), -1)


def _wide_values(table: list[list[str]]) -> Array | None:
    """The cells as integers, if they are all decimal or all have 0x, and some do not fit a byte."""
    cells = {cell for row in table for cell in row}
    lengths = set(map(len, cells))
    if len(table[0]) == 1 and len(lengths) == 1 and min(lengths) > 9 and all(map(_PACKED.fullmatch, cells)):
        return None  # one string of bytes a line
    if all(map(_HEX_WORD.fullmatch, cells)):
        exact = {cell: Decimal(int(cell, 16)) for cell in cells}
    elif all(map(_DECIMAL_WORD.fullmatch, cells)):
        exact = {cell: Decimal(cell) for cell in cells}
    else:
        return None
    value_of = {cell: int(value) for cell, value in exact.items()}
    lowest = min(value_of.values())
    highest = max(value_of.values())
    limits = np.iinfo(np.int64) if lowest < 0 else np.iinfo(np.uint64)
    fit_a_byte = lowest >= -128 and highest <= 255
    if fit_a_byte or value_of != exact or lowest < limits.min or highest > limits.max:
        return None
    return np.array([[value_of[cell] for cell in row] for row in table], limits.dtype)


def _values(table: list[list[str]], numbers: list[int], where: object) -> ByteArray:
    if any(len(row[0]) > 9 and _PACKED.fullmatch(row[0]) for row in table):
        words = ["".join(row).replace("0x", "") for row in table]
        for number, word, row in zip(numbers, words, table, strict=True):
            if len(row) > 1:
                raise InputError(f"line {number} of {where} has {len(row)} values; name one by its place, as FILE[0:1]")
            if len(word) != len(words[0]) or not _PACKED.fullmatch(word):
                raise InputError(f"line {number} of {where} must be one word of {len(words[0])} hex digits")
        return _packed(words)
    cells = {cell for row in table for cell in row}
    is_hex = any(map(_HEX_ONLY.fullmatch, cells))
    if not is_hex and all(len(cell) == 2 for cell in cells) and any(cell[0] != "0" for cell in cells):
        raise InputError(
            f"the bytes in {where} could be hex or decimal; write 0x before hex ones, or 3 digits for decimal"
        )
    value_of = {cell: int(cell, 16) if is_hex and cell.isalnum() else float(cell) for cell in cells}
    values = np.array([[value_of[cell] for cell in row] for row in table])
    if len(wrong := np.argwhere((values < 0) | (values > 255) | (values != np.round(np.minimum(values, 256))))):
        row, column = wrong[0]
        raise InputError(
            f"line {numbers[row]} of {where} holds {_shown(table[row][column])}, "
            f"which is not a {'hex' if is_hex else 'decimal'} byte"
        )
    return values.astype(np.uint8)
