"""What a user's losses and networks do on one batch, by which a checkpoint knows its own game.

Their code cannot tell: a loss may read a constant from anywhere, and a module's first weights differ in each process.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from evelab.cipher.game.fused import batches
from evelab.cipher.game.torch_networks import Batch, threads_for
from evelab.cipher.game.torch_players import LEARNERS, TorchPlayers
from evelab.core.arrays import Array, FloatArray

SKILLS = (0.0, 0.1, 0.5, 0.95)
"""How far each estimate is moved to the message, since a loss may treat good players unlike fresh ones."""
TOLERANCE = 1e-4
"""Another processor sums in another order."""
_WEIGHTS = "probe.weights."
_RESPONSES = "probe.responses"


@dataclass(frozen=True)
class Probe:
    start: TorchPlayers
    responses: FloatArray

    @classmethod
    def of(cls, start: TorchPlayers) -> Self:
        return cls(start, _responses(start, deepcopy(start.players)))

    def tensors(self) -> dict[str, Array]:
        weights = self.start.players.state_dict(prefix=_WEIGHTS)
        return {name: tensor.numpy() for name, tensor in weights.items()} | {_RESPONSES: self.responses}

    def matches(self, tensors: Mapping[str, Array]) -> bool:
        """Whether these losses and networks, with the weights of a stored probe, respond as its own did."""
        players = deepcopy(self.start.players)
        players.load_state_dict({name: torch.tensor(tensors[_WEIGHTS + name]) for name in players.state_dict()})
        return np.allclose(_responses(self.start, players), tensors[_RESPONSES], rtol=TOLERANCE, atol=TOLERANCE**2)


def _responses(start: TorchPlayers, players: nn.ModuleDict) -> FloatArray:
    """Each loss, and the size of its gradient, at each skill."""
    _, *signs = next(batches([0], start.experiment.recipe, start.random, start.steps))
    message, key = map(torch.from_numpy, signs)
    responses: list[Tensor] = []
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), threads_for(players, len(message)):
        torch.manual_seed(0)
        for turn, learners in enumerate(LEARNERS):
            for name, player in players.items():
                player.train(name in learners)
            learned = [weight for name in learners for weight in players[name].parameters() if weight.requires_grad]
            for skill in SKILLS:
                batch = Batch(message, key, players["alice"](message, key), players)
                vars(batch).update(bob=batch.bob.lerp(message, skill), eve=batch.eve.lerp(message, skill))
                loss = start.experiment.loss_of(turn, batch)
                gradients = torch.autograd.grad(loss, learned, materialize_grads=True)
                responses += [loss.detach(), nn.utils.get_total_norm(gradients)]
    return torch.stack(responses).nan_to_num().numpy()
