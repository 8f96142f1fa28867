"""The models of several key bytes as one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evelab.algorithms.domain import BYTE
from evelab.algorithms.wiring import PARTS
from evelab.core.arrays import Array, FloatArray, as_bytes, as_rows
from evelab.core.errors import InputError
from evelab.core.store import Stored
from evelab.core.views import select_columns
from evelab.models.base import Model, columns_read
from evelab.models.files.inner_values import restored_inner, stored_inner
from evelab.models.files.published import ONLY_ONE_BYTE
from evelab.models.inner.values import InnerValues

MOST_PARTS = 4096


class KeyModel(Model):
    """What `evelab train` fits for several bytes. `model[byte]` is the model of one.

    Args:
        models: fitted ones of one kind and one framing, by byte.
        parts: how many bytes the whole key has.
        inner: the values that join them, in the same framing.
    """

    family = "key"

    def __init__(self, models: Mapping[int, Model], parts: int, inner: InnerValues | None = None) -> None:
        super().__init__()
        self.inner = inner
        self.models = dict(models)
        self.parts = parts
        first = next(iter(models.values()))
        self.name = first.name
        self.framing = first.framing
        self.fingerprints = first.fingerprints
        self.origin = replace(first.origin, byte=None)
        self.validates = first.validates
        self.masks_used = any(model.masks_used for model in models.values())

    def __getitem__(self, byte: int) -> Model:
        if byte not in self.models:
            raise InputError(f"the model was fitted on the bytes {', '.join(map(str, self.models))}, and not on {byte}")
        return self.models[byte]

    def by_byte(self) -> dict[int, Model]:
        return self.models

    @property
    def parameters(self) -> int:
        of_bytes = sum(model.parameters or 0 for model in self.models.values())
        return of_bytes + (self.inner.parameters if self.inner else 0)

    def log_proba(self, traces: Any, public: Any = None) -> FloatArray:
        """(traces, bytes of the key, 256). A byte without a model has every value alike.

        Args:
            public: (traces, bytes) the texts that meet the key.
        """
        framing = self._fitted_framing()
        matrix = as_rows(traces)
        texts = None if public is None or framing.match else as_bytes(public, "public")
        models = list(self.models.values())
        matrix = framing.apply(matrix)
        columns = columns_read(models, matrix.shape[1])
        publics = [None if texts is None else texts[:, byte] for byte in self.models]
        by_model = models[0].predict_together(models, select_columns(matrix, columns), columns, publics)
        result = np.full((len(matrix), self.parts, by_model.shape[2]), -np.log(256), np.float32)
        result[:, list(self.models)] = by_model.swapaxes(0, 1)
        return result

    def check(self) -> None:
        for model in self.models.values():
            model.check()
        columns = self._fitted_framing().columns
        if self.inner and self.inner.columns[-1] >= columns.stop - columns.start:
            raise ValueError("it reads samples that its traces do not have")

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        if Path(path).suffix.lower() == ".bin":
            raise InputError(ONLY_ONE_BYTE)
        super().save(path, force=force)

    def stored(self) -> Stored:
        """A template that bytes share is stored once."""
        first_names: dict[int, str] = {}
        tensors: dict[str, Array] = {}
        parts = {byte: model.stored() for byte, model in self.models.items()}
        names = {}
        for byte, part in parts.items():
            names[byte] = {
                name: first_names.setdefault(id(tensor), f"{byte}/{name}") for name, tensor in part.tensors.items()
            }
            tensors |= {names[byte][name]: tensor for name, tensor in part.tensors.items()}
        by_byte = {byte: {"settings": part.settings, "tensors": names[byte]} for byte, part in parts.items()}
        inner = stored_inner(self.inner) if self.inner else Stored({}, {})
        settings = {"family": self.family, "parts": self.parts, "bytes": by_byte, **inner.settings}
        return Stored({**tensors, **inner.tensors}, settings)

    @classmethod
    def of_stored(cls, stored: Stored, restored: Callable[[Stored], Model]) -> "KeyModel":
        models = {}
        for byte, part in stored.settings["bytes"].items():
            tensors = {name: stored.tensors[first_name] for name, first_name in part["tensors"].items()}
            models[int(byte)] = restored(Stored(tensors, part["settings"]))
        if not models or not 0 <= min(models) <= max(models) < stored.settings["parts"] <= MOST_PARTS:
            raise ValueError("its bytes are impossible")
        inner = restored_inner(stored)
        target = next(iter(models.values())).origin.built_in_target
        if inner and not (target and (target.parts, target.guesses) == (PARTS, BYTE.size)):
            raise ValueError("its inner values are of no known cipher")
        return cls(models, stored.settings["parts"], inner)
