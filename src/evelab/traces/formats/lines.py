"""Text files as lines and cells."""

import csv
import re
from itertools import compress, count
from pathlib import Path

import webencodings

from evelab.core.errors import InputError

MOST_TEXT_BYTES = 2 << 30
HEX_CELL = re.compile(r"(0x)?([0-9a-f]{2}){8,}|((0x)?[0-9a-f]{2}[ :-]){7,}(0x)?[0-9a-f]{2}", re.IGNORECASE)
"""A whole plaintext or key in one cell."""
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NO_CONTENT = re.compile(r"[\s,;|\"'\x1a]*($|%|#(?![A-Z/0]+[!?]|N/A))")


def _decoded(content: bytes) -> str:
    """As UTF-8, or as the file's byte order mark says."""
    return str(webencodings.decode(content, "utf-8")[0])


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of 2 GB for text; save one trace a file, or use .npy")
    text = _TERMINAL_CODE.sub("", _decoded(path.read_bytes()))
    lines = text.splitlines()
    if ">" not in text and "$" not in text:
        return lines
    return [line.lstrip(">$ ") if line.startswith((">", "$ ")) else line for line in lines]  # a terminal's prompt


def is_text(path: Path) -> bool:
    """Whether a file whose name does not say so begins like a table. A unit such as µs may be in any encoding."""
    with path.open("rb") as file:
        start = _decoded(file.read(4096))
    odd = re.findall(r"[\x00-\x08\x0e-\x19\x1b-\x1f\x7f\ufffd]", start)
    return len(odd) <= len(start) // 50 and "\0" not in odd


def has_content(line: str) -> bool:
    """False for comments and for the empty rows that spreadsheets write, but not for their errors, like #N/A."""
    return not _NO_CONTENT.match(line)


def with_content(lines: list[str]) -> tuple[list[int], list[str]]:
    """The numbers of the lines that have content, from 1, and those lines."""
    kept = ["-" <= line < ":" or has_content(line) for line in lines]  # most start like a number
    return list(compress(count(1), kept)), list(compress(lines, kept))


def cells_of(line: str, separator: str | None) -> list[str]:
    """A separator of None stands for white space."""
    if separator is None or '"' not in line:
        cells = line.split(separator)
    else:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:  # a stray quote
            cells = line.split(separator)
    is_padded = " " in line or "\t" in line or '"' in line or "'" in line
    return [cell.strip(" \t\"'") for cell in cells] if is_padded else cells


def counts_up(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2 … or 1, 2, 3 …, as where rows or columns are numbered."""
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
