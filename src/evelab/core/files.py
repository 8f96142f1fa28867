"""Writing files so that none is left half-written, and none that the user cares for is lost."""

import hashlib
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import all_suffixes
from pathlib import Path

from evelab.core.errors import InputError
from evelab.core.interrupts import uninterrupted
from evelab.core.scratch import clear_leftovers, temporary_name
from evelab.core.user_code import imported_files

SAMPLED_BLOCKS = 256
SAMPLED_BYTES = 4096
LOCK = ".evelab.lock"
LOCK_SECONDS = 60


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` once the block succeeds."""
    check_output(path)
    with _writing_to(path.parent), _temporary(path.parent) as partial:
        yield partial
        with uninterrupted(), _naming(path):
            partial.replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A folder, made if need be, that no other process or thread holds meanwhile."""
    from filelock import SoftFileLock, Timeout  # it is slow to import

    with _writing_to(folder), ExitStack() as held:
        try:
            # This kind leaves no file behind, and is taken over where its process was killed.
            held.enter_context(SoftFileLock(folder / LOCK, LOCK_SECONDS))
        except Timeout:
            raise InputError(f"another command is writing to {folder}; if none is, delete {folder / LOCK}") from None
        yield


def replace_all(folder: Path, contents: Mapping[str, bytes], remove: Iterable[str] = ()) -> None:
    """Write and remove these files of a `locked` folder. After a failure, the folder is as it was."""
    for name in contents:
        check_output(folder / name)
    with ExitStack() as cleanup:
        new = {name: cleanup.enter_context(_temporary(folder)) for name in contents}
        for name, partial in new.items():
            partial.write_bytes(contents[name])
        old = {name: folder / temporary_name() for name in [*remove, *contents] if os.path.lexists(folder / name)}
        with uninterrupted():
            _swap(folder, old, new)


def _swap(folder: Path, old: Mapping[str, Path], new: Mapping[str, Path]) -> None:
    """Windows moves no file that is open elsewhere, so all old ones are moved aside before any is deleted."""
    with ExitStack() as undo:
        for name, aside in old.items():
            with _naming(folder / name):
                (folder / name).replace(aside)
            undo.callback(aside.replace, folder / name)
        for name, partial in new.items():
            with _naming(folder / name):
                partial.replace(folder / name)
            undo.callback((folder / name).unlink)
        undo.pop_all()
    for aside in old.values():
        with suppress(OSError):  # a later run clears it
            aside.unlink()


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    """Make the folder, and remove it again after a failure."""
    created = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        clear_leftovers(folder)
        yield
    except BaseException:
        for parent in created:
            with suppress(OSError):
                parent.rmdir()
        raise


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    path = folder / temporary_name()
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's own message names a temporary file."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"cannot replace {path}, so nothing was changed; close it in any other program, or choose another output"
        ) from error


def check_output(path: Path, inputs: Iterable[Path] = (), *, folder: bool = False) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    if path.exists():
        if path.is_dir() != folder or not (folder or path.is_file()):
            raise InputError(f"cannot write {path}: it exists and is not a {'folder' if folder else 'regular file'}")
        if any(source.exists() and path.samefile(source) for source in inputs) or _is_imported(path):
            raise InputError(f"{path} is an input of this command; choose another output")
    holder = next(
        parent for parent in (path.absolute() / "_" if folder else path.absolute()).parents if parent.exists()
    )
    if not holder.is_dir():
        raise InputError(f"cannot write {path}, because {holder} is not a folder")
    if not os.access(holder, os.W_OK):
        raise InputError(f"cannot write {path}, because {holder} is read-only")


def _is_imported(path: Path) -> bool:
    """Code is an input too: the module of a user's target, and whatever that imports."""
    if not path.resolve().name.lower().endswith(tuple(all_suffixes())):
        return False
    return any(file.exists() and path.samefile(file) for file in imported_files().values())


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
