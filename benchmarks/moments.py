"""SNR, t-tests and CPA beside SCALib, on random samples of each type, or of those that are named as arguments.

SCALib always gets int16, and that cast is not counted.
"""

import sys
from functools import partial

import numpy as np
from common import fastest, header, row
from scalib.attacks import Cpa
from scalib.metrics import SNR, Ttest

import evelab
from evelab.algorithms.aes import SBOX
from evelab.core.bits import HAMMING_WEIGHT
from evelab.core.parallel import thread_count, thread_map

CHECKED_SAMPLES = 512
rng = np.random.default_rng(0)


def whole(low, high, dtype, shape=(70_000, 3000)):
    counts = rng.integers(low, high, shape, np.int16)
    return counts.astype(dtype, copy=False), counts


def volts(dtype):
    """Twelve bits, on an offset of a hundred deviations."""
    _, counts = whole(0, 4096, np.int16)
    return counts * dtype(1e-4) + dtype(12), counts


CAPTURES = {
    "int8": partial(whole, -128, 128, np.int8, (100_000, 5000)),
    "12-bit": partial(whole, 0, 4096, np.int16),
    "int16": partial(whole, -32768, 32768, np.int16),
    "float32": partial(volts, np.float32),
    "float64": partial(volts, np.float64),
}


def plain_snr(traces, labels):
    signal = np.array([traces[labels == value].mean(axis=0) for value in range(256)])[labels]
    return signal.var(axis=0) / (traces - signal).var(axis=0)


def plain_t(order, traces, labels):
    parts = [traces[labels & 1 == group] for group in (0, 1)]
    first, second = parts if order == 1 else [(part - part.mean(axis=0)) ** 2 for part in parts]
    spread = first.var(axis=0) / len(first) + second.var(axis=0) / len(second)
    return (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(spread)


def plain_cpa(traces, labels):
    guesses = HAMMING_WEIGHT[SBOX[labels[:, None] ^ np.arange(256)]]
    return np.abs(np.corrcoef(guesses.T, traces.T)[:256, 256:]).max(axis=1)


def tasks(counts, labels):
    """For each: ours, SCALib's, and float64 NumPy's for the first variable."""
    many = labels.astype(np.uint16)
    one = many[:, :1].copy()
    groups = many[:, 0] & 1
    weights = np.ascontiguousarray(np.broadcast_to(HAMMING_WEIGHT[SBOX][:, None], (16, 256, counts.shape[1])), float)

    def fitted(peer, classes):
        peer.fit_u(counts, classes)
        return peer

    def t_test(order):
        ours = partial(evelab.ttest, groups=groups, order=order)
        return ours, lambda: fitted(Ttest(order), groups).get_ttest(), partial(plain_t, order)

    return {
        "SNR, 16 variables": (partial(evelab.snr, labels=labels), lambda: fitted(SNR(256), many).get_snr(), plain_snr),
        "SNR, 1 variable": (partial(evelab.snr, labels=one), lambda: fitted(SNR(256), one).get_snr(), plain_snr),
        "t-test, order 1": t_test(1),
        "t-test, order 2": t_test(2),
        "CPA, 16 bytes": (
            lambda traces: evelab.cpa(traces, labels).peaks,
            lambda: fitted(Cpa(256, Cpa.Xor), many).get_correlation(weights),
            plain_cpa,
        ),
    }


header("samples", "task", "SCALib (s)", "evelab (s)", "ratio", "difference from NumPy, over the largest value")
for kind in sys.argv[1:] or CAPTURES:
    traces, counts = CAPTURES[kind]()
    labels = rng.integers(0, 256, (len(traces), 16), np.uint8)
    checked = traces[:, :CHECKED_SAMPLES]
    for name, (ours, theirs, plain) in tasks(counts, labels).items():
        peer, own = fastest(theirs, partial(ours, traces), repeats=3)
        expected = plain(checked.astype(float), labels[:, 0])
        error = np.abs(np.atleast_2d(ours(checked))[0] - expected).max() / np.abs(expected).max()
        row(kind, name, peer, own, f"{peer / own:.1f}", f"{error:.0e}")
    (reading,) = fastest(partial(thread_map, np.max, np.array_split(traces, thread_count())))
    row(kind, "reading the array once", "", reading, "", "")
