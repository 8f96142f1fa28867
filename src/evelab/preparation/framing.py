"""The window and alignment that turn captured traces into what a model reads."""

from dataclasses import dataclass
from typing import Self

from evelab.core.arrays import Rows
from evelab.core.errors import InputError
from evelab.core.store import Stored
from evelab.core.views import select_columns
from evelab.preparation.alignment import Alignment

Window = tuple[int | None, int | None]


def window_slice(window: Window | None, samples: int) -> slice:
    start, stop = window or (None, None)
    start, stop = start or 0, samples if stop is None else stop
    if not 0 <= start < stop <= samples:
        raise InputError(f"the window {start}:{stop} is empty or outside the traces, which have {samples:,} samples")
    return slice(start, stop)


@dataclass(frozen=True)
class Framing:
    samples: int
    """The length of a captured trace."""
    window: Window | None = None
    alignment: Alignment | None = None
    """Applied within the window."""

    @property
    def columns(self) -> slice:
        return window_slice(self.window, self.samples)

    def stored(self) -> Stored:
        settings = {"samples": self.samples, "window": self.window}
        if self.alignment is None:
            return Stored({}, {**settings, "alignment": None})
        shifts = {"reach": self.alignment.reach, "pieces": self.alignment.pieces}
        return Stored({"reference": self.alignment.reference}, {**settings, "alignment": shifts})

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        samples, window, shifts = (stored.settings[name] for name in ("samples", "window", "alignment"))
        if shifts and not all(0 < shifts[name] <= samples for name in ("reach", "pieces")):
            raise ValueError("its alignment is impossible")
        return cls(samples, window and tuple(window), shifts and Alignment(stored.tensors["reference"], **shifts))

    def require_length(self, traces: Rows) -> None:
        if traces.shape[1] != self.samples:
            raise InputError(
                f"the model was fitted on traces of {self.samples:,} samples, and these have {traces.shape[1]:,}"
            )

    def apply(self, traces: Rows) -> Rows:
        self.require_length(traces)
        windowed = select_columns(traces, self.columns)
        return windowed if self.alignment is None else self.alignment.reaching(windowed).apply(windowed)
