"""Keys in the order of their likelihood, from the scores of their parts.

A part's guesses get whole-number costs, and keys come in bands of total cost. For each number of trailing parts, the
cheapest combinations are listed once. A band is then a set of runs: one choice of the leading parts with a stretch of
such a list. So memory does not grow with the number of keys, and no key is skipped or repeated.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans

COSTS = 4096
"""The dearest key that is reached costs about so much. Rounding to that leaves the order nearly exact."""
FEWEST_LISTED = 1 << 12
MOST_LISTED = 1 << 16
"""Longer lists make longer runs, and take longer to make."""
FIRST_BAND = 1 << 12
BAND_GROWTH = 1.25
"""A key of rank r comes among the first BAND_GROWTH · r."""
BATCH_KEYS = 1 << 22
EXPANDED_PREFIXES = 256
SPARE_WORDS = 64
"""Kernels read whole vectors, and so past the end of a list."""
HOPELESS = 1e9
"""No score lies further below its part's best."""


class Runs(NamedTuple):
    """The keys prefixes[run] ^ suffixes[:, firsts[run] + i], for i below lengths[run], as 64-bit words."""

    prefixes: Array
    firsts: IndexArray
    lengths: IndexArray
    suffixes: Array

    @property
    def size(self) -> int:
        return int(self.lengths.sum())


@dataclass(frozen=True)
class KeySpace:
    """The keys that an attack leaves open. Each is the XOR of one term for each part."""

    scores: Sequence[FloatArray]
    """For each part, the log-likelihood of each guess."""
    terms: Sequence[ByteArray]
    """For each part, (guesses, bytes), of a multiple of 8 bytes."""
    trial: Callable[[Runs, ByteArray, ByteArray], ByteArray]
    """The (keys, key length) cipher keys among some runs that turn an input into its output, or into much of it."""


def best_keys(scores: FloatArray, count: int) -> ByteArray:
    """The `count` keys with the highest total of (parts, up to 256 guesses) scores, best first."""
    if count == 1:
        return np.array([scores.argmax(axis=1)], np.uint8)
    keys = np.zeros((1, 0), np.uint8)
    totals = np.zeros(1)
    for row in scores:
        earlier, guesses, totals = _cheapest_sums(totals, -row, count)
        keys = np.column_stack([keys[earlier], guesses.astype(np.uint8)])
    return keys


def _cheapest_sums(totals: Array, costs: Array, count: int) -> tuple[IndexArray, IndexArray, Array]:
    """Of one of some ascending totals and one of the costs: the places of both, and the sum."""
    order = np.argsort(costs, kind="stable")
    # The pair of the i-th total and the j-th cost is beaten by i·j − 1 others.
    reach = np.minimum(count // np.arange(1, len(costs) + 1), len(totals))
    guesses = np.repeat(order, reach)
    earlier = np.arange(len(guesses)) - np.repeat(np.cumsum(reach) - reach, reach)
    sums = totals[earlier] + costs[guesses]
    kept = np.argsort(sums, kind="stable")[:count]
    return earlier[kept], guesses[kept], sums[kept]


def sums_by_cost(costs: Sequence[IndexArray], size: int) -> FloatArray:
    """How many keys have each total cost below `size`."""
    padded = np.zeros(2 * size - 1)
    padded[size - 1] = 1
    shifted_by = sliding_window_view(padded, size)[::-1]
    for row in costs:
        distinct, times = np.unique(row[row < size], return_counts=True)
        padded[size - 1 :] = np.einsum("i,ij", times.astype(float), shifted_by[distinct])
    return padded[size - 1 :]


class Costs(NamedTuple):
    by_part: list[IndexArray]
    unit: float
    """Of the scores."""
    counts: FloatArray
    """How many keys have each total, up to where they are as many as were asked for."""


def costs_of(scores: Sequence[FloatArray], count: int) -> Costs:
    """As fine as they can be, if the first `count` keys are to cost at most COSTS."""
    losses = [np.minimum(row.max() - row.astype(float), HOPELESS) for row in scores]
    reach = sum(row.max() for row in losses) or 1.0
    while True:
        unit = reach / (COSTS - len(losses))
        by_part = [np.rint(np.minimum(row / unit, COSTS)).astype(np.intp) for row in losses]
        counts = sums_by_cost(by_part, COSTS)
        last = min(int(np.searchsorted(np.cumsum(counts), count)), COSTS - 1)
        only_ties = last == 0 and not any(row[costs == 0].any() for row, costs in zip(losses, by_part, strict=True))
        if 4 * (last + len(losses)) > COSTS or only_ties:
            return Costs(by_part, unit, counts[: last + 1])
        reach = unit * (last + len(losses))  # each part's cost was rounded by less than 1


class KeyOrder:
    """The likeliest `count` keys of a space."""

    def __init__(self, space: KeySpace, count: int) -> None:
        self._count = count
        costs = costs_of(space.scores, count)
        self._cumulative = np.cumsum(costs.counts)
        end = len(costs.counts)
        # The parts with the most open guesses go last, where they make long runs.
        parts = sorted(range(len(space.scores)), key=lambda part: np.exp2(-16 * costs.by_part[part] / end).sum())
        self._costs = [costs.by_part[part] for part in parts]
        self._terms = [np.ascontiguousarray(space.terms[part]).view("<u8") for part in parts]
        self._list_suffixes(end, int(np.clip(count >> 12, FEWEST_LISTED, MOST_LISTED)))

    def _list_suffixes(self, end: int, most: int) -> None:
        words = np.zeros((1, self._terms[0].shape[1]), np.uint64)
        totals = np.zeros(1, np.int16)
        complete = end
        lists: list[Array] = []
        self._complete_below: list[int] = []
        self._starts: list[IndexArray] = []
        """By the number of leading parts and by cost, where the suffixes of that cost start."""
        for costs, terms in zip(self._costs[::-1], self._terms[::-1], strict=True):
            earlier, guesses, totals = _cheapest_sums(totals, costs.astype(np.int16), most + 1)
            if len(totals) > most:
                complete = min(complete, int(totals[-1]))
            kept = int(np.searchsorted(totals, complete))
            totals = totals[:kept]
            words = words[earlier[:kept]] ^ terms[guesses[:kept]]
            self._starts.insert(0, sum(map(len, lists)) + np.searchsorted(totals, np.arange(end + 1)))
            self._complete_below.insert(0, complete)
            lists.append(words)
        self._suffixes = np.pad(np.concatenate(lists).T, ((0, 0), (0, SPARE_WORDS))).copy(order="C")

    def batches(self) -> Iterator[Runs]:
        left = self._count
        nothing = np.zeros((1, len(self._suffixes)), np.uint64)
        for band in self._bands():
            for runs in self._runs(band, 0, np.zeros(1, np.intp), nothing):
                for batch in _in_batches(runs, left):
                    left -= batch.size
                    yield batch
                if not left:
                    return

    def _bands(self) -> Iterator[range]:
        """The last one is a single cost, since only some of its keys are tried."""
        last = len(self._cumulative) - 1
        start = 0
        while start < last:
            size = max(BAND_GROWTH * self._cumulative[start - 1] if start else 0, FIRST_BAND)
            stop = int(np.clip(np.searchsorted(self._cumulative, size), start + 1, last))
            yield range(start, stop)
            start = stop
        yield range(last, last + 1)

    def _runs(self, band: range, depth: int, costs: IndexArray, prefixes: Array) -> Iterator[Runs]:
        """Of the keys in a band that begin with these choices of so many parts."""
        listed = band.stop - costs <= self._complete_below[depth]
        firsts = self._starts[depth][np.maximum(band.start - costs[listed], 0)]
        lengths = self._starts[depth][band.stop - costs[listed]] - firsts
        if (used := lengths > 0).any():
            yield Runs(prefixes[listed][used], firsts[used], lengths[used], self._suffixes)
        costs = costs[~listed]
        prefixes = prefixes[~listed]
        for some in spans(len(costs), EXPANDED_PREFIXES):
            sums = costs[some, None] + self._costs[depth]
            rows, guesses = np.nonzero(sums < band.stop)
            longer = prefixes[some][rows] ^ self._terms[depth][guesses]
            yield from self._runs(band, depth + 1, sums[rows, guesses], longer)


def _in_batches(runs: Runs, most: int) -> Iterator[Runs]:
    """The first `most` keys, in pieces that take a moment each."""
    before = np.cumsum(runs.lengths) - runs.lengths
    before = before[before < most]
    lengths = np.minimum(runs.lengths[: len(before)], most - before)
    cuts = np.flatnonzero(np.diff(before // BATCH_KEYS)) + 1
    for some in np.split(np.arange(len(before)), cuts):
        yield Runs(runs.prefixes[some], runs.firsts[some], lengths[some], runs.suffixes)
