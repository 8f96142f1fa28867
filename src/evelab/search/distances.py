"""The scan of the distances between all values that meet. Only those that score high become candidates."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import State
from evelab.core.arrays import ByteArray, FloatArray
from evelab.core.parallel import thread_map
from evelab.preparation.executions import Executions
from evelab.search.hits import Hit
from evelab.search.hypotheses import Hypothesis
from evelab.search.scan import MOST_WEIGHTS, Scan

HITS_A_FEATURE = 3
MOST_HITS = 256
"""A loud leak lifts very many distances. The strongest name it."""


def hypothesis_count(meetings: Sequence[Meeting]) -> int:
    return sum(len(meeting.places) + len(meeting.words) for meeting in meetings)


def distance_hits(scan: Scan, executions: Executions, meetings: Sequence[Meeting], floor: float) -> list[Hit]:
    """The best feature of each distance whose z-score passes `floor`."""
    states = dict.fromkeys(state for meeting in meetings for state in (meeting.first, meeting.second))
    values = {state: _values_of(state, executions) for state in states}

    def best_of(batch: Sequence[Meeting]) -> list[tuple[FloatArray, FloatArray]]:
        weights = [_weights(meeting, values[meeting.first], values[meeting.second]) for meeting in batch]
        z = np.abs(scan.by_weight(np.vstack(weights)))
        ends = np.cumsum([len(of_meeting) for of_meeting in weights])
        return [(part.max(axis=1), part.argmax(axis=1)) for part in np.split(z, ends[:-1])]

    numbers = np.cumsum([hypothesis_count([meeting]) for meeting in meetings]) // MOST_WEIGHTS
    batches = [[meetings[index] for index in np.flatnonzero(numbers == number)] for number in np.unique(numbers)]
    best = [of_meeting for batch in thread_map(best_of, batches) for of_meeting in batch]
    found = [
        (float(z[index]), int(columns[index]), meeting, index)
        for meeting, (z, columns) in zip(meetings, best, strict=True)
        for index in np.flatnonzero(z > floor).tolist()
    ]
    taken = Counter[int]()
    hits = []
    for z, column, meeting, index in sorted(found, key=lambda entry: -entry[0]):
        if taken[column] < HITS_A_FEATURE and taken.total() < MOST_HITS:
            taken[column] += 1
            hits.append(Hit(Hypothesis(meeting.candidate(index)), scan.features, (column,), z))
    return hits


def _values_of(state: State, executions: Executions) -> ByteArray:
    return np.array([np.broadcast_to(part, len(executions)) for part in executions.values.of(state.variables)])


def _weights(meeting: Meeting, first: ByteArray, second: ByteArray) -> ByteArray:
    """(distances, traces), for the (parts, traces) of its two states."""
    places, other_places = np.array(meeting.places).T
    of_parts = np.bitwise_count(first[places] ^ second[other_places])
    in_words = [(places == other_places) & np.isin(places, word) for word in meeting.words]
    return np.vstack([of_parts, *(of_parts[in_word].sum(axis=0, dtype=np.uint8) for in_word in in_words)])
