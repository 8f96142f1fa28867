"""Noticing that a game is stuck, and drawing a part or all of it afresh."""

from dataclasses import replace

import numpy as np

from evelab.cipher.game.ciphers import as_signs, random_bits
from evelab.cipher.game.pad import PadPlayers
from evelab.cipher.game.players import Players
from evelab.cipher.game.run import Run

REVIVAL_LOOPS = 500


def stalled(run: Run) -> bool:
    """Failed runs sit on a plateau, so drawing afresh is cheaper than waiting."""
    recipe, began = run.recipe, max(run.restarts, default=0)
    if not recipe.patience or run.loops - began < recipe.patience:
        return False
    if isinstance(run.players, PadPlayers):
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


def overshot(run: Run) -> bool:
    """Whether the first steps were so large that Bob is sure of every bit, yet guessing. Then no gradient is left."""
    if run.history or not isinstance(run.players, Players):
        return False
    rng, cipher = run.random(7), run.cipher()
    message, key = (as_signs(random_bits(rng, 4096, bits)) for bits in (cipher.bits, cipher.key_bits))
    estimate = cipher.estimate(cipher.encrypt_signs(message, key), key)
    return bool(np.abs(estimate).mean() > 0.9999 and (estimate * message).mean() < 0.1)


def revived(run: Run) -> Run:
    """Now and then, redraw Bob's weights for the few bits on which his output is saturated, and so never learns."""
    recipe, age = run.recipe, run.loops - max(run.restarts, default=0)
    due = age >= 2 * REVIVAL_LOOPS and age % REVIVAL_LOOPS < recipe.check_every
    if not (recipe.patience and due and isinstance(run.players, Players)):
        return run
    rng, cipher, networks = run.random(6), run.cipher(), run.players.networks
    message, key = (random_bits(rng, 4096, bits) for bits in (recipe.bits, recipe.key_bits))
    stuck = (cipher.decrypt(cipher.encrypt(message, key), key) != message).mean(axis=0) > 0.05
    if stuck.mean() > 0.25:
        return run
    units = np.repeat(stuck, 2)
    places = np.append(networks.places["bob.0.weight"][:, units], networks.places["bob.0.bias"][units])
    state = run.players.state.copy()
    state[0, places], state[1, places] = networks.initial(rng)[places], 0
    return replace(run, players=replace(run.players, state=state))
