"""The whole key from a few measured traces, beside a SCALib graph that was written by hand; and emulated Cortex-M."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import evelab as command
from common import header, measured_data, row

import evelab

CASES = measured_data().parent / "cases"
sys.dont_write_bytecode = True
sys.path.insert(0, str(CASES))
import course  # noqa: E402

ATTACKS = 200


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def beside_the_baseline(folder, seed):
    subprocess.run(
        [sys.executable, "-B", CASES / "course.py", folder, "--seed", str(seed)], capture_output=True, check=True
    )
    command("train", folder / "profiling.npz", "--out", folder / "model.safetensors")
    model = evelab.load_model(folder / "model.safetensors")
    attack = dict(np.load(folder / "attack.npz"))
    baseline = course.baseline(dict(np.load(folder / "profiling.npz")), attack)

    def ours(rows):
        return evelab.attack(
            model, evelab.TraceSet(**{name: values[rows] for name, values in attack.items()}), 0
        ).scores

    rng = np.random.default_rng(seed)
    for traces in (1, 2, 3):
        batches = [rng.choice(len(attack["traces"]), traces, replace=False) for _ in range(ATTACKS)]
        cells = []
        for method in (baseline, ours):
            scores, seconds = zip(*(timed(method, rows) for rows in batches), strict=True)
            bits = np.array(list(map(course.rank_bits, scores)))
            cells += [float(np.median(bits)), f"{np.mean(bits == 0):.0%}", 1000 * float(np.median(seconds))]
        row(seed, traces, *cells, cells[2] / cells[5])


header("seed", "traces", "baseline: log2 rank", "first", "ms", "evelab: log2 rank", "first", "ms", "ratio")
for seed in (1, 2):
    with tempfile.TemporaryDirectory() as folder:
        beside_the_baseline(Path(folder), seed)

header("cortex-m", "options", "bytes found", "median byte", "worst byte", "key, with a search", "without", "seconds")
for name, *options in [("fixsliced",), ("masked-fixsliced", "--ignore-masks"), ("masked-c", "--ignore-masks")]:
    run = command("evaluate", measured_data() / "cortex-m" / f"{name}.npz", *options)
    counts = [result["traces_to_disclosure"] for result in run.result["results"] if result["traces_to_disclosure"]]
    key = run.result["key_traces"]["share"]
    figures = (float(np.median(counts)), max(counts), key["with_search"], key["without_search"] or "none")
    row(name, " ".join(options) or "none", len(counts), *figures, run.seconds)
