"""The same layers as a PyTorch module, for training."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional

from evelab.models.networks.layers import Layer, same_padding


class TorchNetwork(nn.Module):
    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self._layers = layers
        for index, layer in enumerate(layers):
            for place, weight in enumerate(map(torch.tensor, layer.weights)):
                if place < 2:
                    self.register_parameter(f"w{index}_{place}", nn.Parameter(weight))
                else:
                    self.register_buffer(f"w{index}_{place}", weight)

    def _weights(self, index: int) -> list[torch.Tensor]:
        return [getattr(self, f"w{index}_{place}") for place in range(len(self._layers[index].weights))]

    def layers(self) -> list[Layer]:
        return [
            replace(layer, weights=[weight.detach().cpu().numpy().copy() for weight in self._weights(index)])
            for index, layer in enumerate(self._layers)
        ]

    def products(self, samples: int) -> int:
        """The multiplications for one trace."""
        total = 0
        for layer in self._layers:
            samples = -(-samples // layer.stride)
            if layer.kind in ("dense", "convolution"):
                total += layer.weights[0].size * (samples if layer.kind == "convolution" else 1)
        return total

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Between the reshapes, tensors are (traces, channels, time), as PyTorch wants them."""
        for index, layer in enumerate(self._layers):
            x = self._through(layer, self._weights(index), x)
            if layer.activation != "linear":
                x = getattr(functional, layer.activation)(x)
        return x

    def _through(self, layer: Layer, weights: list[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        match layer.kind:
            case "dense":
                return torch.addmm(weights[1], x, weights[0])
            case "convolution" if weights[0].shape[:2] == (1, 1):  # far quicker than the general routine
                return torch.addcmul(weights[1][:, None], x, weights[0][0, 0, :, None])
            case "convolution":
                padded = functional.pad(x, same_padding(x.shape[2], len(weights[0]), layer.stride))
                return functional.conv1d(padded, weights[0].permute(2, 1, 0), weights[1], layer.stride)
            case "average":
                return functional.avg_pool1d(x, layer.width, layer.stride)
            case "normalisation":
                scale, offset, mean, variance = weights
                return functional.batch_norm(x, mean, variance, scale, offset, self.training, 0.01, layer.epsilon)
        return x[:, None] if len(layer.shape) == 2 else x.transpose(1, -1).flatten(1)
