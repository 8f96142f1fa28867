"""Traces to disclosure on measured and on emulated leakage, with the attack traces changed as a second device would."""

from dataclasses import replace

import numpy as np
from common import header, measured_data, row
from scipy import fft, ndimage

import evelab

GAIN = 1.15
OFFSET = 40
DELAYS = [
    ("two-share.h5", "by Fourier phase", 2.4),
    ("two-share.h5", "by splines", 2.4),
    ("two-share.h5", "linearly", 2.4),
    ("two-share.h5", "by splines", -13.3),
    ("firmware/boolean.h5", "linearly", 2.4),
    ("firmware/boolean.h5", "linearly", -1.5),
]


def delayed(traces, how, delay):
    if how == "by Fourier phase":
        return fft.irfft(fft.rfft(traces) * np.exp(-2j * np.pi * delay * fft.rfftfreq(traces.shape[1])))
    return ndimage.shift(traces, (0, delay), order=1 if how == "linearly" else 3, mode="nearest")


def needed(data, attack, *, match=True):
    chosen = replace(data, attack=data.attack.with_traces(attack), steps=evelab.Steps(match_devices=match))
    return evelab.evaluate(chosen, byte=2).results[0].traces_to_disclosure


header("file", "delayed", "by", "same device", "not matched", "matched", "ratio")
for name, how, delay in DELAYS:
    data = evelab.open_dataset(measured_data() / name)
    traces = np.asarray(data.attack.traces, float)
    second = np.rint(GAIN * delayed(traces, how, delay) + OFFSET).astype(np.int16)
    same = needed(data, traces)
    matched = needed(data, second)
    row(name, how, delay, same, needed(data, second, match=False) or "never", matched, f"{matched / same:.2f}")
