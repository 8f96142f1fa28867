"""What a t-test found."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray


@dataclass(frozen=True)
class TTest:
    """Sample numbers count from the start of the window."""

    name: str
    order: int
    scores: FloatArray
    """Welch's t: (samples,), or for pairs (features, features) with the pairs above the diagonal."""
    threshold: float
    sizes: tuple[int, int]
    hits: IndexArray
    """(hits, 1 or 2): where in `scores` the groups differ, the strongest first."""
    samples: int
    smallest_effect: float | None = None
    """What is found 9 times in 10 at a typical sample. By order, a difference of the means in standard deviations, a
    relative rise of the variance, or a difference in skewness; for pairs, a difference in correlation."""
    deviation: float = 0.0
    """Of a typical sample, in the traces' units."""
    growth_traces: IndexArray = field(default_factory=lambda: np.empty(0, np.intp))
    growth: FloatArray = field(default_factory=lambda: np.empty(0))
    """The largest |t| after each of `growth_traces`."""
    offset: float | None = None
    """Set where group 0 lies so much above group 1 over the whole trace."""
    only_offset: bool = False
    """Whether that is all the difference."""
    discounted: str | None = None
    """Why something past the threshold does not count."""
    apart: bool = False
    """Whether the groups were measured apart, and no second set has repeated the difference."""
    explained: IndexArray | None = None
    """The differing samples at which the texts' ordinary leaks leave nothing; None where that was not examined."""
    unexamined: int = 0
    """How many of the weakest hits were too many for that."""

    @property
    def of_pairs(self) -> bool:
        return self.scores.ndim == 2

    @property
    def width(self) -> int:
        """How many neighbouring samples were summed to one feature."""
        return -(-self.samples // len(self.scores))

    @property
    def kind(self) -> str:
        return "pairs of samples" if self.of_pairs else f"order {self.order}"

    @property
    def differs(self) -> bool:
        return bool(len(self.hits))

    @property
    def leaks(self) -> bool:
        return self.differs and not self.apart

    @property
    def largest_t(self) -> float:
        # Products are summed in float32, whose last digits depend on how the traces were batched.
        largest = float(np.abs(self.scores).max())
        return round(largest, 2) if self.of_pairs else largest

    @property
    def peak(self) -> list[int]:
        """The sample, or the two, of the largest |t|."""
        place = np.unravel_index(np.abs(self.scores).argmax(), self.scores.shape)
        return [int(feature) * self.width for feature in place]

    @property
    def t(self) -> FloatArray:
        """(samples,); for pairs, each sample's strongest."""
        if not self.of_pairs:
            return self.scores
        both = self.scores + np.triu(self.scores, 1).T
        return np.repeat(both[np.arange(len(both)), np.abs(both).argmax(axis=1)], self.width)[: self.samples]

    @property
    def leaking_samples(self) -> IndexArray:
        return self.differing_samples if self.leaks else np.empty(0, np.intp)

    @property
    def differing_samples(self) -> IndexArray:
        return self.samples_of(np.unique(self.hits))

    def samples_of(self, features: IndexArray) -> IndexArray:
        samples = (features[:, None] * self.width + np.arange(self.width)).reshape(-1)
        return np.asarray(samples[samples < self.samples])

    def at(self, places: IndexArray) -> FloatArray:
        return np.asarray(self.scores[*places.T])

    def keeping(self, kept: Array | bool, why: str) -> Self:
        """Only those of the hits."""
        hits = self.hits[np.broadcast_to(kept, len(self.hits))]
        return self if len(hits) == len(self.hits) else replace(self, hits=hits, discounted=why)


def past(scores: FloatArray, threshold: float) -> IndexArray:
    """The places of the scores that pass the threshold, the strongest first."""
    places = np.argwhere(np.abs(scores) > threshold)
    return np.asarray(places[np.argsort(-np.abs(scores[*places.T]), kind="stable")])
