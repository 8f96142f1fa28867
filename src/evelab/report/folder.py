"""A report as a folder of files, which replaces only an earlier report."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path

from evelab.core.files import check_output, check_replaceable, replacing_all, unused_name, whole_digest
from evelab.report.document import Document
from evelab.report.figures import check_format, draw
from evelab.report.page import as_html, as_json
from evelab.report.spreadsheet import as_csv

PAGE = "report.html"
DATA = "result.json"


def check_report_folder(folder: Path, inputs: Iterable[Path] = (), *, force: bool = False) -> None:
    check_output(folder, folder=True)
    sources = list(inputs)
    check_replaceable(folder / PAGE, "one of evelab's reports", _is_our_page, sources, force=force)
    check_replaceable(folder / DATA, "one of evelab's reports", _is_our_data, sources, force=force)


def write_report(
    document: Document,
    folder: Path,
    command: str | None = None,
    inputs: Iterable[Path] = (),
    *,
    figures: str = "png",
    force: bool = False,
) -> Path:
    """Write the page, each figure with its curves, and the JSON, and return the page's path."""
    check_format(figures)
    check_report_folder(folder, inputs := list(inputs), force=force)
    read = {path.resolve() for path in inputs}
    stale = [name for name in _files_of_last_report(folder) if (folder / name).resolve() not in read]
    drawn = [draw(plot, figures) for plot in document.plots]
    by_figure = {}
    for figure in drawn:
        contents = {figures: figure.pictures[figures], "csv": as_csv(figure.panels)}
        # The figures are not known before the work, so they give way to a user's file instead of failing after it.
        by_figure[figure.plot.name] = {
            unused_name(folder / f"{figure.plot.name}.{suffix}", stale).name: content
            for suffix, content in contents.items()
            if content is not None
        }
    files = {name: content for saved in by_figure.values() for name, content in saved.items()}
    files[DATA] = as_json(document, command).encode()
    files[PAGE] = as_html(document, drawn, command, by_figure)
    with replacing_all(folder, list(files), remove=stale) as partials:
        for partial, content in zip(partials, files.values(), strict=True):
            partial.write_bytes(content)
    return folder / PAGE


def _is_our_page(path: Path) -> bool:
    ending = path.read_bytes()[-1000:]
    return re.search(rb"<footer>evelab \S+, python .*</footer>\s*</body>\s*</html>\s*$", ending) is not None


def _is_our_data(path: Path) -> bool:
    return "evelab" in json.loads(path.read_bytes())["versions"]


def _files_of_last_report(folder: Path) -> list[str]:
    """Those that its page holds or has the checksum of. One that the user has edited since is the user's."""
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    return [
        name.decode()
        for name, digest in re.findall(rb' data-file="([\w.-]+)"(?: data-sha256="(\w+)")?', page)
        if (file := folder / name.decode()).is_file()
        and (whole_digest(file) == digest.decode() if digest else b64encode(file.read_bytes()) + b'"' in page)
    ]
