"""What every model offers."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from evelab.core.arrays import (
    Array,
    ByteArray,
    FloatArray,
    IndexArray,
    Rows,
    as_bytes,
    as_rows,
    evenly_spaced,
    require_finite,
    require_rows,
    spans,
    take_rows,
)
from evelab.core.errors import InputError
from evelab.core.parallel import thread_map
from evelab.core.progress import Progress, silent
from evelab.core.store import Stored, write_stored
from evelab.models.masking.component import normalised
from evelab.preparation.cleaning import fingerprints_of
from evelab.preparation.framing import Framing

MOST_VALIDATION = 5000
FINGERPRINTS = 256


class Predictor(Protocol):
    """Any object with these two methods can be evaluated. `fit` is also given `masks=` if it takes them."""

    def fit(self, traces: Any, secret: Any) -> Any: ...

    def log_proba(self, traces: Any) -> Any: ...


@dataclass(frozen=True)
class Origin:
    """What a model was fitted on."""

    traces: int | None = None
    dataset: str | None = None
    byte: int | None = None
    target: str | None = None


@dataclass(frozen=True)
class Share:
    """Where one value leaks."""

    name: str
    samples: IndexArray
    strength: FloatArray
    """The part of the variance of each of those samples that the value explains."""

    def within(self, columns: IndexArray) -> "Share":
        """In traces of which the model saw these columns."""
        return Share(self.name, columns[self.samples], self.strength)

    @property
    def peak(self) -> int:
        return int(self.samples[self.strength.argmax()])


class Model(ABC):
    """One of evelab's own models of a secret byte."""

    family: ClassVar[str]
    """Names the class in a saved file."""
    name: str
    block_traces = 512
    picks_samples = False
    """Whether it may be fitted on chosen samples, and then be widened to whole traces."""
    validates = False
    """Whether `fit` sets `validation_information`."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.framing: Framing | None = None
        self.origin = Origin()
        self.fingerprints: Array = np.empty(0, np.uint64)
        """Of some of the traces that it was fitted on, so that it is never scored on those."""
        self.masks_used = False
        self.shares: list[Share] = []
        self.validation_information = 0.0
        self._inputs: Array | None = None

    def fresh(self) -> Self:
        """A model with the same options, to be fitted without changing this one."""
        return deepcopy(self)

    def widen(self, columns: IndexArray, samples: int) -> None:
        """Apply to traces of `samples`, having been fitted on these columns of them."""
        raise NotImplementedError

    @property
    def fitted(self) -> bool:
        return self.framing is not None

    @property
    @abstractmethod
    def parameters(self) -> int | None: ...

    def fit(
        self, traces: Any, secret: Any, masks: Any = None, *, inputs: Array | None = None, progress: Progress = silent
    ) -> Self:
        """
        Args:
            traces: (traces, samples), an array or anything that can be sliced like one.
            secret: (traces,) the value of the secret byte in each.
            masks: (traces,) or (traces, columns) bytes that may be masks; those that matter are found.
            inputs: (traces,) numbers that repeated measurements share, so that validation keeps them together.
        """
        matrix, values = as_rows(traces), as_bytes(secret, "secret")
        if values.ndim == 0 or values.size != len(values):
            raise InputError(f"secret must hold one byte a trace, not an array of shape {values.shape}")
        require_rows("secret", values, len(matrix))
        if masks is not None:
            masks = np.atleast_1d(as_bytes(masks, "masks"))
            require_rows("masks", masks, len(matrix))
            masks = masks.reshape(len(matrix), -1)
        self._inputs = inputs
        self._fit(matrix, values.reshape(-1), masks, progress)
        self._inputs = None
        self.framing, self.origin = Framing(matrix.shape[1]), Origin(len(matrix))
        examples = evenly_spaced(len(matrix), min(FINGERPRINTS, (1 << 24) // matrix.shape[1] + 1))
        self.fingerprints = fingerprints_of(take_rows(matrix, examples))
        return self

    def log_proba(self, traces: Any) -> FloatArray:
        """(traces, 256) float32 natural-log probabilities of the secret, normalised and finite."""
        matrix = self._fitted_framing().apply(as_rows(traces))
        result = np.empty((len(matrix), 256), np.float32)

        def fill(rows: slice) -> None:
            block = np.asarray(matrix[rows])
            require_finite(block, rows.start)
            with np.errstate(over="ignore", invalid="ignore"):
                result[rows] = normalised(self._log_likelihood(block))
            if not np.isfinite(result[rows].min()):
                row = rows.start + int(np.isfinite(result[rows]).all(axis=1).argmin())
                raise InputError(f"trace {row} is so far from those that the model was fitted on that it overflows")

        thread_map(fill, spans(len(matrix), min(self.block_traces, (1 << 22) // matrix.shape[1])))
        return result

    def save(self, path: str | PathLike[str]) -> None:
        framing, stored = self._fitted_framing().stored(), self._stored()
        tensors = {**stored.tensors, "fingerprints": self.fingerprints, **framing.tensors}
        settings = {
            "family": self.family,
            "name": self.name,
            "masks_used": self.masks_used,
            "origin": asdict(self.origin),
            **framing.settings,
            **stored.settings,
        }
        write_stored(Path(path), "model", Stored(tensors, settings))

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        model, settings = cls._restored(stored), stored.settings
        model.framing = Framing.from_stored(stored)
        model.name, model.masks_used = settings["name"], settings["masks_used"]
        model.origin, model.fingerprints = Origin(**settings["origin"]), stored.tensors["fingerprints"]
        return model

    def check(self) -> None:
        """Raise unless the model turns a trace into 256 scores, so that a damaged file fails as it is loaded."""
        framing = self._fitted_framing()
        block = np.asarray(framing.apply(np.zeros((1, framing.samples), np.float32)))
        with np.errstate(all="ignore"):
            shape = self._log_likelihood(block).shape
        if shape != (1, 256):
            raise InputError(
                f"the model {self.name} gives outputs of shape {shape[1:]}, and evelab needs 256, one for each value"
            )

    def _fitted_framing(self) -> Framing:
        if self.framing is None:
            raise InputError(f"the {self.name} model is not fitted yet; call fit first")
        return self.framing

    @abstractmethod
    def _fit(self, traces: Rows, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None: ...

    @abstractmethod
    def _log_likelihood(self, block: Array) -> FloatArray: ...

    @abstractmethod
    def _stored(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def _restored(cls, stored: Stored) -> Self: ...


def validation_rows(traces: int, seed: int, share: float = 0.2, inputs: Array | None = None) -> IndexArray:
    """A random part of the profiling traces, on which every choice is made."""
    rng, count = np.random.default_rng(seed), min(int(traces * share), MOST_VALIDATION)
    if inputs is None or inputs.max() + 1 == traces:
        return np.sort(rng.choice(traces, count, replace=False))
    # An input that fills much of the set, as in a fixed-against-random test, comes last.
    counts = np.bincount(inputs)
    turns = rng.random(len(counts)) + (counts > count / 4)
    return np.sort(np.argsort(turns[inputs], kind="stable")[:count])
