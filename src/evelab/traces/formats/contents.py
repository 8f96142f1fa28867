"""What a reader is told, and what it returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from evelab.core.arrays import Array, Rows
from evelab.core.errors import InputError, require_at_least
from evelab.core.progress import Progress, silent
from evelab.traces.formats.locations import Location
from evelab.traces.formats.series import Number, Numbering
from evelab.traces.source_lines import SourceLines

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    """`open_dataset` explains these."""

    variable: str | None = None
    traces_in: str | None = None
    first: int | None = None
    numbered_from: int | None = None
    dtype: str | None = None
    samples: int | None = None
    separator: str | None = None
    decimal: str | None = None
    columns: slice | None = None
    """Of the traces as they are stored."""
    given: frozenset[str] = frozenset()
    """The fields that the user supplies, so that a flaw in the data's version of them is no error."""
    claimed: tuple[Location, ...] = ()
    """Where those are, so that they are taken for nothing else."""
    glance: bool = False
    progress: Progress = silent

    def __post_init__(self) -> None:
        if self.traces_in not in (None, "rows", "columns"):
            raise InputError(f"--traces-in must be rows or columns, not {self.traces_in!r}")
        for name, value, lowest in (
            ("--first", self.first, 1),
            ("--samples", self.samples, 1),
            ("--numbered-from", self.numbered_from, 0),
        ):
            if value is not None:
                require_at_least(name, value, lowest)
        if self.samples is not None and self.dtype is None:
            raise InputError("--samples describes a file without a header, and needs --dtype, such as int16")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {self.decimal!r}")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--separator must be one character, tab or space, not {self.separator!r}")

    @property
    def delimiter(self) -> str | None:
        return self.separator and SEPARATOR_NAMES.get(self.separator.lower(), self.separator)

    @property
    def sample_type(self) -> np.dtype[np.generic]:
        """Little-endian, unless it is spelled like >i2."""
        text = str(self.dtype).lower()
        try:
            dtype = np.dtype(text)
        except (TypeError, ValueError, SyntaxError):
            dtype = np.dtype(object)
        if dtype.kind not in "iuf" or not text[-1].isdigit():
            raise InputError(f"--dtype must be like int8, uint16, float32 or >i2, not {self.dtype!r}")
        return dtype if text.startswith(">") else dtype.newbyteorder("<")


class PickledError(InputError):
    """The array holds Python objects, and loading those could run code."""


@dataclass(frozen=True)
class Unreadable:
    """In the place of an array, which keeps its name so that no other is mistaken for it."""

    reason: str
    pickled: bool = False

    def error(self, what: object) -> InputError:
        return (PickledError if self.pickled else InputError)(f"cannot read {what}: {self.reason}")


PICKLED = Unreadable("it holds Python objects, and pickles are never loaded", pickled=True)

Arrays: TypeAlias = dict[str, Rows | Unreadable]
"""What a file holds, by name."""
Field: TypeAlias = Array | dict[Number, Array]
"""One table, or one for each numbered part of the traces."""


class BareBlocks(np.ndarray[tuple[int, ...], np.dtype[np.uint8]]):
    """Bytes that are in rows of 16 only because their file states no width."""


@dataclass
class RawSet:
    """Traces and fields as they were stored, before their rows are matched up."""

    traces: Rows
    fields: dict[str, Field] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    """Where the traces and each field came from, in words."""
    oriented: bool = True
    """False where the format does not say whether a trace is a row or a column."""
    numbering: Numbering | None = None
    """Set where the traces were joined from numbered parts."""
    one_key: bool = False
    """Whether `key` is known to be a single key, even if its length would fit one for each trace."""

    def put(self, role: str, values: Field, origin: str) -> None:
        self.fields[role] = values
        self.origins[role] = origin


@dataclass
class Contents:
    sets: list[RawSet]
    """One set, or a profiling set and an attack set."""
    notes: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    """The arrays, columns and files that were given no role."""
    sources: list[Path] = field(default_factory=list)
    """Files that were read besides the one that was named."""
    rates: dict[str, float] = field(default_factory=dict)
    """`sampling_rate` and `clock` in Hz, where they are stated."""
    texts_are_unnamed: bool = False
    """See `Dataset`."""
    source: SourceLines | None = None

    def take_remarks(self, other: "Contents") -> None:
        """Keep all that a part says of itself."""
        self.notes += other.notes
        self.unused += other.unused
        self.sources += other.sources
        self.rates = other.rates | self.rates
        self.texts_are_unnamed |= other.texts_are_unnamed
        self.source = self.source or other.source
