"""A document as JSON, and as one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader

from evelab.core.store import FORMAT_VERSION
from evelab.report.document import Document, versions
from evelab.report.drawing import as_png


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


def as_html(
    document: Document,
    figures: Mapping[str, bytes],
    command: str | None = None,
    file_names: Mapping[str, str] | None = None,
) -> str:
    """`file_names` says where each figure is saved, so that the next report in that folder can remove it."""
    environment = Environment(
        loader=PackageLoader("evelab.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    images = {name: b64encode(png).decode() for name, png in figures.items()}
    return environment.get_template("page.html").render(
        document=document, images=images, file_names=file_names or {}, command=command, versions=versions()
    )
