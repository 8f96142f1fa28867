"""Playing the game to its stopping rule, and then retraining Eve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from evelab.cipher.game.ciphers import Cipher
from evelab.cipher.game.fused import FusedPlayers
from evelab.cipher.game.measuring import Errors, measure
from evelab.cipher.game.pad import PadPlayers
from evelab.cipher.game.players import DivergedError, Players
from evelab.cipher.game.recipes import Recipe, make_recipe
from evelab.cipher.game.retraining import with_next_eve
from evelab.cipher.game.run import Run
from evelab.cipher.game.stalling import stalled
from evelab.cipher.kernel.wiring import PLAYERS, Networks
from evelab.core.arguments import with_python_numbers
from evelab.core.errors import require_at_least
from evelab.core.extras import require_torch
from evelab.core.files import check_output
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress, silent, working_seconds

CHECKPOINT_SECONDS = 5
CHECK_EXAMPLES = 4096
CONFIRMING_EXAMPLES = 200_000
"""Passing on one batch is often luck, so a pass is confirmed on so many, by three standard errors."""


@dataclass(frozen=True)
class Game:
    """What `train` returns. Bits wrong are Σ |estimate − message| / 2, before rounding, for one message."""

    recipe: Recipe
    seed: int
    cipher: Cipher
    """The `Cipher` that was learned."""
    converged: bool
    """Whether the recipe's thresholds were met."""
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

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write its cipher, which `load` opens. It replaces a cipher, and with `force` any file."""
        self.cipher.save(path, force=force)


@with_python_numbers
def train(
    recipe: str = "fast",
    *,
    alice: Any = None,
    bob: Any = None,
    eve: Any = None,
    loss: Callable[[Any], Any] | None = None,
    eve_loss: Callable[[Any], Any] | None = None,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Game:
    """Play one game. It returns at `max_loops` too, with `converged` false.

    Args:
        alice, bob, eve: PyTorch modules, or functions that make one, in place of the recipe's networks. They are
            called as `alice(message, key)`, `bob(ciphertext, key)` and `eve(ciphertext)`, on float32 tensors with one
            row an example and bits of −1 and 1. A `forward` of one argument gets both side by side. Bob and Eve
            return their estimate of the message, from −1 to 1. The game trains copies.
        loss: what Alice and Bob minimise, in place of the recipe's. It takes a batch with `message`, `key`,
            `ciphertext`, the estimates `bob` and `eve`, and `bob_bits_wrong` and `eve_bits_wrong` for each example.
            The tensor that it returns is summed.
        eve_loss: likewise for Eve, in place of her bits wrong.
        checkpoint: where the game is kept every few seconds and when it is interrupted, and from where the same
            call resumes it. Another seed, recipe, loss or network is refused. The file is deleted at the end.
        options: any field of `Recipe`, such as bits, learning_rate, max_loops or eve_resets.

    >>> game = train(bits=4, max_loops=10, eve_resets=0)
    >>> game.loops, game.cipher.encrypt([[0, 1, 1, 0]], [[1, 1, 0, 0]]).shape
    (10, (1, 4))
    """
    run = _started(recipe, seed, alice=alice, bob=bob, eve=eve, loss=loss, eve_loss=eve_loss, **options)
    path = None if checkpoint is None else Path(checkpoint)
    game = _played(run, path, progress)
    if path is not None:
        path.unlink(missing_ok=True)
    return game


def _started(name: str, seed: int, *, loss: Any = None, eve_loss: Any = None, **options: Any) -> Run:
    require_at_least("seed", seed, 0)
    modules = {player: module for player in PLAYERS if (module := options.pop(player, None)) is not None}
    recipe = make_recipe(name, **options)
    rng = np.random.default_rng([seed, 0])
    players: Players
    if modules or loss is not None or eve_loss is not None:
        require_torch("networks or a loss of your own")
        from evelab.cipher.game.torch_players import Experiment, TorchPlayers
        from evelab.cipher.game.torch_probe import Probe

        own = TorchPlayers.drawn(Experiment(recipe, modules, loss, eve_loss), rng)
        return Run(recipe, seed, own, Probe.of(own))
    if recipe.network == "pad":
        players = PadPlayers.drawn(recipe.bits, rng)
    else:
        players = FusedPlayers.drawn(Networks(recipe.network, recipe.bits, recipe.key_bits), rng)
    return Run(recipe, seed, players)


def _played(run: Run, path: Path | None, progress: Progress) -> Game:
    if path is not None:
        check_output(path)
        if path.exists() and path.stat().st_size:
            run = run.resumed(path)
    started = saved = working_seconds()

    def keep() -> None:
        nonlocal saved
        if path is not None and working_seconds() - saved >= CHECKPOINT_SECONDS:
            run.save(path)
            saved = working_seconds()

    try:
        while not run.converged and run.loops < run.recipe.max_loops:
            run = _advanced(run)
            keep()
            loop, bob, eve = run.history[-1]
            progress(
                f"Loop {loop:,}: Bob {bob:.3f}{'' if eve is None else f', Eve {eve:.2f}'} bits wrong",
                loop / run.recipe.max_loops,
            )
        seconds = working_seconds() - started
        while len(run.retrained) <= (run.recipe.eve_resets if run.converged else 0):
            run = with_next_eve(run, progress)
            keep()
    except KeyboardInterrupt:
        if path is not None:
            run.save(path)
        raise
    except DivergedError:
        if path is not None:
            path.unlink(missing_ok=True)  # it would stand in the way of the next try, at a lower rate
        raise
    if path is not None:
        run.save(path)  # the caller may yet be interrupted, as while other games go on
    bob_errors, eve_errors = measure(run, run.players.eve() or run.best_eve, CONFIRMING_EXAMPLES, run.random(2))
    assert eve_errors is not None
    retraining = working_seconds() - started - seconds
    return Game(
        run.recipe,
        run.seed,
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


@with_python_numbers
def train_many(
    runs: int,
    recipe: str = "fast",
    *,
    seed: int = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    **options: Any,
) -> list[Game]:
    """Play the seeds from `seed` on, in parallel. Each game has a checkpoint of its own, until all have ended.

    Args:
        options: those of `train`.

    >>> [game.seed for game in train_many(2, bits=4, max_loops=10, eve_resets=0)]
    [0, 1]
    """
    require_at_least("runs", runs, 1)
    if runs == 1:
        return [train(recipe, seed=seed, checkpoint=checkpoint, progress=progress, **options)]
    stop = Event()
    finished: list[int] = []
    seeds = range(seed, seed + runs)
    paths = {} if checkpoint is None else {game_seed: Path(f"{checkpoint}.{game_seed}") for game_seed in seeds}

    def one(game_seed: int) -> Game:
        def watch(task: str, fraction: float) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            progress(f"{len(finished)} of {runs} games done. Seed {game_seed}. {task}", len(finished) / runs)

        game = _played(_started(recipe, game_seed, **options), paths.get(game_seed), watch)
        finished.append(game_seed)
        return game

    if _started(recipe, seed, **options).players.parallel:
        games = thread_map(one, seeds, on_failure=stop.set)
    else:
        games = list(map(one, seeds))
    for path in paths.values():
        path.unlink(missing_ok=True)
    return games


def _advanced(run: Run) -> Run:
    """The run at its next check."""
    recipe = run.recipe
    run = run.restarted() if stalled(run) else run
    count = min(recipe.check_every, recipe.max_loops - run.loops)
    run = replace(run, players=run.players.after(count, recipe, run.random), loops=run.loops + count)
    eve = run.players.eve()

    def passes(bob: Errors, other: Errors | None, margin: float) -> bool:
        if bob.soft + margin * bob.soft_error >= recipe.bob_threshold:
            return False
        return (
            bool(run.cipher().is_proven())
            if other is None
            else other.soft - margin * other.soft_error > recipe.eve_threshold
        )

    bob, other = measure(run, eve, CHECK_EXAMPLES, run.random(1))
    converged = passes(bob, other, 0) and passes(*measure(run, eve, CONFIRMING_EXAMPLES, run.random(2)), 3)
    return replace(
        run, converged=converged, history=(*run.history, (run.loops, bob.soft, None if other is None else other.soft))
    )
