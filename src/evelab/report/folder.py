"""A report as a folder of files, which replaces only an earlier report."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path

from evelab.core.files import check_output, check_replaceable, replacing_all, unused_name
from evelab.report.document import Document
from evelab.report.page import as_html, as_json, figures_of

PAGE, DATA = "report.html", "result.json"


def check_report_folder(folder: Path, inputs: Iterable[Path] = (), *, force: bool = False) -> None:
    check_output(folder, folder=True)
    sources = list(inputs)
    check_replaceable(folder / PAGE, "one of evelab's reports", _is_our_page, sources, force=force)
    check_replaceable(folder / DATA, "one of evelab's reports", _is_our_data, sources, force=force)


def write_report(
    document: Document, folder: Path, command: str | None = None, inputs: Iterable[Path] = (), *, force: bool = False
) -> Path:
    """Write the page, its figures and the JSON, and return the page's path."""
    check_report_folder(folder, inputs, force=force)
    old_page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    figures, file_names = figures_of(document), {}
    stale = [
        name
        for name in map(bytes.decode, re.findall(rb'<img data-file="([\w.-]+)"', old_page))
        if _is_shown(folder / name, old_page)
    ]
    for name in figures:
        # The figures are not known before the work, so they give way to a user's file instead of failing after it.
        path = folder / f"{name}.png"
        file_names[name] = path.name if _is_shown(path, old_page) else unused_name(path, stale).name
    files = {file_names[name]: png for name, png in figures.items()}
    files[DATA] = as_json(document, command).encode()
    files[PAGE] = as_html(document, figures, command, file_names).encode(errors="replace")
    with replacing_all(folder, list(files), remove=stale) as partials:
        for partial, content in zip(partials, files.values(), strict=True):
            partial.write_bytes(content)
    return folder / PAGE


def _is_our_page(path: Path) -> bool:
    return re.search(rb"<footer>evelab \S+, python .*</footer>\s*</body>\s*</html>\s*$", path.read_bytes()) is not None


def _is_our_data(path: Path) -> bool:
    return "evelab" in json.loads(path.read_bytes())["versions"]


def _is_shown(figure: Path, page: bytes) -> bool:
    """Whether the page embeds this very file. One that the user has edited since is the user's."""
    return figure.is_file() and b"base64," + b64encode(figure.read_bytes()) + b'"' in page
