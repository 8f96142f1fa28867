"""A report replaces only an unedited one, and does so whole or not at all."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from evelab import InputError
from evelab.core import files
from evelab.report import folder
from evelab.report.document import Document, Plot
from evelab.report.figures import draw


def write(path, *names, **options):
    plots = [Plot(name, name, "", lambda figure: figure.subplots().plot([1, 2]) and None) for name in names]
    return folder.write_report(Document("title", "", "headline", {"figures": names}, plots=plots), path, **options)


@pytest.fixture(autouse=True)
def drawn_once(monkeypatch):
    """Figures and scripts take most of a report's time, and matter to no test here."""
    drawn = {}
    monkeypatch.setattr(
        folder, "draw", lambda plot, kind: drawn.get(plot.name) or drawn.setdefault(plot.name, draw(plot))
    )
    monkeypatch.setattr("evelab.report.page._plotly", lambda: b"")


def snapshot(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("report.html", b"headline", b"my own words"),
        ("report.html", b"\n", b"\r\n"),
        ("report.html", b"evelab-page-sha256", b"other"),
        ("result.json", b'"title": "title"', b'"title": "mine"'),
    ],
)
def test_an_edited_report_is_refused_before_the_work_and_replaced_by_force(cli, name, old, new):
    here = write(Path("here")).parent
    (here / name).write_bytes((here / name).read_bytes().replace(old, new))
    before = snapshot(here)
    assert re.search(f"{name} .* --force", cli.error("cpa", "not even opened.h5", "--out", here))
    with pytest.raises(InputError, match=name):
        write(here)
    assert snapshot(here) == before
    write(here, force=True)
    write(here)


def test_a_report_of_an_earlier_version_is_replaced(tmp_path):
    page = write(tmp_path, "old")
    page.write_bytes(re.sub(rb'<meta name="evelab-.*\n', b"", page.read_bytes()))
    write(tmp_path)
    assert set(snapshot(tmp_path)) == {"report.html", "result.json"}


def test_a_page_without_its_json_is_replaced_and_json_without_its_page_is_kept(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "result.json").unlink()
    write(tmp_path).unlink()
    (last,) = snapshot(tmp_path).values()
    write(tmp_path, "new")
    assert (tmp_path / "result-2.json").read_bytes() == last
    assert json.loads((tmp_path / "result.json").read_text())["figures"] == ["new"]


@pytest.mark.parametrize("name", ["old.csv", "result.json", "new.csv"])
def test_a_file_that_cannot_be_moved_leaves_the_whole_last_report(tmp_path, monkeypatch, name):
    """As on Windows, where another program has it open."""
    write(tmp_path, "old")
    before = snapshot(tmp_path)
    replace = Path.replace

    def unless_open(source, target):
        if name in (source.name, target.name):
            raise PermissionError(13, "The file is being used by another process", str(source))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", unless_open)
    with pytest.raises(InputError, match=f"cannot replace .*{name}"):
        write(tmp_path, "new")
    assert snapshot(tmp_path) == before


def test_reports_that_are_written_at_once_do_not_mix(tmp_path):
    names = ["first", "second", "third"]
    for name in names:
        write(tmp_path, name)
    together = Barrier(len(names))

    def write_with_the_others(name):
        together.wait()
        write(tmp_path, name)

    for _ in range(3):
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(write_with_the_others, names))
        (last,) = json.loads((tmp_path / "result.json").read_text())["figures"]
        assert set(snapshot(tmp_path)) == {"report.html", "result.json", f"{last}.png", f"{last}.csv"}


def test_another_process_holds_the_folder_until_it_is_killed(tmp_path, monkeypatch):
    holding = "import pathlib, sys; from evelab.core.files import locked\n"
    holding += "with locked(pathlib.Path(sys.argv[1])): input('held\\n')"
    with subprocess.Popen([sys.executable, "-c", holding, tmp_path], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        with monkeypatch.context() as patch, pytest.raises(InputError, match="another command is writing"):
            patch.setattr(files, "LOCK_SECONDS", 0.1)
            write(tmp_path)
        other.kill()
    write(tmp_path)
    assert set(snapshot(tmp_path)) == {"report.html", "result.json"}
