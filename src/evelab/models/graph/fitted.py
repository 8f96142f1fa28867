"""A template with what fitting it showed, and one byte's graph as it is built up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray
from evelab.models.graph.factors import Factor, ShareGraph
from evelab.models.shares import Share
from evelab.models.templates.component import Component
from evelab.models.templates.profile import Profile
from evelab.models.templates.template import Template, patterns_of
from evelab.models.templates.validation import HeldOutBeliefs


@dataclass(frozen=True)
class FittedTemplate:
    template: Template
    shares: Sequence[Share]
    """One for each of its tables."""
    bits: float
    """What the traces show of each of those."""
    held_out: FloatArray
    """(held-out traces, dimensions): their projection by the fit that did not see them."""
    trained: Component
    """That fit, for those points."""

    def on_held_out(self) -> FloatArray:
        """(held-out traces, 256) log-likelihoods."""
        return self.trained.block_log_likelihood(self.held_out)

    @classmethod
    def of(
        cls,
        trained: Component,
        final: Component,
        profile: Profile,
        columns: IndexArray,
        names: Sequence[str],
        counts: FloatArray,
    ) -> Self:
        deviations = np.divide(1, profile.scaling.scale, out=np.zeros(len(columns)), where=profile.scaling.scale > 0)
        shares = [
            Share(
                name,
                columns,
                np.minimum(np.vecdot(patterns, patterns), 1).astype(np.float32),
                (patterns * deviations[:, None]).astype(np.float32),
            )
            for name, patterns in zip(names, patterns_of(final, profile, counts), strict=True)
        ]
        spread = np.cov(np.concatenate(final.tables).T, aweights=counts.ravel())
        bits = np.linalg.slogdet(np.eye(final.tables.shape[2]) + spread)[1] / (2 * np.log(2))
        points = profile.validation @ trained.projection.astype(np.float32)
        on_points = Component(np.eye(points.shape[1]), trained.tables)
        return cls(Template.of(final, profile, columns), shares, min(float(bits), 8), points, on_points)


@dataclass
class GraphFit:
    """One byte's graph, with the evidence that its factors give about the held-out traces."""

    evidence: HeldOutBeliefs
    held_out: IndexArray
    """The profiling traces that the evidence is about."""
    traces: int
    """How many it was fitted and validated on."""
    graph: ShareGraph = field(default_factory=ShareGraph)
    fits: dict[Template, FittedTemplate] = field(default_factory=dict)
    gains: dict[Factor, float] = field(default_factory=dict)
    masks_used: bool = False
    tells_key: bool = False
    other_bits: float = 0.0
    """What factors give that are not in the evidence."""

    @property
    def information(self) -> float:
        return self.evidence.information + self.other_bits

    def add(self, factor: Factor, bits: float, fits: Iterable[FittedTemplate] = ()) -> None:
        self.graph = replace(self.graph, factors=[*self.graph.factors, factor])
        self.gains[factor] = bits
        self.fits |= {fit.template: fit for fit in fits}

    def shares(self) -> list[Share]:
        factors = self.graph.all_factors()
        whole = sum(max(bits, 0) for bits in self.gains.values())
        indices = {factor: slot.index for slot in self.graph.slots for factor in slot.factors}
        parts: dict[Template, dict[int, float]] = {}
        for number, factor in enumerate(factors):
            others = (indices.get(factor), self.graph.multiplier if factor.multiplied else None)
            members = [*factor.masks, *factor.shares, *filter(None, others)]
            shown = sum(self.fits[template].bits for template in members) or 1
            for template in members:
                of_factor = max(self.gains[factor], 0) / whole if whole else 1 / len(factors)
                parts.setdefault(template, {})[number] = of_factor * self.fits[template].bits / shown
        roles: dict[Template | None, str] = {mask: "mask" for factor in factors for mask in factor.masks}
        roles |= dict.fromkeys(indices.values(), "index") | {self.graph.multiplier: "multiplier"}
        return [
            replace(
                share,
                factor=tuple(by_factor),
                part=sum(by_factor.values()) / len(self.fits[template].shares),
                role=roles.get(template, ""),
            )
            for template, by_factor in parts.items()
            for share in self.fits[template].shares
        ]
