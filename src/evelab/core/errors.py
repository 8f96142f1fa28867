"""The one exception that stands for a fault in the input rather than in evelab."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the cure."""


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
    except Exception as error:
        detail = "".join(filter(str.isprintable, str(error)))[:160]
        raise InputError(f"{path} is damaged, truncated or not {kind}: {detail}") from error
