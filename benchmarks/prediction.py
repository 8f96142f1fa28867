"""The share model's prediction beside the broadcast NumPy formula, on a model fitted to a simulated device."""

import tempfile
from pathlib import Path

import numpy as np
from common import fastest, header, row

import evelab

XOR = np.arange(256)[:, None] ^ np.arange(256)


def broadcast(traces, projection, first, second):
    means = first[None] + second[XOR]
    sums = np.array([np.exp(-0.5 * np.square(point - means).sum(axis=2)).sum(axis=1) for point in traces @ projection])
    return np.log(sums / sums.sum(axis=1, keepdims=True))


header("noise", "evelab (µs a trace)", "NumPy (µs a trace)", "ratio", "largest difference")
for noise in (1.0, 0.3):
    data = evelab.simulate(evelab.Device(profiling=20_000, attack=20_000, noise=noise, keys="variable"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "simple_model.bin"
        evelab.ShareModel(dimensions=10).fit(data.profiling.traces, data.profiling.labels, data.profiling.masks).save(
            path
        )
        model, values = evelab.load_model(path), np.fromfile(path, "<f4").reshape(-1, 10)
    traces, parts = data.attack.traces, np.split(values, [700, 956])
    ours, theirs = fastest(lambda m=model, t=traces: m.log_proba(t), lambda t=traces, p=parts: broadcast(t[:200], *p))
    exact = broadcast(traces[:200], *(part.astype(float) for part in parts))
    ours, theirs = ours / len(traces) * 1e6, theirs / 200 * 1e6
    row(noise, ours, round(theirs), round(theirs / ours), float(np.abs(model.log_proba(traces[:200]) - exact).max()))
