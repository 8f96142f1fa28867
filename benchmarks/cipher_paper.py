"""Twenty seeds of `reference` and of `paper`, with the loops and Eve's retraining capped."""

import time
from statistics import median

from common import header, row

from evelab import cipher

RETRAINING = {"eve_resets": 2, "eve_rounds": 4, "eve_round_steps": 2000}

started = time.perf_counter()
header(
    "recipe",
    "loop cap",
    "met its rule",
    "median loops",
    "met the paper's rule",
    "retrained Eves",
    "broken",
    "audit's bits wrong",
)
for recipe, cap in (("reference", 30_000), ("paper", 10_000)):
    games = cipher.train_many(20, recipe, max_loops=cap, **RETRAINING)
    converged = [game for game in games if game.converged]
    good = [game for game in games if game.bob_bits_wrong < 0.05 and game.eve_bits_wrong > 7.3]
    eves, audits = (
        [min(curve) for game in converged for curve in game.retrained],
        [cipher.audit(game.cipher) for game in good],
    )
    row(
        recipe,
        cap,
        f"{len(converged)} of 20",
        round(median(game.loops for game in converged)) if converged else "–",
        f"{len(good)} of 20",
        f"{min(eves):.2f} to {max(eves):.2f}" if eves else "–",
        f"{sum(audit.verdict == 'broken' for audit in audits)} of {len(good)}",
        f"{median(audit.best_bits_wrong for audit in audits):.2f}" if audits else "–",
    )
    bob, eve = median(game.bob_bits_wrong for game in games), median(game.eve_bits_wrong for game in games)
    row("", "", f"medians at the end: Bob {bob:.3f}, Eve {eve:.2f}", *[""] * 5)
print(f"\nIn all: {(time.perf_counter() - started) / 60:.0f} minutes")
