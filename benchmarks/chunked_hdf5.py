"""`evaluate` on gzip-chunked HDF5 files against a contiguous one. The arguments are the traces and the samples."""

import sys
import tempfile
from pathlib import Path

import h5py
from common import evelab, header, row

REPEATS = 3


def rewritten(source, path, chunks):
    with h5py.File(source) as old, h5py.File(path, "w") as new:
        for name, group in old.items():
            traces = group["traces"][()]
            shape = chunks if chunks is True else tuple(map(min, chunks, traces.shape))
            new.create_dataset(f"{name}/traces", data=traces, chunks=shape, compression="gzip")
            for field in ("metadata", "labels"):
                new[f"{name}/{field}"] = group[field][()]
    return path


def main(traces=50_000, samples=700):
    shapes = {
        "h5py's choice": True,
        "one trace": (1, samples),
        "1,000 traces": (1000, samples),
        "one sample": (traces, 1),
        "16 samples": (traces, 16),
        "16 × 16": (16, 16),
        "the whole set": (traces, samples),
    }
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "contiguous.h5")
        evelab("simulate", plain, "--profiling", traces, "--attack", traces // 5, "--samples", samples)
        files = {"contiguous": plain}
        for index, (name, chunks) in enumerate(shapes.items()):
            files[name] = rewritten(plain, Path(folder, f"{index}.h5"), chunks)
        # In turns, so that a busy spell hits all alike.
        rounds = [{name: evelab("evaluate", file).seconds for name, file in files.items()} for _ in range(REPEATS)]
    best = {name: min(times[name] for times in rounds) for name in files}
    header("chunks", "seconds", "ratio")
    for name, seconds in best.items():
        row(name, seconds, seconds / best["contiguous"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
