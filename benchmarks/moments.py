"""SNR, t-tests and CPA beside SCALib, on 100,000 × 5,000 random samples. SCALib's cast to int16 is not counted."""

import numpy as np
from common import fastest, header, row
from scalib.attacks import Cpa
from scalib.metrics import SNR, Ttest

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.parallel import thread_map

rng = np.random.default_rng(0)
narrow = rng.integers(-128, 128, (100_000, 5000), np.int8)
wide = narrow.astype(np.int16)
labels = rng.integers(0, 256, (len(narrow), 16), np.uint8)
many, one, groups = labels.astype(np.uint16), labels[:, :1].astype(np.uint16), (labels[:, 0] & 1).astype(np.uint16)
weights = np.ascontiguousarray(np.broadcast_to(HAMMING_WEIGHT[SBOX][:, None], (16, 256, 5000)), float)


def fitted(peer, classes):
    peer.fit_u(wide, classes)
    return peer


def exact(name, traces):
    """In float64, for the first variable."""
    if name.startswith("SNR"):
        signal = np.array([traces[labels[:, 0] == value].mean(axis=0) for value in range(256)])[labels[:, 0]]
        return signal.var(axis=0) / (traces - signal).var(axis=0)
    if name.startswith("CPA"):
        guesses = HAMMING_WEIGHT[SBOX[labels[:, :1] ^ np.arange(256)]]
        return np.abs(np.corrcoef(guesses.T, traces.T)[:256, 256:]).max(axis=1)
    parts = [traces[groups == group] for group in (0, 1)]
    first, second = parts if name.endswith("1") else [(part - part.mean(axis=0)) ** 2 for part in parts]
    return (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(
        first.var(axis=0) / len(first) + second.var(axis=0) / len(second)
    )


TASKS = {
    "SNR, 16 variables": (lambda traces: evelab.snr(traces, labels), lambda: fitted(SNR(256), many).get_snr()),
    "SNR, 1 variable": (lambda traces: evelab.snr(traces, labels[:, :1]), lambda: fitted(SNR(256), one).get_snr()),
    "t-test, order 1": (lambda traces: evelab.ttest(traces, groups), lambda: fitted(Ttest(1), groups).get_ttest()[0]),
    "t-test, order 2": (
        lambda traces: evelab.ttest(traces, groups, 2),
        lambda: fitted(Ttest(2), groups).get_ttest()[1],
    ),
    "CPA, 16 bytes": (
        lambda traces: evelab.cpa(traces, labels).peaks,
        lambda: fitted(Cpa(256, Cpa.Xor), many).get_correlation(weights),
    ),
}

header("task", "SCALib (s)", "int8 (s)", "ratio", "int16 (s)", "ratio", "difference from NumPy")
for name, (ours, theirs) in TASKS.items():
    peer, short, long = fastest(theirs, lambda run=ours: run(narrow), lambda run=ours: run(wide), repeats=7)
    error = np.abs(np.atleast_2d(ours(narrow[:, :600]))[0] - exact(name, narrow[:, :600].astype(float))).max()
    row(name, peer, short, f"{peer / short:.1f}", long, f"{peer / long:.1f}", f"{error:.0e}")
reads = fastest(*(lambda own=own: thread_map(np.max, np.array_split(own, 2)) for own in (narrow, wide)))
row("reading the array once", "", reads[0], "", reads[1], "", "")
