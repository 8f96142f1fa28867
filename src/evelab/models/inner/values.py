"""The fitted templates of a cipher's inner values, with the graph that ties them to the key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evelab.algorithms.wiring import PARTS, View, Wiring
from evelab.core.arrays import ByteArray, FloatArray, IndexArray
from evelab.core.bits import VALUES
from evelab.models.graph.factors import SharedLikelihoods, ShareGraph
from evelab.models.shares import Share
from evelab.models.templates.bank import TemplateBank
from evelab.models.templates.samples import Samples


@dataclass(frozen=True)
class InnerValue:
    name: str
    kind: str
    """Shared by the values that differ only in their places."""
    graph: ShareGraph
    """Of the value itself, or of its shares."""
    shares: Sequence[Share]
    weight: float
    """Below 1 where it repeats what another view of its node says."""
    bits: float
    """What it adds, in each trace."""
    is_tabled: bool = False
    """Whether it is the distance of two bytes that show little else. It then gets a table of both key bytes, since
    messages from trace to trace would have nothing to start from."""
    is_key: bool = False
    """Whether it follows from the key alone. Under one key its errors do not average out."""

    @property
    def is_plain(self) -> bool:
        """Whether it is one template of the value itself."""
        first, *others = self.graph.factors
        return not (others or first.masks) and [len(share.component.tables) for share in first.shares] == [1]


@dataclass(frozen=True, eq=False)
class InnerValues:
    values: Sequence[InnerValue]
    wiring: Wiring
    """With a view for each."""

    @cached_property
    def columns(self) -> IndexArray:
        return np.unique(np.concatenate([one.columns for value in self.values for one in value.graph.templates()]))

    @property
    def parameters(self) -> int:
        return sum(one.component.parameters for value in self.values for one in value.graph.templates())

    @cached_property
    def _plain(self) -> list[int]:
        return [index for index, value in enumerate(self.values) if value.is_plain]

    @cached_property
    def _bank(self) -> TemplateBank:
        return TemplateBank([self.values[index].graph.factors[0].shares[0] for index in self._plain])

    @cached_property
    def _weights(self) -> FloatArray:
        weights = np.array([value.weight for value in self.values], np.float32)
        weights[self._plain] *= [self.values[index].graph.factors[0].weight for index in self._plain]
        return weights[:, None, None]

    def log_likelihoods(self, samples: Samples) -> FloatArray:
        """(values, traces, 256), up to a constant in each row."""
        result = np.empty((len(self.values), len(samples), len(VALUES)), np.float32)
        if self._plain:
            result[self._plain] = self._bank.log_likelihoods(samples)
        reading = SharedLikelihoods(len(samples), lambda template: template.log_likelihood(samples))
        for index in set(range(len(self.values))).difference(self._plain):
            result[index] = self.values[index].graph.log_likelihood(reading)
        result *= self._weights
        return result


class TextSums:
    """The XORs of the bytes of a text that the bits of each mask name."""

    def __init__(self, masks: Sequence[int]) -> None:
        distinct, self._numbers = np.unique(np.array(masks, np.intp), return_inverse=True)
        self._chosen = (distinct[:, None] >> np.arange(PARTS) & 1).astype(np.uint8)

    def of(self, texts: ByteArray) -> ByteArray:
        """(traces, masks)"""
        return np.asarray(np.bitwise_xor.reduce(texts[:, None] * self._chosen, axis=2).take(self._numbers, axis=1))


def seen_through(view: View, texts: ByteArray) -> ByteArray:
    """(traces, 256): the view's value for each value of its node."""
    before, after = TextSums([view.before, view.after]).of(texts).T[..., None]
    return np.asarray(view.values[VALUES ^ before] ^ after)
