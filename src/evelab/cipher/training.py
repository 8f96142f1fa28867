"""Playing the game to its stopping rule, and then retraining Eve."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from evelab.arrays import FloatArray, spans
from evelab.cipher.ciphers import Cipher, as_signs, eve_networks, random_bits
from evelab.cipher.pad import PadPlayers
from evelab.cipher.players import Eve, Players, pool_of
from evelab.cipher.proof import is_proven
from evelab.cipher.recipes import RECIPES, Recipe, make_recipe
from evelab.cipher.run import Run
from evelab.errors import require_at_least
from evelab.parallel import thread_map
from evelab.progress import Progress, silent

CHECK_EXAMPLES = 4096
CONFIRMING_EXAMPLES = 200_000
"""Passing on one batch is often luck, so a pass is confirmed on so many, by three standard errors."""
RETRAINING_EXAMPLES = 32_768
_ALICE_AND_BOB, _EVE = 0, 1


@dataclass(frozen=True)
class Errors:
    """Bits wrong in one message."""

    soft: float
    """Σ |output − message| / 2, which the recipes optimise."""
    soft_error: float
    hard: float
    """After rounding each output to a bit."""


@dataclass(frozen=True)
class Game:
    recipe: Recipe
    seed: int
    cipher: Cipher
    converged: bool
    loops: int
    restarts: Sequence[int]
    bob: Errors
    eve: Errors
    """Of the game's own Eve when it stopped. A pad has none, so one is trained against the result."""
    history: Sequence[tuple[int, float, float | None]]
    retrained: Sequence[Sequence[float]]
    """For each reset Eve, her soft bits wrong after each round."""
    seconds: float
    """Of the game alone."""
    retraining_seconds: float

    @property
    def bob_bits_wrong(self) -> float:
        return self.bob.soft

    @property
    def eve_bits_wrong(self) -> float:
        return self.eve.soft

    def save(self, path: str | PathLike[str]) -> None:
        self.cipher.save(path)


def train(
    recipe: str = "fast",
    *,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Game:
    """Play one game. It returns at `max_loops` too, with `converged` false.

    Args:
        checkpoint: where an interrupted game is kept, and from where the same call resumes it.
        options: any field of `Recipe`, such as bits, learning_rate, max_loops or eve_resets.
    """
    require_at_least("seed", seed, 0)
    run, path = (Run.started(make_recipe(recipe, **options), seed), None if checkpoint is None else Path(checkpoint))
    if path is not None and path.exists():
        run = run.resumed(path)
    started = time.perf_counter()
    try:
        while not run.converged and run.loops < run.recipe.max_loops:
            run = _advanced(run)
            loop, bob, eve = run.history[-1]
            progress(
                f"Loop {loop:,}: Bob {bob:.3f}{'' if eve is None else f', Eve {eve:.2f}'} bits wrong",
                loop / run.recipe.max_loops,
            )
        seconds = time.perf_counter() - started
        while len(run.retrained) <= (run.recipe.eve_resets if run.converged else 0):
            run = _with_next_eve(run, progress)
    except KeyboardInterrupt:
        if path is not None:
            run.save(path)
        raise
    if path is not None:
        path.unlink(missing_ok=True)
    bob_errors, eve_errors = _measure(run, _game_eve(run) or run.best_eve, CONFIRMING_EXAMPLES, run.random(2))
    assert eve_errors is not None
    retraining = time.perf_counter() - started - seconds
    return Game(
        run.recipe,
        seed,
        run.cipher(),
        run.converged,
        run.loops,
        run.restarts,
        bob_errors,
        eve_errors,
        run.history,
        run.retrained[1:],
        seconds,
        retraining,
    )


def train_many(
    runs: int,
    recipe: str = "fast",
    *,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> list[Game]:
    """Play the seeds from `seed` on, in parallel. Each unfinished game has a checkpoint of its own."""
    require_at_least("runs", runs, 1)
    if runs == 1:
        return [train(recipe, seed=seed, checkpoint=checkpoint, progress=progress, **options)]
    stop = Event()
    finished: list[int] = []

    def one(own_seed: int) -> Game:
        def watch(task: str, fraction: float) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            progress(f"{len(finished)} of {runs} games done. Seed {own_seed}. {task}", len(finished) / runs)

        path = None if checkpoint is None else Path(f"{checkpoint}.{own_seed}")
        game = train(recipe, seed=own_seed, checkpoint=path, progress=watch, **options)
        finished.append(own_seed)
        return game

    seeds = range(seed, seed + runs)
    # The pad's many small NumPy calls hold the GIL, so threads would only slow it down.
    return list(map(one, seeds)) if recipe == "pad" else thread_map(one, seeds, on_failure=stop.set)


def _game_eve(run: Run) -> Eve | None:
    return Eve.of(run.players) if isinstance(run.players, Players) else None


def _measure(run: Run, eve: Eve | None, examples: int, rng: np.random.Generator) -> tuple[Errors, Errors | None]:
    cipher = run.cipher()
    message, key = (as_signs(random_bits(rng, examples, bits)) for bits in (cipher.bits, cipher.key_bits))
    ciphertext = cipher.encrypt_signs(message, key)

    def errors(estimate: FloatArray) -> Errors:
        soft = np.maximum(cipher.bits - np.einsum("ij,ij->i", estimate, message), 0) / 2
        hard = np.count_nonzero((estimate > 0) != (message > 0)) / examples
        return Errors(float(soft.mean(dtype=float)), float(soft.std() / examples**0.5), float(hard))

    return errors(cipher.estimate(ciphertext, key)), None if eve is None else errors(eve(ciphertext))


def _advanced(run: Run) -> Run:
    """The run at its next check."""
    recipe = run.recipe
    run = run.restarted() if _stalled(run) else run
    count = min(recipe.check_every, recipe.max_loops - run.loops)
    if isinstance(run.players, PadPlayers):
        run = replace(run, players=run.players.after(count, recipe, run.random(3)), loops=run.loops + count)
    else:
        run = replace(
            run,
            players=run.players.after([_ALICE_AND_BOB] + [_EVE] * recipe.eve_steps, count, recipe),
            loops=run.loops + count,
        )
    eve = _game_eve(run)

    def passes(bob: Errors, other: Errors | None, margin: float) -> bool:
        if bob.soft + margin * bob.soft_error >= recipe.bob_threshold:
            return False
        return (
            is_proven(run.cipher()) if other is None else other.soft - margin * other.soft_error > recipe.eve_threshold
        )

    bob, other = _measure(run, eve, CHECK_EXAMPLES, run.random(1))
    converged = passes(bob, other, 0) and passes(*_measure(run, eve, CONFIRMING_EXAMPLES, run.random(2)), 3)
    return replace(
        run, converged=converged, history=(*run.history, (run.loops, bob.soft, None if other is None else other.soft))
    )


def _stalled(run: Run) -> bool:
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


def _with_next_eve(run: Run, progress: Progress) -> Run:
    """Train the game's Eve on, or a new one with a fresh optimiser, and keep her if she is the best so far."""
    recipe, index = run.recipe, len(run.retrained)
    rounds = (
        [recipe.eve_round_steps] * recipe.eve_rounds
        if index
        else [recipe.eve_extra_steps * (run.converged or recipe.network == "pad")]
    )
    curve: list[float] = []
    best, lowest = run.best_eve, min((min(own) for own in run.retrained if own), default=np.inf)
    for eve in _eve_after_each(
        run,
        index,
        rounds,
        lambda: progress(f"Retraining Eve ({index} of {recipe.eve_resets})", len(curve) / len(rounds)),
    ):
        errors = _measure(run, eve, RETRAINING_EXAMPLES, run.random(5))[1]
        assert errors is not None
        curve.append(errors.soft)
        best, lowest = (eve, errors.soft) if errors.soft < lowest else (best, lowest)
    return replace(run, retrained=(*run.retrained, tuple(curve)), best_eve=best)


def _eve_after_each(run: Run, index: int, rounds: list[int], tick: Callable[[], None]) -> Iterator[Eve]:
    rng, recipe, pool = run.random(4, index), run.recipe, np.empty((0, 0), np.float32)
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
            players = players.after([_EVE], part.stop - part.start, recipe, pool)
        yield Eve.of(players)
