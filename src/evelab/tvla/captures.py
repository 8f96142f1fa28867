"""The traces and the groups that the `leakage` job is given."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from evelab.core.arrays import Array
from evelab.core.errors import InputError
from evelab.preparation.capture import Capture
from evelab.preparation.sets import joined, known_text
from evelab.statistics.ttest import checked_groups
from evelab.traces.dataset import Dataset
from evelab.traces.timing import require_one_rate
from evelab.tvla.groups import Grouping, comes_in_blocks, fixed_key, fixed_text


@dataclass(frozen=True)
class GroupedData:
    data: Dataset
    labels: Array | None = None
    """0 or 1 for each trace of both sets, or of the first."""
    from_two_files: bool = False

    @classmethod
    def of(cls, data: Dataset, groups: Any, against: Dataset | None) -> Self:
        if against is not None:
            if groups is not None:
                raise InputError("the two files are the groups; give either groups or a file to test against")
            require_one_rate("the two groups", data.timing.sampling_rate, against.timing.sampling_rate)
            parts = [joined(list(part.sets.values())) for part in (data, against)]
            notes = tuple(dict.fromkeys(data.notes + against.notes))
            both = replace(data, profiling=joined(parts), attack=None, name=f"{data.name} against {against.name}")
            labels = np.repeat(np.arange(2, dtype=np.uint8), [len(part) for part in parts])
            return cls(replace(both, notes=notes), labels, from_two_files=True)
        if groups is None:
            if known_text(data.profiling) is None and fixed_key(data.profiling) is None:
                raise InputError("a t-test needs two groups; give them with --groups or --against, or give --plaintext")
            return cls(data)
        sizes = [len(part) for part in data.sets.values()]
        labels = checked_groups(groups)[:, 0]
        if len(labels) not in (sizes[0], sum(sizes)):
            counts = " + ".join(f"{size:,}" for size in sizes)
            raise InputError(f"groups has {len(labels):,} rows, but there are {counts} traces")
        return cls(data, labels)

    def followed_by(self, data: Dataset, groups: Any, against: Dataset | None) -> "GroupedData":
        """A second capture, prepared like this one. Where nothing else tells its groups, it has this one's."""
        timing = data.timing if any(vars(data.timing).values()) else self.data.timing
        data = replace(data, steps=self.data.steps, timing=timing)
        if groups is not None or against is not None or self.labels is None:
            return GroupedData.of(data, groups, against)
        if fixed_text(data.profiling) or fixed_key(data.profiling):
            return GroupedData(data)
        if self.from_two_files or len(self.labels) not in np.cumsum([len(part) for part in data.sets.values()]):
            raise InputError(f"{data.name} needs groups too; give them with --second-groups or --second-against")
        note = "The second set has no groups of its own, so it was taken to have those of the first."
        return GroupedData(replace(data, notes=(*data.notes, note)), self.labels)

    def selection(self, capture: Capture, *, detect: bool, interleaved: bool) -> tuple[int, Grouping | None]:
        """How many of the sets the t-tests use, and the groups where those need no key."""
        sets, grouping = self._selection(capture, detect=detect)
        if grouping is None:
            return sets, None
        apart = not interleaved and (self.from_two_files or comes_in_blocks(grouping.groups))
        return sets, replace(grouping, apart=apart)

    def _selection(self, capture: Capture, *, detect: bool) -> tuple[int, Grouping | None]:
        sets = [part.data for part in capture.sets]
        first_size = len(self.data.profiling)
        if self.labels is not None:
            used = 1 if len(self.labels) == first_size else 2
            rows = [part.rows + first for part, first in zip(capture.sets[:used], (0, first_size), strict=False)]
            labels = self.labels[np.concatenate(rows)]
            if np.bincount(labels, minlength=2).min() < 2:
                raise InputError("but for blank traces and copies of other traces, one of the two groups is empty")
            name = "fixed against random" if self.from_two_files else "given groups"
            return used, Grouping(name, labels)
        used = 1 if sets[-1].key is None and sets[0].key is not None else len(sets)
        if detect and (text := fixed_text(joined(sets[:used]))):
            return used, text
        # An attack set's one key beside random profiling keys is no test.
        if detect and (key := fixed_key(sets[0])):
            return 1, key
        return used, None


def second_set(
    first: GroupedData, confirm: Dataset | None, compare: Dataset | None, groups: Any, against: Dataset | None
) -> GroupedData | None:
    if confirm is not None and compare is not None:
        raise InputError("a second set either confirms the first or is compared with it; give one of the two")
    if (data := confirm or compare) is None:
        if groups is not None or against is not None:
            raise InputError("there is no second set for those groups; give one with --confirm or --compare")
        return None
    second = first.followed_by(data, groups, against)
    if confirm is not None:
        require_one_rate("the two sets", first.data.timing.sampling_rate, second.data.timing.sampling_rate)
    return second
