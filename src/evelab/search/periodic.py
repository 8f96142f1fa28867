"""Features that no delay changes: the products at one lag summed over time, and the spectrum.

The first gather two shares wherever shuffling or delays put them. The second shows a clock that the scope is not
locked to.
"""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from evelab.core.arrays import FloatArray, IndexArray, evenly_spaced
from evelab.search.features import Derivation, Features, requantised
from evelab.search.products import bounded_rows

PERIODIC_VIEWS = 2
"""So many sets of features are made."""
MOST_LENGTH = 2048
"""Of longer traces, sums of neighbouring samples are transformed."""
SHORTEST_SEGMENT = 32
SEGMENTS = 4
"""A leak in a small part of the trace is lost in sums over all of it, so parts of this fraction are tried too."""


def periodic_features(timeline: Features, *, in_segments: bool) -> Iterator[Features]:
    """The lags' sums, and then the spectra. Each is as large as the timeline, so one is made at a time."""
    if timeline.count > MOST_LENGTH:
        timeline = timeline.pooled(-(-timeline.count // MOST_LENGTH))
    segments = list(_segments(timeline.count, in_segments=in_segments))
    lengths = np.array([segment.stop - segment.start for segment in segments])
    starts = np.repeat([timeline.starts[segment.start] for segment in segments], lengths)
    stops = np.repeat([timeline.stops[segment.stop - 1] for segment in segments], lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    width = timeline.stops[0] - timeline.starts[0]
    frequencies = steps / np.repeat([_padded(length) for length in lengths], lengths) / width

    def features(transform: Callable[[FloatArray], FloatArray], derivation: Derivation) -> Features:
        def compute(rows: IndexArray | slice) -> FloatArray:
            block = bounded_rows(timeline.values[rows]).astype(np.float32)
            return np.hstack([transform(block[:, segment])[:, : segment.stop - segment.start] for segment in segments])

        mean = compute(evenly_spaced(len(timeline.values), 256)).mean(axis=0)
        values, deviation = requantised(len(timeline.values), len(mean), lambda rows: compute(rows) - mean)
        return Features(values, starts, stops, deviation, derivation)

    yield features(_lags, Derivation("products summed at a lag of {}", steps * width, 2))
    yield features(_spectrum, Derivation("the spectrum at {:.3g} of the sampling rate", frequencies, 2))


def _segments(length: int, *, in_segments: bool) -> Iterator[slice]:
    yield slice(0, length)
    if in_segments and (size := length // SEGMENTS) >= SHORTEST_SEGMENT:
        starts = np.linspace(0, length - size, 2 * SEGMENTS - 1).astype(int).tolist()
        yield from (slice(start, start + size) for start in starts)


def _padded(length: int) -> int:
    """So long that no product wraps around."""
    return int(scipy.fft.next_fast_len(2 * length, real=True))


def _spectrum(block: FloatArray) -> FloatArray:
    return np.asarray(np.abs(scipy.fft.rfft(block, _padded(block.shape[1]))))


def _lags(block: FloatArray) -> FloatArray:
    return np.asarray(scipy.fft.irfft(np.square(_spectrum(block)), _padded(block.shape[1])))
