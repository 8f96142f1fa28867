"""The emulated firmware, three shares beside their true model, and with --networks the networks on the firmware."""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import evelab, header, measured_data, row
from scipy import linalg, special

from evelab.algorithms.aes import SBOX
from evelab.core.bits import SIGNS

FIRMWARE = measured_data() / "firmware"


def without_order(name, folder):
    path = Path(folder) / f"{name}.h5"
    with h5py.File(FIRMWARE / path.name) as source, h5py.File(path, "w") as copy:
        for group in source:
            copy[f"{group}/traces"] = source[group]["traces"][:]
            for field in ("plaintext", "key", "masks"):
                copy[f"{group}/{field}"] = source[group]["metadata"][field]
    return path


def three_shares(seed, folder, profiling=20_000, attack=20_000, noise=0.8):
    """Traces to disclosure of evelab's model and of the true one. Each share leaks its unequal bits in 3 samples."""
    rng, count = np.random.default_rng(seed), profiling + attack
    plaintext, key, masks = (rng.integers(0, 256, (count, width), np.uint8) for width in (16, 16, 32))
    key[profiling:] = key[-1]
    shares = [masks[:, 2], masks[:, 18], SBOX[plaintext[:, 2] ^ key[:, 2]] ^ masks[:, 2] ^ masks[:, 18]]
    tables, traces = SIGNS @ rng.normal(0.5, 0.12, (3, 8, 3)), rng.normal(0, noise, (count, 120))
    walsh, spectrum = linalg.hadamard(256), 1
    for index, (share, table) in enumerate(zip(shares, tables, strict=True)):
        burst = traces[:, 40 * index + 10 : 40 * index + 13]
        burst += table[share]
        distances = np.square(burst[profiling:, None] - table).sum(axis=2)
        spectrum = spectrum * (special.softmax(-distances / (2 * noise**2), axis=1) @ walsh)
    path, true = Path(folder) / "three.h5", Path(folder) / "true.npy"
    np.save(true, np.log(np.maximum(spectrum @ walsh / 256, 1e-12)))
    with h5py.File(path, "w") as file:
        for group, rows in (("Profiling_traces", slice(profiling)), ("Attack_traces", slice(profiling, None))):
            for name, values in (("traces", traces), ("plaintext", plaintext), ("key", key), ("masks", masks)):
                file[f"{group}/{name}"] = values[rows]
    runs = evelab("evaluate", path, "--byte", 2), evelab("score", true, path, "--byte", 2)
    return [run.result["results"][0]["traces_to_disclosure"] for run in runs]


def report(name, path, *options):
    run = evelab("evaluate", path, "--byte", 2, *options)
    for own in run.result["results"]:
        figures = (own[key] for key in ("model", "traces_to_disclosure", "perceived_information", "fit_seconds"))
        row(name, run.result["verdict"], *figures, run.seconds)


header("byte 2 of", "verdict", "model", "traces to disclosure", "bits a trace", "fit (s)", "command (s)")
if "--networks" in sys.argv:
    for name in ("boolean", "shuffled", "affine"):
        report(name, FIRMWARE / f"{name}.h5", "--model", "mlp-small", "--model", "zaid-cnn")
    sys.exit()
with tempfile.TemporaryDirectory() as folder:
    for name in ("boolean", "shuffled", "affine"):
        report(name, FIRMWARE / f"{name}.h5")
    report("boolean, no masks", FIRMWARE / "boolean.h5", "--ignore-masks")
    for name in ("shuffled", "affine"):
        report(f"{name}, no order", without_order(name, folder))
    header("three shares, seed", "evelab", "true model", "ratio")
    for seed in range(3):
        ours, true = three_shares(seed, folder)
        row(seed, ours, true, ours / true)
