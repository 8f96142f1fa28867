"""Temporary files that name their process, so that a later run can clear those of a killed one."""

import atexit
import os
import platform
import re
import secrets
import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

ABANDONED_SECONDS = 24 * 3600
"""Another machine's process cannot be asked whether it lives."""
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_NAME = re.compile(r"\.evelab-(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9})-[0-9a-f]{8}\.partial")


def temporary_name() -> str:
    return f".evelab-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}.partial"


def scratch_folder() -> Path:
    """A private folder that lasts until the program ends."""
    return Path(tempfile.mkdtemp(dir=_scratch_root(os.getpid())))


@cache
def _scratch_root(process: int) -> Path:
    clear_leftovers()
    folder = Path(tempfile.gettempdir(), temporary_name())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    return folder


def clear_leftovers(folder: Path | None = None) -> None:
    """Remove what dead processes left in a folder, by default the temporary one."""
    with suppress(OSError):
        for path in (folder or Path(tempfile.gettempdir())).glob(".evelab-*.partial"):
            with suppress(OSError):  # another user's, or another run was quicker
                if _is_abandoned(path):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_abandoned(path: Path) -> bool:
    if not (name := _NAME.fullmatch(path.name)):
        return False
    if name["host"] != _HOST:
        return time.time() - path.stat().st_mtime > ABANDONED_SECONDS
    try:
        return bool(psutil.Process(int(name["process"])).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
