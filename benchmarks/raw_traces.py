"""The whole key from 100,000-sample traces, beside a SCALib baseline that is told every share.

The device and the baseline are `raw_device.py`, in the folder `cases` beside the measured traces. It needs the `peers`
group. With --scale, it times ten times the profiling traces instead.
"""

import subprocess
import sys
import tempfile
from ast import literal_eval
from pathlib import Path

import numpy as np
from common import evelab, header, measured_data, row

CASES = measured_data().parent / "cases"


def write(path, *options):
    subprocess.run([sys.executable, "-B", CASES / "raw_device.py", path, *map(str, options)], check=True)


def baseline(path):
    """In its own process, as evelab is, but without the time of its imports and its scoring."""
    code = f"import raw_device; print(raw_device.baseline_figures({str(path)!r}))"
    return literal_eval(subprocess.check_output([sys.executable, "-B", "-c", code], cwd=CASES, text=True))


def whole_key(path, *options):
    run = evelab("evaluate", path, "--byte", "all", *options)
    return run, [own["traces_to_disclosure"] or np.inf for own in run.result["results"]]


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "raw.h5"
    if "--scale" in sys.argv:
        header("profiling traces", "traces, mean", "seconds", "peak (GB)")
        for profiling in (5000, 50_000):
            write(path, "--seed", 7, "--profiling", profiling)
            run, counts = whole_key(path)
            row(profiling, np.mean(counts), run.seconds, run.peak_gb)
        sys.exit()
    write(path, "--seed", 7)
    whole_key(path)  # compiles the kernels
    turns = [(baseline(path), whole_key(path)) for _ in range(3)]
    seconds, theirs = min(turn[0] for turn in turns)
    header("", "traces, mean", "worst byte", "seconds", "of the baseline's time", "peak (GB)")
    row("baseline", np.mean(theirs), max(theirs), seconds, 1, "")
    with_masks = min((turn[1] for turn in turns), key=lambda own: own[0].seconds)
    for name, (run, counts) in (("with masks", with_masks), ("without", whole_key(path, "--ignore-masks"))):
        row(name, np.mean(counts), max(counts), run.seconds, run.seconds / seconds, run.peak_gb)
