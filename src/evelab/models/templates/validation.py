"""Choosing among components by how well they predict held-out traces."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import reduce
from typing import Self, TypeVar

import numpy as np

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray
from evelab.models.templates.component import Component
from evelab.statistics.uniformity import is_uniform

Choice = TypeVar("Choice")
VALIDATION_SHARE = 0.2
MOST_VALIDATION = 5000
LOWER_WEIGHTS = (0.9, 0.75, 0.55, 0.35, 0.15)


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


class HeldOutBeliefs:
    """What the factors accepted so far say about the secret of each held-out trace."""

    def __init__(self, secret: ByteArray, held_out: IndexArray, inputs: Array | None) -> None:
        # An input that was measured many times says nothing of how often the secret takes its values.
        distinct = secret if inputs is None else secret[np.unique(inputs, return_index=True)[1]]
        self.secret = secret[held_out]
        counts = np.bincount(distinct, minlength=256)
        prior = np.ones(256) if is_uniform(counts) else counts + 0.01
        self._log_prior = np.log(prior / prior.sum()).astype(np.float32)
        self._total = np.tile(self._log_prior, (len(held_out), 1))
        self._bits = np.zeros(len(held_out))

    @property
    def information(self) -> float:
        return float(self._bits.mean())

    @property
    def is_informative(self) -> bool:
        return Gain(self._bits).beats(errors=2)

    @property
    def log_likelihood(self) -> FloatArray:
        """(held-out traces, 256), of all factors together."""
        return np.asarray(self._total - self._log_prior)

    def about(self, secret: Array) -> Self:
        """Another value of the same traces, which is uniform, before any factor."""
        other = copy(self)
        other.secret = secret
        other._log_prior = np.full(256, -np.log(256), np.float32)
        return other.emptied()

    def emptied(self) -> Self:
        """Of the same traces, before any factor."""
        other = copy(self)
        other._total = np.tile(self._log_prior, (len(self.secret), 1))
        other._bits = np.zeros(len(self.secret))
        return other

    def beats(self, other: Self, errors: float) -> bool:
        return Gain(self._bits).beats(Gain(other._bits), errors)

    def gain(self, log_likelihood: FloatArray) -> Gain:
        return Gain(self._bits_of(self._total + log_likelihood) - self._bits)

    def weight(self, log_likelihood: FloatArray) -> tuple[float, Gain]:
        """What to multiply it by, and the gain then. It is 1, unless the factor repeats what others have said."""
        best = 1.0
        gain = self.gain(log_likelihood)
        for weight in LOWER_WEIGHTS:
            if not (other := self.gain(log_likelihood * np.float32(weight))).beats(gain, 1):
                break
            best = weight
            gain = other
        return best, gain

    def accept(self, log_likelihood: FloatArray) -> None:
        self._total += log_likelihood
        self._bits = self._bits_of(self._total)

    def _bits_of(self, total: FloatArray) -> FloatArray:
        shifted = total - total.max(axis=1, keepdims=True)
        true = shifted[np.arange(len(total)), self.secret]
        true -= np.log(np.exp(np.maximum(shifted, -80, out=shifted), out=shifted).sum(axis=1))
        return np.asarray((np.maximum(true, -40 * np.log(2)) - self._log_prior[self.secret]) / np.log(2), float)


@dataclass(frozen=True)
class Validation:
    """Standardised held-out traces, as evidence about one form of the secret."""

    traces: FloatArray
    form: ByteArray
    evidence: HeldOutBeliefs

    @property
    def secret(self) -> ByteArray:
        return self.form[self.evidence.secret]

    def log_likelihood(self, component: Component) -> FloatArray:
        return component.log_likelihood(self.traces).take(self.form, axis=1)

    def gain(self, component: Component) -> Gain:
        return self.evidence.gain(self.log_likelihood(component))


def validation_count(traces: int, share: float = VALIDATION_SHARE) -> int:
    return min(int(traces * share), MOST_VALIDATION)


def validation_rows(traces: int, seed: int, share: float = VALIDATION_SHARE, inputs: Array | None = None) -> IndexArray:
    """A random part of the profiling traces, on which every choice is made."""
    rng = np.random.default_rng(seed)
    count = validation_count(traces, share)
    if inputs is None or inputs.max() + 1 == traces:
        return np.sort(rng.choice(traces, count, replace=False))
    # An input that fills much of the set, as in a fixed-against-random test, comes last.
    counts = np.bincount(inputs)
    turns = rng.random(len(counts)) + (counts > count / 4)
    return np.sort(np.argsort(turns[inputs], kind="stable")[:count])
