"""The options of every command that writes a report."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

_PANEL = "Report"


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
