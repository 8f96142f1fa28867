"""How samples relate to time and to the device's clock, and frequencies as people write them."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from evelab.core.arguments import with_python_numbers
from evelab.core.errors import InputError

_QUANTITY = re.compile(r"([-+./\d]+(?:[eE][-+]?\d+)?)\s*([kKMG]?)((?i:hz|sa?/s|sps)?)")
_MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"), (1e-12, "p"))


def parse_frequency(given: float | str, name: str) -> float:
    """A number, from one or from text such as 7.37MHz, 1GS/s, 2e6 or 1/4."""
    try:
        if not isinstance(given, str):
            value = float(given)
        elif parts := _QUANTITY.fullmatch(re.sub("(?i)mhz", "MHz", given.strip()).replace("g", "G")):
            value = float(Fraction(parts[1]) if "/" in parts[1] else parts[1]) * _MULTIPLES[parts[2]]
        else:
            value = math.nan
    except (TypeError, ValueError, ZeroDivisionError):
        value = math.nan
    if not 0 <= value < 1e15:
        raise InputError(f"{name} must be a number from 0 up, such as 0.25 or 7.37MHz, not {given!r}")
    return value


def with_prefix(value: float, unit: str) -> str:
    """Such as `12.35 µs`."""
    scale, prefix = next((step for step in _PREFIXES if abs(value) >= step[0]), _PREFIXES[-1] if value else (1, ""))
    return f"{value / scale:.5g} {prefix}{unit}"


def require_one_rate(what: str, first: float | None, second: float | None) -> None:
    if first and second and not math.isclose(first, second, rel_tol=0.01):
        raise InputError(
            f"{what} differ in their sampling rates, {with_prefix(first, 'Hz')} and {with_prefix(second, 'Hz')}; "
            "resample one with evelab convert"
        )


@with_python_numbers
@dataclass(frozen=True)
class Timing:
    """What is known of the capture's time base.

    >>> Timing.of(sampling_rate="100MHz", clock="10MHz").samples_per_cycle
    10.0
    """

    sampling_rate: float | None = None
    """In Hz."""
    samples_per_cycle: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"the {name.replace('_', ' ')} must be above 0 and finite, not {value}")

    @classmethod
    def of(
        cls,
        sampling_rate: float | str | None = None,
        clock: float | str | None = None,
        samples_per_cycle: float | None = None,
    ) -> Self:
        """Any two give the third. Frequencies are in Hz, or text such as `7.37MHz`."""
        timing = cls(
            None if sampling_rate is None else parse_frequency(sampling_rate, "the sampling rate"), samples_per_cycle
        )
        if clock is None:
            return timing
        if not (hertz := parse_frequency(clock, "the clock")):
            raise InputError("the clock must be above 0 Hz")
        if timing.sampling_rate is None:
            if samples_per_cycle is None:
                raise InputError("a clock places no sample by itself; give the sampling rate or the samples per cycle")
            return cls(hertz * samples_per_cycle, samples_per_cycle)
        implied = timing.sampling_rate / hertz
        if samples_per_cycle is not None and not math.isclose(implied, samples_per_cycle, rel_tol=0.01):
            raise InputError(
                f"the sampling rate and the clock give {implied:.4g} samples per cycle, not {samples_per_cycle:g}"
            )
        return cls(timing.sampling_rate, samples_per_cycle or implied)

    @property
    def clock(self) -> float | None:
        """In Hz: the sampling rate over the samples per cycle."""
        return self.sampling_rate / self.samples_per_cycle if self.sampling_rate and self.samples_per_cycle else None

    def resampled(self, ratio: float) -> Self:
        return type(self)(*(value and value * ratio for value in (self.sampling_rate, self.samples_per_cycle)))
