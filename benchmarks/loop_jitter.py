"""Key bytes that CPA ranks first in a loop of measured traces (ChipWhisperer's Tutorial_B5), with jitter added."""

import numpy as np
from common import header, measured_data, row
from scipy import ndimage

import evelab
from evelab.preparation.capture import prepare

data = evelab.open_dataset(measured_data() / "chipwhisperer/Tutorial_B5.cwp").profiling
traces, rng = np.asarray(data.traces, float), np.random.default_rng(0)
times, rows, WINDOW = np.arange(data.samples), (len(data), 1), (1200, 2900)
walk = np.cumsum(rng.normal(size=traces.shape), axis=1)
DELAYS = {
    "none": np.zeros(rows),
    "whole samples": rng.integers(0, 6, rows),
    "any fraction": rng.uniform(-5.5, 5.5, rows),
    "the clock's rate": rng.uniform(-5.5, 5.5, rows) * times / data.samples,
    "a slow swing": 5.5 * np.sin(times / rng.uniform(100, 300, rows) + rng.uniform(0, 7, rows)),
    "a random walk": 5.5 * walk / np.abs(walk).max(axis=1, keepdims=True),
}


def first_ranked(prepared):
    return int(np.count_nonzero(evelab.cpa(prepared, data.plaintext).peaks.argmax(axis=1) == data.fixed_key))


header("jitter", "as captured", "aligned", "reach")
for name, delays in DELAYS.items():
    jittered = np.array(
        [ndimage.map_coordinates(*pair, mode="nearest") for pair in zip(traces, (times - delays)[:, None], strict=True)]
    )
    (framing,) = prepare(evelab.Dataset(data.with_traces(jittered)), window=WINDOW, align=True).framings
    plain, aligned = first_ranked(jittered[:, slice(*WINDOW)]), first_ranked(framing.apply(jittered))
    row(name, plain, aligned, framing.alignment.reach if framing.alignment else "–")
