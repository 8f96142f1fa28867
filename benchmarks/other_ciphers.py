"""How often `evaluate` convicts a simulated DES or PRESENT device that leaks only its texts.

python other_ciphers.py [DEVICES OF EACH] [FIRST SEED]
"""

import os
import sys
from collections import Counter
from multiprocessing import Pool
from pathlib import Path

os.environ["NUMBA_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parent.parent / "tests"))

from common import header, row
from small_ciphers import PRESENT, DesRig, PresentRig, clean_small_device

import evelab

CIPHERS = {"DES": (DesRig, {"algorithm": "des"}), "PRESENT": (PresentRig, {"target": PRESENT})}
FIRST_SEED = 10_000
"""No device from here on was used in designing the tests."""


def verdict_of(cipher, seed):
    kind, options = CIPHERS[cipher]
    description, ordinary, data, control = clean_small_device(kind, seed)
    result = evelab.evaluate(data, runs=1, control=control, **options)
    if result.verdict == "leaks" or (ordinary and result.doubts):
        print(f"{cipher} {seed}: {description}: {result!r}", file=sys.stderr, flush=True)
    return ordinary, result.verdict


if __name__ == "__main__":
    count, first = (int(word) for word in [*sys.argv[1:], *("20", FIRST_SEED)[len(sys.argv) - 1 :]])
    verdicts = ("no-leak-found", "inconclusive", "leaks")
    header("cipher", "public leak", "devices", *verdicts)
    with Pool() as pool:
        for cipher in CIPHERS:
            counts = Counter(pool.starmap(verdict_of, [(cipher, seed) for seed in range(first, first + count)], 1))
            for ordinary, name in ((True, "ordinary"), (False, "odd")):
                cells = [counts[ordinary, verdict] for verdict in verdicts]
                row(cipher, name, sum(cells), *cells)
