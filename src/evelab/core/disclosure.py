"""Keeping keys and folders out of text that is shown or stored."""

import os
import re
from pathlib import Path

HIDDEN = "<hidden>"
_LIKE_A_KEY = re.compile(
    r"(?:0x)?[0-9a-f]{16,}"
    r"|(?<![0-9a-z])(?:(?:0x)?[0-9a-f]{2}[ ,:_-]{1,2}){7,}(?:0x)?[0-9a-f]{2}(?![0-9a-z])"
    r"|(?<![0-9a-z])(?:(?:0x)?[0-9a-f]{8}[ ,:_-]{1,2}){3,}(?:0x)?[0-9a-f]{8}(?![0-9a-z])",
    re.IGNORECASE,
)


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
