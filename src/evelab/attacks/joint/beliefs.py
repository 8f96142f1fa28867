"""Loopy belief propagation from the likelihoods of a cipher's values to those of its key.

The beliefs are not calibrated, so they order keys and never decide a verdict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from evelab.algorithms.wiring import IDENTITY, KEY_NODES, PARTS, Relation, View
from evelab.attacks.joint import kernels
from evelab.attacks.joint.kernels import BITS, OUTLIER_BITS
from evelab.core.arrays import Array, ByteArray, FloatArray, IndexArray, spans
from evelab.core.bits import VALUES
from evelab.core.simd import aligned_array
from evelab.models.inner.values import InnerValues, TextSums

ROUNDS = 3
"""Each goes from the key to the furthest value, and back."""
SETTLED_NATS = 15
"""A guess that leads by so much stays ahead."""
CHUNK_TRACES = 64
"""So many exchange messages at once. Later traces start from the beliefs that they leave."""
TABLE_WORK = 40
CALL_WORK = 500
"""In the time of one message: a pass over a table of two bytes, and what any number of traces costs."""


@dataclass(frozen=True)
class Observations:
    """Of some traces. Logarithms are natural."""

    of_values: FloatArray
    """(values, traces, 256) log-likelihoods."""
    texts: ByteArray
    offsets: ByteArray | None = None
    """(traces, KEY_NODES): if keys are known, each trace's own round keys, so that guess 0 is right for all."""

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: IndexArray | slice) -> "Observations":
        offsets = None if self.offsets is None else self.offsets[rows]
        of_values = np.ascontiguousarray(self.of_values[:, rows])
        return Observations(of_values, self.texts[rows], offsets)


class _Placed(NamedTuple):
    """Views in some traces: each array is (traces, views), but for the tables."""

    nodes: Array
    tables: ByteArray
    table_numbers: Array
    before: ByteArray
    after: ByteArray


class _Views:
    def __init__(self, views: Sequence[View]) -> None:
        tables = list(dict.fromkeys([IDENTITY, *(view.table for view in views)]))
        self._tables = np.frombuffer(bytearray(b"".join(tables)), np.uint8).reshape(len(tables), -1)
        self._table_numbers = np.array([tables.index(view.table) for view in views], np.int32)
        self._nodes = np.array([view.node for view in views], np.int32)
        self._before = TextSums([view.before for view in views])
        self._after = TextSums([view.after for view in views])

    def placed(self, texts: ByteArray, offsets: ByteArray | None, nodes_a_trace: int) -> _Placed:
        """The key's nodes are shared by all traces, and each trace's own follow those of the one before."""
        before = self._before.of(texts)
        is_own = self._nodes >= KEY_NODES
        if offsets is not None:
            before[:, ~is_own] ^= offsets[:, self._nodes[~is_own]]
        nodes = self._nodes + is_own * nodes_a_trace * np.arange(len(texts), dtype=np.int32)[:, None]
        return _Placed(nodes.astype(np.int32), self._tables, self._table_numbers, before, self._after.of(texts))


class _Sums:
    """Relations, as the kernel takes them."""

    def __init__(self, relations: Sequence[Relation]) -> None:
        views = [view for relation in relations for view in relation]
        self.views = _Views(views)
        self.edges = len(views)
        self._starts = np.cumsum([0, *map(len, relations)])
        nodes = np.array([view.node for view in views], np.intp)
        self._listens = (nodes < KEY_NODES) | (np.bincount(nodes)[nodes] > 1)

    def update(self, beliefs: FloatArray, messages: FloatArray, placed: _Placed) -> None:
        kernels.pass_sums(beliefs, messages, self._starts, self._listens, *placed, kernels.STAGE_SIGNS)


class Graph:
    """What propagation needs of some inner values, whatever the traces."""

    def __init__(self, inner: InnerValues) -> None:
        wiring = inner.wiring
        self._views = wiring.views
        self._relations = wiring.relations
        self.tabled = [index for index, value in enumerate(inner.values) if value.is_tabled]
        self.of_key = [index for index, value in enumerate(inner.values) if value.is_key]
        self.direct = sorted(set(range(len(inner.values))) - {*self.tabled, *self.of_key})
        self.direct_views = _Views([wiring.views[index] for index in self.direct])
        self.key_views = _Views([wiring.views[index] for index in self.of_key])
        self.sums = _Sums(self._needed_relations())
        self.nodes_a_trace = wiring.nodes - KEY_NODES
        self.schedule = _Sums(wiring.schedule)

    @cached_property
    def work_a_trace(self) -> int:
        """In messages."""
        return ROUNDS * self.sums.edges + len(self._views) + TABLE_WORK * len(self.tabled)

    def work(self, traces: int) -> int:
        return traces * self.work_a_trace + (CALL_WORK + TABLE_WORK * ROUNDS * len(self.tabled))

    def _needed_relations(self) -> list[Relation]:
        needed = {self._views[index].node for index in self.direct}
        relations = []
        for relation in reversed(self._relations):
            if relation[0].node in needed:
                needed.update(view.node for view in relation)
                relations.append(relation)
        return relations[::-1]

    @cached_property
    def table_ends(self) -> _Views:
        return _Views([end for index in self.tabled for end in self._ends(index)])

    @cached_property
    def table_views(self) -> _Views:
        return _Views([self._views[index] for index in self.tabled])

    @cached_property
    def table_nodes(self) -> tuple[Array, IndexArray]:
        """The distinct pairs of key bytes, and the pair of each tabled value."""
        pairs = np.array([[end.node for end in self._ends(index)] for index in self.tabled], np.int32)
        return np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)

    def _ends(self, index: int) -> Relation:
        return self._relations[self._views[index].node - KEY_NODES][1:]


@lru_cache(maxsize=2)
def graph_of(inner: InnerValues) -> Graph:
    return Graph(inner)


class Beliefs:
    """About both round keys, from the traces so far. Memory does not grow with their number."""

    def __init__(self, inner: InnerValues) -> None:
        self._graph = graph = graph_of(inner)
        self._key = _rows(KEY_NODES)
        self._traces = 0
        self._of_key = _rows(KEY_NODES)
        self._schedule_messages = _rows(graph.schedule.edges)
        tables = len(graph.table_nodes[0]) if graph.tabled else 0
        self._tables = np.zeros((tables, len(VALUES), len(VALUES)), np.float32)
        self._table_messages = _rows(2 * tables)

    @property
    def scores(self) -> FloatArray:
        """(KEY_NODES, 256) natural logarithms, each row less its largest."""
        return np.asarray((self._key - self._key.max(axis=1, keepdims=True)) / BITS)

    def add_scores(self, scores: FloatArray) -> None:
        """The (16, 256) log-likelihoods that the models of single bytes give."""
        self._key[:PARTS] += BITS * (scores - scores.max(axis=1, keepdims=True))

    def add(self, observed: Observations) -> None:
        for rows in spans(len(observed), CHUNK_TRACES):
            self._add_chunk(observed.take(rows))

    def _add_chunk(self, observed: Observations) -> None:
        graph = self._graph
        place = (observed.texts, observed.offsets, graph.nodes_a_trace)
        beliefs = _rows(KEY_NODES + len(observed) * graph.nodes_a_trace)
        beliefs[:KEY_NODES] = self._key - self._key.max(axis=1, keepdims=True)
        kernels.add_evidence(
            beliefs, observed.of_values, np.array(graph.direct, np.intp), *graph.direct_views.placed(*place)
        )
        if graph.of_key:
            beliefs[:KEY_NODES] += self._key_evidence(observed)
        chances = self._table_chances(observed)
        placed = graph.sums.views.placed(*place)
        messages = _rows(len(observed) * graph.sums.edges)
        # Any trace's own keys fit the schedule, so the first trace's stand for all.
        first_keys = None if observed.offsets is None else observed.offsets[:1]
        schedule = graph.schedule.views.placed(observed.texts[:1], first_keys, 0) if graph.schedule.edges else None
        for _ in range(ROUNDS):
            if graph.tabled:
                kernels.pass_tables(beliefs, self._table_messages, chances, graph.table_nodes[0])
            if schedule:
                graph.schedule.update(beliefs, self._schedule_messages, schedule)
            graph.sums.update(beliefs, messages, placed)
            if (are_settled(beliefs[:KEY_NODES] / BITS) | ~beliefs[:KEY_NODES].any(axis=1)).all():
                break
        self._key = beliefs[:KEY_NODES].copy()
        self._traces += len(observed)

    def _key_evidence(self, observed: Observations) -> FloatArray:
        """The change in its mean. Other key bytes' leaks are the same in every trace, so all count as one."""
        graph = self._graph
        before = self._of_key / max(self._traces, 1)
        placed = graph.key_views.placed(observed.texts, observed.offsets, 0)
        kernels.add_evidence(self._of_key, observed.of_values, np.array(graph.of_key, np.intp), *placed)
        return np.asarray(self._of_key / (self._traces + len(observed)) - before)

    def _table_chances(self, observed: Observations) -> FloatArray:
        graph = self._graph
        chances = _rows(len(self._tables) * len(VALUES))
        if not graph.tabled:
            return chances
        ends = _seen(graph.table_ends.placed(observed.texts, observed.offsets, 0))
        own = _seen(graph.table_views.placed(observed.texts, None, 0))
        for place, (index, pair) in enumerate(zip(graph.tabled, graph.table_nodes[1], strict=True)):
            logs = BITS * np.take_along_axis(observed.of_values[index], own[place], axis=1)
            logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -OUTLIER_BITS)
            kernels.add_to_table(self._tables[pair], logs, ends[2 * place], ends[2 * place + 1])
        kernels.table_chances(self._tables, chances)
        return chances


def are_settled(scores: FloatArray) -> Array:
    """For each row of (parts, guesses) scores."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(first - second >= SETTLED_NATS)


def _rows(count: int) -> FloatArray:
    return aligned_array((count, len(VALUES)), np.float32)


def _seen(placed: _Placed) -> ByteArray:
    """(views, traces, 256): each view's value for each value of its node."""
    numbers = placed.table_numbers[:, None, None]
    return np.ascontiguousarray(placed.tables[numbers, VALUES ^ placed.before.T[..., None]] ^ placed.after.T[..., None])
