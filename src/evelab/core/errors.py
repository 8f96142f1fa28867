"""The one exception that stands for a fault in the input rather than in evelab."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evelab.core.disclosure import without_keys

_FAULTS_OF_THE_MACHINE = {
    errno.EACCES,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EIO,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOSPC,
    errno.EROFS,
}


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the cure. It never spells a key.

    >>> InputError("2b7e151628aed2a6abf7158809cf4f3c.npy is empty")
    InputError('<hidden>.npy is empty')
    """

    def __init__(self, message: str) -> None:
        super().__init__(without_keys(message))


def require_at_least(name: str, value: float, lowest: float) -> None:
    if not lowest <= value < float("inf"):
        raise InputError(f"{name} must be at least {lowest} and finite, not {value}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into one error that names the file."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} needs more memory than there is, or its header is damaged") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_MACHINE:
            raise
        detail = "".join(filter(str.isprintable, str(error)))[:160]
        raise InputError(f"{path} is damaged, truncated or not {kind}: {detail}") from error
