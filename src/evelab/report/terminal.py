"""A document as a short summary in the terminal."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from evelab.report.document import Document

_STYLES = {
    "leaks": "red",
    "broken": "red",
    "found": "red",
    **dict.fromkeys(("inconclusive", "not-converged", "undecryptable", "decrypt-fails"), "yellow"),
    **dict.fromkeys(("falls-short", "not-checked", "unconfirmed"), "yellow"),
    "proven": "green",
}


def printable(text: str) -> Text:
    """Text that can neither carry markup nor drive the terminal."""
    return Text("".join(letter if letter.isprintable() else "·" for letter in text))


def show(document: Document, console: Console) -> None:
    verdict = document.verdict.replace("-", " ").upper()
    label = Text(f"{verdict}  " if verdict else "", f"bold {_STYLES.get(document.verdict, 'cyan')}")
    console.print(Text.assemble(label, printable(document.headline)))
    if document.diagnostics:
        console.print()
    for line in document.diagnostics:
        console.print(printable(line), soft_wrap=True)
    for table in document.tables:
        if table.in_terminal and table.rows:
            grid = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
            for name, *cells in zip(table.header, *table.rows, strict=True):
                # Left alone, rich narrows all columns alike, and breaks words to keep a header on one line.
                longest = max([min(len(name) // 2 + 2, len(name)), *map(len, name.split())])
                grid.add_column(printable(name), overflow="fold", max_width=max(longest, *map(cell_len, cells)))
            for row in table.rows:
                grid.add_row(*map(printable, row))
            console.print()
            console.print(grid)
    console.print()
    for note in document.notes:
        console.print(printable(note), style="dim")
