"""Writing files so that none is left half-written and no input is lost."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from evelab.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` once the block succeeds."""
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_output(path: Path, inputs: Iterable[Path] = (), *, folder: bool = False) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    if not path.exists():
        parent = next(parent for parent in path.absolute().parents if parent.exists())
        if not parent.is_dir():
            raise InputError(f"cannot write {path}, because {parent} is not a folder")
        return
    if path.is_dir() != folder or not (folder or path.is_file()):
        raise InputError(f"cannot write {path}: it exists and is not a {'folder' if folder else 'regular file'}")
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input of this command; choose another output")
