import re
import subprocess
import sys
from pathlib import Path

import evelab

FLOW = ["core", "algorithms", "traces", "statistics", "preparation", "evidence", "search", "models", "tvla"]
FLOW += ["attacks", "hardening", "jobs", "cipher", "report", "api", "cli"]


def test_no_part_imports_a_later_one():
    root = Path(evelab.__file__).parent
    for index, part in enumerate(FLOW):
        for file in [*(root / part).rglob("*.py"), *root.glob(f"{part}.py")]:
            imported = re.findall(r"from evelab(?:\.| import )(\w+)", file.read_text())
            assert not set(imported) & set(FLOW[index + 1 :]), file


def test_every_public_name_loads():
    assert all(getattr(evelab, name) for name in evelab.__all__)


def test_the_command_line_starts_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "evelab", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "evelab.cli" in imported
    assert not imported & {"numpy", "numba", "torch", "matplotlib"}
