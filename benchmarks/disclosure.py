"""How often the 90% interval of traces to disclosure holds the truth, which a far larger pool of traces gives."""

import numpy as np
from common import header, row

from evelab.algorithms.aes import SBOX
from evelab.attacks.ranks import curve_to_disclosure, disclosure_range
from evelab.core.bits import HAMMING_WEIGHT, XOR

POOLS, RUNS = 200, 300


def key_scores(rng, traces, noise):
    """Of the true model of an unmasked device, whose key byte is 0."""
    weights = HAMMING_WEIGHT[SBOX[XOR[rng.integers(0, 256, traces)]]].astype(np.float32)
    observed = weights[:, :1] + rng.normal(0, noise, (traces, 1)).astype(np.float32)
    return -0.5 * ((observed - weights) / noise) ** 2


header("true count", "attack traces", "median count", "interval holds it", "median interval")
rng = np.random.default_rng(0)
for noise, pool in ((1, 1000), (4, 1000), (4, 10_000), (9, 2000), (9, 10_000)):
    truth = curve_to_disclosure(key_scores(rng, 400_000, noise), 0, 10_000, 0).traces_to_disclosure
    counts, intervals = [], []
    for seed in range(POOLS):
        scores = key_scores(rng, pool, noise)
        if count := curve_to_disclosure(scores, 0, RUNS, seed).traces_to_disclosure:
            low, high = disclosure_range(scores, 0, count, RUNS)
            counts.append(count)
            intervals.append((low, high or np.inf))
    lows, highs = np.array(intervals).T
    held = np.mean((lows <= truth) & (truth <= highs))
    row(truth, f"{pool:,}", round(np.median(counts)), f"{held:.0%}", f"{np.median(lows):.0f} to {np.median(highs):.0f}")
