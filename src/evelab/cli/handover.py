"""The options of every command that writes a report."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from evelab.core.disclosure import HIDDEN

_PANEL = "Report"
_BETWEEN_DIGITS = "(?:0x|[ ,:_-])"


@dataclass(frozen=True)
class Handover:
    title: Annotated[str | None, Option(help="The report's heading.", rich_help_panel=_PANEL)] = None
    notes: Annotated[
        list[str] | None,
        Option("--note", "--notes", help="A paragraph of your own. Repeat it for more.", rich_help_panel=_PANEL),
    ] = None
    figures: Annotated[
        str, Option(metavar="png|svg|pdf", help="The format of the figures' files.", rich_help_panel=_PANEL)
    ] = "png"

    def without(self, keys: Sequence[str]) -> "Handover":
        """A serial number or a firmware's hash belongs in a note, so only the stated keys are hidden."""
        notes = [_hidden(note, keys) for note in self.notes or ()]
        return Handover(self.title and _hidden(self.title, keys), notes, self.figures)


def _hidden(text: str, keys: Sequence[str]) -> str:
    for key in keys:
        digits = re.sub(f"{_BETWEEN_DIGITS}+", "", key.lower())
        if re.fullmatch("[0-9a-f]{16,}", digits):
            text = re.sub(f"{_BETWEEN_DIGITS}*".join(digits), HIDDEN, text, flags=re.IGNORECASE)
    return text
