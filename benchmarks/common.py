"""Timing, memory and tables for the benchmarks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

os.environ["SCALIB_NO_UPDATE_CHECK"] = "1"


def measured_data():
    if "EVELAB_TEST_DATA" not in os.environ:
        sys.exit("set EVELAB_TEST_DATA to the folder of measured traces")
    return Path(os.environ["EVELAB_TEST_DATA"]).resolve()


def fastest(*functions, repeats=5):
    """The best time of each, after a warm-up. They take turns, so that a busy spell hits all alike."""
    times = [[] for _ in functions]
    for _ in range(repeats + 1):
        for function, own in zip(functions, times, strict=True):
            time.sleep(0.2)  # so that the last one's idle threads have stopped spinning
            started = time.perf_counter()
            function()
            own.append(time.perf_counter() - started)
    return [min(own[1:]) for own in times]


@dataclass
class Run:
    result: dict
    seconds: float
    peak_gb: float
    heap_gb: float
    """Without the pages of mapped files, which the system can drop at any time."""
    processor_seconds: float


def evelab(*arguments, environment=None):
    """Run the command in a scratch folder, and watch its memory through Linux's /proc."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        command = [sys.executable, "-m", "evelab", *map(str, arguments), "--json"]
        started, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
        before = os.times()
        child = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=errors, env=os.environ | (environment or {})
        )
        while child.poll() is None:
            for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
                name, *values = line.replace(":", " ").split()
                if name in peaks:
                    peaks[name] = max(peaks[name], int(values[0]) * 1024 / 1e9)
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if child.returncode:
            errors.seek(0)
            sys.exit(errors.read().decode())
        output.seek(0)
        after = os.times()
        processor = after.children_user + after.children_system - before.children_user - before.children_system
        return Run(json.load(output), seconds, *peaks.values(), processor)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))
