"""A deep network as one of evelab's models."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Self

import numpy as np

from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, as_rows, chunks, require_finite
from evelab.core.errors import InputError
from evelab.core.extras import require_torch
from evelab.core.progress import Progress
from evelab.core.store import Stored
from evelab.models.base import Model
from evelab.models.networks.architectures import ARCHITECTURES, Builder
from evelab.models.networks.layers import Layer, forward
from evelab.models.networks.schedule import Training
from evelab.statistics.moments import PowerSums

SCALINGS = ("none", "standard", "min-max")


@with_python_numbers
class Network(Model):
    """One of the published networks, by name; fitting it needs PyTorch, and predicting does not.

    Args:
        name: `mlp-small`, `ascad-mlp`, `ascad-cnn`, `zaid-cnn` or `zaid-cnn-desync50`.
        training: a `Training`, for what is to differ from the published schedule.

    >>> traces = np.random.default_rng(0).normal(size=(200, 10))
    >>> Network("mlp-small", Training(epochs=1)).fit(traces, np.arange(200)).log_proba(traces[:5]).shape
    (5, 256)
    """

    family = "network"
    block_traces = 128

    def __init__(self, name: str, training: Training | None = None, seed: int = 0) -> None:
        super().__init__(seed)
        self.name = name
        self._training = training or Training()
        self.layers: Sequence[Layer] = ()
        self._input: FloatArray = np.array([[0.0], [1.0]])
        """What is taken from each sample, and what it is then multiplied by."""

    @property
    def takes_chosen_samples(self) -> bool:
        return not self._training.whole_traces

    def _usable(self, columns: IndexArray, samples: int) -> IndexArray | None:
        """With the nearest other samples, where its pooling layers need more."""
        fewest = ARCHITECTURES[self.name].fewest_samples if self.name in ARCHITECTURES else 1
        if len(columns) >= fewest:
            return columns
        distances = np.abs(np.arange(samples)[:, None] - columns).min(axis=1)
        return np.sort(np.argsort(distances, kind="stable")[:fewest])

    @property
    def parameters(self) -> int:
        return sum(weight.size for layer in self.layers for weight in layer.weights)

    def scale_input(self, scaling: str, traces: Any) -> Self:
        """Scale each sample as the network expects, by its statistics over the traces that it was trained on.

        Args:
            scaling: `standard` for mean 0 and deviation 1, `min-max` for the range 0 to 1, or `none`.
        """
        if scaling not in SCALINGS:
            raise InputError(f"there is no scaling {scaling!r}; choose from {', '.join(SCALINGS)}")
        matrix = as_rows(traces) if self.framing is None else self.framing.apply(as_rows(traces))
        sums = PowerSums()
        lowest = np.full(matrix.shape[1], np.inf)
        highest = np.full(matrix.shape[1], -np.inf)
        for rows, block in chunks(matrix):
            require_finite(block, rows.start)
            sums.update(block)
            lowest = np.minimum(lowest, block.min(axis=0))
            highest = np.maximum(highest, block.max(axis=0))
        origin, spread = {
            "none": (np.zeros(1), np.ones(1)),
            "standard": (sums.mean(), np.sqrt(sums.central()[2])),
            "min-max": (lowest, highest - lowest),
        }[scaling]
        self._input = np.array([origin, 1 / np.where(spread > 0, spread, 1)])
        return self

    def _scaled(self, block: Array) -> FloatArray:
        return np.asarray((block - self._input[0]) * self._input[1], np.float32)

    def _fit(self, traces: Array, secret: ByteArray, masks: ByteArray | None, progress: Progress) -> None:
        if self.name not in ARCHITECTURES:
            raise InputError(f"there is no network {self.name!r} to train; choose from {', '.join(ARCHITECTURES)}")
        require_torch(self.name)
        if len(traces) < 20:
            raise InputError(f"training {self.name} needs at least 20 traces, not {len(traces)}")
        from evelab.models.networks.training import Trainer

        published = ARCHITECTURES[self.name]
        layers = published.build(Builder(traces.shape[1], self.seed, he=published.he_initialisation))
        self.framing = None
        self.scale_input(published.scaling, traces)
        self.layers = Trainer(
            self.name, layers, published, self._training, traces, secret, self._scaled, self.seed
        ).run(progress)

    def _log_likelihood(self, block: Array) -> FloatArray:
        return forward(self.layers, self._scaled(block))

    def _stored(self) -> Stored:
        tensors = {
            f"layer.{index}.{place}": weight
            for index, layer in enumerate(self.layers)
            for place, weight in enumerate(layer.weights)
        }
        layers = [
            {part.name: getattr(layer, part.name) for part in fields(layer)} | {"weights": len(layer.weights)}
            for layer in self.layers
        ]
        if self.columns is not None:
            tensors["columns"] = self.columns.astype(np.int32)
        return Stored({**tensors, "input": self._input}, {"layers": layers})

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        network = cls(stored.settings["name"])
        network._input = stored.tensors["input"]
        network.columns = stored.tensors["columns"].astype(np.intp) if "columns" in stored.tensors else None
        network.layers = [
            Layer(
                **layer | {"weights": [stored.tensors[f"layer.{index}.{place}"] for place in range(layer["weights"])]}
            )
            for index, layer in enumerate(stored.settings["layers"])
        ]
        return network
