"""`evaluate` beside the release before the search, and against ten times the traces or the samples.

It needs a git checkout, from which that release is taken, and the `peers` group, since that release imports pooch.
"""

import subprocess
import tempfile
from pathlib import Path

import h5py
from common import evelab, header, row

RELEASE = "2293615"
REPEATS = 2


def simulated(folder, traces, samples, leak):
    path = Path(folder) / "device.h5"
    path.unlink(missing_ok=True)
    sizes = ["--profiling", traces * 5 // 6, "--attack", traces // 6, "--samples", samples]
    evelab("simulate", path, *sizes, "--pairs", 2, "--leak", leak)
    with h5py.File(path, "r+") as file:  # it holds nothing that the release does not know
        file.attrs["evelab_format_version"] = 1
    return path


def best(runs):
    return min(runs, key=lambda run: run.seconds)


with tempfile.TemporaryDirectory() as folder:
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    release = {"PYTHONPATH": f"{folder}/src"}
    header("60,000 × 700", "verdict", "seconds", "release (s)", "ratio", "peak (GB)")
    for name, leak, options in (
        ("with masks", "secret", []),
        ("without", "secret", ["--ignore-masks"]),
        ("clean", "plaintext", []),
    ):
        path = simulated(folder, 60_000, 700, leak)
        turns = [
            [evelab("evaluate", path, *options, environment=which) for which in (None, release)] for _ in range(REPEATS)
        ]
        now, before = map(best, zip(*turns, strict=True))
        row(name, now.result["verdict"], now.seconds, before.seconds, now.seconds / before.seconds, now.peak_gb)
    header("device", "size", "verdict", "seconds", "ratio", "peak (GB)")
    for leak in ("secret", "plaintext"):
        base = None
        for traces, samples in ((60_000, 700), (600_000, 700), (60_000, 7000)):
            run = evelab("evaluate", simulated(folder, traces, samples, leak))
            base = base or run.seconds
            row(
                f"leaks the {leak}",
                f"{traces:,} × {samples:,}",
                run.result["verdict"],
                run.seconds,
                run.seconds / base,
                run.peak_gb,
            )
