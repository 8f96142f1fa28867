"""A plan as ranges of samples, in the order in which protecting them pays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal

from evelab.core.arrays import FloatArray
from evelab.hardening.forecast import Forecast

LONGEST_GAP = 3
VALLEY = 2.5
"""A range is cut where its variance dips to so many times less than on both sides."""
RERANKED = 8
"""After each of so many ranges, the others are ranked anew."""
NAMED_STRENGTH = 0.1
"""Of a share's strongest sample: from so much on, it counts as lying in a range."""


@dataclass(frozen=True)
class ProtectedRange:
    first: int
    last: int
    shares: Sequence[tuple[int, str]]
    """The byte and the name of each, the strongest first."""
    power: float
    """The sum of the variances."""
    largest_deviation: float
    traces: float
    """The forecast for the weakest byte, with this range and those before it protected."""


def ranked_ranges(forecasts: Sequence[Forecast], variances: FloatArray, offset: int) -> list[ProtectedRange]:
    """Each next range is the one that takes most from Eve's information, summed over the bytes.

    Args:
        offset: the number that results give to the first sample.
    """
    waiting = _runs(variances)
    placed = np.zeros(len(variances))
    ranked = list[ProtectedRange]()
    needed = np.array([forecast.log_traces(placed)[0] for forecast in forecasts])

    def with_range(part: slice) -> FloatArray:
        trial = placed.copy()
        result = needed.copy()
        trial[part] = variances[part]
        for index, forecast in enumerate(forecasts):
            if np.ptp(np.searchsorted(forecast.leakage.columns, [part.start, part.stop])):
                result[index] = forecast.log_traces(trial)[0]
        return result

    while waiting:
        if len(ranked) < RERANKED:
            waiting.sort(key=lambda part: np.exp(-with_range(part)).sum())
        part = waiting.pop(0)
        needed = with_range(part)
        placed[part] = variances[part]
        ranked.append(
            ProtectedRange(
                part.start + offset,
                part.stop - 1 + offset,
                _shares_in(forecasts, part),
                float(variances[part].sum()),
                float(variances[part].max() ** 0.5),
                float(np.exp(needed.min())),
            )
        )
    return ranked


def _runs(variances: FloatArray) -> list[slice]:
    """Stretches of noisy samples, cut at valleys that are longer than the dips within a clock cycle."""
    noisy = np.flatnonzero(variances)
    envelope = ndimage.maximum_filter1d(variances, LONGEST_GAP + 1)
    valleys = signal.find_peaks(-np.log(envelope + 1e-9 * envelope.max()), prominence=np.log(VALLEY))[0]
    cuts = np.searchsorted(noisy, valleys)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(noisy, cuts) if len(run)]


def _shares_in(forecasts: Sequence[Forecast], part: slice) -> list[tuple[int, str]]:
    strengths: dict[tuple[int, str], float] = {}
    for forecast in forecasts:
        for share in forecast.leakage.shares:
            here = float(share.strength[(part.start <= share.samples) & (share.samples < part.stop)].max(initial=0))
            if here > NAMED_STRENGTH * share.strength.max():
                strengths.setdefault((forecast.byte, share.name), here)
    return sorted(strengths, key=lambda name: -strengths[name])
