"""Telling a user's own Python code from evelab's and from the installed libraries'."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from evelab.core.errors import InputError

_PACKAGE = Path(__file__).parent.parent


class UserCodeError(InputError):
    """A user's function has failed. That ends a job, and is no step that the job may leave out."""


def imported_files() -> dict[str, Path]:
    """By the name of each module."""
    # Not getattr, which makes a lazy module load.
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    return {name: Path(file) for name, file in files.items() if isinstance(file, str)}


def is_users(file: Path) -> bool:
    """Whether it belongs neither to Python, nor to evelab, nor to an installed package."""
    return _installed_folders().isdisjoint(file.parents)


@cache
def _installed_folders() -> frozenset[Path]:
    libraries = [Path(folder) for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return frozenset([_PACKAGE, Path(sysconfig.get_path("stdlib")), *libraries])


@contextmanager
def running_user_code(failure: str) -> Iterator[None]:
    """Turn whatever it raises into one error that names its file and line.

    Args:
        failure: what has then gone wrong, in words.
    """
    try:
        yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError(f"{failure}: {_described(error)}") from error


def _described(error: BaseException) -> str:
    """With the user's innermost line, although a library that it called may have raised the error."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename:
        return f"{kind} in {error.filename}, line {error.lineno}: {error.msg}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        is_built_in = frame.filename.startswith("<frozen") or frame.filename.endswith(".pyx")
        if not is_built_in and is_users(Path(frame.filename)):
            return f"{kind} in {frame.filename}, line {frame.lineno}: {error}".removesuffix(": ")
    return repr(error)
