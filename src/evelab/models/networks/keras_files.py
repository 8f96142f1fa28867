"""Keras files, HDF5 or .keras, read as data: nothing in the file is run."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.bits import BYTE_BITS
from evelab.core.errors import InputError, reading
from evelab.models.networks.layers import ACTIVATIONS, Layer, forward
from evelab.models.networks.network import Network
from evelab.preparation.framing import Framing
from evelab.traces.formats.archive import unpack

_IDLE_WHEN_PREDICTING = {
    "InputLayer",
    "Dropout",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "SpatialDropout1D",
}
_POOLS = {"AveragePooling1D": "average", "MaxPooling1D": "maximum"}
_AS_LOGITS = {"softmax": "linear", "sigmoid": "log_sigmoid"}
_USUAL: dict[str, list[Any]] = {
    "data_format": ["channels_last"],
    "padding": ["same", "valid"],
    "dilation_rate": [[1], 1],
    "groups": [1],
    "max_value": [],
    "negative_slope": [0],
    "threshold": [0],
}
MOST_SAMPLES = 10_000_000


_CONFIG = "config.json"
_WEIGHTS = "model.weights.h5"


def is_keras_archive(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {_CONFIG, _WEIGHTS} <= set(archive.namelist())


def read_keras(path: Path) -> Network:
    """An HDF5 file, or the .keras archive of Keras 3. Nine outputs are taken for the Hamming weights."""
    if not h5py.is_hdf5(path):
        return _read_archive(path)
    with reading(path, "a Keras model"), h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise InputError(f"{path} is an HDF5 file, but holds no Keras model; save the model, not only its weights")
        groups = file["model_weights"]

        def weights(entry: dict[str, Any]) -> list[FloatArray]:
            name = entry["config"]["name"]
            names = groups[name].attrs["weight_names"] if name in groups else []
            return _checked([groups[name][weight] for weight in names], file, name, path)

        return _network(json.loads(file.attrs["model_config"]), weights, path)


def _read_archive(path: Path) -> Network:
    folder = unpack(path, [_CONFIG, _WEIGHTS])
    with reading(path, "a Keras model"), h5py.File(folder / _WEIGHTS) as file:
        seen = Counter[str]()

        def weights(entry: dict[str, Any]) -> list[FloatArray]:
            """They are filed by the layer's class and its count, and not by its name."""
            kind = re.sub(
                r"([a-z])([A-Z])", r"\1_\2", re.sub(r"(.)([A-Z][a-z])", r"\1_\2", entry["class_name"])
            ).lower()
            name = f"{kind}_{seen[kind]}" if seen[kind] else kind
            seen[kind] += 1
            places = [place for place in (f"layers/{name}/vars", f"layers\\{name}/vars") if place in file]  # Windows'
            group = file[places[0]] if places else {}
            return _checked([group[str(index)] for index in range(len(group))], file, entry["config"]["name"], path)

        return _network(json.loads((folder / _CONFIG).read_bytes()), weights, path)


def _network(model: dict[str, Any], weights: Callable[[dict[str, Any]], list[FloatArray]], path: Path) -> Network:
    config: Any = model["config"]
    if not isinstance(config, list) and "layers" not in config:
        raise InputError(
            f"{path} holds a subclassed model, whose layers are code; give its predictions to evelab score"
        )
    entries = config if isinstance(config, list) else config["layers"]
    layers = []
    for index, entry in enumerate(entries):
        if entry["class_name"] not in _IDLE_WHEN_PREDICTING:
            layers += _layers(entry, weights(entry), path)
        inputs = json.dumps(entry.get("inbound_nodes") or None)
        if index and inputs != "null" and json.dumps(entries[index - 1]["config"]["name"]) not in inputs:
            raise InputError(f"{path} branches at {entry['config']['name']}; evelab reads plain chains of layers")
    first = entries[0]["config"]
    shape = (first.get("batch_input_shape") or first.get("batch_shape") or model["config"]["build_input_shape"])[1:]
    samples = int(np.prod(shape))
    if not 0 < samples <= MOST_SAMPLES:
        raise ValueError(f"its input has shape {shape}")
    layers = _ending_in_logits([Layer("reshape", shape=shape), *layers], samples, path)
    if forward(layers, np.zeros((1, samples), np.float32)).shape == (1, BYTE_BITS + 1):
        layers.append(Layer("from_weights"))
    network = Network(path.name)
    network.layers = layers
    network.framing = Framing(samples)
    return network


def _ending_in_logits(layers: list[Layer], samples: int, path: Path) -> list[Layer]:
    """evelab normalises the logarithms of the scores itself, which keeps small probabilities."""
    acting = [index for index, layer in enumerate(layers) if layer.weights or layer.activation != "linear"]
    head = acting[-1] if acting else 0
    activation = layers[head].activation
    if activation == "linear":
        return layers
    if activation not in _AS_LOGITS:
        raise InputError(f"{path} ends in {activation}, which gives neither probabilities nor logits")
    if any(layer.kind not in ("reshape", "activation") for layer in layers[head + 1 :]):
        raise InputError(f"{path} pools the outputs of its {activation}, which evelab does not support")
    shape = forward(layers[: head + 1], np.zeros((1, samples), np.float32)).shape[1:]
    if activation == "softmax" and shape[-1] != np.prod(shape):
        raise InputError(f"{path} takes its softmax over {shape[-1]} of its {np.prod(shape)} outputs, not over all")
    return [*layers[:head], replace(layers[head], activation=_AS_LOGITS[activation]), *layers[head + 1 :]]


def _checked(datasets: list[Any], file: Any, name: str, path: Path) -> list[FloatArray]:
    most = 100 * Path(file.filename).stat().st_size
    if any(
        dataset.external or dataset.is_virtual or dataset.file != file or dataset.nbytes > most for dataset in datasets
    ):
        raise InputError(f"the weights of {name} are not stored in {path}")
    weights = [np.asarray(dataset, np.float32) for dataset in datasets]
    if not all(np.isfinite(weight).all() for weight in weights):
        raise InputError(f"the weights of {name} in {path} are not finite")
    return weights


def _layers(entry: dict[str, Any], weights: list[FloatArray], path: Path) -> list[Layer]:
    kind = entry["class_name"]
    config = entry["config"]

    def unsupported(what: str) -> InputError:
        return InputError(f"the layer {config['name']} in {path} {what}, which evelab does not support")

    def number(name: str) -> int:
        return int(np.ravel(config[name])[0])

    activation = config.get("activation", "linear")
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise unsupported(f"has the activation {activation}")
    for name, usual in _USUAL.items():
        if config.get(name) is not None and config[name] not in usual:
            raise unsupported(f"is a {kind} with {name} {config[name]}")
    if kind == "Softmax" and np.ravel(config.get("axis", -1)).tolist() != [-1]:
        raise unsupported(f"is a softmax along axis {config['axis']}")
    same = config.get("padding") == "same"
    if kind in ("Dense", "Conv1D") and len(weights) != 1 + config.get("use_bias", len(weights) > 1):
        raise unsupported(f"has {len(weights)} arrays of weights, as a quantised layer does")
    if kind in ("Dense", "Conv1D") and len(weights) == 1:
        weights = [*weights, np.zeros(weights[0].shape[-1], np.float32)]
    match kind:
        case "Dense":
            return [Layer("dense", weights, activation)]
        case "Conv1D":
            return [Layer("convolution", weights, activation, stride=number("strides"), same_padding=same)]
        case "AveragePooling1D" | "MaxPooling1D":
            return [Layer(_POOLS[kind], width=number("pool_size"), stride=number("strides"), same_padding=same)]
        case "GlobalAveragePooling1D" | "GlobalMaxPooling1D":
            return [Layer(_POOLS[kind.removeprefix("Global")], width=0), Layer("reshape", shape=(-1,))]
        case "BatchNormalization":
            *learned, mean, variance = weights
            scale = learned.pop(0) if config.get("scale", True) else np.ones_like(mean)
            offset = learned.pop(0) if config.get("center", True) else np.zeros_like(mean)
            return [
                Layer("normalisation", (scale, offset, mean, variance), epsilon=config["epsilon"], axis=number("axis"))
            ]
        case "Flatten" | "Reshape":
            return [Layer("reshape", shape=config.get("target_shape", (-1,)))]
        case "Activation" | "ReLU" | "Softmax":
            return [Layer("activation", activation=activation if kind == "Activation" else kind.lower())]
    raise unsupported(f"is a {kind}")
