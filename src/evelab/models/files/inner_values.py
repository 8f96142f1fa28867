"""The inner values and their wiring in a model file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evelab.algorithms.wiring import KEY_NODES, MOST_TERMS, PARTS, Relation, View, Wiring
from evelab.core.arrays import Array
from evelab.core.bits import VALUES
from evelab.core.store import Stored
from evelab.models.files.graphs import restored_graph, stored_graph
from evelab.models.inner.values import InnerValue, InnerValues

_FACTS = ("name", "kind", "weight", "bits", "is_tabled", "is_key")


def stored_inner(inner: InnerValues) -> Stored:
    wiring = inner.wiring
    tables: dict[bytes, int] = {}

    def described(views: Sequence[View]) -> list[list[int]]:
        return [[view.node, tables.setdefault(view.table, len(tables)), view.before, view.after] for view in views]

    settings: dict[str, Any] = {
        "views": described(wiring.views),
        "relations": list(map(described, wiring.relations)),
        "schedule": list(map(described, wiring.schedule)),
        "values": [],
    }
    tensors: dict[str, Array] = {"inner/tables": np.array([np.frombuffer(table, np.uint8) for table in tables])}
    for number, value in enumerate(inner.values):
        graph = stored_graph(value.graph, value.shares)
        tensors |= {f"inner/{number}/{name}": tensor for name, tensor in graph.tensors.items()}
        settings["values"].append({name: getattr(value, name) for name in _FACTS} | dict(graph.settings))
    return Stored(tensors, {"inner": settings})


def restored_inner(stored: Stored) -> InnerValues | None:
    if (settings := stored.settings.get("inner")) is None:
        return None
    tables = stored.tensors["inner/tables"]
    if tables.dtype != VALUES.dtype or tables.shape[1:] != VALUES.shape:
        raise ValueError("its inner values have the wrong tables")

    def views(described: Sequence[Sequence[int]]) -> Relation:
        return tuple(View(int(node), tables[table].tobytes(), *map(int, texts)) for node, table, *texts in described)

    by_value: dict[str, dict[str, Array]] = {}
    for name, tensor in stored.tensors.items():
        folder, _, own_name = name.rpartition("/")
        by_value.setdefault(folder, {})[own_name] = tensor
    values = []
    for number, facts in enumerate(settings["values"]):
        graph, shares = restored_graph(Stored(by_value[f"inner/{number}"], facts))
        values.append(InnerValue(graph=graph, shares=shares, **{name: facts[name] for name in _FACTS}))
    relations = list(map(views, settings["relations"]))
    inner = InnerValues(values, Wiring(views(settings["views"]), relations, list(map(views, settings["schedule"]))))
    if not _is_sound(inner):
        raise ValueError("its inner values are impossible")
    return inner


def _is_sound(inner: InnerValues) -> bool:
    """The kernels trust these numbers."""
    wiring = inner.wiring
    nodes = KEY_NODES + len(wiring.relations)
    if not inner.values or len(wiring.views) != len(inner.values):
        return False
    for number, relation in enumerate(wiring.relations, KEY_NODES):
        if not _fits(relation, number + 1) or relation[0].node != number:
            return False
    if not all(_fits(relation, KEY_NODES) for relation in wiring.schedule):
        return False
    for value, view in zip(inner.values, wiring.views, strict=True):
        if not _is_within(view, KEY_NODES if value.is_key else nodes) or not 0 <= value.weight <= 1:
            return False
        if value.is_tabled and wiring.pair_behind(view) is None:
            return False
    return all(value.graph.factors for value in inner.values)


def _fits(relation: Relation, nodes: int) -> bool:
    return 2 <= len(relation) <= MOST_TERMS and all(_is_within(view, nodes) for view in relation)


def _is_within(view: View, nodes: int) -> bool:
    return 0 <= view.node < nodes and all(0 <= texts < 1 << PARTS for texts in (view.before, view.after))
