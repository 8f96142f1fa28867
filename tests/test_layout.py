import subprocess
import sys

import evelab


def test_every_public_name_loads():
    assert all(getattr(evelab, name) for name in evelab.__all__)


def test_the_command_line_starts_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "evelab", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "evelab.cli" in imported
    assert not imported & {"numpy", "numba", "torch", "matplotlib"}
