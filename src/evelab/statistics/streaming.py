"""Feeding an accumulator from a matrix of any size, here or on other machines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from evelab.core.arrays import Array, Rows, require_finite, spans
from evelab.core.errors import InputError
from evelab.statistics.kernels.flat import KERNEL_TYPES

BATCH_BYTES = 1 << 27
STATE_BYTES = 200 << 20


class Accumulator(Protocol):
    def update(self, traces: Array, labels: Array, /) -> Self: ...

    def merge(self, other: Self, /) -> Self: ...


State = TypeVar("State", bound=Accumulator)


@dataclass(frozen=True)
class Pass(Generic[State]):
    """One accumulator to be run over a block of a matrix."""

    start: Callable[[], State]
    traces: Rows
    rows: slice
    columns: slice
    labels: Rows
    """One row for each of `rows`."""

    def run(self) -> State:
        state = self.start()
        for part in spans(len(self.labels), self._batch_rows()):
            first = self.rows.start + part.start
            block = np.asarray(self.traces[first : self.rows.start + part.stop, self.columns])
            try:
                state.update(block, np.asarray(self.labels[part]))
            except InputError:
                require_finite(block, first, self.columns.start)
                raise
        return state

    def _batch_rows(self) -> int:
        traces = self.traces
        if isinstance(traces, np.ndarray) and traces.dtype in KERNEL_TYPES and traces.strides[1] == traces.itemsize:
            return 1 << 18  # a view costs nothing
        size = traces.dtype.itemsize if traces.dtype in KERNEL_TYPES else 8
        return min(BATCH_BYTES // (size * (self.columns.stop - self.columns.start)), 1 << 18)


class Runner(Protocol):
    """Where passes run."""

    def __call__(self, work: Pass[State], /) -> State: ...


def locally(work: Pass[State]) -> State:
    return work.run()


def column_blocks(samples: int, bytes_per_sample: int) -> Iterator[slice]:
    """Equal blocks of columns, as few as keep an accumulator's state within its budget."""
    blocks = -(-samples * bytes_per_sample // STATE_BYTES)
    return spans(samples, -(-samples // blocks))


def stages(traces: int, count: int) -> list[slice]:
    """Consecutive row ranges whose ends grow geometrically, for a curve against the number of traces."""
    ends = np.unique(np.geomspace(traces, min(traces, max(10, traces // 1000)), count).round().astype(int)).tolist()
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
