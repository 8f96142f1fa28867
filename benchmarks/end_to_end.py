"""Whole commands on simulated files: time, and memory at its peak."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import evelab, fastest, header, row


def measure(name, *arguments):
    run = evelab(*arguments)
    disclosures = [result["traces_to_disclosure"] for result in run.result["results"]]
    row(name, run.seconds, run.peak_gb, ", ".join(map(str, disclosures)))


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "device.h5"
    header("command", "seconds", "peak (GB)", "traces to disclosure")
    evelab("simulate", path, "--profiling", 20_000, "--attack", 2000, "--samples", 20_000, "--noise", 0.7)
    measure("evaluate --ignore-masks, 22,000 × 20,000", "evaluate", path, "--ignore-masks")
    evelab("simulate", path, "--profiling", 4000, "--attack", 1000, "--samples", 100_000, "--noise", 0.7)
    measure("evaluate, 5,000 × 100,000", "evaluate", path)
row("--help", *fastest(lambda: subprocess.check_output([sys.executable, "-m", "evelab", "--help"])), "", "")
