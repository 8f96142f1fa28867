"""Writing files so that none is left half-written, and none that the user cares for is lost."""

import hashlib
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evelab.core.errors import InputError
from evelab.core.interrupts import uninterrupted
from evelab.core.scratch import clear_leftovers, temporary_name

SAMPLED_BLOCKS = 256
SAMPLED_BYTES = 4096


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` once the block succeeds."""
    with replacing_all(path.parent, [path.name]) as (partial,):
        yield partial


@contextmanager
def replacing_all(folder: Path, names: Sequence[str], remove: Iterable[str] = ()) -> Iterator[list[Path]]:
    """Temporary paths that take these names together. After a failure, the folder is as it was."""
    for name in names:
        check_output(folder / name)
    created = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    partials = [folder / temporary_name() for _ in names]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)
        yield partials
        with uninterrupted():
            for name in remove:
                (folder / name).unlink(missing_ok=True)
            for partial, name in zip(partials, names, strict=True):
                partial.replace(folder / name)
    except BaseException:
        for undo in [*(partial.unlink for partial in partials), *(parent.rmdir for parent in created)]:
            with suppress(OSError):
                undo()
        raise


def check_output(path: Path, inputs: Iterable[Path] = (), *, folder: bool = False) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    if path.exists():
        if path.is_dir() != folder or not (folder or path.is_file()):
            raise InputError(f"cannot write {path}: it exists and is not a {'folder' if folder else 'regular file'}")
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input of this command; choose another output")
    holder = next(
        parent for parent in (path.absolute() / "_" if folder else path.absolute()).parents if parent.exists()
    )
    if not holder.is_dir():
        raise InputError(f"cannot write {path}, because {holder} is not a folder")
    if not os.access(holder, os.W_OK):
        raise InputError(f"cannot write {path}, because {holder} is read-only")


def check_replaceable(
    path: Path, what: str, recognise: Callable[[Path], bool], inputs: Iterable[Path] = (), *, force: bool = False
) -> None:
    """`check_output`, which also keeps an existing file unless it is known to be an earlier result.

    Args:
        what: such a result in words, for the message.
        recognise: whether a file is one. It may raise on a file of another format.
    """
    check_output(path, inputs)
    if force or not path.exists() or not path.stat().st_size:
        return
    with suppress(Exception):
        if recognise(path):
            return
    raise InputError(f"{path} exists and is not {what}; choose another output, or replace it with --force")


def unused_name(path: Path, freed: Container[str] = ()) -> Path:
    """`path`, or the first of NAME-2, NAME-3 and so on that does not exist or whose name is being freed."""
    candidate = path
    number = 1
    while candidate.exists() and candidate.name not in freed:
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


def whole_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_digest(path: Path) -> str:
    """Of a file's size and of blocks spread over it: quick for any size, and whole up to a megabyte."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in [*range(0, size, max(size // SAMPLED_BLOCKS, SAMPLED_BYTES)), max(size - SAMPLED_BYTES, 0)]:
            file.seek(start)
            digest.update(file.read(SAMPLED_BYTES))
    return digest.hexdigest()
