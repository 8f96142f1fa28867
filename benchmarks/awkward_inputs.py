"""Inputs of an awkward shape, each beside an easy one, or beside an earlier release.

    python awkward_inputs.py [periodic] [csv] [plot] [info] [--release SRC] [--keep FOLDER]

SRC is the `src` folder of the release that `plot` is compared with. Inputs in FOLDER are made only once.
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import evelab, header, measured_data, row

from evelab.algorithms.aes import SBOX, encrypt

KEY = np.arange(16, dtype=np.uint8) * 7 + 1
CSV_TRACES = 5000
CSV_SAMPLES = 500
SCOPE_HEADER = "LECROYWR610Zi,61234,Waveform\nSegments,1,SegmentSize,{samples}\nSegment,TrigTime,TimeSinceSegment1\n"
SCOPE_HEADER += "#1,12-Mar-2021 10:{minute:02}:{second:02},0\nTime,Ampl\n"


def capture(count, samples, *, jitter=0, carrier=None, leak=1.0):
    """An unprotected AES under a clock of 7.3 samples, as int8. The carrier is a tone that ignores the trigger."""
    rng = np.random.default_rng(0)
    plaintext = rng.integers(0, 256, (count, 16), np.uint8)
    time = np.arange(samples + jitter)
    clock = np.sin(2 * np.pi * time / 7.3) + 0.5 * np.sin(4 * np.pi * time / 7.3 + 1)
    pattern = (clock * np.repeat(rng.uniform(8, 24, len(time) // 64 + 1), 64)[: len(time)]).astype(np.float32)
    traces = np.empty((count, samples), np.int8)
    for rows in np.array_split(np.arange(count), max(min(count * samples >> 22, count), 1)):
        block = pattern + 4 * rng.standard_normal((len(rows), len(time)), np.float32)
        weights = np.bitwise_count(SBOX[plaintext[rows] ^ KEY]) - 4.0
        block[:, samples // 4 + samples // 32 * np.arange(16)] += 4 * leak * weights
        if carrier:
            block += 20 * np.sin(2 * np.pi * (time / carrier + rng.random((len(rows), 1))))
        windows = np.lib.stride_tricks.sliding_window_view(block, samples, axis=1)
        traces[rows] = windows[np.arange(len(rows)), rng.integers(0, jitter + 1, len(rows))].round()
    return {"traces": traces, "plaintext": plaintext, "ciphertext": encrypt(plaintext, KEY)}


def saved(path, count, samples, **device):
    if not path.exists():
        arrays = capture(count, samples, **device)
        if path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                for name, array in arrays.items():
                    file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
        else:
            (np.savez_compressed if "compressed" in path.name else np.savez)(path, **arrays)
    return path


def periodic(folder, release):
    easy = measured_data() / "chipwhisperer/Tutorial_B5.cwp"
    base = min(evelab("cpa", easy).seconds for _ in range(2))
    header("cpa on 200 x 8,500", "bytes found", "seconds", "ratio")
    row(easy.name, 16, base, 1.0)
    runs = {"faint-em.npz, measured": (measured_data() / "public/faint-em.npz", "--first", 200)}
    for name, device in {"steady": {}, "carrier": {"carrier": 5.1, "leak": 4}, "jitter": {"jitter": 40}}.items():
        runs[name] = (saved(folder / f"{name}.npz", 200, 8500, **device),)
        runs[f"{name}, no leak"] = (saved(folder / f"{name}-none.npz", 200, 8500, **device | {"leak": 0}),)
    for name, arguments in runs.items():
        run = evelab("cpa", *arguments)
        row(name, sum(part["found"] for part in run.result["bytes"]), run.seconds, run.seconds / base)


def csv_folder(path, layout):
    if path.exists():
        return path
    path.mkdir()
    arrays = capture(CSV_TRACES, CSV_SAMPLES)
    volts = np.array([f"{level / 256:.6f}" for level in range(-128, 128)], object)[
        arrays.pop("traces").astype(int) + 128
    ]
    for name, array in arrays.items():
        np.save(path / name, array)
    if layout == "one file":
        (path / "traces.csv").write_text("".join(",".join(trace) + "\n" for trace in volts))
        return path
    times = np.array([f"{sample * 2e-9:.6e}," for sample in range(CSV_SAMPLES)], object)
    for number, trace in enumerate(volts):
        preamble = SCOPE_HEADER.format(samples=CSV_SAMPLES, minute=number // 60 % 60, second=number % 60)
        text = {
            "a column": "\n".join(trace),
            "a row": ",".join(trace),
            "time and a column": "\n".join(times + trace),
            "a scope's export": preamble + "\n".join(times + trace),
        }[layout]
        (path / f"trace_{number}.csv").write_text(text + "\n")
    return path


def csv(folder, release):
    header(f"cpa on {CSV_TRACES:,} x {CSV_SAMPLES} as CSV", "seconds", "ratio")
    base = None
    for index, layout in enumerate(["one file", "a column", "a row", "time and a column", "a scope's export"]):
        run = evelab("cpa", csv_folder(folder / f"csv-{index}", layout))
        assert run.result["confirmed"]
        base = base or run.seconds
        row(layout, run.seconds, run.seconds / base)


def plot(folder, release):
    path = saved(folder / "long.npz", 40, 2_000_000)
    header("plot on 40 x 2,000,000", "seconds", "peak (GB)")
    run = evelab("plot", path)
    row("this tree", run.seconds, run.peak_gb)
    if release:
        old = evelab("plot", path, environment={"PYTHONPATH": str(release.resolve())})
        row("the release", old.seconds, old.peak_gb)
        row("ratio", run.seconds / old.seconds, run.peak_gb / old.peak_gb)


def info(folder, release):
    header("info", "seconds", "ratio", "peak (GB)")
    base = None
    for name, count, samples, device in [
        ("small.npz", 1000, 700, {}),
        ("many.npz", 600_000, 700, {}),
        ("long.npz", 40, 2_000_000, {}),
        ("long-jitter.npz", 40, 2_000_000, {"jitter": 40}),
        ("jitter.npz", 200, 8500, {"jitter": 40}),
        ("carrier.npz", 200, 8500, {"carrier": 5.1, "leak": 4}),
        ("gzip.h5", 200_000, 700, {}),
        ("compressed.npz", 200_000, 700, {}),
    ]:
        run = evelab("info", saved(folder / name, count, samples, **device))
        base = base or run.seconds
        row(f"{name}, {count:,} x {samples:,}", run.seconds, run.seconds / base, run.peak_gb)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (periodic, csv, plot, info)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(tables))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--keep", type=Path)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in asked.names:
            tables[name]((asked.keep or Path(scratch)).resolve(), asked.release)
