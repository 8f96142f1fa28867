"""One pass over a set that finds, and mends, blank rows, repeated rows and clipped samples."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from evelab.core.arrays import CHUNK_VALUES, Array, IndexArray, LazyRows, Rows, spans
from evelab.core.errors import InputError
from evelab.core.parallel import Mapper, thread_map
from evelab.core.simd import kernel
from evelab.preparation.copies import are_identifying, saved_twice
from evelab.traces.dataset import TraceSet

LARGEST_SAMPLE = 1e30
PLAIN_BYTES = 3 << 20


@dataclass(frozen=True)
class Survey:
    fingerprints: Array
    """A 64-bit hash of each trace; 0 for a trace of zeros."""
    inputs: Array | None
    """One of each trace's text and key, if those are known."""
    identifies: bool
    """Whether traces are so varied that two equal ones must be the same measurement."""
    lowest: float
    highest: float
    infinite_samples: int

    @property
    def blank(self) -> Array:
        return np.asarray((self.fingerprints == 0) & self.identifies)

    @cached_property
    def duplicate(self) -> Array:
        """Copies of earlier traces."""
        if not self.identifies and self.inputs is not None:
            return saved_twice(self.fingerprints ^ self.inputs)
        repeats = (self.fingerprints != 0) & self.identifies
        repeats[np.unique(self.fingerprints, return_index=True)[1]] = False
        return np.asarray(repeats)

    @cached_property
    def kept(self) -> IndexArray:
        return np.flatnonzero(~(self.blank | self.duplicate))


@dataclass(frozen=True)
class Cleaned:
    data: TraceSet
    rows: IndexArray
    """Where each of its traces was in the original set."""
    fingerprints: Array | None
    """None where equal traces may be a coincidence."""
    notes: tuple[str, ...]

    def take(self, rows: IndexArray | slice) -> "Cleaned":
        fingerprints = None if self.fingerprints is None else self.fingerprints[rows]
        return Cleaned(self.data.take(rows), self.rows[rows], fingerprints, self.notes)


class NotANumberError(InputError):
    pass


def fingerprints_of(block: Array) -> Array:
    # Stored fingerprints must stay valid, and the raw output of a bit generator is fixed for good.
    factors = np.random.PCG64(0).random_raw(4096) | np.uint64(1)
    rows = np.ascontiguousarray(block).view(np.uint8)
    return _fingerprints(rows, factors) if rows.size > PLAIN_BYTES else _plain_fingerprints(rows, factors)


def _plain_fingerprints(rows: Array, factors: Array) -> Array:
    """The same as the kernel, for a capture so small that loading that would take longer."""
    whole = rows.shape[1] // 4 * 4
    hashes = np.zeros(len(rows), np.uint64)
    words = np.ascontiguousarray(rows[:, :whole]).view(np.uint32)
    for part in spans(words.shape[1], len(factors)):
        hashes = hashes * factors[0] + words[:, part] @ factors[: part.stop - part.start]
    return np.asarray(hashes + rows[:, whole:] @ factors[::-1][: rows.shape[1] - whole])


def _inspect(traces: Rows, columns: slice | IndexArray, rows: slice) -> tuple[Array, float, float, int]:
    block = np.asarray(traces[rows])
    return fingerprints_of(block), *_extremes(block, rows.start, columns)


def survey(
    traces: Rows, columns: slice | IndexArray = slice(None), mapper: Mapper = thread_map, inputs: Array | None = None
) -> Survey:
    """Only NaN within `columns` is an error.

    Args:
        inputs: from `inputs_of`.
    """
    parts = mapper(partial(_inspect, traces, columns), spans(len(traces), CHUNK_VALUES // traces.shape[1]))
    fingerprints = np.concatenate([part[0] for part in parts])
    lowest = min(part[1] for part in parts)
    highest = max(part[2] for part in parts)
    identifies = are_identifying(traces, fingerprints, inputs)
    return Survey(fingerprints, inputs, identifies, lowest, highest, sum(part[3] for part in parts))


def inputs_of(data: TraceSet) -> Array | None:
    """A hash of each row's texts and key."""
    tables = [table for table in (data.plaintext, data.ciphertext, data.key) if table is not None]
    if data.plaintext is None and data.ciphertext is None:
        return None
    return fingerprints_of(np.hstack(tables))


def clean(
    data: TraceSet, name: str = "traces", columns: slice | IndexArray = slice(None), mapper: Mapper = thread_map
) -> Cleaned:
    """The set without blank and repeated traces, and with infinite samples at the largest finite level."""
    found = survey(data.traces, columns, mapper, inputs_of(data))
    if found.lowest > found.highest or not found.fingerprints.any():
        raise InputError(f"all {name} are blank")
    if len(data) > 1 and (found.lowest == found.highest or (found.fingerprints == found.fingerprints[0]).all()):
        raise InputError(f"all {name} are the same, so the capture recorded nothing")
    notes = [
        f"Left out {count:,} of the {name}: {reason}."
        for reason, count in (("all zeros", found.blank.sum()), ("copies of earlier ones", found.duplicate.sum()))
        if count
    ]
    if found.infinite_samples:
        notes.append(
            f"Set {found.infinite_samples:,} clipped (infinite) samples of the {name} to the extreme finite level."
        )
    fingerprints = found.fingerprints if found.identifies else None
    whole = Cleaned(data.with_traces(bounded(data.traces, found)), np.arange(len(data)), fingerprints, tuple(notes))
    return whole if len(found.kept) == len(data) else whole.take(found.kept)


def bounded(traces: Rows, found: Survey) -> Rows:
    return _Bounded(traces, found.lowest, found.highest) if found.infinite_samples else traces


class _Bounded(LazyRows):
    def __init__(self, source: Rows, lowest: float, highest: float) -> None:
        super().__init__(source.shape, source.dtype)
        self._source = source
        self._range = (lowest, highest)

    def read(self, rows: slice, columns: slice) -> Array:
        return np.asarray(np.clip(self._source[rows, columns], *self._range))


def _extremes(block: Array, first_row: int, columns: slice | IndexArray) -> tuple[float, float, int]:
    """The lowest and highest finite sample, and the number of infinite ones."""
    samples = block.shape[1]
    block = block[:, columns]
    lowest = float(block.min())
    highest = float(block.max())
    if lowest > -LARGEST_SAMPLE and highest < LARGEST_SAMPLE:
        return lowest, highest, 0
    if np.isnan(block).any():
        row, column = np.argwhere(np.isnan(block))[0]
        raise NotANumberError(
            f"trace {first_row + row} holds NaN at sample {np.arange(samples)[columns][column]}; "
            "remove that trace, or leave the sample out with --window"
        )
    # Oscilloscopes write 9.9e37 for a clipped sample where they cannot write infinity.
    finite = block[np.abs(block.astype(float)) < LARGEST_SAMPLE]
    return float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf)), block.size - finite.size


@kernel
def _fingerprints(rows: Array, factors: Array) -> Array:
    """A random linear form of each row's 32-bit words, modulo 2^64."""
    hashes = np.empty(len(rows), np.uint64)
    whole = rows.shape[1] // 4 * 4
    for index in range(len(rows)):
        words = rows[index, :whole].view(np.uint32)
        value = np.uint64(0)
        for start in range(0, len(words), len(factors)):
            part = words[start : start + len(factors)]
            value = value * factors[0]
            for position in range(len(part)):
                value += np.uint64(part[position]) * factors[position]
        for position in range(whole, rows.shape[1]):
            value += np.uint64(rows[index, position]) * factors[whole - position - 1]
        hashes[index] = value
    return hashes
