"""A network as a plain list of layers, and its forward pass in NumPy, so that predicting needs no torch.

Tensors are laid out as in Keras: (traces, time, channels), dense kernels (in, out), and convolution
kernels (width, in, out).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from evelab.core.arrays import FloatArray
from evelab.core.bits import HAMMING_WEIGHT

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def _elu(x: FloatArray, alpha: float) -> FloatArray:
    return np.asarray(np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0)) - 1))


ACTIVATIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: _elu(x, 1.0),
    "selu": lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softmax": lambda x: special.softmax(x, axis=-1),
}


@dataclass(frozen=True)
class Layer:
    kind: str
    """dense, convolution, average, maximum, normalisation, reshape, activation, or from_weights (9 logits to 256)."""
    weights: Sequence[FloatArray] = field(default=(), repr=False)
    """Kernel and bias; for a normalisation: scale, offset, mean and variance."""
    activation: str = "linear"
    width: int = 1
    """Of a pooling window; 0 pools the whole length."""
    stride: int = 1
    same_padding: bool = False
    shape: Sequence[int] = ()
    epsilon: float = 1e-3
    axis: int = -1
    """Along which a normalisation's weights run."""


def same_padding(length: int, width: int, stride: int) -> tuple[int, int]:
    """TensorFlow's rule: the odd sample goes to the right."""
    total = max((-(-length // stride) - 1) * stride + width - length, 0)
    return total // 2, total - total // 2


def forward(layers: Sequence[Layer], x: FloatArray) -> FloatArray:
    for layer in layers:
        x = ACTIVATIONS[layer.activation](_apply(layer, x))
    return x


def _windows(layer: Layer, x: FloatArray, width: int, filler: float) -> FloatArray:
    """(traces, positions, width, channels)"""
    if layer.same_padding:
        x = np.pad(x, ((0, 0), same_padding(x.shape[1], width, layer.stride), (0, 0)), constant_values=filler)
    return sliding_window_view(x, width, axis=1)[:, :: layer.stride].swapaxes(2, 3)


def _apply(layer: Layer, x: FloatArray) -> FloatArray:
    match layer.kind:
        case "dense":
            return np.asarray(x @ layer.weights[0] + layer.weights[1])
        case "convolution":
            kernel, bias = layer.weights
            windows = _windows(layer, x, len(kernel), 0)
            product = windows.reshape(-1, kernel.shape[0] * kernel.shape[1]) @ kernel.reshape(-1, kernel.shape[2])
            return np.asarray(product.reshape(*windows.shape[:2], -1) + bias)
        case "average":
            width = layer.width or x.shape[1]
            counts = _windows(layer, np.ones_like(x[:1, :, :1]), width, 0).sum(axis=2)
            return np.asarray(np.einsum("tpwc->tpc", _windows(layer, x, width, 0)) / counts)
        case "maximum":
            return np.asarray(_windows(layer, x, layer.width or x.shape[1], -np.inf).max(axis=2))
        case "normalisation":
            trailing = (1,) * (x.ndim - 1 - layer.axis % x.ndim)
            scale, offset, mean, variance = (weight.reshape(-1, *trailing) for weight in layer.weights)
            return np.asarray((x - mean) * (scale / np.sqrt(variance + layer.epsilon)) + offset)
        case "reshape":
            return x.reshape(len(x), *layer.shape)
        case "from_weights":
            return np.asarray((x - np.log(np.bincount(HAMMING_WEIGHT), dtype=x.dtype))[:, HAMMING_WEIGHT])
        case "activation":
            return x
    raise ValueError(f"unknown kind of layer {layer.kind!r}")
