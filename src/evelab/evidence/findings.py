"""A dependence of the traces on the key, with its place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.targets import Target
from evelab.core.arrays import Array, ByteArray, FloatArray


@dataclass(frozen=True, eq=False)
class LeakingFeature:
    """What an attack on a finding needs."""

    observed: FloatArray
    """(traces,)"""
    fields: Mapping[str, ByteArray]
    """The texts and keys of those traces."""
    shapes: Array | None
    """(256, shapes): what leaks of each value, such as one bit; None for its weight."""


@dataclass(frozen=True)
class Finding:
    variable: str
    """Such as `S-box output 0`."""
    round: int | None
    """From 1."""
    order: int
    samples: tuple[int, ...]
    """Where it peaks: one sample for each factor of the product, or for each share."""
    sample_ranges: tuple[tuple[int, int], ...]
    """The first and last sample of the burst around each."""
    p_value: float
    """Corrected for the whole command."""
    z: float
    method: str
    """How it was found."""
    leaking_bytes: tuple[int, ...] = ()
    """Of the outer round key, if it hangs on nothing else."""
    target: Target | None = None
    """What a model of those bytes should predict."""
    rare: bool = False
    """Whether it shows in so few traces that they look like glitches."""
    aligned: bool = False
    key: str | None = None
    """The whole cipher key as hex, if an attack recovered it."""
    traces_needed: int | None = None
    """By that attack, or for a part of the key by one on the finding's own feature."""
    ranges_by_byte: Mapping[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    """Where bytes were pooled: the ranges of each."""
    used_masks: bool = False
    is_attack: bool = False
    """Whether it was found without the key."""
    may_match_by_chance: bool = False
    """Whether its subkeys are so small that a wrongly stated key could have the right ones."""
    candidate: Candidate | None = None
    correlation: float = 0.0
    """Of the feature with the prediction. Unlike `z`, it does not depend on how many traces were searched."""
    feature: LeakingFeature | None = field(default=None, repr=False)
    guess_scores: FloatArray | None = field(default=None, repr=False, compare=False)
    """In place of a feature: (traces, guesses) at one part of the key, with the right guess first."""
    leaks = True

    def ranges_of(self, byte: int) -> tuple[tuple[int, int], ...]:
        return self.ranges_by_byte.get(byte, self.sample_ranges)

    @property
    def place(self) -> str:
        spans = self.sample_ranges
        if self.is_attack and self.ranges_by_byte:  # `sample_ranges` are only the best byte's
            by_factor = zip(*self.ranges_by_byte.values(), strict=True)
            spans = tuple((min(ranges)[0], max(ranges)[1]) for ranges in by_factor)
        words = [str(first) if first == last else f"{first} to {last}" for first, last in spans]
        is_one_sample = len(spans) == 1 and spans[0][0] == spans[0][1]
        return f"{'sample' if is_one_sample else 'samples'} {' × '.join(words)}"

    @property
    def test(self) -> str:
        """Such as `round 3, S-box output 0, samples 410 to 418`."""
        clauses = [self.variable, self.place]
        if self.round is not None:
            clauses.insert(0, f"round {self.round}")
        return ", ".join(clauses)
