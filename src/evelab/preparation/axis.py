"""What the number of a prepared sample means: a captured sample, a time, a clock cycle or a frequency."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from evelab.core.arrays import FloatArray
from evelab.traces.timing import Timing, with_prefix

Positions = TypeVar("Positions", float, FloatArray)


@dataclass(frozen=True)
class Axis:
    """Positions are sample numbers as results give them. Time and cycles count from the first captured sample.

    >>> Axis(Timing(1e9, 8), step=4).place(310)
    'captured sample 1240, 1.24 µs, cycle 155.0'
    """

    timing: Timing = field(default_factory=Timing)
    origin: float = 0
    step: float = 1
    """Position n is the captured sample origin + n · step; in a spectrum, the frequency n · step of the rate."""
    is_spectrum: bool = False
    source_lines: Sequence[str] = field(default=(), repr=False, compare=False)
    """Of emulated traces, for each captured sample."""
    moved: int = field(default=0, repr=False, compare=False)
    """How many positions earlier alignment has put the samples than those lines have them."""

    @property
    def label(self) -> str:
        """For the horizontal axis of a figure."""
        if self.is_spectrum:
            return "frequency bin"
        return "sample" if self.step == 1 else "sample, after resampling"

    @property
    def counts_captured_samples(self) -> bool:
        return self.step == 1 and not self.is_spectrum

    @property
    def captured_noun(self) -> str:
        """What to call a captured sample."""
        return "sample" if self.counts_captured_samples else "captured sample"

    def scales(self, position: Positions) -> dict[str, Positions]:
        """The position in each further unit that is known. All are linear in it.

        The keys are `captured_sample`, `seconds` and `cycles`, or in a spectrum `fraction_of_rate`, `hertz` and
        `clock_multiple`.
        """
        rate = self.timing.sampling_rate
        per_cycle = self.timing.samples_per_cycle
        if self.is_spectrum:
            factors = {"fraction_of_rate": None if rate else 1, "hertz": rate, "clock_multiple": per_cycle}
        else:
            factors = {
                "captured_sample": None if self.step == 1 else 1,
                "seconds": rate and 1 / rate,
                "cycles": per_cycle and 1 / per_cycle,
            }
        return {unit: (self.origin + position * self.step) * factor for unit, factor in factors.items() if factor}

    def lines(self, *positions: float) -> list[str]:
        """The source line of each position; none unless the traces are emulated."""
        captured = (round(self.origin + (position + self.moved) * self.step) for position in positions)
        last = len(self.source_lines) - 1
        return [self.source_lines[min(max(sample, 0), last)] for sample in captured if self.source_lines]

    def place(self, *positions: float) -> str:
        """One position, or the factors of a product, in those units. Empty where there is nothing to add."""
        scales = [self.scales(float(position)) for position in positions]
        forms: dict[str, tuple[str, Callable[[float], str]]] = {
            "captured_sample": ("captured sample {}", lambda value: f"{value:.0f}"),
            "seconds": ("{}", lambda value: with_prefix(value, "s")),
            "cycles": ("cycle {}", lambda value: f"{value:.1f}"),
            "fraction_of_rate": ("{} of the sampling rate", lambda value: f"{value:.4g}"),
            "hertz": ("{}", lambda value: with_prefix(value, "Hz")),
            "clock_multiple": ("{} times the clock", lambda value: f"{value:.3g}"),
        }
        clauses = [
            sentence.format(" × ".join(number(scale[unit]) for scale in scales))
            for unit, (sentence, number) in forms.items()
            if scales and unit in scales[0]
        ]
        return ", ".join(filter(None, [*clauses, " × ".join(self.lines(*positions))]))

    def beside(self, text: str, *positions: float) -> str:
        """The text, which names the positions, with their `place` in brackets."""
        return f"{text} ({place})" if (place := self.place(*positions)) else text

    def to_dict(self) -> dict[str, Any]:
        """With each scale as `origin + position · step`, so that a program can convert any position."""
        at_zero = self.scales(0.0)
        at_one = self.scales(1.0)
        return {
            "label": self.label,
            "sampling_rate": self.timing.sampling_rate,
            "clock": self.timing.clock,
            "samples_per_cycle": self.timing.samples_per_cycle,
            "scales": {unit: {"origin": at_zero[unit], "step": at_one[unit] - at_zero[unit]} for unit in at_zero},
        }
