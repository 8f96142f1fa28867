import re
import subprocess
import sys
from pathlib import Path

import evelab


def test_every_public_name_loads():
    assert all(getattr(evelab, name) for name in evelab.__all__)


def test_the_command_line_starts_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "evelab", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "evelab.cli" in imported
    assert not imported & {"numpy", "numba", "torch", "matplotlib"}


def test_the_command_line_and_the_reports_name_the_changelogs_newest_version(cli):
    changelog = (Path(__file__).parent.parent / "CHANGELOG.md").read_text()
    newest = re.search(r"^## (\d\S+)", changelog, re.MULTILINE)[1]
    assert evelab.__version__ == newest
    assert cli.run("--version").stdout == f"evelab {newest}\n"
    assert cli("fetch")["versions"]["evelab"] == newest
