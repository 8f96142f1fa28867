"""Features that no delay changes: the products at one lag summed over time, and the spectrum.

The first gather two shares wherever shuffling or delays put them. The second shows a clock that the scope is not
locked to. One Fourier transform gives both.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from evelab.core.arrays import FloatArray, IndexArray, evenly_spaced
from evelab.search.features import Derivation, Features, requantised

MOST_LENGTH = 2048
"""Of longer traces, sums of neighbouring samples are transformed."""
SHORTEST_SEGMENT = 32
SEGMENTS = 4
"""A leak in a small part of the trace is lost in sums over all of it, so parts of this fraction are tried too."""


def periodic_features(timeline: Features, *, in_segments: bool) -> list[Features]:
    """The lags' sums, and the spectra."""
    if timeline.count > MOST_LENGTH:
        timeline = timeline.pooled(-(-timeline.count // MOST_LENGTH))
    segments = list(_segments(timeline.count, in_segments=in_segments))
    lengths = np.array([segment.stop - segment.start for segment in segments])
    compute = partial(_transformed, timeline, segments)
    mean = compute(evenly_spaced(len(timeline.values), 256)).mean(axis=0)
    values, deviation = requantised(len(timeline.values), len(mean), lambda rows: compute(rows) - mean)
    starts = np.repeat([timeline.starts[segment.start] for segment in segments], lengths)
    stops = np.repeat([timeline.stops[segment.stop - 1] for segment in segments], lengths)
    steps = np.concatenate([np.arange(length) for length in lengths])
    width = timeline.stops[0] - timeline.starts[0]
    frequencies = steps / np.repeat([_padded(length) for length in lengths], lengths) / width
    derivations = (
        Derivation("products summed at a lag of {}", steps * width, 2),
        Derivation("the spectrum at {:.3g} of the sampling rate", frequencies, 2),
    )
    halves = zip(np.hsplit(values, 2), np.split(deviation, 2), derivations, strict=True)
    return [Features(np.ascontiguousarray(half), starts, stops, unit, derivation) for half, unit, derivation in halves]


def _segments(length: int, *, in_segments: bool) -> Iterator[slice]:
    yield slice(0, length)
    if in_segments and (size := length // SEGMENTS) >= SHORTEST_SEGMENT:
        starts = np.linspace(0, length - size, 2 * SEGMENTS - 1).astype(int).tolist()
        yield from (slice(start, start + size) for start in starts)


def _padded(length: int) -> int:
    """So long that no product wraps around."""
    return int(scipy.fft.next_fast_len(2 * length, real=True))


def _transformed(timeline: Features, segments: list[slice], rows: IndexArray | slice) -> FloatArray:
    block = timeline.values[rows].astype(np.float32)
    lags = []
    spectra = []
    for segment in segments:
        length = segment.stop - segment.start
        magnitudes = np.abs(scipy.fft.rfft(block[:, segment], _padded(length)))
        lags.append(scipy.fft.irfft(np.square(magnitudes), _padded(length))[:, :length])
        spectra.append(magnitudes[:, :length])
    return np.hstack([*lags, *spectra])
