"""False alarms of `leakage` on clean fixed-against-random captures, and how often a stated smallest effect is found.

All traces are simulated. Each run uses the defaults: orders 1 to 3, and pairs. The stated level is 0.1%.
"""

import argparse

import numpy as np
from common import header, row
from scipy.signal import lfilter

import evelab

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=1000, help="clean captures, shared out among the kinds")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
rng = np.random.default_rng(options.seed)
SAMPLES = 60


def normal(count):
    return rng.normal(size=(count, SAMPLES))


NOISES = {
    "white": normal,
    "coloured": lambda count: lfilter([1], [1, -0.9], normal(count)),
    "heavy tails": lambda count: rng.standard_t(3, (count, SAMPLES)),
    "skewed": lambda count: np.exp(normal(count)),
    "few levels": lambda count: np.rint(0.3 * normal(count)).astype(np.int8),
    "spikes": lambda count: normal(count) + 30 * (rng.random((count, SAMPLES)) < 0.01),
    "wandering gain": lambda count: np.exp(0.5 * rng.normal(size=(count, 1))) * (normal(count) + 5),
    "drift": lambda count: normal(count) + 0.05 * np.cumsum(normal(count), axis=0),
    "noisy traces": lambda count: normal(count) * np.where(rng.random((count, 1)) < 0.3, 10, 1),
    "masked shares": lambda count: np.bitwise_count(rng.integers(0, 256, (count, SAMPLES))) + 0.5 * normal(count),
    "jitter": lambda count: normal(count) + 5 * np.sin(0.9 * (np.arange(SAMPLES) + rng.uniform(0, 3, (count, 1)))),
}
SIZES = ((2000, 0.5), (300, 0.5), (2000, 0.1), (5000, 0.3))


def fixed_against_random(traces, fixed):
    return evelab.run_leakage(evelab.Dataset(evelab.TraceSet(traces)), ~fixed)


header("noise", "runs", "leaks", "inconclusive", "past a threshold before the check of the tail")
totals = np.zeros(4, int)
for name, noise in NOISES.items():
    counts = np.zeros(4, int)
    for run in range(options.runs // len(NOISES)):
        count, share = SIZES[run % len(SIZES)]
        result = fixed_against_random(noise(count), rng.random(count) < share)
        passed = any(test.largest_t > test.threshold for test in result.tests)
        counts += [1, result.verdict == "leaks", result.verdict == "inconclusive", passed]
    row(name, *counts)
    totals += counts
row("all", *totals)


def with_effect(traces, fixed, kind, size):
    if kind == 0:
        traces[fixed, 7] += size
    elif kind == 1:
        traces[fixed, 7] *= (1 + size) ** 0.5
    elif kind == 2:
        shape = 4 / size**2  # a gamma distribution of that skewness
        traces[fixed, 7] = (rng.gamma(shape, size=fixed.sum()) - shape) / shape**0.5
    else:
        traces[fixed, 7] = size * traces[fixed, 30] + (1 - size**2) ** 0.5 * traces[fixed, 7]
    return traces


header("traces", "fixed", "test", "stated effect", "found")
for count, share in SIZES[:3]:
    fixed = rng.random(count) < share
    for kind, test in enumerate(fixed_against_random(normal(count), fixed).tests):
        if size := test.smallest_effect:
            runs = [with_effect(normal(count), fixed, kind, size) for _ in range(options.runs // 25)]
            found = sum(fixed_against_random(traces, fixed).verdict == "leaks" for traces in runs)
            row(count, int(fixed.sum()), test.kind, size, f"{found} of {len(runs)}")
