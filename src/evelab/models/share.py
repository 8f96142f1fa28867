"""The share model, and the template that is its case without masking."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from evelab.algorithms.catalogue import algorithm_of
from evelab.core.arguments import with_python_numbers
from evelab.core.arrays import ByteArray, FloatArray
from evelab.core.bits import VALUES
from evelab.core.errors import InputError, require_at_least
from evelab.core.progress import Progress
from evelab.core.store import Stored
from evelab.models.base import Model
from evelab.models.files import published
from evelab.models.files.graphs import restored_graph, stored_graph
from evelab.models.graph.assembling import Limits
from evelab.models.graph.factors import Factor, SharedLikelihoods, ShareGraph
from evelab.models.learning import learn_graphs
from evelab.models.profiling import Profiling
from evelab.models.templates.bank import likelihoods_of
from evelab.models.templates.component import Component
from evelab.models.templates.samples import Samples
from evelab.models.templates.template import Template
from evelab.preparation.framing import Framing

FEWEST_TRACES = 20


@with_python_numbers
class ShareModel(Model):
    """Gaussian templates of every share that leaks, joined in the graph that the masking gives them.

    `fit` needs no options: it finds the masks that matter or, without masks, the shares themselves, and
    makes every choice on a validation part of the traces. With L the likelihood of a share's value, one
    pair of shares gives

        p(secret | trace) ∝ Σ_r L_mask(r) · L_masked(secret ^ r)

    Args:
        dimensions: the most that a pair of shares may have.
        components: the most factors that a byte, or a slot of a shuffled loop, may have. With 1, the model is
            the one pair of shares of the published layout.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=3000, attack=0, samples=60, keys="variable")).profiling
    >>> model = ShareModel().fit(data.traces, data.labels, data.masks)
    >>> [share.name for share in model.shares]
    ['mask 2', 'secret ^ mask 2']
    >>> model.log_proba(data.traces[:5]).shape
    (5, 256)
    """

    family = "share"
    name = "share"
    picks_samples = validates = gives_likelihoods = True
    _seeks_shares = True

    def __init__(self, dimensions: int = 16, components: int = 8, seed: int = 0) -> None:
        super().__init__(seed)
        require_at_least("dimensions", dimensions, 1)
        require_at_least("components", components, 1)
        self._limits = Limits(dimensions, components)
        self._take(ShareGraph())

    def _take(self, graph: ShareGraph) -> None:
        self.graph = graph
        self.columns = np.unique(np.concatenate([np.empty(0, np.intp), *(one.columns for one in graph.templates())]))

    def blank(self) -> Self:
        model = self.fresh()
        model._take(ShareGraph())
        model.shares = []
        model.masks_used = False
        model.validation_information = 0.0
        return model

    @property
    def parameters(self) -> int:
        return sum(template.component.parameters for template in self.graph.templates())

    def _fit_into(self, models: Mapping[int, Self], profiling: Profiling, progress: Progress) -> int:
        if not self._seeks_shares:
            profiling = replace(profiling, masks=None)
        if self._limits.is_plain_pair:
            profiling = replace(profiling, forms=profiling.forms[:1])
        graph_fits = {}
        if len(profiling.traces) >= FEWEST_TRACES:
            graph_fits = learn_graphs(profiling, self._limits, self.seed, progress, blind=self._seeks_shares)
        for byte, model in models.items():
            graph_fit = graph_fits.get(byte)
            model._take(graph_fit.graph if graph_fit else ShareGraph())
            model.shares = graph_fit.shares() if graph_fit else []
            model.masks_used = bool(graph_fit and graph_fit.masks_used)
            model.tells_key = bool(graph_fit and graph_fit.tells_key)
            model.validation_information = graph_fit.information if graph_fit else 0.0
        return min((graph_fit.traces for graph_fit in graph_fits.values()), default=len(profiling.traces))

    def _log_likelihoods(
        self, models: Sequence[Self], samples: Samples, publics: Sequence[ByteArray | None]
    ) -> list[FloatArray]:
        templates = (template for model in models for template in model.graph.templates())
        reading = SharedLikelihoods(len(samples), likelihoods_of(templates, samples))
        return [model.graph.log_likelihood(reading, public) for model, public in zip(models, publics, strict=True)]

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Write safetensors or, for a name ending in .bin, the published layout of simple_model.bin."""
        if Path(path).suffix.lower() != ".bin":
            return super().save(path, force=force)
        target = self.origin.built_in_target
        if self.origin.target and not (target and algorithm_of(target) == "aes"):
            raise InputError(published.ONLY_AES)
        return published.write(Path(path), published.as_pair(self.graph, self._fitted_framing()), force=force)

    @classmethod
    def from_component(cls, component: Component) -> Self:
        """A model that applies one component to raw traces."""
        model = cls()
        samples = len(component.projection)
        model._take(ShareGraph([Factor((Template(np.arange(samples), np.zeros(samples), component),), (VALUES,))]))
        model.framing = Framing(samples)
        return model

    def _stored(self) -> Stored:
        stored = stored_graph(self.graph, self.shares)
        return Stored(stored.tensors, {**stored.settings, "validation_information": self.validation_information})

    @classmethod
    def _restored(cls, stored: Stored) -> Self:
        model = cls()
        graph, model.shares = restored_graph(stored)
        model._take(graph)
        model.validation_information = stored.settings["validation_information"]
        return model


class TemplateModel(ShareModel):
    """Linear discriminant analysis of the secret itself, for devices without masking.

    It has the arguments of `ShareModel`. With u a projection of the trace in which the noise is white:

        p(secret | trace) ∝ exp(−½ |u − mean[secret]|²)

    >>> secret = np.arange(512) % 256
    >>> traces = np.bitwise_count(secret)[:, None] + np.random.default_rng(0).normal(0, 0.1, (512, 4))
    >>> int(TemplateModel().fit(traces, secret).log_proba(traces[255:256]).argmax())
    255
    """

    family = "template"
    name = "template"
    _seeks_shares = False


def may_travel(model: Model) -> bool:
    """To another machine, to be fitted. Any other is the user's object, or keeps checkpoints on this machine."""
    return type(model) in (ShareModel, TemplateModel)
