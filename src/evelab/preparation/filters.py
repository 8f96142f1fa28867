"""Lazy views of traces that are filtered, rectified, resampled, normalised, delayed or turned into spectra."""

from abc import abstractmethod
from fractions import Fraction

import numpy as np
import scipy

from evelab.core.arrays import Array, FloatArray, LazyRows, Rows, spans
from evelab.core.parallel import thread_map

BLOCK_VALUES = 1 << 19
"""What one thread transforms at a time."""
FILTER_ORDER = 4
FORGOTTEN = 1e-9
"""What is left of a filter's response where the samples further away are no longer read."""
RESAMPLING_REACH = 10
"""The half-length of `resample_poly`'s filter, in samples of the slower rate."""


class Transformed(LazyRows):
    """Each trace as a function of itself alone. A block reads only the samples that it depends on."""

    def __init__(self, source: Rows, samples: int | None = None) -> None:
        super().__init__((len(source), samples or source.shape[1]), np.float32)
        self._source = source

    def read(self, rows: slice, columns: slice) -> Array:
        needed, first = self._needed(columns)
        captured = np.asarray(self._source[rows, needed])
        result = np.empty((len(captured), columns.stop - columns.start), self.dtype)

        def fill(part: slice) -> None:
            block = self._transform(captured[part].astype(float), needed)
            result[part] = block[:, columns.start - first : columns.stop - first]

        thread_map(fill, spans(len(captured), BLOCK_VALUES // captured.shape[1]))
        return result

    def _needed(self, columns: slice) -> tuple[slice, int]:
        """The source's columns that these depend on, and the first column that transforming those gives."""
        return slice(0, self._source.shape[1]), 0

    def _around(self, columns: slice, margin: int) -> tuple[slice, int]:
        start = max(columns.start - margin, 0)
        return slice(start, min(columns.stop + margin, self._source.shape[1])), start

    @abstractmethod
    def _transform(self, block: FloatArray, columns: slice) -> FloatArray: ...


class BandPassed(Transformed):
    """Butterworth's filter, run forwards and backwards so that no leak moves. The edges are fractions of the rate."""

    def __init__(self, source: Rows, low: float | None, high: float | None) -> None:
        super().__init__(source)
        edges = np.squeeze([edge for edge in (low, high) if edge])
        kind = "highpass" if low else "lowpass"
        if low and high:
            kind = "bandpass"
        zeros, poles, gain = scipy.signal.butter(FILTER_ORDER, edges, kind, fs=1, output="zpk")
        self._sections = scipy.signal.zpk2sos(zeros, poles, gain)
        self._margin = int(np.log(FORGOTTEN) / np.log(np.abs(poles).max())) + 2 * FILTER_ORDER

    def _needed(self, columns: slice) -> tuple[slice, int]:
        return self._around(columns, self._margin)

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        # A mirror image adds no step at the ends, where the usual odd extension doubles the last sample's noise.
        padding = min(self._margin, block.shape[1] - 1)
        return np.asarray(scipy.signal.sosfiltfilt(self._sections, block, padtype="even", padlen=padding))


class Rectified(Transformed):
    def _needed(self, columns: slice) -> tuple[slice, int]:
        return columns, columns.start

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        return np.abs(block)


def resampled_length(samples: int, ratio: Fraction) -> int:
    return -(-samples * ratio.numerator // ratio.denominator)


class Resampled(Transformed):
    """Sample n lies at the source's sample n / ratio. What the new rate cannot hold is filtered out first."""

    def __init__(self, source: Rows, ratio: Fraction) -> None:
        super().__init__(source, resampled_length(source.shape[1], ratio))
        self._up = ratio.numerator
        self._down = ratio.denominator
        slower = max(self._up, self._down)
        self._taps = scipy.signal.firwin(2 * RESAMPLING_REACH * slower + 1, 1 / slower, window=("kaiser", 5.0))
        for phase in range(self._up):  # else a large offset would leave a ripple
            self._taps[phase :: self._up] /= self._taps[phase :: self._up].sum() * self._up

    def _needed(self, columns: slice) -> tuple[slice, int]:
        margin = len(self._taps) // 2 // self._up + 2
        periods = max(columns.start * self._down // self._up - margin, 0) // self._down
        stop = min(columns.stop * self._down // self._up + margin, self._source.shape[1])
        return slice(periods * self._down, stop), periods * self._up

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        return np.asarray(scipy.signal.resample_poly(block, self._up, self._down, 1, self._taps, padtype="symmetric"))


class Summed(Transformed):
    """Sums of so many neighbouring samples."""

    def __init__(self, source: Rows, width: int) -> None:
        super().__init__(source, -(-source.shape[1] // width))
        self._width = width

    def _needed(self, columns: slice) -> tuple[slice, int]:
        return slice(columns.start * self._width, min(columns.stop * self._width, self._source.shape[1])), columns.start

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        return np.add.reduceat(block, np.arange(0, block.shape[1], self._width), axis=1)


class Normalised(Transformed):
    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        block -= block.mean(axis=1, keepdims=True)
        deviation = block.std(axis=1, keepdims=True)
        return block / np.where(deviation > 0, deviation, 1)


class Spectrum(Transformed):
    """No taper is applied, since it would hide what leaks near either end."""

    def __init__(self, source: Rows) -> None:
        super().__init__(source, source.shape[1] // 2 + 1)

    def _transform(self, block: FloatArray, columns: slice) -> FloatArray:
        return np.asarray(np.abs(scipy.fft.rfft(block, norm="ortho")))
