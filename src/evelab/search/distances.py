"""The scan of the distances between all values that meet. Only those that score high become candidates."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import State
from evelab.core.arrays import ByteArray, FloatArray, spans
from evelab.core.parallel import thread_map
from evelab.preparation.executions import Executions
from evelab.search.hits import Hit
from evelab.search.hypotheses import Hypothesis
from evelab.search.scan import Scan

BLOCK_VALUES = 1 << 21
HITS_A_FEATURE = 3
MOST_HITS = 256
"""A loud leak lifts very many distances. The strongest name it."""


def hypothesis_count(meetings: Sequence[Meeting]) -> int:
    return sum(len(meeting.places) + len(meeting.words) for meeting in meetings)


def distance_hits(scan: Scan, executions: Executions, meetings: Sequence[Meeting], floor: float) -> list[Hit]:
    """The best feature of each distance whose z-score passes `floor`."""
    states = dict.fromkeys(state for meeting in meetings for state in (meeting.first, meeting.second))
    values = {state: _values_of(state, executions) for state in states}
    features = scan.standardised(slice(None), slice(None))

    def best_of(meeting: Meeting) -> tuple[FloatArray, FloatArray]:
        z = np.abs(_scores(meeting, values[meeting.first], values[meeting.second], features))
        return z.max(axis=1), z.argmax(axis=1)

    found = [
        (float(z[index]), int(columns[index]), meeting, index)
        for meeting, (z, columns) in zip(meetings, thread_map(best_of, meetings), strict=True)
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


def _scores(meeting: Meeting, first: ByteArray, second: ByteArray, features: FloatArray) -> FloatArray:
    """(distances, features), for the (parts, traces) of its two states and centred features."""
    places, other_places = np.array(meeting.places).T
    in_word = np.array([(places == other_places) & np.isin(places, word) for word in meeting.words], np.float32)
    in_word = in_word.reshape(len(meeting.words), len(places))
    used = np.flatnonzero(in_word.any(axis=0))
    products = np.zeros((len(places) + len(in_word), features.shape[1]), np.float32)
    sums = np.zeros(len(products))
    squares = np.zeros(len(products))
    for rows in spans(len(features), BLOCK_VALUES // len(places)):
        weights = np.empty((len(products), rows.stop - rows.start), np.float32)
        weights[: len(places)] = np.bitwise_count(first[places, rows] ^ second[other_places, rows])
        weights[len(places) :] = in_word[:, used] @ weights[used]
        products += weights @ features[rows]
        sums += weights.sum(axis=1)
        squares += np.vecdot(weights, weights)
    # A distance that is constant, such as a round key, has no more than rounding errors.
    return np.asarray(products / np.sqrt(np.maximum(squares - sums**2 / len(features), 0.01 * len(features)))[:, None])
