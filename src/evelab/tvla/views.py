"""The ways in which the t-tests look at a capture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.parallel import Mapper
from evelab.preparation.calm import calm_weights
from evelab.preparation.capture import Capture, framed
from evelab.preparation.framing import Framing
from evelab.preparation.noisy_traces import weighted
from evelab.preparation.sets import joined
from evelab.statistics.ttest import ttest
from evelab.traces.dataset import TraceSet
from evelab.tvla.groups import Grouping

UNEQUALLY_NOISY = 4
"""The |t| between the groups' weights."""


@dataclass(frozen=True)
class GroupView:
    """Aligning can hide a leak in the timing. Noisy traces can hide any leak, or be it. So each is tried both ways."""

    framing: Framing
    weights: FloatArray | None = None
    """For each trace; 0 leaves it out."""

    def traces(self, capture: Capture, sets: int) -> TraceSet:
        """A second device is not matched, since the groups may be what tells the sets apart."""
        if capture.attack_framings:
            whole = joined([framed(part.data, self.framing) for part in capture.sets[:sets]])
        else:
            whole = joined(capture.framed_sets(self.framing)[:sets])
        if self.weights is None:
            return whole
        rows = np.flatnonzero(self.weights)
        kept = whole.take(rows)
        return kept.with_traces(weighted(kept.traces, self.weights[rows])) if self.weighed_down else kept

    def grouping(self, grouping: Grouping) -> Grouping:
        return grouping if self.weights is None else replace(grouping, groups=grouping.groups[self.weights > 0])

    @property
    def quiet(self) -> "GroupView":
        """Without the traces that are weighed down."""
        return self if self.weights is None else replace(self, weights=np.floor(self.weights))

    @property
    def left_out(self) -> int:
        return 0 if self.weights is None else int(np.count_nonzero(self.weights == 0))

    @property
    def weighed_down(self) -> int:
        return 0 if self.weights is None else int(np.count_nonzero(self.weights < 1)) - self.left_out


def views_of(capture: Capture, sets: int, grouping: Grouping, mapper: Mapper) -> Sequence[GroupView]:
    """The one that would describe a difference best comes first."""
    plain = [GroupView(framing) for framing in capture.framings]
    weights = np.concatenate([calm_weights(part.data, capture.framings[0], mapper) for part in capture.sets[:sets]])
    if weights.min() == 1 or np.bincount(grouping.groups[weights > 0], minlength=2).min() < 2:
        return plain
    calm = [replace(view, weights=weights) for view in plain]
    # Where the noise is itself the difference, weights would move it to other orders and samples.
    is_of_groups = abs(ttest(weights[:, None], grouping.groups)[0]) > UNEQUALLY_NOISY
    return [*plain, *calm] if is_of_groups else [*calm, *plain]
