"""The last step before a document is shown or stored: no text in it spells a stated key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from evelab.core.disclosure import StatedKeys
from evelab.report.document import Document, Plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from evelab.report.curves import Panel

GUESS_FIELDS = ("key", "best_key", "round_key")
"""In the JSON, these hold what an attack arrived at. That may be shown, also where it is the stated key."""


def discreet(document: Document, stated: StatedKeys) -> Document:
    unrecovered = stated - StatedKeys.of(_guesses(document.data))
    hide = unrecovered.hidden_in
    return replace(
        document,
        title=hide(document.title),
        headline=hide(document.headline),
        data=hide(document.data),
        tables=[replace(table, **hide(vars(table))) for table in document.tables],
        plots=[_discreet_plot(plot, unrecovered) for plot in document.plots],
        lists=hide(document.lists),
        notes=hide(document.notes),
        settings=hide(document.settings),
        checksums=[replace(checksum, name=hide(checksum.name)) for checksum in document.checksums],
        user_title=stated.hidden_in(document.user_title),
        user_notes=stated.hidden_in(document.user_notes),
    )


def _guesses(data: Any) -> Iterator[str]:
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from [value] if name in GUESS_FIELDS and isinstance(value, str) else _guesses(value)
    elif isinstance(data, list | tuple):
        for item in data:
            if isinstance(item, Mapping):
                yield from _guesses(item)


def _discreet_plot(plot: Plot, stated: StatedKeys) -> Plot:
    return Plot(plot.name, stated.hidden_in(plot.title), stated.hidden_in(plot.caption), partial(_draw, plot, stated))


def _draw(plot: Plot, stated: StatedKeys, figure: "Figure") -> "Sequence[Panel] | None":
    from matplotlib.text import Text

    panels = plot.draw(figure)
    for artist in figure.findobj():
        if isinstance(artist, Text):
            artist.set_text(stated.hidden_in(artist.get_text()))
        elif isinstance(label := artist.get_label(), str) and label:  # it names a column of the CSV
            artist.set_label(stated.hidden_in(label))
    return panels
