"""Text files as lines."""

import re
from json import detect_encoding
from pathlib import Path

from evelab.core.errors import InputError

MOST_TEXT_BYTES = 2 << 30
_NO_CONTENT = re.compile(r"[\s,;|\"'\x1a]*($|%|#(?![A-Z/0]+[!?]|N/A))")


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of 2 GB for text; save one trace a file, or use .npy")
    content = path.read_bytes()
    return content.decode(detect_encoding(content), errors="replace").splitlines()


def has_content(line: str) -> bool:
    """False for comments and for the empty rows that spreadsheets write, but not for their errors, like #N/A."""
    return not _NO_CONTENT.match(line)


def counts_up(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2 … or 1, 2, 3 …, as where rows or columns are numbered."""
    return any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
