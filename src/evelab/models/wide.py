"""The model of a value that is wider than a byte."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows
from evelab.core.store import Stored
from evelab.models.base import Model


class WideModel(Model):
    """A fitted model for each byte of the value, the lowest first. Their 256 predictions stand side by side."""

    family = "wide"

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        first = models[0]
        self.models = list(models)
        self.name = first.name
        self.framing = first.framing
        self.origin = first.origin
        self.fingerprints = first.fingerprints
        self.validates = first.validates
        self.gives_likelihoods = first.gives_likelihoods
        self.masks_used = any(model.masks_used for model in models)
        self.tells_key = any(model.tells_key for model in models)
        self.validation_information = sum(model.validation_information for model in models)
        if all(model.columns is not None for model in models):
            self.columns = np.unique(np.concatenate([model.columns for model in models if model.columns is not None]))
        factors = 0
        for byte, model in enumerate(models):
            weight = model.validation_information / (self.validation_information or 1)
            for share in model.shares:
                self.shares.append(
                    replace(
                        share,
                        name=f"{share.name}, byte {byte}",
                        factor=tuple(factors + factor for factor in share.factor),
                        part=None if share.part is None else share.part * weight,
                    )
                )
            factors += len({factor for share in model.shares for factor in share.factor})

    def blank(self) -> Self | None:
        blanks = [blank for model in self.models if (blank := model.blank())]
        return type(self)(blanks) if blanks else None

    @property
    def parameters(self) -> int:
        return sum(model.parameters or 0 for model in self.models)

    def predict_together(
        self, models: Sequence[Self], matrix: Rows, columns: IndexArray, publics: Sequence[ByteArray | None]
    ) -> FloatArray:
        by_byte = zip(*(model.models for model in models), strict=True)
        return np.dstack([some[0].predict_together(some, matrix, columns, publics) for some in by_byte])

    def check(self) -> None:
        for model in self.models:
            model.check()

    def _stored(self) -> Stored:
        parts = [model.stored() for model in self.models]
        tensors = {f"{byte}/{name}": tensor for byte, part in enumerate(parts) for name, tensor in part.tensors.items()}
        return Stored(tensors, {"bytes": [part.settings for part in parts]})

    @classmethod
    def of_stored(cls, stored: Stored, restored: Callable[[Stored], Model]) -> Self:
        models = []
        for byte, settings in enumerate(stored.settings["bytes"]):
            names = [name for name in stored.tensors if name.startswith(f"{byte}/")]
            models.append(restored(Stored({name.partition("/")[2]: stored.tensors[name] for name in names}, settings)))
        model = cls(models)
        model.take_stored_facts(stored)
        model.shares = [share.moved(model._fitted_framing().columns.start) for share in model.shares]
        return model
