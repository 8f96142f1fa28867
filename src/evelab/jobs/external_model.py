"""A user's object with `fit` and `log_proba`, as one of our models."""

import inspect
from typing import Any, NoReturn, Self

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, Rows
from evelab.core.errors import InputError
from evelab.core.progress import Progress
from evelab.core.store import Stored
from evelab.models.base import Model, Predictor
from evelab.scoring.predictions import as_log_proba


class ExternalModel(Model):
    def __init__(self, predictor: Predictor) -> None:
        if not (hasattr(predictor, "fit") and hasattr(predictor, "log_proba")):
            raise InputError(f"a model needs the methods fit and log_proba, and {type(predictor).__name__} lacks one")
        super().__init__()
        self.name, self._predictor = str(getattr(predictor, "name", type(predictor).__name__)), predictor

    def fresh(self) -> Self:
        """The user's object may hold what cannot be copied, so it is fitted again in place."""
        return type(self)(self._predictor)

    @property
    def parameters(self) -> None:
        return None

    def log_proba(self, traces: Any) -> FloatArray:
        return self._log_likelihood(np.array(traces))

    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        self.masks_used = masks is not None and "masks" in inspect.signature(self._predictor.fit).parameters
        extra: dict[str, Any] = {"masks": masks} if self.masks_used else {}
        self._predictor.fit(np.array(traces), secret, **extra)

    def _log_likelihood(self, block: Array) -> FloatArray:
        return as_log_proba(self._predictor.log_proba(block))

    def _stored(self) -> NoReturn:
        raise InputError(f"evelab cannot save {self.name}, which is not one of its own models")

    @classmethod
    def _restored(cls, stored: Stored) -> NoReturn:
        raise InputError("evelab cannot load a model that is not one of its own")
