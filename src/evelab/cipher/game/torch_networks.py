"""The recipes' networks and losses in PyTorch, and how the game calls a module."""

import inspect
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evelab.cipher.kernel.tiles import EXAMPLES
from evelab.cipher.kernel.wiring import CONVOLUTIONS, Networks
from evelab.core.arrays import FloatArray
from evelab.core.errors import InputError
from evelab.core.torch_threads import torch_threads_for


class RecipeNetwork(nn.Module):
    """One player of the `reference` or the `paper` network: a dense layer, and then convolutions."""

    def __init__(self, networks: Networks, parameters: FloatArray, player: str) -> None:
        """Start from the fused kernel's parameters."""
        super().__init__()
        self.network = networks.network
        layers = range(1 + len(CONVOLUTIONS[self.network]))
        self.weights, self.biases = (
            nn.ParameterList(torch.tensor(parameters[networks.places[f"{player}.{layer}.{part}"]]) for layer in layers)
            for part in ("weight", "bias")
        )

    def forward(self, x: Tensor) -> Tensor:
        x = torch.addmm(self.biases[0], x, self.weights[0])[:, :, None]
        for layer, (width, _, _, stride) in enumerate(CONVOLUTIONS[self.network], 1):
            x = x.sigmoid() if layer > 1 or self.network == "paper" else x
            # With so few channels, a product with the windows is several times as fast as conv1d.
            padded = functional.pad(x, (0, 0, (width - stride) // 2, (width - stride + 1) // 2))
            windows = padded.unfold(1, width, stride).transpose(2, 3).flatten(2)
            x = windows @ self.weights[layer].flatten(0, 1) + self.biases[layer]
        return x[:, :, 0].tanh()


class Player(nn.Module):
    """A module as the game calls it. One whose `forward` takes a single input gets its two side by side."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        required = [own for own in inspect.signature(module.forward).parameters.values() if own.default is own.empty]
        self.joins = len(required) == 1 and required[0].kind is not required[0].VAR_POSITIONAL

    def forward(self, *inputs: Tensor) -> Any:
        return self.module(torch.cat(inputs, 1)) if self.joins else self.module(*inputs)


def threads_for(module: nn.Module, examples: int) -> AbstractContextManager[None]:
    return torch_threads_for(examples * sum(parameter.numel() for parameter in module.parameters()))


def built(name: str, given: Any, *, redrawn: bool) -> nn.Module:
    """A module of the game's own, from the user's module or from a function that makes one."""
    module = deepcopy(given) if isinstance(given, nn.Module) or not callable(given) else _made(name, given)
    if not isinstance(module, nn.Module):
        raise InputError(f"{name} must be a torch.nn.Module, or a function that makes one, not {type(module).__name__}")
    if redrawn and isinstance(given, nn.Module):
        for part in module.modules():
            frozen = any(not parameter.requires_grad for parameter in part.parameters())
            if not frozen and callable(reset := getattr(part, "reset_parameters", None)):
                reset()
    return module.to("cpu", torch.float32)


def _made(name: str, make: Any) -> Any:
    try:
        inspect.signature(make).bind()
    except TypeError as error:
        raise InputError(f"{name} must be a torch.nn.Module, or make one without arguments: {error}") from error
    return deepcopy(make())


@dataclass(frozen=True)
class Batch:
    """What a loss is computed from. Each tensor has one row an example, and bits are −1 and 1."""

    message: Tensor
    key: Tensor
    ciphertext: Tensor
    players: nn.ModuleDict

    @cached_property
    def bob(self) -> Any:
        """Bob's estimate of the message."""
        return self.players["bob"](self.ciphertext, self.key)

    @cached_property
    def eve(self) -> Any:
        """Eve's estimate of the message."""
        return self.players["eve"](self.ciphertext)

    @property
    def bob_bits_wrong(self) -> Tensor:
        """(examples,): Σ |estimate − message| / 2."""
        return torch.abs(self.bob - self.message).sum(dim=1) / 2

    @property
    def eve_bits_wrong(self) -> Tensor:
        return torch.abs(self.eve - self.message).sum(dim=1) / 2


def recipe_loss(batch: Batch, *, averaged: bool) -> Tensor:
    """Bob's bits wrong / N + (1 − Eve's bits wrong / (N/2))², for each example."""
    bits = batch.message.shape[1]
    eve = batch.eve_bits_wrong
    if averaged:
        eve = torch.cat([block.mean().expand(len(block)) for block in eve.split(EXAMPLES)])  # type: ignore[no-untyped-call]
    return batch.bob_bits_wrong / bits + torch.square(1 - eve / (bits / 2))
