"""A document as JSON, as one self-contained HTML page, and as a folder of files."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from jinja2 import Environment, PackageLoader

from evelab.core.files import check_output, replacing
from evelab.core.store import FORMAT_VERSION
from evelab.report.document import Document, versions
from evelab.report.drawing import as_png

PAGE, DATA = "report.html", "result.json"


def as_json(document: Document, command: str | None = None) -> str:
    provenance = {
        "format_version": FORMAT_VERSION,
        "notes": list(document.notes),
        "settings": document.settings,
        "command": command,
        "versions": versions(),
    }
    return json.dumps({**document.data, **provenance}, allow_nan=False)


def figures_of(document: Document) -> dict[str, bytes]:
    return {plot.name: as_png(plot) for plot in document.plots}


def as_html(document: Document, figures: Mapping[str, bytes], command: str | None = None) -> str:
    environment = Environment(
        loader=PackageLoader("evelab.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    images = {name: b64encode(png).decode() for name, png in figures.items()}
    return environment.get_template("page.html").render(
        document=document, images=images, command=command, versions=versions()
    )


def write_report(document: Document, folder: Path, command: str | None = None, inputs: Iterable[Path] = ()) -> Path:
    """Write the page, its figures and the JSON, and return the page's path."""
    check_output(folder, folder=True)
    figures, sources = figures_of(document), list(inputs)
    files = {f"{name}.png": png for name, png in figures.items()}
    files |= {
        DATA: as_json(document, command).encode(),
        PAGE: as_html(document, figures, command).encode(errors="replace"),
    }
    with ExitStack() as stack:
        for name, content in files.items():
            check_output(folder / name, sources)
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    return folder / PAGE
