"""The game with PyTorch modules for players, on the fused kernel's batches and with its optimiser."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from evelab.cipher.audit.source import MOST_CIPHER_VALUES
from evelab.cipher.game.ciphers import Cipher, Eve
from evelab.cipher.game.fused import FusedPlayers, batches, loop_turns
from evelab.cipher.game.players import DivergedError, Random
from evelab.cipher.game.recipes import Recipe
from evelab.cipher.game.torch_networks import Batch, Player, RecipeNetwork, built, recipe_loss, threads_for
from evelab.cipher.kernel.stepping import EVES_TURN
from evelab.cipher.kernel.wiring import PLAYERS, Networks
from evelab.core.arrays import Array, FloatArray
from evelab.core.errors import InputError

LEARNERS = (("alice", "bob"), ("eve",))
"""By turn."""
PROBED_EXAMPLES = 5


@dataclass(frozen=True)
class Experiment:
    """What the user brings. A player or a loss that is missing is the recipe's."""

    recipe: Recipe
    modules: Mapping[str, Any]
    loss: Callable[[Batch], Tensor] | None = None
    eve_loss: Callable[[Batch], Tensor] | None = None

    def loss_of(self, turn: int, batch: Batch) -> Tensor:
        name, given = ("eve_loss", self.eve_loss) if turn == EVES_TURN else ("loss", self.loss)
        if given is None:
            loss = batch.eve_bits_wrong if turn == EVES_TURN else recipe_loss(batch, averaged=self.recipe.averaged_loss)
        else:
            loss = given(batch)
        if not isinstance(loss, Tensor) or not loss.requires_grad:
            raise InputError(f"{name} must give a tensor that depends on the weights of {' or '.join(LEARNERS[turn])}")
        return loss.sum()


def _responses(player: nn.Module, *inputs: Array) -> FloatArray:
    with torch.no_grad(), threads_for(player, len(inputs[0])):
        outputs = np.array(
            player(*(torch.tensor(values, dtype=torch.float32) for values in inputs)).numpy(), np.float32
        )
    if not np.isfinite(outputs).all():
        raise DivergedError
    return outputs


def _arrays(module: nn.Module, prefix: str = "") -> dict[str, Array]:
    return {name: tensor.numpy().copy() for name, tensor in module.state_dict(prefix=prefix).items()}


def _fill(module: nn.Module, tensors: Mapping[str, Array], prefix: str = "") -> None:
    own = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    module.load_state_dict({name: torch.tensor(tensor) for name, tensor in own.items()})


@dataclass(frozen=True)
class TorchEve:
    player: nn.Module

    def __call__(self, ciphertext: Array) -> FloatArray:
        return _responses(self.player, ciphertext).clip(-1, 1)

    def tensors(self) -> dict[str, Array]:
        return _arrays(self.player, "eve.")

    def restored(self, tensors: Mapping[str, Array]) -> Self:
        _fill(player := deepcopy(self.player), tensors, "eve.")
        return type(self)(player)


class TorchCipher(Cipher):
    """`alice` and `bob` are the trained modules."""

    def __init__(self, recipe: Recipe, players: nn.ModuleDict, width: int, own: list[str], eve: Eve | None) -> None:
        super().__init__(recipe, eve)
        self._players = players
        self._own = own
        self.width = width
        self.alice = players["alice"].module
        self.bob = players["bob"].module

    def encrypt_signs(self, message: FloatArray, key: FloatArray) -> Array:
        return _responses(self._players["alice"], message, key)

    def estimate(self, ciphertext: Array, key: FloatArray) -> FloatArray:
        return _responses(self._players["bob"], ciphertext, key).clip(-1, 1)

    def tensors(self) -> dict[str, Array]:
        return _arrays(self._players["alice"], "alice.") | _arrays(self._players["bob"], "bob.")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"modules": self._own}


@dataclass(frozen=True)
class TorchPlayers:
    experiment: Experiment
    players: nn.ModuleDict
    optimisers: tuple[torch.optim.Adam, ...]
    """By turn."""
    width: int
    """Of the ciphertext."""
    steps: Array
    random: Array

    anneals = False
    parallel = False

    @classmethod
    def drawn(cls, experiment: Experiment, rng: np.random.Generator, *, redrawn: bool = False) -> Self:
        """The recipe's own networks and the batches are those that the fused kernel draws from the same generator."""
        recipe = experiment.recipe
        if recipe.network == "pad":
            raise InputError("the pad recipe takes no modules and no loss; choose fast, reference or paper")
        fused = FusedPlayers.drawn(Networks(recipe.network, recipe.bits, recipe.key_bits), rng)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            players = nn.ModuleDict()
            for name in PLAYERS:
                if name in experiment.modules:
                    players[name] = Player(built(name, experiment.modules[name], redrawn=redrawn))
                else:
                    players[name] = Player(RecipeNetwork(fused.networks, fused.state[0], name))
            width = _probed_width(players.eval(), experiment)
        optimisers = tuple(_adam(players, names, recipe) for names in LEARNERS)
        return cls(experiment, players, optimisers, width, fused.steps, fused.random)

    def redrawn(self, rng: np.random.Generator) -> Self:
        return self.drawn(self.experiment, rng, redrawn=True)

    def after(self, loops: int, recipe: Recipe, random: Random) -> Self:
        return self.stepped(loop_turns(recipe), loops, recipe)

    def stepped(self, turns: list[int], repeats: int, recipe: Recipe) -> Self:
        players, optimisers = deepcopy((self.players, self.optimisers))
        steps = self.steps.copy()
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), threads_for(players, recipe.batch_size):
            torch.manual_seed(int(np.random.default_rng([*self.random, *self.steps, 1]).integers(2**63)))
            for turn, *signs in batches(turns * repeats, recipe, self.random, self.steps):
                for name, player in players.items():
                    player.train(name in LEARNERS[turn])
                message, key = map(torch.from_numpy, signs)
                with torch.set_grad_enabled(turn != EVES_TURN):
                    ciphertext = players["alice"](message, key)
                steps[turn] += 1
                _step(
                    optimisers[turn],
                    self.experiment.loss_of(turn, Batch(message, key, ciphertext, players)),
                    steps[turn],
                )
        return replace(self, players=players.eval(), optimisers=optimisers, steps=steps)

    def cipher(self, recipe: Recipe, eve: Eve | None) -> Cipher:
        return TorchCipher(recipe, self.players, self.width, list(self.experiment.modules), eve)

    def eve(self) -> TorchEve:
        return TorchEve(self.players["eve"])

    def train_eve(self, steps: list[int], recipe: Recipe, rng: np.random.Generator, *, fresh: bool) -> Iterator[Eve]:
        current = self
        if fresh:
            current = self.redrawn(rng)
            for name in ("alice", "bob"):
                current.players[name] = self.players[name]
        for count in steps:
            current = current.stepped([EVES_TURN], count, recipe)
            yield current.eve()

    def _moments(self) -> dict[str, Tensor]:
        return {
            f"adam.{turn}.{index}.{name}": tensor
            for turn, optimiser in enumerate(self.optimisers)
            for index, parameter in enumerate(optimiser.param_groups[0]["params"])
            for name, tensor in optimiser.state[parameter].items()
        }

    def tensors(self) -> dict[str, Array]:
        moments = {name: tensor.numpy() for name, tensor in self._moments().items()}
        return _arrays(self.players, "players.") | moments | {"steps": self.steps, "random": self.random}

    def restored(self, tensors: Mapping[str, Array]) -> Self:
        players, optimisers = deepcopy((self.players, self.optimisers))
        restored = replace(
            self, players=players, optimisers=optimisers, steps=tensors["steps"], random=tensors["random"]
        )
        _fill(players, tensors, "players.")
        for name, tensor in restored._moments().items():
            tensor.copy_(torch.tensor(tensors[name]))
        return restored


def _adam(players: nn.ModuleDict, names: tuple[str, ...], recipe: Recipe) -> torch.optim.Adam:
    learned = [parameter for name in names for parameter in players[name].parameters() if parameter.requires_grad]
    if not learned:
        raise InputError(f"there is no weight to train in {' or '.join(names)}")
    optimiser = torch.optim.Adam(learned, recipe.learning_rate, fused=True)
    # With its state from the start, a checkpoint has the same arrays at any time.
    for parameter in learned:
        moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
        optimiser.state[parameter] = {"step": torch.tensor(0.0), **moments}
    return optimiser


def _step(optimiser: torch.optim.Adam, loss: Tensor, step: int) -> None:
    group = optimiser.param_groups[0]
    # TensorFlow's Adam, which the recipes follow, adds epsilon before it corrects the second moment.
    group["eps"] = 1e-8 / (1 - 0.999 ** int(step)) ** 0.5
    loss.backward(inputs=group["params"])  # type: ignore[no-untyped-call]
    optimiser.step()
    optimiser.zero_grad()


def _probed_width(players: nn.ModuleDict, experiment: Experiment) -> int:
    """The number of values in a ciphertext, once a few examples have shown that the modules fit together."""
    recipe = experiment.recipe

    def output(name: str, inputs: dict[str, Tensor], width: int | None) -> Tensor:
        takes = " and ".join(f"a {word} of {tensor.shape[1]} values" for word, tensor in inputs.items())
        try:
            with torch.no_grad():
                result = players[name](*inputs.values())
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            whose = name if name in experiment.modules else f"give a module for {name} too: the recipe's"
            raise InputError(f"{whose} fails on {takes}: {error}") from error
        widths = range(1, MOST_CIPHER_VALUES + 1) if width is None else [width]
        is_floats = isinstance(result, Tensor) and result.dtype == torch.float32
        if not (is_floats and result.ndim == 2 and len(result) == PROBED_EXAMPLES and result.shape[1] in widths):
            found = (
                f"{result.dtype} of shape {tuple(result.shape)}"
                if isinstance(result, Tensor)
                else type(result).__name__
            )
            raise InputError(
                f"for {PROBED_EXAMPLES} examples, {name} must return torch.float32 of shape "
                f"({PROBED_EXAMPLES}, {width or f'1 to {MOST_CIPHER_VALUES}'}), not {found}"
            )
        return torch.as_tensor(result)

    message = torch.ones(PROBED_EXAMPLES, recipe.bits)
    key = torch.ones(PROBED_EXAMPLES, recipe.key_bits)
    ciphertext = output("alice", {"message": message, "key": key}, None)
    output("bob", {"ciphertext": ciphertext, "key": key}, recipe.bits)
    output("eve", {"ciphertext": ciphertext}, recipe.bits)
    return ciphertext.shape[1]


def loaded(recipe: Recipe, modules: Mapping[str, Any], tensors: Mapping[str, Array]) -> Cipher:
    blank = TorchPlayers.drawn(Experiment(recipe, modules), np.random.default_rng(0))
    try:
        _fill(blank.players, tensors)
    except RuntimeError as error:
        raise InputError(f"the modules are not those that this cipher was trained with: {error}") from error
    return blank.cipher(recipe, blank.eve())
