"""What the search returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.evidence.doubts import Doubt


@dataclass(frozen=True)
class Finding:
    """A dependence of the traces on the key."""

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
    """By that attack."""
    ranges_by_byte: Mapping[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    """Where bytes were pooled: the ranges of each."""
    used_masks: bool = False
    is_attack: bool = False
    """Whether it was found without the key."""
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
        return f"sample{'' if len(words) == 1 and words[0].isdigit() else 's'} {' × '.join(words)}"

    @property
    def test(self) -> str:
        """Such as `round 3, S-box output 0, samples 410 to 418`."""
        return ", ".join(
            [*[f"round {self.round}"] * (self.round is not None), self.variable, *[self.place] * bool(self.samples)]
        )


@dataclass(frozen=True)
class Search:
    algorithm: Algorithm
    findings: Sequence[Finding] = ()
    doubts: Sequence[Doubt] = ()
    not_tested: Sequence[str] = ()
    traces: int = 0
    weakest_leak: dict[int, float] = field(default_factory=dict)
    """By order: the correlation of a usual target's weight with a sample, or a product, that is found 9 times in 10."""
    nonlinear_bytes: frozenset[tuple[str, int]] = frozenset()
    """The field and place of each public byte that leaks in a way that a model could learn to invert."""
