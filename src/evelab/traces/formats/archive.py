"""Unpacking zips without trusting their names or sizes."""

import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from evelab.core.errors import InputError, reading
from evelab.core.scratch import scratch_folder

MOST_MEMBERS = 500_000
MOST_BYTES = 200 << 30
MOST_RATIO = 200
"""Measured traces shrink about tenfold at best. Archives under FREE_BYTES may shrink further."""
FREE_BYTES = 256 << 20


def unpack(path: Path, members: Sequence[str] | None = None) -> Path:
    """Unpack into a private folder that lasts until the program ends."""
    with reading(path, "a zip file"), zipfile.ZipFile(path) as archive:
        names = set(archive.namelist() if members is None else members)
        wanted = [member for member in archive.infolist() if member.filename in names]
        folder = scratch_folder()
        _check(path, wanted, shutil.disk_usage(folder).free)
        # zipfile stops each member at its declared size, and writes links as plain files.
        archive.extractall(folder, wanted)
    return folder


def _check(path: Path, members: list[zipfile.ZipInfo], free_space: int) -> None:
    if len(members) > MOST_MEMBERS:
        raise InputError(f"{path} holds {len(members):,} files, and the limit is {MOST_MEMBERS:,}")
    for member in members:
        name = PureWindowsPath(member.filename)
        if name.anchor or ".." in name.parts:
            raise InputError(f"{path} holds {member.filename!r}, which points outside the archive")
    size = sum(member.file_size for member in members)
    limit = min(MOST_BYTES, max(FREE_BYTES, MOST_RATIO * path.stat().st_size))
    if size > limit:
        raise InputError(
            f"{path} would expand to {size:,} bytes, past the limit of {limit:,}; if you trust it, unpack it yourself"
        )
    if size > free_space:
        raise InputError(
            f"the disk is too full to unpack {path}: it needs {size:,} bytes, and {free_space:,} are free; "
            "make room, or set TMPDIR to another disk"
        )
