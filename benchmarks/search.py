"""`evaluate` and `demo` where they have the most to do, each beside an easier run or the last release.

    python search.py [release] [sizes] [few] [cluster] [demo]

`release` needs a git checkout, from which that release is taken, and `few` needs EVELAB_TEST_DATA.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
from common import evelab, header, measured_data, row

from evelab.algorithms.aes import encrypt
from evelab.core.parallel import thread_count

RELEASE = "76dffcb"


def simulated(folder, traces, samples, leak):
    path = folder / f"{traces}-{samples}-{leak}.h5"
    if not path.exists():
        sizes = ["--profiling", traces * 5 // 6, "--attack", traces // 6, "--samples", samples]
        evelab("simulate", path, *sizes, "--pairs", 2, "--leak", leak)
        with h5py.File(path, "r+") as file:  # it holds nothing that the release does not know
            file.attrs["evelab_format_version"] = 2
    return path


def best(*arguments, **options):
    """Of two runs, since the first may compile."""
    return min((evelab(*arguments, **options) for _ in range(2)), key=lambda run: run.seconds)


def release(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    header("60,000 × 700", "verdict", "seconds", "release (s)", "ratio", "peak (GB)")
    for name, leak, options in (
        ("with masks", "secret", []),
        ("without", "secret", ["--ignore-masks"]),
        ("clean", "plaintext", []),
    ):
        arguments = ("evaluate", simulated(folder, 60_000, 700, leak), *options)
        now = best(*arguments)
        before = best(*arguments, environment={"PYTHONPATH": f"{folder}/src"})
        row(name, now.result["verdict"], now.seconds, before.seconds, now.seconds / before.seconds, now.peak_gb)


def sizes(folder):
    header("device", "size", "verdict", "seconds", "ratio", "peak (GB)")
    for leak in ("secret", "plaintext"):
        runs = {traces: evelab("evaluate", simulated(folder, traces, 700, leak)) for traces in (60_000, 600_000)}
        for traces, run in runs.items():
            ratio = run.seconds / runs[60_000].seconds
            row(f"leaks the {leak}", f"{traces:,} × 700", run.result["verdict"], run.seconds, ratio, run.peak_gb)


def few(folder):
    """The measured traces are cut into 400 pieces, which get random texts."""
    rng = np.random.default_rng(0)
    captures = {"white noise": rng.normal(size=(400, 1240))}
    for name in ("faint-em.npz", "random-delays.npz"):
        traces = np.load(measured_data() / "public" / name)["traces"]
        captures[name] = np.vstack([traces[:200, start : start + 1240] for start in (3000, 6000)])
    base = best("evaluate", simulated(folder, 60_000, 700, "secret")).seconds
    header("400 × 1,240, nothing found", "seconds", "of 60,000 × 700 that leaks")
    for name, traces in captures.items():
        texts = rng.integers(0, 256, (401, 16), np.uint8)
        fields = {"key": texts[0], "plaintext": texts[1:], "ciphertext": encrypt(texts[1:], texts[0])}
        np.savez(folder / "few.npz", traces=traces, **fields)
        run = best("evaluate", folder / "few.npz")
        assert not run.result["screen"]
        row(name, run.seconds, run.seconds / base)


def comparable(entry):
    """Without times, and to four digits, since rounding depends on how many threads BLAS has."""
    if isinstance(entry, dict):
        return {key: comparable(value) for key, value in entry.items() if "seconds" not in key and key != "command"}
    if isinstance(entry, list):
        return list(map(comparable, entry))
    return f"{entry:.4g}" if isinstance(entry, float) else entry


def cluster(folder):
    from distributed import LocalCluster

    header("600,000 × 700", "processor, alone (s)", "as the caller (s)", "ratio", "equal result")
    paths = {leak: simulated(folder, 600_000, 700, leak) for leak in ("secret", "plaintext")}
    # First, since Dask leaves settings for the allocator in this environment, which slow a local run down.
    alone = {leak: evelab("evaluate", path) for leak, path in paths.items()}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers:
        for leak, here in alone.items():
            there = evelab("evaluate", paths[leak], "--scheduler", workers.scheduler_address)
            times = (here.processor_seconds, there.processor_seconds)
            is_equal = comparable(here.result) == comparable(there.result)
            row(f"leaks the {leak}", *times, times[1] / times[0], is_equal)


def demo(folder):
    cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    runs = {"first, with no kernel compiled": evelab("demo", environment=cache)}
    runs["warm"] = evelab("demo", environment=cache)
    with ExitStack() as busy:
        for _ in range(thread_count()):
            busy.callback(busy.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        runs["beside a busy process for each core"] = evelab("demo", environment=cache)
    header("demo", "seconds", "ratio")
    for name, run in runs.items():
        row(name, run.seconds, run.seconds / runs["warm"].seconds)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (release, sizes, few, cluster, demo)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or tables:
            tables[name](Path(scratch))
