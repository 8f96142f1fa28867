"""A game in progress, and its checkpoint file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from evelab.cipher.game.ciphers import Cipher, NetworkCipher, PadCipher, eve_networks
from evelab.cipher.game.pad import PadPlayers
from evelab.cipher.game.players import Eve, Players
from evelab.cipher.game.recipes import Recipe
from evelab.cipher.kernel.wiring import Networks
from evelab.core.errors import InputError, reading
from evelab.core.store import Stored, read_stored, write_stored


@dataclass(frozen=True)
class Run:
    """Immutable, so that whatever was last assigned is a state from which training resumes exactly."""

    recipe: Recipe
    seed: int
    players: Players | PadPlayers
    converged: bool = False
    loops: int = 0
    restarts: tuple[int, ...] = ()
    """The loops at which the networks were drawn afresh."""
    history: tuple[tuple[int, float, float | None], ...] = ()
    """The loop, and Bob's and Eve's bits wrong, at each check."""
    retrained: tuple[tuple[float, ...], ...] = ()
    """For each finished Eve, her bits wrong after each round; the first is the game's own, trained on."""
    best_eve: Eve | None = None

    @classmethod
    def started(cls, recipe: Recipe, seed: int) -> Self:
        return cls(recipe, seed, _drawn(recipe, np.random.default_rng([seed, 0])))

    def random(self, purpose: int, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose, self.loops, index])

    def restarted(self) -> Self:
        return replace(self, players=_drawn(self.recipe, self.random(0)), restarts=(*self.restarts, self.loops))

    def cipher(self) -> Cipher:
        if isinstance(self.players, PadPlayers):
            return PadCipher(self.recipe, self.players.state[0, :2], self.best_eve)
        return NetworkCipher(self.recipe, self.players.state[0], self.best_eve, self.players.networks)

    def save(self, path: Path) -> None:
        tensors = {name: value for name, value in vars(self.players).items() if name != "networks"}
        if self.best_eve is not None:
            tensors["best_eve"] = self.best_eve.parameters
        settings = {name: value for name, value in vars(self).items() if name not in ("players", "best_eve")}
        write_stored(path, "game checkpoint", Stored(tensors, settings | {"recipe": asdict(self.recipe)}))

    def resumed(self, path: Path) -> Self:
        stored = read_stored(path, "game checkpoint")
        with reading(path, "a checkpoint"):
            settings, tensors = stored.settings, dict(stored.tensors)
            if (
                replace(Recipe(**settings["recipe"]), max_loops=self.recipe.max_loops) != self.recipe
                or settings["seed"] != self.seed
            ):
                raise InputError(f"{path} is an unfinished game with other options; repeat those, or delete it")
            alone, best = eve_networks(self.recipe), tensors.pop("best_eve", None)
            expected = [(value, tensors[name]) for name, value in vars(self.players).items() if name != "networks"]
            if best is not None:
                expected.append((np.empty(alone.size + 1, np.float32), best))
            if any((fresh.shape, fresh.dtype) != (read.shape, read.dtype) for fresh, read in expected):
                raise ValueError("its arrays do not fit its recipe")
            return replace(
                self,
                players=replace(self.players, **tensors),  # type: ignore[arg-type]
                converged=settings["converged"],
                loops=settings["loops"],
                restarts=tuple(settings["restarts"]),
                history=tuple(map(tuple, settings["history"])),
                retrained=tuple(map(tuple, settings["retrained"])),
                best_eve=None if best is None else Eve(alone, best),
            )


def _drawn(recipe: Recipe, rng: np.random.Generator) -> Players | PadPlayers:
    if recipe.network == "pad":
        return PadPlayers.drawn(recipe.bits, rng)
    return Players.drawn(Networks(recipe.network, recipe.bits, recipe.key_bits), rng)
