"""What a reader is told, and what it returns."""

from dataclasses import dataclass, field
from pathlib import Path

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError, require_at_least


@dataclass(frozen=True)
class ReadOptions:
    variable: str | None = None
    """Which array, column or series of files holds the traces."""
    traces_in: str | None = None
    """`rows` or `columns`."""
    first: int | None = None
    """Use only so many rows of the traces and of every field."""

    def __post_init__(self) -> None:
        if self.traces_in not in (None, "rows", "columns"):
            raise InputError(f"--traces-in must be rows or columns, not {self.traces_in!r}")
        if self.first is not None:
            require_at_least("--first", self.first, 1)


@dataclass
class RawSet:
    """Traces and fields as they were stored, before their rows are matched up."""

    traces: Rows
    fields: dict[str, Array] = field(default_factory=dict)
    oriented: bool = True
    """False where the format does not say whether a trace is a row or a column."""


@dataclass
class Contents:
    sets: list[RawSet]
    """One set, or a profiling set and an attack set."""
    notes: list[str] = field(default_factory=list)
    unsupported_masking: str | None = None
    sources: list[Path] = field(default_factory=list)
    """Files that were read besides the one that was named."""
