"""How often `evaluate` convicts a clean device, and how often it finds the weakest leak that a pass claims.

python verdicts.py [DEVICES]
"""

import os
import sys
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

os.environ["NUMBA_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parent.parent / "tests"))

import numpy as np
from common import header, row
from devices import Rig, clean_device, seen, weight
from scipy import stats

import evelab

FIRST_SEED = 50_000
"""No device from here on was used in designing the search."""
FAINT_DEVICES = 100


def verdict_of(seed):
    description, ordinary, data, control = clean_device(seed)
    result = evelab.evaluate(data, runs=1, control=control)
    if result.verdict == "leaks" or (ordinary and result.doubts):
        print(f"{seed}: {description}: {result!r}", file=sys.stderr, flush=True)
    return ordinary, seed % 2 == 1, result.verdict, result.scope


def finds(order, correlation, seed):
    """One byte whose weight has this correlation with a sample, or with the product of two."""
    rig = Rig(seed)
    secret, mask = rig.after(1)[:, seed % 16], rig.bytes(1)[:, 0]
    # A weight has a variance of 2, and the product of two shares' weights covaries with it by 1.
    signal = correlation**2 if order == 1 else correlation * 8**0.5
    for sample, value in enumerate([secret] if order == 1 else [mask, mask ^ secret]):
        rig.add(20 * sample, weight(value) * np.sqrt(signal / (1 - signal) / 2))
    return evelab.run_leakage(rig.dataset()).verdict == "leaks"


if __name__ == "__main__":
    claims = evelab.evaluate(seen(samples=36).dataset(), runs=1).to_dict()["weakest_correlation"]
    with Pool() as pool:
        header("order", "claimed correlation", "found")
        for order, correlation in claims.items():
            found = pool.starmap(finds, [(int(order), correlation, seed) for seed in range(FAINT_DEVICES)])
            row(order, correlation, f"{sum(found)} of {FAINT_DEVICES}")
        seeds = range(FIRST_SEED, FIRST_SEED + int((sys.argv[1:] or [3000])[0]))
        outcomes = list(pool.imap_unordered(verdict_of, seeds))
    counts = Counter(outcome[:3] for outcome in outcomes)
    wide = Counter(outcome[:2] for outcome in outcomes if outcome[3] == "any-dependence")
    verdicts = ("no-leak-found", "inconclusive", "leaks")
    header("public leak", "inputs", "devices", *verdicts, "passes for any dependence")
    for ordinary, name in ((True, "ordinary"), (False, "odd")):
        for planned, inputs in ((False, "13 other kinds"), (True, "planned")):
            cells = [counts[ordinary, planned, verdict] for verdict in verdicts]
            row(name, inputs, sum(cells), *cells, wide[ordinary, planned])
    convicted = sum(outcome[2] == "leaks" for outcome in outcomes)
    bound = stats.beta.ppf(0.95, convicted + 1, len(outcomes) - convicted)
    print(f"With 95% confidence, under {bound:.3%} of such devices are said to leak.")
