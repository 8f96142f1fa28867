"""The graph of one byte's shares, and how their likelihoods combine into that of the secret."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, TypeVar, cast

import numpy as np

from evelab.algorithms.masking import PRODUCTS
from evelab.core.arrays import ByteArray, FloatArray, IndexArray
from evelab.core.bits import VALUES
from evelab.models.graph.mask_kernel import mask_sums
from evelab.models.graph.shuffling import PLACES, slot_posteriors
from evelab.models.templates.template import Template

Result = TypeVar("Result")

FLOOR = -27.0
"""A product of three likelihoods then stays a normal float32."""
MOST_MULTIPLIERS = 8
NEGLIGIBLE = 0.01
"""A multiplier that is less likely than this gets no sum of its own."""
_NO_SHARE = np.empty(0, np.float32)


class SharedLikelihoods:
    """Some traces as templates see them. What the graphs of several bytes share is computed once.

    Args:
        of: gives a template's (traces, 256) log-likelihoods, each row less its largest.
    """

    def __init__(self, traces: int, of: Callable[[Template], FloatArray]) -> None:
        self.traces = traces
        self.of = of
        self._known: dict[Hashable, Any] = {}

    def once(self, name: Hashable, compute: Callable[[], Result]) -> Result:
        if name not in self._known:
            self._known[name] = compute()
        return cast(Result, self._known[name])


@dataclass(frozen=True, eq=False)
class Factor:
    """Shares that together say something about the secret s.

    With a mask r, which is the XOR of `masks`, its likelihood is Σ_r L(r) · Π_i L_i(a · forms[i][s] ^ r).
    """

    shares: tuple[Template, ...]
    """One or two. A template of a coupled pair gives the likelihood of the pair's XOR, and so needs no mask."""
    forms: tuple[ByteArray, ...]
    masks: tuple[Template, ...] = ()
    """Two shares may do without, if their common mask does not leak."""
    multiplied: bool = False
    """Whether a is the graph's multiplier, and not 1."""
    keyed: bool = False
    """Whether its one share is the key, which is the form XOR the public byte."""
    weight: float = 1.0

    @cached_property
    def _multiples(self) -> ByteArray:
        """(256, 2, 256): both forms, times each multiplier."""
        return np.ascontiguousarray(PRODUCTS[:, np.array([self.forms[0], self.forms[-1]])])

    def likelihoods(self, reading: SharedLikelihoods) -> list[FloatArray]:
        """What `log_likelihood` needs of the traces, whatever the multiplier."""
        if len(self.shares) == 1 and not self.masks:
            return [reading.of(self.shares[0])]
        masks = [reading.once((mask.identity, "exp"), partial(_exp_of, reading, mask)) for mask in self.masks]
        shares = [_exp_of(reading, share) for share in self.shares]
        return [reduce(_of_xor, masks) if masks else np.ones_like(shares[0]), *shares]

    def log_likelihood(self, likelihoods: Sequence[FloatArray], by: ByteArray | None = None) -> FloatArray:
        """(traces, 256) before its weight, given each trace's multiplier or, for the key, its public byte."""
        if len(likelihoods) == 1 and by is None:
            return likelihoods[0].take(self.forms[0], axis=1)
        by = np.ones(len(likelihoods[0]), np.uint8) if by is None else by
        if len(likelihoods) == 1:
            values = self.forms[0] ^ by[:, None] if self.keyed else self._multiples[by, 0]
            return np.take_along_axis(likelihoods[0], values, axis=1)
        mask, first, second = (part.ravel() for part in [*likelihoods, _NO_SHARE][:3])
        sums = mask_sums(mask, first, second, self._multiples, by)
        return np.log(sums, out=sums).reshape(-1, 256)


@dataclass(frozen=True)
class Slot:
    """One turn of a shuffled loop."""

    factors: Sequence[Factor]
    index: Template | None
    """Of the byte that it holds."""


@dataclass(frozen=True)
class ShareGraph:
    factors: Sequence[Factor] = ()
    """Those that are about this byte in every trace."""
    slots: Sequence[Slot] = ()
    byte: int = 0
    """What a slot's index is when it holds this byte."""
    multiplier: Template | None = None

    def all_factors(self) -> list[Factor]:
        return [*self.factors, *(factor for slot in self.slots for factor in slot.factors)]

    def templates(self) -> list[Template]:
        """Each once."""
        shares = (template for factor in self.all_factors() for template in (*factor.masks, *factor.shares))
        others = (*(slot.index for slot in self.slots), self.multiplier)
        return list(dict.fromkeys([*shares, *filter(None, others)]))

    def log_likelihood(self, reading: SharedLikelihoods, public: ByteArray | None = None) -> FloatArray:
        """(traces, 256). The key's own leak counts only where the (traces,) public byte is given."""
        total = _of_factors(self.factors, reading, self.multiplier, public)
        if not self.slots:
            return total
        loop = tuple(factor.shares[0].identity for slot in self.slots for factor in slot.factors)
        holds, in_slots = reading.once(loop, lambda: self._loop(reading))
        chances = holds[:, :, self.byte]
        elsewhere = np.maximum(1 - chances.sum(axis=0), 1e-6)[:, None]
        return np.asarray(total + np.log(256 * np.einsum("jt,jtv->tv", chances, in_slots) + elsewhere))

    def _loop(self, reading: SharedLikelihoods) -> tuple[FloatArray, FloatArray]:
        """The chance that each slot holds each byte, and that of each value in each slot. All bytes share them."""
        indices = [None if slot.index is None else reading.of(slot.index)[:, :PLACES] for slot in self.slots]
        values = [_normalised(_of_factors(slot.factors, reading, self.multiplier, None)) for slot in self.slots]
        return slot_posteriors(indices, reading.traces), np.array(values)


def _of_factors(
    factors: Sequence[Factor], reading: SharedLikelihoods, multiplier: Template | None, public: ByteArray | None
) -> FloatArray:
    total = np.zeros((reading.traces, 256), np.float32)
    for factor in factors:
        if not factor.multiplied and (public is not None or not factor.keyed):
            by = public if factor.keyed else None
            total += np.float32(factor.weight) * factor.log_likelihood(factor.likelihoods(reading), by)
    if multiplier and (multiplied := [factor for factor in factors if factor.multiplied]):
        total += _over_multipliers(multiplied, reading, _normalised(reading.of(multiplier)))
    return total


def _over_multipliers(factors: Sequence[Factor], reading: SharedLikelihoods, chances: FloatArray) -> FloatArray:
    """The sum over the likeliest multipliers. The others say nothing, so they add the same to every secret."""
    likelihoods = [factor.likelihoods(reading) for factor in factors]
    total = np.full(chances.shape, -np.inf, np.float32)
    left = np.ones(len(chances), np.float32)
    usual = None
    for places, multipliers in _likeliest(chances):
        terms = sum(
            np.float32(factor.weight) * factor.log_likelihood([part[places] for part in parts], multipliers)
            for factor, parts in zip(factors, likelihoods, strict=True)
        )
        if usual is None:
            top = np.max(terms, axis=1, keepdims=True)
            usual = top + np.log(_exp(terms - top).mean(axis=1, keepdims=True))
        total[places] = np.logaddexp(total[places], terms + np.log(chances[places, multipliers, None]))
        left[places] -= chances[places, multipliers]
    return np.asarray(np.logaddexp(total, usual + np.log(np.maximum(left, 1e-6))[:, None]))


def _likeliest(chances: FloatArray) -> Iterator[tuple[IndexArray, ByteArray]]:
    """The likeliest value of every trace, then the second of the traces where that is likely enough, and so on."""
    left = chances.copy()
    places = np.arange(len(chances))
    for _ in range(MOST_MULTIPLIERS):
        values = left[places].argmax(axis=1)
        yield places, values.astype(np.uint8)
        left[places, values] = 0
        if not len(places := places[left[places].max(axis=1) > NEGLIGIBLE]):
            return


def _exp(log_likelihood: FloatArray) -> FloatArray:
    floored = np.maximum(log_likelihood, np.float32(FLOOR), dtype=np.float32)
    return np.asarray(np.exp(floored, out=floored))


def _exp_of(reading: SharedLikelihoods, template: Template) -> FloatArray:
    return _exp(reading.of(template))


def _normalised(log_likelihood: FloatArray) -> FloatArray:
    chances = _exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _of_xor(first: FloatArray, second: FloatArray) -> FloatArray:
    """The likelihood of the XOR of two values, scaled and floored as theirs are."""
    forms = np.array([[VALUES, VALUES]])
    choices = np.zeros(len(first), np.uint8)
    sums = mask_sums(first.ravel(), second.ravel(), _NO_SHARE, forms, choices).reshape(-1, 256)
    return np.asarray(np.maximum(sums / sums.max(axis=1, keepdims=True), np.exp(np.float32(FLOOR))))
