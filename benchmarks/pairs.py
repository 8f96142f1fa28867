"""`ttest_pairs` beside SCALib's `MTtest`, on 50,000 × 500 random int8. SCALib's cast to int16 is not counted."""

import argparse

import numpy as np
from common import fastest, header, row
from scalib.metrics import MTtest

from evelab.statistics.accumulators import TTestAccumulator
from evelab.statistics.pairs import ttest_pairs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=5)
repeats = parser.parse_args().repeats

rng = np.random.default_rng(0)
narrow = rng.integers(-128, 128, (50_000, 500), np.int8)
wide, groups = narrow.astype(np.int16), rng.integers(0, 2, len(narrow), np.uint16)
pairs = np.array(np.triu_indices(narrow.shape[1], 1), np.uint32)


def peer():
    test = MTtest(d=2, pois=pairs)
    test.fit_u(wide, groups)
    return test.get_ttest()


TASKS = {
    "ttest_pairs": lambda: ttest_pairs(narrow, groups),
    "TTestAccumulator": lambda: TTestAccumulator(pairs=True).update(narrow, groups).t_pairs(),
}
theirs, *ours = fastest(peer, *TASKS.values(), repeats=repeats)
expected = peer()
header("task", "SCALib (s)", "evelab (s)", "ratio", "largest difference")
for (name, task), seconds in zip(TASKS.items(), ours, strict=True):
    row(name, theirs, seconds, f"{theirs / seconds:.1f}", f"{np.abs(task()[*pairs] - expected).max():.0e}")
