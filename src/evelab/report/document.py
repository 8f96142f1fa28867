"""What a report holds, apart from how it is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from importlib.metadata import version
from platform import python_version
from typing import TYPE_CHECKING, Any

from evelab import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from evelab.evidence.doubts import Doubt
    from evelab.report.curves import Panel
    from evelab.traces.checksums import Checksum


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    in_terminal: bool = True
    caption: str = ""
    """Explains the columns, on the page."""


@dataclass(frozen=True)
class Plot:
    name: str
    """Of its file."""
    title: str
    caption: str
    draw: Callable[["Figure"], "Sequence[Panel] | None"]
    """The curves on the figure's axes are zoomed and exported, unless this returns them itself."""


@dataclass(frozen=True)
class ExcerptLine:
    label: str
    text: str
    remarks: Sequence[str]
    follows: bool
    """Whether nothing was left out before it."""


@dataclass(frozen=True)
class Excerpt:
    """Of a program, with remarks on some of its lines."""

    title: str
    lines: Sequence[ExcerptLine]


@dataclass(frozen=True)
class Document:
    title: str
    verdict: str
    headline: str
    """A sentence or two that a manager can read."""
    data: Mapping[str, Any]
    """The JSON object."""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further sections of the page, by their titles."""
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    checksums: Sequence["Checksum"] = ()
    """The data's comes first."""
    date: str = field(default_factory=lambda: date.today().isoformat())
    user_title: str | None = None
    user_notes: Sequence[str] = ()
    diagnostics: Sequence[str] = ()
    """Lines for the terminal alone, which it does not wrap, so that an editor can read them."""
    excerpts: Sequence[Excerpt] = ()


@cache
def versions() -> dict[str, str]:
    return {
        "evelab": __version__,
        "python": python_version(),
        **{name: version(name) for name in ("numpy", "scipy", "numba")},
    }


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def chance(p_value: float) -> str:
    return f"{p_value:.2g}" if p_value >= 0.001 else f"{p_value:.0e}"


def doubts_data(doubts: Sequence["Doubt"]) -> dict[str, Any]:
    return {
        "reasons": [doubt.reason for doubt in doubts],
        "doubts": [{"cause": doubt.cause, "reason": doubt.reason} for doubt in doubts],
    }
