"""The scan of the distances between all values that meet. Only those that score high become candidates."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import State
from evelab.core.arrays import ByteArray
from evelab.core.parallel import thread_map
from evelab.preparation.executions import Executions
from evelab.search.hits import Hit
from evelab.search.hypotheses import Hypothesis
from evelab.search.scan import Scan

HITS_A_FEATURE = 3
MOST_HITS = 256
"""A loud leak lifts very many distances. The strongest name it."""


def hypothesis_count(meetings: Sequence[Meeting]) -> int:
    return sum(len(meeting.places) + len(meeting.words) for meeting in meetings)


def distance_hits(scan: Scan, executions: Executions, meetings: Sequence[Meeting], floor: float) -> list[Hit]:
    """The best feature of each distance whose z-score passes `floor`."""
    starts = np.cumsum([0, *(hypothesis_count([meeting]) for meeting in meetings)]).tolist()

    def passing(batch: slice) -> list[tuple[float, int, Meeting, int]]:
        parts = [
            (meeting, range(max(batch.start, start) - start, min(batch.stop, stop) - start))
            for meeting, (start, stop) in zip(meetings, pairwise(starts), strict=True)
            if start < batch.stop and batch.start < stop
        ]
        z = np.abs(scan.by_weight(np.vstack([_weights(meeting, indices, executions) for meeting, indices in parts])))
        distances = [(meeting, index) for meeting, indices in parts for index in indices]
        rows = np.flatnonzero(z.max(axis=1) > floor).tolist()
        return [(float(z[row].max()), int(z[row].argmax()), *distances[row]) for row in rows]

    found = [entry for batch in thread_map(passing, scan.batches(starts[-1])) for entry in batch]
    taken = Counter[int]()
    hits = []
    for z, column, meeting, index in sorted(found, key=lambda entry: -entry[0]):
        if taken[column] < HITS_A_FEATURE and taken.total() < MOST_HITS:
            taken[column] += 1
            hits.append(Hit(Hypothesis(meeting.candidate(index)), scan.features, (column,), z))
    return hits


def _values_of(state: State, executions: Executions) -> ByteArray:
    parts = np.array(np.broadcast_arrays(*executions.values.of(state.variables)))
    return np.broadcast_to(parts, (len(parts), len(executions)))  # one key has one row


def _weights(meeting: Meeting, indices: range, executions: Executions) -> ByteArray:
    """(distances, traces) of these, as the meeting numbers them."""
    first, second = (_values_of(state, executions) for state in (meeting.first, meeting.second))
    places, other_places = np.array(meeting.places)[indices.start : indices.stop].T
    distances = first[places]
    distances ^= second[other_places]
    words = [meeting.words[index - len(meeting.places)] for index in indices if index >= len(meeting.places)]
    of_words = [_weight_of(first[word.start : word.stop] ^ second[word.start : word.stop]) for word in words]
    return np.vstack([np.bitwise_count(distances, out=distances), *of_words])


def _weight_of(parts: ByteArray) -> ByteArray:
    """Less the lowest, so that it fits a byte."""
    weights = np.bitwise_count(parts).sum(axis=0, dtype=np.int16)
    return np.asarray(np.minimum(weights - weights.min(), 255), np.uint8)
