"""The published networks, with their published schedules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from evelab.core.errors import InputError
from evelab.models.networks.layers import Layer

MOST_PARAMETERS = 500_000_000


class Builder:
    """Stacks freshly initialised layers, as Keras would initialise them."""

    def __init__(self, samples: int, seed: int, *, he: bool) -> None:
        self.layers: list[Layer] = []
        self.length = samples
        self._channels = 1
        self._rng = np.random.default_rng(seed)
        self._he = he

    def _weighted(self, kind: str, shape: tuple[int, ...], activation: str, stride: int = 1) -> Self:
        if np.prod(shape) > MOST_PARAMETERS:
            raise InputError(
                f"these traces would need a layer of {np.prod(shape):,} weights; shorten them with --window"
            )
        fan_in = np.prod(shape[:-1])
        fans = fan_in if self._he and activation != "linear" else fan_in + np.prod(shape[:-2]) * shape[-1]
        kernel = (2 * self._rng.random(shape, np.float32) - 1) * np.float32(np.sqrt(6 / fans))
        self.layers.append(
            Layer(kind, (kernel, np.zeros(shape[-1], np.float32)), activation, stride=stride, same_padding=True)
        )
        self._channels = shape[-1]
        return self

    def convolution(self, filters: int, width: int, activation: str, stride: int = 1) -> Self:
        if not self.layers:
            self.layers.append(Layer("reshape", shape=(-1, 1)))
        self.length = -(-self.length // stride)
        return self._weighted("convolution", (width, self._channels, filters), activation, stride)

    def normalisation(self) -> Self:
        self.layers.append(
            Layer("normalisation", [np.full(self._channels, value, np.float32) for value in (1, 0, 0, 1)])
        )
        return self

    def pooling(self, width: int) -> Self:
        if self.length < width:
            raise InputError("these traces are too short for this network's pooling layers")
        self.length //= width
        self.layers.append(Layer("average", width=width, stride=width))
        return self

    def classifier(self, widths: list[int], activation: str) -> list[Layer]:
        self.layers.append(Layer("reshape", shape=(-1,)))
        self._channels *= self.length
        for width in widths:
            self._weighted("dense", (self._channels, width), activation)
        return self._weighted("dense", (self._channels, 256), "linear").layers


@dataclass(frozen=True)
class Architecture:
    build: Callable[[Builder], list[Layer]]
    scaling: str
    optimiser: str
    learning_rate: float
    epochs: int
    batch_size: int
    one_cycle: bool = False
    he_initialisation: bool = False
    fewest_samples: int = 1


def _ascad_cnn(net: Builder) -> list[Layer]:
    first_stride = 2 if net.length >= 1400 else 1
    for filters, stride in ((64, first_stride), (128, 1), (256, 1), (512, 1), (512, 1)):
        net.convolution(filters, 11, "relu", stride).pooling(2)
    return net.classifier([4096, 4096], "relu")


def _zaid(blocks: list[tuple[int, int, int]], widths: list[int], batch_size: int, scaling: str) -> Architecture:
    def build(net: Builder) -> list[Layer]:
        for filters, width, pooling in blocks:
            net.convolution(filters, width, "selu").normalisation().pooling(pooling)
        return net.classifier(widths, "selu")

    fewest = math.prod(pooling for *_, pooling in blocks)
    return Architecture(
        build, scaling, "adam", 5e-3, 50, batch_size, one_cycle=True, he_initialisation=True, fewest_samples=fewest
    )


ARCHITECTURES = {
    "mlp-small": Architecture(lambda net: net.classifier([50] * 5, "relu"), "standard", "adam", 1e-3, 25, 100),
    "ascad-mlp": Architecture(lambda net: net.classifier([200] * 5, "relu"), "none", "rmsprop", 1e-5, 200, 100),
    "ascad-cnn": Architecture(_ascad_cnn, "none", "rmsprop", 1e-5, 75, 200, fewest_samples=32),
    "zaid-cnn": _zaid([(4, 1, 2)], [10, 10], 50, "min-max"),
    "zaid-cnn-desync50": _zaid([(32, 1, 2), (64, 25, 25), (128, 3, 4)], [15, 15, 15], 256, "none"),
}
