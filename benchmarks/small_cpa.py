"""The whole `cpa` command on 50 measured traces, against an earlier version, warm and without compiled kernels.

python small_cpa.py TUTORIAL_B5.CWP [COMMIT]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import header, row

ROOT = Path(__file__).parent.parent
WARM_RUNS = 3


def seconds(source, cache, data, out):
    environment = os.environ | {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": str(cache)}
    started = time.perf_counter()
    command = [sys.executable, "-m", "evelab", "cpa", data, "--out", out]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - started


data, commit = [*sys.argv[1:], "2293615"][:2]
with tempfile.TemporaryDirectory() as folder:
    work = Path(folder)
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "x", "-C", work], input=archive, check=True)
    sources = {"earlier": work / "src", "now": ROOT / "src"}
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources.values()], check=True)  # as installing does
    times = {name: [] for name in sources}
    for _ in range(1 + WARM_RUNS):
        for name, source in sources.items():
            times[name].append(seconds(source, work / f"{name}-cache", data, work / f"{name}-report"))
header("run", f"{commit} (s)", "now (s)", "ratio")
for run, chosen in (("first", slice(1)), ("warm", slice(1, None))):
    earlier, now = (min(times[name][chosen]) for name in sources)
    row(run, earlier, now, now / earlier)
