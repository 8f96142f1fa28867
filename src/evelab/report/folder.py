"""A report as a folder of files, which replaces only an earlier report."""

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from pathlib import Path

from evelab.core.files import check_output, check_replaceable, locked, replace_all, unused_name, whole_digest
from evelab.core.progress import Progress, silent
from evelab.report import seal
from evelab.report.document import Document
from evelab.report.figures import Drawn, check_format, draw
from evelab.report.page import as_html, as_json
from evelab.report.spreadsheet import as_csv

PAGE = "report.html"
DATA = "result.json"
_UNEDITED = "a report as evelab wrote it"


def check_report_folder(folder: Path, *, force: bool = False) -> None:
    check_output(folder, folder=True)
    if folder.exists():
        with locked(folder):  # half of another command's report would look edited
            _check_last_report(folder, [], force)


def write_report(
    document: Document,
    folder: Path,
    command: str | None = None,
    inputs: Iterable[Path] = (),
    *,
    figures: str = "png",
    force: bool = False,
    progress: Progress = silent,
) -> Path:
    """Write the page, each figure with its curves, and the JSON, and return the page's path."""
    check_format(figures)
    check_report_folder(folder, force=force)
    sources = list(inputs)
    drawn: list[Drawn] = []
    for plot in document.plots:
        progress("Writing the report", len(drawn) / len(document.plots))
        drawn.append(draw(plot, figures))
    contents = {figure.plot.name: {figures: figure.pictures[figures], "csv": as_csv(figure.panels)} for figure in drawn}
    with locked(folder):
        _check_last_report(folder, sources, force)
        earlier = _files_of_last_report(folder)
        read = {path.resolve() for path in sources} if earlier else set()
        stale = [name for name in earlier if (folder / name).resolve() not in read]
        # The figures are not known before the work, so they give way to a user's file instead of failing after it.
        by_figure = {
            name: {
                unused_name(folder / f"{name}.{suffix}", stale).name: content
                for suffix, content in by_suffix.items()
                if content is not None
            }
            for name, by_suffix in contents.items()
        }
        files = {name: content for saved in by_figure.values() for name, content in saved.items()}
        # Without its page nothing shows whether it was edited, so it is kept, as the figures then are.
        if not (force or _content(folder / PAGE)) and (orphan := _content(folder / DATA)):
            files[unused_name(folder / DATA).name] = orphan
        data = as_json(document, command).encode()
        files[PAGE] = seal.sealed(as_html(document, drawn, command, by_figure), data)
        files[DATA] = data
        replace_all(folder, files, remove=stale)
    return folder / PAGE


def _check_last_report(folder: Path, inputs: Sequence[Path], force: bool) -> None:
    check_replaceable(folder / PAGE, _UNEDITED, _is_our_page, inputs, force=force)
    check_replaceable(folder / DATA, _UNEDITED, _is_our_data, inputs, force=force)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _is_our_page(path: Path) -> bool:
    page = path.read_bytes()
    if seal.has_seal(page):
        return seal.is_intact(page)
    return re.search(rb"<footer>evelab \S+, python .*</footer>\s*</body>\s*</html>\s*$", page[-1000:]) is not None


def _is_our_data(path: Path) -> bool:
    data = path.read_bytes()
    page = _content(path.with_name(PAGE))
    if seal.has_seal(page):
        return seal.vouches_for(page, data)
    return "evelab" in json.loads(data)["versions"]


def _files_of_last_report(folder: Path) -> list[str]:
    """Those that its page holds or has the checksum of. One that the user has edited since is the user's."""
    page = _content(folder / PAGE)
    return [
        name.decode()
        for name, digest in re.findall(rb' data-file="([\w.-]+)"(?: data-sha256="(\w+)")?', page)
        if (file := folder / name.decode()).is_file()
        and (whole_digest(file) == digest.decode() if digest else b64encode(file.read_bytes()) + b'"' in page)
    ]
