"""Text files as lines."""

from pathlib import Path

from charset_normalizer import from_path

from evelab.errors import InputError

MOST_TEXT_BYTES = 2 << 30


def read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of 2 GB for text; save one trace a file, or use .npy")
    text = from_path(path).best()
    if text is None:
        raise InputError(f"{path} is neither text nor a trace format that evelab reads")
    return str(text).splitlines()


def has_content(line: str) -> bool:
    """False for comments, and for the empty rows that spreadsheets write."""
    return line.lstrip(" \t\xa0,;|\"'\x1a")[:1] not in ("", "#", "%")
