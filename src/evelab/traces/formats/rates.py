"""The sampling rate and the clock, where a file states them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from evelab.core.arrays import Array
from evelab.traces.timing import parse_frequency

_RATE = re.compile(r"(scope|adc)?(sampl(e|ing)(rate|freq(uency)?)|fs|adcfreq)(hz)?")
_INTERVAL = re.compile(r"(sampl(e|ing)|t|time|x)(interval|period|incr?(ement)?)|increment|d(elta)?t")
_CLOCK = re.compile(r"(target|device)?((clock|clk)(rate|freq(uency)?)?|fclk)(hz)?")
_UNIT = re.compile(r"(?<![a-z])([mµμunp]?)s(ec(ond)?s?)?(?![a-z])", re.IGNORECASE)
_SECONDS = {"": 1, "m": 1e-3, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "n": 1e-9, "p": 1e-12}
LOWEST_HERTZ = 10_000
"""Anything less is a placeholder, or is in another unit."""


@lru_cache(4096)
def names_a_rate(name: str) -> bool:
    return any(pattern.fullmatch(_letters(name)) for pattern in (_RATE, _INTERVAL, _CLOCK))


def rates_among(settings: Mapping[str, Any]) -> dict[str, float]:
    """`sampling_rate` and `clock` in Hz, from settings that are named like those."""
    rates: dict[str, float] = {}
    for name, value in settings.items():
        if not names_a_rate(name):
            continue
        with suppress(ValueError, ZeroDivisionError):  # such as clock = "internal"
            item = np.asarray(value).item()
            number = parse_frequency(item.decode() if isinstance(item, bytes) else item, name)
            hertz = 1 / number if _INTERVAL.fullmatch(_letters(name)) else number
            if LOWEST_HERTZ <= hertz < 1e15:
                rounded = float(f"{hertz:.7g}")  # headers hold 32-bit floats
                rates.setdefault("clock" if _CLOCK.fullmatch(_letters(name)) else "sampling_rate", rounded)
    return rates


def rate_of_times(times: Array, headings: Iterable[str]) -> dict[str, float]:
    """Of a time column."""
    return rate_of_step((times[-1] - times[0]) / max(len(times) - 1, 1), headings)


def rate_of_step(step: float, headings: Iterable[str]) -> dict[str, float]:
    """Without a unit in the headings, the step is taken to be in seconds."""
    units = [found[1].lower() for heading in headings if (found := _UNIT.search(heading))]
    return rates_among({"sample interval": step * _SECONDS[units[0] if units else ""]})


def names_a_time(label: str) -> bool:
    return bool(_UNIT.search(label)) or _letters(label) == "time"


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.rpartition("/")[2].lower())
