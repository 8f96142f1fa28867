"""Traces to disclosure on two-share.h5's measured leakage, with its attack traces changed as a second device would."""

from dataclasses import replace

import numpy as np
from common import header, measured_data, row
from scipy import fft, ndimage

import evelab

data = evelab.open_dataset(measured_data() / "two-share.h5")
traces = np.asarray(data.attack.traces, float)
DELAY, GAIN, OFFSET = 2.4, 1.15, 40
DEVICES = {
    "by Fourier phase": fft.irfft(fft.rfft(traces) * np.exp(-2j * np.pi * DELAY * fft.rfftfreq(traces.shape[1]))),
    "by splines": ndimage.shift(traces, (0, DELAY), mode="nearest"),
    "linearly": ndimage.shift(traces, (0, DELAY), order=1, mode="nearest"),
}


def needed(attack, *, match=True):
    chosen = replace(data, attack=data.attack.with_traces(attack), steps=evelab.Steps(match_devices=match))
    return evelab.evaluate(chosen, byte=2).results[0].traces_to_disclosure


same = needed(traces)
header("delayed", "same device", "not matched", "matched", "ratio")
for name, delayed in DEVICES.items():
    second = np.rint(GAIN * delayed + OFFSET).astype(np.int16)
    matched = needed(second)
    row(name, same, needed(second, match=False) or "never", matched, f"{matched / same:.2f}")
