"""Aligning whole traces on one stretch, wherever in the trace that has moved."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.store import Stored
from evelab.preparation.alignment import Alignment, correlate
from evelab.preparation.fine_timing import find_fine_timing

SHORTEST_LANDMARK = 4


@dataclass(frozen=True, kw_only=True)
class Landmark(Alignment):
    start: int
    stop: int
    """The samples of the reference that are looked for."""
    kind = "landmark"

    def in_words(self) -> str:
        return f"as a whole, on a stretch of {self.stop - self.start:,} samples of the first trace"

    def reaching(self, traces: object, most: int | None = None) -> Self:
        """It looks everywhere already."""
        return self

    def correlations(self, block: Array) -> FloatArray:
        """Pearson's. Outside, a trace counts as flat, so a stretch that has partly left it matches less well."""
        lags = 2 * self.reach + 1
        length = self.stop - self.start
        pattern = self.reference[self.start : self.stop] - self.reference[self.start : self.stop].mean()
        centred = block - block.mean(axis=1, keepdims=True, dtype=float)
        around = np.pad(centred, ((0, 0), (self.reach, self.reach)))[:, self.start : self.stop + 2 * self.reach]
        running = np.pad([around, np.square(around)], ((0, 0), (0, 0), (1, 0))).cumsum(axis=2)
        sums, squares = running[..., length:] - running[..., :lags]
        # The floor keeps rounding errors from counting as a match where the trace is flat.
        energy = np.maximum(squares - sums**2 / length, 1e-6 * length * centred.var(axis=1, keepdims=True))
        norms = np.sqrt(np.maximum(energy * (pattern @ pattern), 1e-300))
        return np.asarray(correlate(around, pattern, lags) / norms)[None]

    def stored(self) -> Stored:
        stored = super().stored()
        alignment = {**stored.settings["alignment"], "start": self.start, "stop": self.stop}
        return replace(stored, settings={**stored.settings, "alignment": alignment})

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        landmark = super().from_stored(stored)
        if not 0 <= landmark.start < landmark.stop <= len(landmark.reference) or landmark.pieces != 1:
            raise ValueError("its alignment is impossible")
        return landmark


def landmark_of(first: FloatArray, stretch: slice, examples: FloatArray, most: int | None) -> Landmark:
    """In the time of the first trace, whose noise is then averaged out of the stretch."""
    reach = len(first) if most is None else min(most, len(first))
    landmark = Landmark(first, reach, start=stretch.start, stop=stretch.stop)
    for _ in range(2):
        aligned = np.vstack([first, landmark.with_gaps(examples, landmark.shifts(examples))])
        landmark = replace(landmark, reference=np.nanmean(aligned, axis=0))
    return replace(landmark, fine=find_fine_timing(np.asarray(landmark.apply(examples)), 1))
