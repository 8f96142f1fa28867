"""Playing the game to its stopping rule, and then retraining Eve."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from threading import Event
from typing import Any

from evelab.cipher.audit.proof import is_proven
from evelab.cipher.game.ciphers import Cipher
from evelab.cipher.game.measuring import Errors, measure
from evelab.cipher.game.pad import PadPlayers
from evelab.cipher.game.players import DIVERGED, Eve, Players
from evelab.cipher.game.recipes import Recipe, make_recipe
from evelab.cipher.game.retraining import with_next_eve
from evelab.cipher.game.run import Run
from evelab.cipher.game.stalling import overshot, revived, stalled
from evelab.cipher.kernel.stepping import ALICE_AND_BOBS_TURN, EVES_TURN
from evelab.core.errors import InputError, require_at_least
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress, silent

CHECK_EXAMPLES = 4096
CONFIRMING_EXAMPLES = 200_000
"""Passing on one batch is often luck, so a pass is confirmed on so many, by three standard errors."""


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
            run = with_next_eve(run, progress)
    except KeyboardInterrupt:
        if path is not None:
            run.save(path)
        raise
    if path is not None:
        path.unlink(missing_ok=True)
    bob_errors, eve_errors = measure(run, _game_eve(run) or run.best_eve, CONFIRMING_EXAMPLES, run.random(2))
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

    def one(game_seed: int) -> Game:
        def watch(task: str, fraction: float) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            progress(f"{len(finished)} of {runs} games done. Seed {game_seed}. {task}", len(finished) / runs)

        path = None if checkpoint is None else Path(f"{checkpoint}.{game_seed}")
        game = train(recipe, seed=game_seed, checkpoint=path, progress=watch, **options)
        finished.append(game_seed)
        return game

    seeds = range(seed, seed + runs)
    # The pad's many small NumPy calls hold the GIL, so threads would only slow it down.
    return list(map(one, seeds)) if recipe == "pad" else thread_map(one, seeds, on_failure=stop.set)


def _game_eve(run: Run) -> Eve | None:
    return Eve.of(run.players) if isinstance(run.players, Players) else None


def _advanced(run: Run) -> Run:
    """The run at its next check."""
    recipe = run.recipe
    run = run.restarted() if stalled(run) else revived(run)
    count = min(recipe.check_every, recipe.max_loops - run.loops)
    if isinstance(run.players, PadPlayers):
        run = replace(run, players=run.players.after(count, recipe, run.random(3)), loops=run.loops + count)
    else:
        run = replace(
            run,
            players=run.players.after([ALICE_AND_BOBS_TURN] + [EVES_TURN] * recipe.eve_steps, count, recipe),
            loops=run.loops + count,
        )
    if overshot(run):
        raise InputError(DIVERGED)
    eve = _game_eve(run)

    def passes(bob: Errors, other: Errors | None, margin: float) -> bool:
        if bob.soft + margin * bob.soft_error >= recipe.bob_threshold:
            return False
        return (
            is_proven(run.cipher()) if other is None else other.soft - margin * other.soft_error > recipe.eve_threshold
        )

    bob, other = measure(run, eve, CHECK_EXAMPLES, run.random(1))
    converged = passes(bob, other, 0) and passes(*measure(run, eve, CONFIRMING_EXAMPLES, run.random(2)), 3)
    return replace(
        run, converged=converged, history=(*run.history, (run.loops, bob.soft, None if other is None else other.soft))
    )
