"""What an oscilloscope's text export says above its samples: the channels, the segments and the sampling rate."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.traces.formats.channels import MOST_CHANNELS
from evelab.traces.formats.names import channel_of
from evelab.traces.formats.rates import rates_among

_SEGMENTS = r"\bsegments|fast\s*frames?(?: count)?"
_SEGMENT_SIZE = r"segment\s*size|record length"
_COUNT = r"\"?[\s,;:=]+\"?(\d{1,12}(?:\.\d+)?(?:e\+?\d\d?)?)\b"
FEWEST_SEGMENT_SAMPLES = 8


@lru_cache(256)  # the files of a folder share most lines
def _cells(line: str) -> tuple[str, ...]:
    return tuple(cell.strip(' "#') for cell in re.split("[,;\t:=]", line))


def rates_in_preamble(lines: Sequence[str]) -> dict[str, float]:
    """A value stands after its name, or as in Rigol's `Increment`, below it."""
    rows = [_cells(line) for line in lines]
    beside = {name: value for cells in rows for name, value in pairwise(cells)}
    below = {
        name: value for names, values in pairwise(rows) for name, value in zip(names[1:], values[1:], strict=False)
    }
    return rates_among(below) | rates_among(beside)


def channel_names(lines: Sequence[str], columns: int) -> list[str]:
    """Those of the columns after the first, if some line above them names channels."""
    for line in reversed(lines if columns <= MOST_CHANNELS + 1 else []):
        axis, *cells = _cells(line)
        names = [cell for cell in cells if cell and cell.lower() not in ("start", "increment")]
        if axis.lower() == "x-axis":  # Keysight only numbers them
            names = [f"CH{name}" if name.isdecimal() else name for name in names]
        if len(set(names)) == len(names) == columns - 1 and any(map(channel_of, names)) and not channel_of(axis):
            return names
    return []


def segment_count(lines: Sequence[str], values: Array, path: Path) -> int:
    """How many traces follow one another in each column: as the preamble states, or as often as the time restarts."""
    if values.shape[1] > MOST_CHANNELS + 1:
        return 1
    count = _stated_count(_SEGMENTS, lines)
    size = _stated_count(_SEGMENT_SIZE, lines)
    if count < 2 or size in (0, len(values)):
        return _restarts(values[:, 0]) if values.shape[1] > 1 else 1
    if count * size != len(values):
        raise InputError(
            f"{path} is truncated or damaged: it announces {count:,} segments of {size:,} samples, "
            f"and holds {len(values):,} rows"
        )
    return count


def _stated_count(label: str, lines: Sequence[str]) -> int:
    """Or 0. Tektronix writes counts as 2.500000e+03."""
    pattern = re.compile(f"(?:{label}){_COUNT}", re.IGNORECASE)
    return next((round(float(found[1])) for found in map(pattern.search, lines) if found), 0)


def _restarts(times: Array) -> int:
    if not np.isfinite(times).all():
        return 1
    steps = np.diff(times)
    count = 1 + int((steps <= 0).sum())
    size, spare = divmod(len(times), count)
    if count == 1 or spare or size < FEWEST_SEGMENT_SAMPLES:
        return 1
    return count if all(map(is_time_axis, times.reshape(count, size))) else 1


def is_time_axis(values: Array) -> bool:
    if len(values) < FEWEST_SEGMENT_SAMPLES or not np.isfinite(values).all():
        return False
    step = (values[-1] - values[0]) / (len(values) - 1)
    return bool(step > 0 and np.abs(values - np.linspace(values[0], values[-1], len(values))).max() < 0.6 * step)
