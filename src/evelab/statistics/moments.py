"""Accumulators of moments: `update` with any batches, `merge` with others, and read results at any time."""

import mmap
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import islice, pairwise
from math import comb
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from evelab.core.arrays import Array, FloatArray, IndexArray, require_finite, require_rows
from evelab.core.errors import InputError
from evelab.core.parallel import shares, thread_count, thread_map
from evelab.statistics.kernels.class_sums import add_class_sums_with_totals
from evelab.statistics.kernels.deviations import scaled_deviations
from evelab.statistics.kernels.flat import as_kernel_block, flatten, is_small_integer, middle_row
from evelab.statistics.kernels.power_sums import add_power_sums, fixed_pivot

MOST_TRACES = 2**31 - 1
"""So many squares of 16-bit differences fit in int64."""
MOST_CLASSES = 65535
INT32_TRACES = 1 << 15
"""So many 16-bit samples fit in int32."""
THREADED_SAMPLES = 1 << 21
"""For fewer, threads take longer to start than they save."""

Powers: TypeAlias = list[Array]
"""The sums of each power, from the first."""


def checked_labels(labels: Any, classes: int, name: str = "labels") -> Array:
    """(traces, variables) whole numbers below `classes`."""
    array = np.asarray(labels)
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numbers, one row a trace, not {array.dtype} of shape {array.shape}")
    array = array[:, None] if array.ndim == 1 else array
    if array.size and (array.dtype.kind == "f" or array.min() < 0 or array.max() >= classes):
        wrong = np.argwhere(~((array >= 0) & (array < classes) & (array == np.round(array))))
        if len(wrong):
            row, column = wrong[0]
            raise InputError(
                f"{name} must be whole numbers from 0 to {classes - 1}, "
                f"but row {row}, column {column} holds {array[row, column]}"
            )
    return array.astype(np.uint8 if classes <= 256 else np.uint16, copy=False)


def refuse_samples(traces: Array, first_row: int = 0) -> NoReturn:
    """Say why the traces' powers are not finite."""
    require_finite(traces, first_row)
    raise InputError("the samples are so large that their powers overflow; scale the traces down")


class PowerSums:
    """Sums of the powers of each sample's distance from a pivot near its mean.

    The pivot keeps float sums accurate on a large offset. For 8- and 16-bit samples it is whole, and the
    first and second powers are exact int64; higher powers are float64.
    """

    def __init__(self, powers: int = 2) -> None:
        self.powers = powers
        self.count = 0
        self.pivot: Array = np.empty(0)
        self.sums: list[Array] = []

    def update(self, traces: Array, rows: IndexArray | None = None) -> Self:
        """Add a batch of traces, or only the given rows of it."""
        update_together([self], traces, [np.arange(len(traces)) if rows is None else rows])
        return self

    def update_parts(self, traces: Array, rows: IndexArray, ends: IndexArray, by_part: Array) -> None:
        """Add the rows, which `ends` cuts into parts, and add each part's plain sum to its row of `by_part`, if any."""
        self._add(traces, len(rows), thread_map(operator.call, self._shares(traces, rows, ends, by_part)))

    def _shares(self, traces: Array, rows: IndexArray, ends: IndexArray, by_part: Array) -> list[Callable[[], Powers]]:
        """The work of `update_parts`, for any threads to do."""
        if not self.count:
            self._start(traces, rows)
        self._require_room(len(rows), traces.shape[1], is_small_integer(traces.dtype))
        # Spare shares let one thread make up for another that is held up.
        count = max(thread_count(), min(8, len(rows) // 8192)) if traces.size > THREADED_SAMPLES else 1
        block = flatten(traces)
        cuts = np.arange(1, count + 1) * len(rows) // count
        if len(by_part):  # no two threads may write to one of its rows
            cuts = ends[np.searchsorted(ends, cuts)]

        def add(first: int, last: int) -> Powers:
            totals = [np.zeros_like(sums) for sums in self.sums]
            add_power_sums(block, rows[first:last], ends - first, self.pivot, totals, by_part)
            return totals

        return [partial(add, first, last) for first, last in pairwise(np.unique([0, *cuts]))]

    def _add(self, traces: Array, count: int, added: list[Powers]) -> None:
        if not all(np.isfinite(totals[-1]).all() for totals in added):
            refuse_samples(traces)
        self.sums = [reduce(np.add, parts) for parts in zip(self.sums, *added, strict=True)]
        self.count += count

    def update_by_class(self, traces: Array, labels: Array, class_sums: Array) -> None:
        """Add all rows, for two powers, in the same pass as `add_class_sums`. Refused samples spoil the class sums."""
        if self.count:
            self._require_room(len(traces), traces.shape[1], is_small_integer(traces.dtype))
        batch = PowerSums()
        batch.count = len(traces)
        with np.errstate(over="ignore", invalid="ignore"):
            batch.pivot, batch.sums = add_class_sums_with_totals(traces, labels, class_sums)
        if not np.isfinite(batch.sums[-1]).all():
            refuse_samples(traces)
        self.merge(batch)

    def merge(self, other: "PowerSums") -> Self:
        if not self.count:
            self.pivot = other.pivot
            self.sums = other.sums
        elif other.count:
            self.require_alike(other)
            self.sums = [old + new for old, new in zip(self.sums, other._about(self.pivot), strict=True)]
        self.count += other.count
        return self

    def require_alike(self, other: "PowerSums") -> None:
        if self.count and other.count:
            self._require_room(other.count, len(other.pivot), other.pivot.dtype.kind == "i")

    def mean(self) -> FloatArray:
        pivot = self._nearest_pivot()
        return np.asarray(pivot + self._about(pivot)[0] / self.count)

    def central(self) -> FloatArray:
        """(powers + 1, samples): row k is the mean of (sample − mean)^k."""
        sums = self._about(self._nearest_pivot())
        about_mean = _shifted(sums, self.count, -sums[0] / self.count)
        return np.array([np.ones(len(self.pivot)), *(total / self.count for total in about_mean)])

    def _start(self, traces: Array, rows: IndexArray) -> None:
        whole = is_small_integer(traces.dtype)
        middle = fixed_pivot(traces.dtype, self.powers)
        pivot = middle_row(traces, rows) if middle is None else np.full(traces.shape[1], middle)
        self.pivot = pivot.astype(np.int64 if whole else np.float64)
        self.sums = [
            np.zeros(len(self.pivot), self.pivot.dtype if power < 2 else np.float64) for power in range(self.powers)
        ]

    def _require_room(self, traces: int, samples: int, whole: bool) -> None:
        if samples != len(self.pivot):
            raise InputError(f"this batch has {samples:,} samples a trace, and earlier ones had {len(self.pivot):,}")
        if whole != (self.pivot.dtype.kind == "i"):
            raise InputError("batches of 8- or 16-bit integers cannot be mixed with batches of other types")
        if self.count + traces > MOST_TRACES:
            raise InputError(f"an accumulator holds at most {MOST_TRACES:,} traces")

    def _nearest_pivot(self) -> Array:
        """For whole samples, a pivot that does not depend on how the traces were batched."""
        return self.pivot + self.sums[0] // self.count if self.pivot.dtype.kind == "i" else self.pivot

    def _about(self, pivot: Array) -> list[Array]:
        return self.sums if pivot is self.pivot else _shifted(self.sums, self.count, self.pivot - pivot)


def update_together(accumulators: Sequence[PowerSums], traces: Array, rows: Sequence[IndexArray]) -> None:
    """Add to each accumulator its own rows, in one set of threads."""
    traces = as_kernel_block(traces)
    pending = [
        (sums, len(own), sums._shares(traces, own, np.array([len(own)]), np.empty((0, 0))))
        for sums, own in zip(accumulators, rows, strict=True)
        if len(own)
    ]
    work = [share for _, _, own in pending for share in own]
    done = iter(thread_map(operator.call, work) if traces.size > THREADED_SAMPLES else [share() for share in work])
    for sums, count, own in pending:
        sums._add(traces, count, list(islice(done, len(own))))


def _shifted(sums: list[Array], count: int, shift: Array) -> list[Array]:
    """Σ (d + shift)^k from Σ d^k, by the binomial theorem."""
    shifted = []
    for power in range(1, len(sums) + 1):
        step = shift.astype(np.result_type(shift, sums[power - 1]))
        lower = sum(comb(power, k) * sums[k - 1] * step ** (power - k) for k in range(1, power + 1))
        shifted.append(count * step**power + lower)
    return shifted


class GroupMoments:
    """The power sums of each of two groups of traces."""

    def __init__(self, powers: int) -> None:
        self.groups = (PowerSums(powers), PowerSums(powers))

    def update(self, traces: Array, groups: Array) -> Self:
        groups = checked_labels(groups, 2, "groups")
        require_rows("groups", groups, len(traces))
        update_together(self.groups, traces, [np.flatnonzero(groups[:, 0] == label) for label in (0, 1)])
        return self

    def merge(self, other: "GroupMoments") -> Self:
        for group, theirs in zip(self.groups, other.groups, strict=True):
            group.merge(theirs)
        return self


class ClassSums:
    """The sum of the traces in each class of each variable, and the mean and variance of all of them.

    Args:
        partial: whether the label `classes` is allowed, and means that a trace is in no class.
    """

    def __init__(self, classes: int = 256, *, partial: bool = False) -> None:
        self.classes = classes
        self._labels = classes + partial
        self.total = PowerSums()
        self.counts: Array = np.zeros((0, classes), np.int64)
        self.sums: Array = np.zeros((0, classes, 0))

    def update(self, traces: Array, labels: Array) -> Self:
        labels = checked_labels(labels, self._labels)
        require_rows("labels", labels, len(traces))
        if not len(traces):
            return self
        counts = np.array([np.bincount(column, minlength=self._labels) for column in labels.T])
        if not self.total.count:
            self.counts = np.zeros((labels.shape[1], self.classes), np.int64)
            dtype = np.int32 if is_small_integer(traces.dtype) else np.float64
            self.sums = np.zeros((*self.counts.shape, traces.shape[1]), dtype)
            if 2 * np.count_nonzero(counts) > counts.size:
                _map_pages(self.sums)
        if labels.shape[1] != len(self.counts):
            raise InputError(f"this batch has {labels.shape[1]} variables, and earlier ones had {len(self.counts)}")
        self._make_room(counts[:, : self.classes])
        if len(counts) == 1 and traces.shape[1] >= 512:
            self.total.update_parts(traces, np.argsort(labels[:, 0], kind="stable"), np.cumsum(counts[0]), self.sums[0])
        else:
            self.total.update_by_class(traces, labels, self.sums)
        self.counts += counts[:, : self.classes]
        return self

    def _make_room(self, more_counts: Array) -> None:
        """Whole sums start as int32, which halves the memory, and become int64 before they could overflow."""
        if self.sums.dtype == np.int32 and (self.counts + more_counts).max(initial=0) > INT32_TRACES:
            self.sums = self.sums.astype(np.int64)

    def merge(self, other: "ClassSums") -> Self:
        empty = not self.total.count
        self.total.merge(other.total)
        if empty:
            self.counts = other.counts.copy()
            self.sums = other.sums.copy()
        elif other.total.count:
            self._make_room(other.counts)
            self.counts += other.counts
            self.sums += other.sums
        return self

    def deviations(self, variable: int, mean: FloatArray) -> FloatArray:
        """(classes, samples): the sum of (trace − mean) over each class, given `self.total.mean()`."""
        result = np.empty(self.sums.shape[1:])
        scaled_deviations(self.sums[variable], self.counts[variable], mean, np.ones(len(mean)), 0, result)
        return result


def _map_pages(zeros: Array) -> None:
    """In a part for each thread. Threads that add to the same fresh pages would each have them cleared."""
    flat = zeros.reshape(-1)
    thread_map(lambda part: flat[part][:: mmap.PAGESIZE // flat.itemsize].fill(0), shares(len(flat), flat.nbytes >> 22))
