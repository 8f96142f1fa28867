"""A user's model as one of ours: a scikit-learn classifier, or any object with `fit` and `log_proba`."""

import inspect
from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, Rows
from evelab.core.bits import VALUES
from evelab.core.errors import InputError
from evelab.core.progress import Progress
from evelab.core.store import Stored
from evelab.models.base import Model
from evelab.models.predictions import WEIGHT_PRIOR, as_log_proba
from evelab.preparation.framing import Framing


def external_model(given: Any, seed: int = 0) -> Model:
    if isinstance(given, type):
        raise InputError(f"{given.__name__} is a class; give one of its objects, such as {given.__name__}()")
    if hasattr(given, "fit") and hasattr(given, "log_proba"):
        return ExternalModel(given, seed)
    if hasattr(given, "predict_proba"):
        return Classifier(given, seed)
    raise InputError(
        f"a model needs the methods fit and log_proba, or fit and predict_proba as in scikit-learn, and "
        f"{type(given).__name__} lacks one"
    )


class ExternalModel(Model):
    foreign = True

    def __init__(self, predictor: Any, seed: int = 0) -> None:
        super().__init__(seed)
        self.name = str(getattr(predictor, "name", type(predictor).__name__))
        self._predictor = predictor
        self._first_seed = seed

    def fresh(self) -> Self:
        """The user's object may hold what cannot be copied, so it is fitted again in place."""
        model = type(self)(self._predictor, self._first_seed)
        model.seed = self.seed
        return model

    @property
    def parameters(self) -> None:
        return None

    def predict_together(
        self, models: Sequence[Self], matrix: Rows, columns: IndexArray, publics: Sequence[ByteArray | None]
    ) -> FloatArray:
        """In one call each, since the user's code may not bear threads."""
        return np.array([model._log_likelihood(np.array(matrix)) for model in models])

    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        takes = inspect.signature(self._predictor.fit).parameters
        self.masks_used = masks is not None and "masks" in takes
        extra: dict[str, Any] = {"masks": masks} if self.masks_used else {}
        self._predictor.fit(np.array(traces), secret, **extra, **({"seed": self.seed} if "seed" in takes else {}))

    def _log_likelihood(self, block: Array) -> FloatArray:
        return as_log_proba(self._predictor.log_proba(block))

    def _stored(self) -> NoReturn:
        raise InputError(f"evelab cannot save {self.name}, which is not one of its own models")

    @classmethod
    def _restored(cls, stored: Stored) -> NoReturn:
        raise InputError("evelab cannot load a model that is not one of its own")


class Classifier(ExternalModel):
    """With scikit-learn's `predict_proba` and `classes_`. A fitted one is used as it is, and any other cloned.

    Classes that all lie from 0 to 8 are Hamming weights, unless those were the very values that it was shown.
    """

    def __init__(self, predictor: Any, seed: int = 0) -> None:
        super().__init__(predictor, seed)
        self._classifier = predictor
        self._shown_weights = False
        if hasattr(predictor, "classes_") and hasattr(predictor, "n_features_in_"):
            self.framing = Framing(int(predictor.n_features_in_))
        elif not hasattr(predictor, "fit"):
            raise InputError(f"{self.name} can neither be fitted, nor has it classes_ and n_features_in_")

    def fresh(self) -> Self:
        model = super().fresh()
        model.framing = self.framing  # one without a clone is fitted in place, and must not then pass for a fitted one
        return model

    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        if hasattr(self._predictor, "__sklearn_clone__"):
            self._classifier = self._predictor.__sklearn_clone__()
            self._classifier.set_params(**self._random_states())
        self._classifier.fit(np.array(traces), secret)
        self._shown_weights = bool(secret.max() < len(WEIGHT_PRIOR))

    def _random_states(self) -> dict[str, int]:
        """The user's own seeds hold for the first run, and move on with ours."""
        return {
            name: self.seed if state is None else state + self.seed - self._first_seed
            for name, state in self._classifier.get_params().items()
            if name.rpartition("__")[2] == "random_state" and isinstance(state, int | None)
        }

    def _log_likelihood(self, block: Array) -> FloatArray:
        classes = np.asarray(getattr(self._classifier, "classes_", ()))
        given = self._classifier.predict_proba(block)
        if (
            classes.ndim != 1
            or classes.dtype.kind not in "iuf"
            or not (classes.size and np.isin(classes, VALUES).all())
        ):
            raise InputError(f"the classes_ of {self.name} must be values from 0 to 255, or Hamming weights")
        if np.shape(given) != (len(block), len(classes)):
            raise InputError(
                f"{self.name} has {len(classes)} classes, and gave probabilities of shape {np.shape(given)}"
            )
        weights = classes.max() < len(WEIGHT_PRIOR) and not self._shown_weights
        possible = np.arange(len(VALUES)) < 1 << int(classes.max()).bit_length()
        places = classes.astype(np.intp)
        prior = WEIGHT_PRIOR if weights else possible / possible.sum()
        # Of a class that it never saw it knows nothing, so that class keeps its prior.
        probabilities = np.tile(prior, (len(block), 1))
        probabilities[:, places] = np.asarray(given) * prior[places].sum()
        return as_log_proba(probabilities)
