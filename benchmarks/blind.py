"""Ten simulated ASCAD-sized devices: the share model with and without masks or, with --networks, the networks."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import evelab, header, row

DEVICES = dict(zip(range(100, 110), np.geomspace(0.3, 1.5, 10).round(2).tolist(), strict=True))


def evaluated(seed, *option_sets, environment=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "device.h5"
        evelab("simulate", path, "--seed", seed, "--noise", DEVICES[seed], "--pairs", 2, "--bit-skew", 1)
        return [evelab("evaluate", path, *options, environment=environment) for options in option_sets]


def networks(seed):
    one_core = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    return evaluated(seed, ["--model", "mlp-small", "--model", "zaid-cnn"], environment=one_core)[0].result["results"]


if "--networks" in sys.argv:
    header("seed", "noise", "mlp-small", "bits a trace", "fit (s)", "zaid-cnn", "bits a trace", "fit (s)")
    with ThreadPoolExecutor(2) as pool:
        for seed, results in zip(DEVICES, pool.map(networks, DEVICES), strict=True):
            cells = [
                (own["traces_to_disclosure"], own["perceived_information"], round(own["fit_seconds"]))
                for own in results
            ]
            row(seed, DEVICES[seed], *cells[0], *cells[1])
else:
    header("seed", "noise", "with masks", "without", "ratio", "fit without (s)", "peak (GB)")
    ratios = []
    for seed, noise in DEVICES.items():
        runs = evaluated(seed, [], ["--ignore-masks"])
        known, blind = (run.result["results"][0] for run in runs)
        counts = known["traces_to_disclosure"], blind["traces_to_disclosure"]
        ratios.append((counts[1] or np.inf) / counts[0])
        row(seed, noise, *counts, ratios[-1], blind["fit_seconds"], runs[1].peak_gb)
    print(f"\nMedian ratio: {np.median(ratios):.2f}")
