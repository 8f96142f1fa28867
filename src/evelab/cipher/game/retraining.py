"""Training Eves against a finished Alice."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from evelab.cipher.game.ciphers import eve_networks, random_bits
from evelab.cipher.game.measuring import measure
from evelab.cipher.game.pad import PadPlayers
from evelab.cipher.game.players import NO_POOL, Eve, Players, pool_of
from evelab.cipher.game.recipes import RECIPES
from evelab.cipher.game.run import Run
from evelab.cipher.kernel.stepping import EVES_TURN
from evelab.core.arrays import spans
from evelab.core.progress import Progress

RETRAINING_EXAMPLES = 32_768


def with_next_eve(run: Run, progress: Progress) -> Run:
    """Train the game's Eve on, or a new one with a fresh optimiser, and keep her if she is the best so far."""
    recipe, index = run.recipe, len(run.retrained)
    rounds = (
        [recipe.eve_round_steps] * recipe.eve_rounds
        if index
        else [recipe.eve_extra_steps * (run.converged or recipe.network == "pad")]
    )
    curve: list[float] = []
    best, lowest = run.best_eve, min((min(errors) for errors in run.retrained if errors), default=np.inf)
    for eve in _eve_after_each(
        run,
        index,
        rounds,
        lambda: progress(f"Retraining Eve ({index} of {recipe.eve_resets})", len(curve) / len(rounds)),
    ):
        errors = measure(run, eve, RETRAINING_EXAMPLES, run.random(5))[1]
        assert errors is not None
        curve.append(errors.soft)
        best, lowest = (eve, errors.soft) if errors.soft < lowest else (best, lowest)
    return replace(run, retrained=(*run.retrained, tuple(curve)), best_eve=best)


def _eve_after_each(run: Run, index: int, rounds: list[int], tick: Callable[[], None]) -> Iterator[Eve]:
    rng, recipe, pool = run.random(4, index), run.recipe, NO_POOL
    if isinstance(run.players, PadPlayers):
        message, key = (random_bits(rng, 1 << 17, bits) for bits in (recipe.bits, recipe.key_bits))
        players, recipe = Players.drawn(eve_networks(recipe), rng), RECIPES["fast"]
        pool = pool_of(message, run.cipher().encrypt(message, key))
    elif index:
        players, shared = Players.drawn(run.players.networks, rng), slice(run.players.networks.first_of_eve)
        players.state[0, shared] = run.players.state[0, shared]
    else:
        players = run.players
    for steps in rounds:
        for part in spans(steps, 500):
            tick()
            players = players.after([EVES_TURN], part.stop - part.start, recipe, pool)
        yield Eve.of(players)
