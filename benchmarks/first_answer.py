"""How long `cpa` takes on 50 measured traces, warm and on its first run, against an earlier commit in the same run."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import evelab, header, measured_data, row

ROOT = Path(__file__).parent.parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commit", help="the one to compare with")
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
project = measured_data() / "chipwhisperer/Tutorial_B5.cwp"

with tempfile.TemporaryDirectory() as folder:
    archive = subprocess.check_output(["git", "archive", options.commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    sources = [Path(folder, "src"), ROOT / "src"]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)  # as pip does
    seconds = {"first run": ([], []), "warm": ([], [])}
    for repeat in range(options.repeats):
        for side, source in enumerate(sources):
            environment = {"PYTHONPATH": str(source), "NUMBA_CACHE_DIR": f"{folder}/kernels-{side}-{repeat}"}
            for times in seconds.values():
                run = evelab("cpa", project, environment=environment)
                assert run.result["confirmed"]
                times[side].append(run.seconds)

header("median of the whole command", f"{options.commit} (s)", "this tree (s)", "ratio")
for name, (earlier, present) in seconds.items():
    row(name, median(earlier), median(present), median(present) / median(earlier))
