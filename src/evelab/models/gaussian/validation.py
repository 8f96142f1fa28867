"""Choosing among components by how well they predict held-out traces."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from evelab.core.arrays import ByteArray, FloatArray
from evelab.models.masking.component import Component, normalised

Choice = TypeVar("Choice")
SHARPNESS = (0.9, 0.75, 0.55, 0.35, 0.15)


@dataclass(frozen=True)
class Gain:
    """Bits that a component adds, trace by trace."""

    bits: FloatArray

    @property
    def mean(self) -> float:
        return float(self.bits.mean())

    def beats(self, other: "Gain | None" = None, errors: float = 0.0) -> bool:
        """Whether it is ahead of `other`, or of nothing, by so many standard errors."""
        lead = self.bits if other is None else self.bits - other.bits
        return bool(lead.mean() > errors * lead.std() / np.sqrt(len(lead)))


def best_of(options: Iterable[Choice], gain: Callable[[Choice], Gain], errors: float) -> Choice:
    """Options come in order of preference; a later one must be ahead by so many standard errors."""
    return reduce(lambda best, other: other if gain(other).beats(gain(best), errors) else best, options)


class Validation:
    """Standardised held-out traces, and the evidence of the components accepted so far."""

    def __init__(self, traces: FloatArray, secret: ByteArray) -> None:
        self.traces, self.secret = traces, secret
        self._evidence = np.zeros((len(traces), 256), np.float32)
        self._bits = np.zeros(len(traces))

    @property
    def information(self) -> float:
        return float(self._bits.mean())

    def gain(self, component: Component) -> Gain:
        return Gain(self._bits_of(self._evidence + component.log_likelihood(self.traces)) - self._bits)

    def sharpness(self, component: Component, gain: Gain) -> tuple[float, Gain]:
        """The factor that cures overconfidence, given the component's own gain: 1, unless less is clearly better."""
        best = 1.0
        for factor in SHARPNESS:
            if not (other := self.gain(component.sharpened(factor))).beats(gain, 1):
                break
            best, gain = factor, other
        return best, gain

    def accept(self, component: Component) -> None:
        self._evidence += component.log_likelihood(self.traces)
        self._bits = self._bits_of(self._evidence)

    def _bits_of(self, evidence: FloatArray) -> FloatArray:
        true = normalised(evidence)[np.arange(len(evidence)), self.secret]
        return np.asarray(8 + np.maximum(true / np.log(2), -40), float)
