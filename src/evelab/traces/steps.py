"""What a user asks to be done to the traces before anything is computed from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Self

from evelab.core.arguments import with_python_numbers
from evelab.core.errors import InputError
from evelab.traces.timing import Timing, parse_frequency, with_prefix

if TYPE_CHECKING:
    from evelab.traces.dataset import Dataset

NYQUIST = 0.5
LOWEST_EDGE = 1e-6
"""Of the sampling rate. Below that a filter's poles cannot be told from 1."""
MOST_UPSAMPLING = 16
MOST_DECIMATION = 10_000


@with_python_numbers
@dataclass(frozen=True)
class Steps:
    """They run in this order, within the window: band-pass, absolute value, resampling, normalising, alignment,
    matching of a second device, spectrum.

    Args:
        band_pass: the lower and the upper edge; None leaves that side open. Up to 0.5 an edge is a fraction of the
            sampling rate, and above that it is in Hz. Text such as `2MHz` is read too.
        absolute: rectify each sample.
        resample: the new rate. Up to 16 it is a multiple of the present one, such as 0.25, and above that in Hz.
        normalise: give each trace the mean 0 and the standard deviation 1.
        max_shift: alignment moves no part of a trace by more than so many captured samples.
        match_devices: whether attack traces from another device are matched to the profiling traces.
        spectrum: replace each trace by the magnitudes of its Fourier transform.
        align_on: (start, stop) of captured samples. Each trace is shifted as a whole, to where it best matches those
            of the first trace.
        align_to: another capture, as a path or a `Dataset`. The traces are aligned, elastically, to its mean.

    >>> Steps(band_pass=("1MHz", "20MHz"), resample="50MHz").relative(Timing(sampling_rate=100e6)).band_pass
    (0.01, 0.2)
    """

    band_pass: Sequence[float | str | None] | None = None
    absolute: bool = False
    resample: float | str | None = None
    normalise: bool = False
    max_shift: int | None = None
    match_devices: bool = True
    spectrum: bool = False
    align_on: Sequence[int] | None = None
    align_to: "str | PathLike[str] | Dataset | None" = None

    def __post_init__(self) -> None:
        if (band := self.band_pass) is not None:
            if isinstance(band, str) or not hasattr(band, "__len__") or len(band) != 2:
                raise InputError(f"a band-pass takes a lower and an upper edge, not {band!r}")
            edges = [None if edge is None else parse_frequency(edge, "a band's edge") for edge in band]
            if edges[1] == 0 or not any(edges):
                raise InputError("a band-pass needs an edge above 0")
            object.__setattr__(self, "band_pass", (edges[0] or None, edges[1]))
        if self.resample is not None:
            object.__setattr__(self, "resample", parse_frequency(self.resample, "the rate to resample to"))
        if self.max_shift is not None:
            if not isinstance(self.max_shift, Integral) or self.max_shift < 0:
                raise InputError(f"the largest shift must be a whole number from 0 up, not {self.max_shift!r}")
            object.__setattr__(self, "max_shift", int(self.max_shift))
        if self.align_on is not None:
            object.__setattr__(self, "align_on", _stretch(self.align_on))
        if not (self.align_to is None or isinstance(self.align_to, str | PathLike) or hasattr(self.align_to, "sets")):
            raise InputError(f"what to align to must be a path or a Dataset, not {type(self.align_to).__name__}")
        if self.align_on is not None and self.align_to is not None:
            raise InputError("give --align-on or --align-to, not both")

    @property
    def aligns(self) -> bool:
        """Whether they say what to align on or to."""
        return self.align_on is not None or self.align_to is not None

    @property
    def edges(self) -> tuple[float | None, float | None]:
        low, high = (None if edge is None else float(edge) for edge in self.band_pass or (None, None))
        return low, high

    @property
    def ratio(self) -> Fraction:
        """New samples for each captured one, once the steps are `relative`."""
        wanted = Fraction(self.resample or 1)
        simple = (wanted.limit_denominator(most) for most in (10, 100, 1000, MOST_DECIMATION))
        return next(
            (near for near in simple if abs(near / wanted - 1) < 1e-6), wanted.limit_denominator(MOST_DECIMATION)
        )

    @property
    def shaping(self) -> Self:
        """Only the steps that change what a sample means."""
        return replace(self, max_shift=None, match_devices=True, align_on=None, align_to=None)

    @property
    def changes_samples(self) -> bool:
        return self.shaping != Steps()

    def equal_in_effect(self, other: "Steps") -> bool:
        """Of `relative` steps. Rates that are measured differ a little from file to file."""
        edges = zip(self.edges, other.edges, strict=True)
        same_band = all(math.isclose(ours or 0, theirs or 0, rel_tol=1e-3) for ours, theirs in edges)
        return same_band and replace(self.shaping, band_pass=other.band_pass) == other.shaping

    def relative(self, timing: Timing) -> Self:
        """The same steps with frequencies as fractions of the sampling rate, which is how they are applied."""
        low, high = (None if edge is None else _relative(edge, NYQUIST, timing) for edge in self.edges)
        if high is not None and high >= NYQUIST and low is not None:
            high = None
        for edge in (low, high):
            if edge is not None and not LOWEST_EDGE <= edge < NYQUIST:
                raise InputError(
                    f"a band's edge must be from {LOWEST_EDGE:g} of the sampling rate to under half of it, "
                    f"not {edge:.4g} of it"
                )
        if low is not None and high is not None and low >= high:
            raise InputError("a band's lower edge must be below its upper edge")
        ratio = 1.0 if self.resample is None else _relative(float(self.resample), MOST_UPSAMPLING, timing)
        if not 1 / MOST_DECIMATION <= ratio <= MOST_UPSAMPLING:
            raise InputError(
                f"resampling takes from 1/{MOST_DECIMATION} to {MOST_UPSAMPLING} times the rate, not {ratio:.4g} times"
            )
        ratio = float(Steps(resample=ratio).ratio)
        return replace(self, band_pass=self.band_pass and (low, high), resample=None if ratio == 1 else ratio)

    def band(self, timing: Timing) -> str:
        """The band of `relative` steps, such as `from 1 MHz to 5 MHz`."""
        rate = timing.sampling_rate
        low, high = (edge and (with_prefix(edge * rate, "Hz") if rate else f"{edge:.4g}") for edge in self.edges)
        words = f"from {low} to {high}" if low and high else f"above {low}" if low else f"below {high}"
        return words if rate else f"{words} of the sampling rate"

    def in_words(self, timing: Timing) -> str:
        """What `relative` steps do to the samples."""
        words = {
            f"a filter that passes frequencies {self.band(timing)}": self.band_pass,
            "the absolute value": self.absolute,
            f"resampling to {self.ratio} times the rate": self.resample,
            "normalising": self.normalise,
            "the spectrum": self.spectrum,
        }
        return ", then ".join(step for step, taken in words.items() if taken) or "no preparation"


def _stretch(ends: Sequence[int]) -> tuple[int, int]:
    is_pair = hasattr(ends, "__len__") and len(ends) == 2 and all(isinstance(end, Integral) for end in ends)
    if not (is_pair and 0 <= ends[0] < ends[1]):
        raise InputError(f"the samples to align on are a start from 0 up and a later stop, not {ends!r}")
    return int(ends[0]), int(ends[1])


def _relative(value: float, largest_fraction: float, timing: Timing) -> float:
    if value <= largest_fraction:
        return value
    if timing.sampling_rate is None:
        raise InputError(
            f"{with_prefix(value, 'Hz')} means nothing without the sampling rate; give that, or state the "
            f"frequency as a multiple of it, up to {largest_fraction:g}"
        )
    return value / timing.sampling_rate
