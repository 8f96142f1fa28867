"""How reliably and how fast `fast` and `pad` converge, and what the audit says of them."""

import time
from statistics import median

from common import evelab, header, row

from evelab import cipher

cipher.audit(cipher.train(max_loops=100).cipher)
header("recipe", "bits", "converged", "median (s)", "verdicts", "median bits wrong", "slowest audit (s)")
for recipe, bits, seeds in (("fast", 16, 20), ("fast", 32, 3), ("fast", 64, 2), ("pad", 16, 20)):
    games = [cipher.train(recipe, seed=seed, bits=bits, eve_resets=0) for seed in range(seeds)]
    audits, seconds = [], []
    for game in games:
        started = time.perf_counter()
        audits.append(cipher.audit(game.cipher))
        seconds.append(time.perf_counter() - started)
    verdicts = [audit.verdict for audit in audits]
    row(
        recipe,
        bits,
        f"{sum(game.converged for game in games)} of {seeds}",
        median(game.seconds for game in games),
        ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in set(verdicts)),
        median(audit.best_bits_wrong for audit in audits),
        max(seconds),
    )
print(f"\nThe whole default command: {evelab('cipher', 'train').seconds:.1f} s")
