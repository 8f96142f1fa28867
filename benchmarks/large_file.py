"""`leakage` and `cpa` on random files of 1 and 10 GB, which needs that much scratch space."""

import tempfile
from pathlib import Path

import numpy as np
from common import evelab, header, row

rng = np.random.default_rng(0)
header("file", "leakage (s)", "heap (GB)", "cpa (s)", "heap (GB)")
for traces in (200_000, 2_000_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "plaintext.npy", rng.integers(0, 256, (traces, 16), np.uint8))
        np.save(folder / "groups.npy", rng.integers(0, 2, traces))
        stored = np.lib.format.open_memmap(folder / "traces.npy", "w+", np.int8, (traces, 5000))
        for start in range(0, traces, 20_000):
            stored[start : start + 20_000] = rng.bit_generator.random_raw((20_000, 625)).view(np.int8)
        stored.flush()
        leakage = evelab("leakage", folder, "--groups", folder / "groups.npy")
        cpa = evelab("cpa", folder, "--target", "first-round", "--order", 1)
        row(f"{stored.nbytes / 1e9:.0f} GB", leakage.seconds, leakage.heap_gb, cpa.seconds, cpa.heap_gb)
