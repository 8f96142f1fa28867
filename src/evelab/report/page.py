"""A document as JSON, and as one self-contained HTML page."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from evelab.core.store import FORMAT_VERSION
from evelab.report.charts import chart_data
from evelab.report.document import Document, versions
from evelab.report.figures import Drawn
from evelab.report.wording import settings_in_words, terms_of

MOST_BYTES = 9_900_000
_TEMPLATES = Path(__file__).parent / "templates"


def as_json(document: Document, command: str | None = None) -> str:
    provenance = {
        "format_version": FORMAT_VERSION,
        "notes": list(document.notes),
        "settings": document.settings,
        "command": command,
        "versions": versions(),
        "date": document.date,
        "title": document.user_title or document.title,
        "user_notes": list(document.user_notes),
        "data_sha256": document.checksums[0].sha256 if document.checksums else None,
        "checksums": [{"name": one.name, "sha256": one.sha256, "of": one.of} for one in document.checksums],
    }
    return json.dumps({**document.data, **provenance}, allow_nan=False)


def as_html(
    document: Document,
    figures: Sequence[Drawn],
    command: str | None = None,
    files: Mapping[str, Mapping[str, bytes]] | None = None,
    *,
    zoom: bool = True,
) -> bytes:
    """
    Args:
        files: for each figure, the names and contents of its files, so that the next report there can remove them.
        zoom: whether to add the scripts that replace the pictures on a screen.
    """
    from jinja2 import Environment, FileSystemLoader

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    zoomed = [figure for figure in figures if zoom and figure.panels and all(panel.zooms for panel in figure.panels)]
    scripts = [_plotly(), (_TEMPLATES / "charts.js").read_bytes()] if zoomed else []
    page = environment.get_template("page.html").render(
        document=document,
        figures=figures,
        images={figure.plot.name: b64encode(figure.pictures["png"]).decode() for figure in figures},
        charts={figure.plot.name: number for number, figure in enumerate(zoomed)},
        files={
            figure: {name: hashlib.sha256(content).hexdigest() for name, content in saved.items()}
            for figure, saved in (files or {}).items()
        },
        allowed_scripts=[b64encode(hashlib.sha256(script).digest()).decode() for script in scripts],
        settings=settings_in_words(document.settings),
        terms=terms_of(document),
        command=command,
        versions=versions(),
    )
    body, footer, end = page.encode(errors="replace").rpartition(b"<footer>")
    code = b"".join(b"<script>%s</script>\n" % script for script in scripts)
    return b"".join([body, _chart_script(zoomed, MOST_BYTES - len(body) - len(code) - len(end)), code, footer, end])


def _plotly() -> bytes:
    """The package's own copy of plotly.js, found without the time that importing the package takes."""
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()


def _chart_script(figures: Sequence[Drawn], budget: int) -> bytes:
    if not figures:
        return b""
    curves = sum(len(panel.curves) + 3 for figure in figures for panel in figure.panels)
    data = chart_data([figure.panels for figure in figures], budget - 400 * curves)
    text = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")
    return b'<script type="application/json" id="charts">%s</script>\n' % text.encode()
