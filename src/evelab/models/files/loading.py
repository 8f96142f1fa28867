"""Models by name, and from files of any supported kind."""

import zipfile
from os import PathLike
from pathlib import Path

import h5py

from evelab.core.errors import InputError, reading, require_at_least
from evelab.core.extras import require_torch
from evelab.core.store import Stored, holds, read_stored
from evelab.models.base import Model
from evelab.models.files import published
from evelab.models.key_model import KeyModel
from evelab.models.networks.architectures import ARCHITECTURES
from evelab.models.networks.keras_files import is_keras_archive, read_keras
from evelab.models.networks.network import Network
from evelab.models.networks.schedule import Training
from evelab.models.share import ShareModel, TemplateModel
from evelab.models.wide import WideModel
from evelab.traces.catalogue import MODELS, fetched

BLIND = "share-blind"
"""The share model, never shown the masks."""
NAMES = ("share", BLIND, "template", *ARCHITECTURES)
_FAMILIES: dict[str, type[Model]] = {kind.family: kind for kind in (ShareModel, TemplateModel, Network)}
_SCORE = "save the model's predictions as .npy, and give them to evelab score"
_OTHER_FORMATS = {
    ".onnx": f"in ONNX format, which evelab does not read; {_SCORE}",
    **dict.fromkeys((".pb", ".tflite"), f"in a TensorFlow format that evelab does not read; {_SCORE}"),
    **dict.fromkeys((".pt", ".pth", ".ckpt"), f"in PyTorch's format, a pickle, which evelab never loads; {_SCORE}"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), f"a pickle, which evelab never loads; {_SCORE}"),
}


def new_model(name: str, training: Training | None = None, seed: int = 0) -> Model:
    require_at_least("seed", seed, 0)
    if name not in NAMES:
        raise InputError(f"{name!r} is neither a model file nor one of {', '.join(NAMES)}")
    if name in ARCHITECTURES:
        require_torch(name)
        return Network(name, training, seed)
    model = TemplateModel(seed=seed) if name == "template" else ShareModel(seed=seed)
    model.name = name
    return model


def model_for_file(name: str, path: Path, training: Training | None = None, seed: int = 0) -> Model:
    """An unfitted model that can be saved at `path`."""
    model = new_model(name, training, seed)
    if path.suffix.lower() != ".bin":
        return model
    if type(model) is not ShareModel:
        raise InputError(f"a .bin file holds only a share model; save {name} as .safetensors")
    model = ShareModel(published.DIMENSIONS, 1, seed)
    model.name = name
    return model


def is_saved_model(path: Path) -> bool:
    """Whether evelab wrote this model file."""
    return published.is_ours(path) if path.suffix.lower() == ".bin" else holds(path, "model")


def _restored(stored: Stored) -> Model:
    family = stored.settings["family"]
    if family == KeyModel.family:
        return KeyModel.of_stored(stored, _restored)
    if family == WideModel.family:
        return WideModel.of_stored(stored, _restored)
    return _FAMILIES[family].from_stored(stored)


def load_model(path: str | PathLike[str]) -> Model:
    """Load one of evelab's .safetensors files, a .bin file in the published layout, or a Keras file.

    A file of several bytes gives a model whose `log_proba` is (traces, bytes of the key, 256), and whose
    `model[byte]` is the model of one. Nothing in a file is run.

    >>> import numpy as np
    >>> secret = np.arange(256)
    >>> traces = secret[:, None] % 2 + np.random.default_rng(0).normal(size=(256, 4))
    >>> TemplateModel().fit(traces, secret).save("model.safetensors")
    >>> load_model("model.safetensors").log_proba(traces).shape
    (256, 256)
    """
    file = fetched(str(path)) if str(path) in MODELS and not Path(path).exists() else Path(path)
    if not file.is_file():
        raise InputError(f"there is no model file {file}")
    if file.suffix.lower() in _OTHER_FORMATS and not h5py.is_hdf5(file):
        raise InputError(f"{file} is {_OTHER_FORMATS[file.suffix.lower()]}")
    with reading(file, "a model"):
        model: Model
        if h5py.is_hdf5(file) or is_keras_archive(file):
            model = read_keras(file)
        elif zipfile.is_zipfile(file):
            raise InputError(
                f"{file} is an archive without a Keras model, as PyTorch writes, which evelab does not read; {_SCORE}"
            )
        elif file.suffix.lower() == ".bin":
            model = ShareModel.from_component(published.read(file))
        else:
            model = _restored(read_stored(file, "model"))
        model.check()
    return model
