"""What every model offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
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
    as_mask_bytes,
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
from evelab.core.views import select_columns
from evelab.models.origin import Origin
from evelab.models.profiling import Profiling
from evelab.models.shares import Share
from evelab.models.templates.component import normalised
from evelab.models.templates.samples import Samples, held_rows, read_samples
from evelab.preparation.cleaning import fingerprints_of
from evelab.preparation.framing import Framing

FINGERPRINTS = 256
MOST_HELD_BYTES = 16 << 30
"""Of the profiling traces, for a model that needs them all in memory."""


class Predictor(Protocol):
    """Any object with these two methods can be evaluated. `fit` is also given `masks=` if it takes them."""

    def fit(self, traces: Any, secret: Any) -> Any: ...

    def log_proba(self, traces: Any) -> Any: ...


class Model(ABC):
    """What `ShareModel`, `TemplateModel`, `Network` and loaded models share. Each models one secret byte."""

    family: ClassVar[str]
    """Names the class in a saved file."""
    name: str
    block_traces = 512
    picks_samples = False
    """Whether it finds the samples that matter by itself."""
    foreign = False
    """Whether it is a user's, which must score as its own predictions would."""
    validates = False
    """Whether `fit` sets `validation_information`."""
    gives_likelihoods = False
    """Whether its predictions are known to hold no prior of the secret."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.framing: Framing | None = None
        self.origin = Origin()
        self.fingerprints: Array = np.empty(0, np.uint64)
        """Of some of the traces that it was fitted on, so that it is never scored on those."""
        self.masks_used = False
        self.tells_key = False
        """Whether fitting showed, under one key, that a share hangs on that key and not just on the text."""
        self.shares: list[Share] = []
        self.validation_information = 0.0
        self.columns: IndexArray | None = None
        """The samples of a framed trace that it reads; None for all."""

    def fresh(self) -> Self:
        """A model with the same options, to be fitted without changing this one."""
        return deepcopy(self)

    def blank(self) -> Self | None:
        """This fitted model without what it has learned, so that it predicts every value alike; None if it cannot."""
        return None

    @property
    def takes_chosen_samples(self) -> bool:
        """Whether it learns better from only the samples in which shares were found."""
        return False

    def by_byte(self) -> "dict[int, Model]":
        """The model of each byte that it was fitted on, as far as it knows."""
        return {} if self.origin.byte is None else {self.origin.byte: self}

    @property
    def fitted(self) -> bool:
        """Whether it can predict."""
        return self.framing is not None

    @property
    @abstractmethod
    def parameters(self) -> int | None: ...

    def fit(
        self, traces: Any, secret: Any, masks: Any = None, *, inputs: Array | None = None, progress: Progress = silent
    ) -> Self:
        """Fit it in place, and return it. Unlike `evaluate`, this cannot hide the plaintext's own leak.

        Args:
            traces: (traces, samples), an array or anything that can be sliced like one.
            secret: (traces,) the value of the secret byte in each.
            masks: (traces,) or (traces, columns) bytes that may be masks; those that matter are found.
            inputs: (traces,) numbers that repeated measurements share, so that validation keeps them together.
        """
        matrix = as_rows(traces)
        values = as_bytes(secret, "secret")
        if values.ndim == 0 or values.size != len(values):
            raise InputError(f"secret must hold one byte a trace, not an array of shape {values.shape}")
        require_rows("secret", values, len(matrix))
        if masks is not None:
            masks = np.atleast_1d(as_mask_bytes(masks, "masks"))
            require_rows("masks", masks, len(matrix))
            masks = masks.reshape(len(matrix), -1)
        self._fit_all({0: self}, Profiling(matrix, {0: values.reshape(-1)}, [0], masks, inputs=inputs), progress)
        return self

    def fit_bytes(self, profiling: Profiling, progress: Progress = silent) -> dict[int, Self]:
        """A new model with these options for each wanted byte."""
        models = {byte: self.fresh() for byte in profiling.wanted}
        self._fit_all(models, profiling, progress)
        return models

    def _fit_all(self, models: Mapping[int, Self], profiling: Profiling, progress: Progress) -> None:
        used = self._fit_into(models, profiling, progress)
        count, samples = profiling.traces.shape
        examples = evenly_spaced(count, min(FINGERPRINTS, (1 << 24) // samples + 1))
        fingerprints = fingerprints_of(take_rows(profiling.traces, examples))
        for model in models.values():
            model.framing = Framing(samples)
            model.origin = Origin(used)
            model.fingerprints = fingerprints

    def _fit_into(self, models: Mapping[int, Self], profiling: Profiling, progress: Progress) -> int:
        """One byte after another, each from the samples that are chosen for it. Returns how many traces were used."""
        traces = profiling.traces
        form = profiling.forms[0]
        used = len(profiling.traces)
        for byte, model in models.items():
            columns = profiling.chosen.get(byte)
            model.columns = None if columns is None else self._usable(columns, traces.shape[1])
            columns = np.arange(traces.shape[1]) if model.columns is None else model.columns
            rows = held_rows(len(traces), len(columns) * traces.dtype.itemsize, MOST_HELD_BYTES)
            held = read_samples(traces, rows, columns, profiling.mapper).values
            masks = None if profiling.masks is None else profiling.masks[rows]
            model._fit(
                profiling.without_text_leak(held, rows, byte, form, self.seed, foreign=self.foreign),
                profiling.secrets[byte][rows],
                masks,
                progress,
            )
            used = min(used, len(rows))
        return used

    def _usable(self, columns: IndexArray, samples: int) -> IndexArray | None:
        """What it will read, if these columns of so many samples are chosen for it."""
        return columns

    def log_proba(self, traces: Any, public: Any = None) -> FloatArray:
        """(traces, 256) float32 natural-log probabilities of the secret, normalised and finite.

        Args:
            public: (traces,) the byte of the text that meets the key byte. The key's own leak counts only with it.
        """
        framing = self._fitted_framing()
        matrix = framing.apply(as_rows(traces))
        # Matching a device takes the mean of its traces away, and one key's leak with it.
        public = None if public is None or framing.match else as_bytes(public, "public").reshape(-1)
        columns = columns_read([self], matrix.shape[1])
        return np.asarray(self.predict_together([self], select_columns(matrix, columns), columns, [public])[0])

    def predict_together(
        self, models: Sequence[Self], matrix: Rows, columns: IndexArray, publics: Sequence[ByteArray | None]
    ) -> FloatArray:
        """(models, traces, 256): `log_proba` of models of this kind, from some columns of framed traces."""
        result = np.empty((len(models), len(matrix), 256), np.float32)
        for public in (public for public in publics if public is not None):
            require_rows("public", public, len(matrix))

        def fill(rows: slice) -> None:
            block = np.asarray(matrix[rows])
            texts = [None if public is None else public[rows] for public in publics]
            require_finite(block, rows.start)
            with np.errstate(over="ignore", invalid="ignore"):
                result[:, rows] = list(map(normalised, self._log_likelihoods(models, Samples(columns, block), texts)))
            if not np.isfinite(result[:, rows].min()):
                row = rows.start + int(np.isfinite(result[:, rows]).all(axis=(0, 2)).argmin())
                raise InputError(f"trace {row} is so far from those that the model was fitted on that it overflows")

        thread_map(fill, spans(len(matrix), min(self.block_traces, (1 << 22) // matrix.shape[1])))
        return result

    def _log_likelihoods(
        self, models: Sequence[Self], samples: Samples, publics: Sequence[ByteArray | None]
    ) -> list[FloatArray]:
        return [
            model._log_likelihood(samples.values if model.columns is None else samples.at(model.columns))
            for model in models
        ]

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write a .safetensors file, which `load_model` opens. It replaces a model, and with `force` any file."""
        write_stored(Path(path), "model", self.stored(), force=force)

    def stored(self) -> Stored:
        framing = self._fitted_framing().stored()
        stored = self._stored()
        tensors = {**stored.tensors, "fingerprints": self.fingerprints, **framing.tensors}
        settings = {
            "family": self.family,
            "name": self.name,
            "masks_used": self.masks_used,
            **self.origin.settings(),
            **framing.settings,
            **stored.settings,
        }
        return Stored(tensors, settings)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        model = cls._restored(stored)
        model.take_stored_facts(stored)
        return model

    def take_stored_facts(self, stored: Stored) -> None:
        """What every kind of model stores."""
        self.framing = Framing.from_stored(stored)
        self.name = stored.settings["name"]
        self.masks_used = stored.settings["masks_used"]
        self.origin = Origin.from_settings(stored.settings)
        self.fingerprints = stored.tensors["fingerprints"]

    def check(self) -> None:
        """Raise unless the model turns a trace into 256 scores, so that a damaged file fails as it is loaded."""
        framing = self._fitted_framing()
        block = np.asarray(framing.apply(np.zeros((1, framing.samples), np.float32)))
        if self.columns is not None and not np.isin(self.columns, range(block.shape[1])).all():
            raise ValueError("it reads samples that its traces do not have")
        with np.errstate(all="ignore"):
            shape = self._log_likelihoods([self], Samples(np.arange(block.shape[1]), block), [None])[0].shape
        if shape != (1, 256):
            raise InputError(
                f"the model {self.name} gives outputs of shape {shape[1:]}, and evelab needs 256, one for each value"
            )

    def _fitted_framing(self) -> Framing:
        if self.framing is None:
            raise InputError(f"the {self.name} model is not fitted yet; call fit first")
        return self.framing

    def _fit(self, traces: Array, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        raise NotImplementedError

    def _log_likelihood(self, block: Array) -> FloatArray:
        raise NotImplementedError

    def _stored(self) -> Stored:
        raise NotImplementedError

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        raise NotImplementedError


def columns_read(models: Iterable[Model], samples: int) -> IndexArray:
    """Those that any of the models reads, of traces with so many samples; at least one."""
    columns = np.concatenate([np.arange(samples) if model.columns is None else model.columns for model in models])
    return np.unique(columns) if len(columns) else np.zeros(1, np.intp)
