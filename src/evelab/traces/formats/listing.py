"""The files of a folder that could hold data."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from evelab.core.errors import InputError
from evelab.traces.formats.signatures import is_zarr

MOST_DEPTH = 3
MOST_FILES = 5_000_000
_HIDDEN = re.compile(r"\..*|__\w+|thumbs\.db|desktop\.ini|~\$.*|evelab-report", re.IGNORECASE)
_NOT_DATA = re.compile(
    r"(readme|licen[sc]e|notes?|info|log|setup|settings|config|requirements|makefile)(\b|_).*"
    r"|.*\.(png|jpe?g|gif|bmp|svg|pdf|html?|md|rst|docx?|py|ipynb|m|[ch]|cpp|sh|log|cfg|ini|toml|ya?ml|xml|cwset"
    r"|safetensors|checkpoint|keras|onnx|elf)",
    re.IGNORECASE,
)


@dataclass
class Listing:
    """Paths within the folder, with forward slashes. A Zarr store counts as a file."""

    files: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """Pictures, scripts, notes, and folders that are empty, lie too deep or cannot be read."""


def list_folder(path: Path) -> Listing:
    listing = Listing()
    folders = [("", 0)]
    for prefix, depth in folders:
        with os.scandir(path / prefix) as scan:
            entries = sorted(
                (entry for entry in scan if not _HIDDEN.fullmatch(entry.name)), key=lambda entry: entry.name
            )
        if prefix and not entries:
            listing.others.append(prefix)
        for entry in entries:
            name = prefix + entry.name
            if not entry.is_dir():
                is_data = not _NOT_DATA.fullmatch(entry.name) and (entry.is_file() or entry.is_symlink())
                (listing.files if is_data else listing.others).append(name)
            elif not os.access(entry, os.R_OK | os.X_OK) or _leads_back(Path(entry)):
                listing.others.append(f"{name}/")
            elif is_zarr(Path(entry)):
                listing.files.append(name)
            elif depth < MOST_DEPTH:
                folders.append((f"{name}/", depth + (len(entries) > 1)))
            else:
                listing.others.append(f"{name}/")
        if len(listing.files) > MOST_FILES:
            raise InputError(f"{path} holds more than {MOST_FILES:,} files; name the folder of the traces")
    return listing


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(
        folder.resolve() in (parent.resolve(), *parent.resolve().parents) for parent in folder.parents
    )
