"""Unpacking zips without trusting their names or sizes."""

import shutil
import zipfile
from collections.abc import Sequence
from io import FileIO
from pathlib import Path, PureWindowsPath

from evelab.core.errors import InputError, reading
from evelab.core.progress import Progress, silent
from evelab.core.scratch import scratch_folder

MOST_MEMBERS = 500_000
MOST_BYTES = 200 << 30
MOST_RATIO = 200
"""Measured traces shrink about tenfold at best. Archives under FREE_BYTES may shrink further."""
FREE_BYTES = 256 << 20
BYTES_A_REPORT = 8 << 20


def unpack(path: Path, members: Sequence[str] | None = None, progress: Progress = silent) -> Path:
    """Unpack into a private folder that lasts until the program ends."""
    with reading(path, "a zip file"), _WatchedFile(path, progress) as file, zipfile.ZipFile(file) as archive:
        names = set(archive.namelist() if members is None else members)
        wanted = [member for member in archive.infolist() if member.filename in names]
        folder = scratch_folder()
        check_members(path, wanted)
        _check_room(path, wanted, shutil.disk_usage(folder).free)
        # zipfile stops each member at its declared size, and writes links as plain files.
        archive.extractall(folder, wanted)
    return folder


class _WatchedFile(FileIO):
    """`extractall` tells nothing of its progress."""

    def __init__(self, path: Path, progress: Progress) -> None:
        super().__init__(path)
        self._progress = progress
        self._size = path.stat().st_size
        self._reports = 0
        self._read = 0

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        self._read += len(content)
        if self._read // BYTES_A_REPORT > self._reports:
            self._reports = self._read // BYTES_A_REPORT
            self._progress("Unpacking", min(self._read / self._size, 1))
        return content


def check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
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


def _check_room(path: Path, members: list[zipfile.ZipInfo], free_space: int) -> None:
    if (size := sum(member.file_size for member in members)) > free_space:
        raise InputError(
            f"the disk is too full to unpack {path}: it needs {size:,} bytes, and {free_space:,} are free; "
            "make room, or set TMPDIR to another disk"
        )
