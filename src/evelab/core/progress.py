"""How long work reports on itself, since the library never prints."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], None]
"""Called with what is being done and the fraction of it that is finished."""


def silent(task: str, fraction: float) -> None:
    """The progress callback that shows nothing."""
