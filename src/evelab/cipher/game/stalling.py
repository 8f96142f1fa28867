"""Noticing that a game is stuck."""

from evelab.cipher.game.run import Run


def stalled(run: Run) -> bool:
    """Failed runs sit on a plateau, so drawing afresh is cheaper than waiting."""
    recipe = run.recipe
    began = max(run.restarts, default=0)
    if not recipe.patience or run.loops - began < recipe.patience:
        return False
    if run.players.anneals:
        return True
    shortfalls: tuple[list[float], list[float]] = ([], [])
    for loop, bob, eve in run.history:
        if loop > began:
            shortfall = max(
                bob / (recipe.bob_threshold or 1),
                (recipe.bits / 2 - (eve or 0)) / max(recipe.bits / 2 - recipe.eve_threshold, 1e-9),
            )
            shortfalls[loop > run.loops - recipe.patience].append(shortfall)
    earlier, lately = shortfalls
    return bool(earlier) and min(lately) > 0.8 * min(earlier)
