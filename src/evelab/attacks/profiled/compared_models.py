"""The models that an evaluation compares, from names, files and objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from evelab.core.arrays import Rows
from evelab.core.disclosure import presentable
from evelab.core.errors import InputError
from evelab.models.base import Model, Predictor
from evelab.models.external import Classifier, external_model
from evelab.models.files.loading import BLIND, NAMES, load_model, new_model
from evelab.models.networks.network import Network
from evelab.models.networks.schedule import Training
from evelab.preparation.framing import Framing, Window
from evelab.traces.catalogue import MODELS
from evelab.traces.dataset import Dataset
from evelab.traces.steps import Steps


class ProbabilisticClassifier(Protocol):
    """As in scikit-learn, with `fit` and `classes_` too."""

    def predict_proba(self, traces: Any, /) -> Any: ...


ModelLike: TypeAlias = str | PathLike[str] | Predictor | ProbabilisticClassifier


@dataclass(frozen=True)
class ComparedModel:
    name: str
    model: Model
    use_masks: bool

    @property
    def trained(self) -> bool:
        """Whether it came fitted, and so is not fitted again."""
        return self.model.fitted


def compared_models(
    models: Sequence[ModelLike] | Mapping[str, ModelLike], ignore_masks: bool, training: Training | None, seed: int
) -> list[ComparedModel]:
    if isinstance(models, Mapping):
        named: list[tuple[str | None, ModelLike]] = list(models.items())
    elif isinstance(models, str) or not isinstance(models, Sequence):
        named = [(None, models)]
    else:
        named = [(None, given) for given in models]
    if not named:
        raise InputError("give at least one model")
    compared: list[ComparedModel] = []
    for label, given in named:
        model = _resolved(given, training, seed)
        name = presentable(label or (Path(given).name if isinstance(given, str | PathLike) else model.name))
        if any(other.name == name for other in compared):
            name = f"{name} ({len(compared) + 1})"
        compared.append(ComparedModel(name, model, not ignore_masks and model.name != BLIND))
    return compared


def _resolved(given: ModelLike, training: Training | None = None, seed: int = 0) -> Model:
    if isinstance(given, Model):
        return given
    if not isinstance(given, str | PathLike):
        return external_model(given, seed)
    is_file = given not in NAMES and (Path(given).exists() or given in MODELS)
    return load_model(given) if is_file else new_model(str(given), training, seed)


def require_unseen_traces(models: Sequence[ComparedModel], data: Dataset) -> None:
    """A classifier that came fitted does not tell on what, and one that recalls its traces would pass for a leak."""
    for compared in models:
        if compared.trained and isinstance(compared.model, Classifier) and data.attack is None:
            raise InputError(
                f"{compared.name} is fitted already, perhaps on these traces; "
                "give a dataset with separate attack traces, or the classifier unfitted"
            )


def input_framing(model: Model, asked: Framing) -> Framing:
    """What to hand a fitted model. One that was fitted on whole traces of this length applies its own window."""
    assert model.framing is not None
    return model.framing.input_from(asked, model.name, knows_steps=model.origin.dataset is not None)


def with_scalings(
    names: Sequence[str], scalings: Sequence[str], profiling: Rows, window: Window | None, steps: Steps | None = None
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
                kinds[key],
                input_framing(model, Framing(profiling.shape[1], window, steps=steps or Steps())).apply(profiling),
            )
            unused.discard(key)
    if unused:
        missing = f"{min(unused)} is not" if min(unused) else "none is"
        raise InputError(f"--scaling applies to Keras files, and {missing} among the models")
    return models
