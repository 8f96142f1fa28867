"""The models that an evaluation compares, from names, files and objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from evelab.core.arrays import Rows
from evelab.core.errors import InputError
from evelab.models.base import Model, Predictor
from evelab.models.loading import BLIND, NAMES, load_model, new_model
from evelab.models.networks.network import Network
from evelab.models.networks.schedule import Training
from evelab.preparation.framing import Framing, Window
from evelab.traces.catalogue import MODELS

ModelLike: TypeAlias = str | PathLike[str] | Predictor


@dataclass(frozen=True)
class ComparedModel:
    name: str
    model: Predictor
    use_masks: bool

    @property
    def trained(self) -> Model | None:
        """The model, if it came fitted and so is not fitted again."""
        return self.model if isinstance(self.model, Model) and self.model.fitted else None


def compared_models(
    models: Sequence[ModelLike] | Mapping[str, ModelLike], ignore_masks: bool, training: Training | None, seed: int
) -> list[ComparedModel]:
    if isinstance(models, Mapping):
        named: list[tuple[str | None, ModelLike]] = list(models.items())
    else:
        named = [
            (None, given)
            for given in ([models] if isinstance(models, str) or not isinstance(models, Sequence) else models)
        ]
    if not named:
        raise InputError("give at least one model")
    entrants: list[ComparedModel] = []
    for label, given in named:
        model = _resolved(given, training, seed)
        own_name = str(getattr(model, "name", type(model).__name__))
        name = label or (Path(given).name if isinstance(given, str | PathLike) else own_name)
        if any(other.name == name for other in entrants):
            name = f"{name} ({len(entrants) + 1})"
        entrants.append(ComparedModel(name, model, not ignore_masks and own_name != BLIND))
    return entrants


def _resolved(given: ModelLike, training: Training | None = None, seed: int = 0) -> Predictor:
    if not isinstance(given, str | PathLike):
        if not (hasattr(given, "fit") and hasattr(given, "log_proba")):
            raise InputError(f"a model needs the methods fit and log_proba, and {type(given).__name__} lacks one")
        return given
    is_file = given not in NAMES and (Path(given).exists() or given in MODELS)
    return load_model(given) if is_file else new_model(str(given), training, seed)


def input_framing(model: Model, asked: Framing) -> Framing:
    """What to hand a fitted model. One that was fitted on whole traces of this length applies its own window."""
    assert model.framing is not None
    if model.framing.samples != asked.samples:
        return Framing(asked.samples, asked.window)
    if asked.window is not None and asked.columns != model.framing.columns:
        own = model.framing.columns
        raise InputError(
            f"{model.name} reads the samples {own.start}:{own.stop}, as it was fitted to; leave --window out"
        )
    return Framing(asked.samples)


def with_scalings(
    names: Sequence[str], scalings: Sequence[str], profiling: Rows, window: Window | None
) -> list[ModelLike]:
    """The models, with Keras files loaded and scaled as `KIND` or `FILE=KIND` says."""
    kinds = {file: kind for file, _, kind in (scaling.rpartition("=") for scaling in scalings)}
    models: list[ModelLike] = list(names)
    unused = set(kinds)
    for index, name in enumerate(names):
        key = next((key for key in (name, Path(name).name, "") if key in kinds), None)
        if (
            key is not None
            and name not in NAMES
            and isinstance(model := load_model(name), Network)
            and model.origin.traces is None
        ):
            models[index] = model.scale_input(
                kinds[key], input_framing(model, Framing(profiling.shape[1], window)).apply(profiling)
            )
            unused.discard(key)
    if unused:
        raise InputError(
            f"--scaling applies to Keras files, and {min(unused) or 'none'} is "
            f"{'not ' * bool(min(unused))}among the models"
        )
    return models
