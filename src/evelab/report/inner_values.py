"""The values that belief propagation joined: a table, JSON, and a drawing of their graph."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.algorithms.wiring import KEY_NODES, PARTS, Wiring
from evelab.models.inner.values import InnerValue, InnerValues
from evelab.report.document import Plot, Table
from evelab.report.drawing import GREY, colour, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from evelab.report.curves import Panel

CAPTION = (
    "Each dot is a value, joined by lines to those that it is computed from. A coloured one has a template, and "
    "its area grows with the bits that a trace shows of it. The models of single bytes enter at the top row."
)
KEY_ROWS = ("attacked round key", "next round key")
PASSED = "values between"

Place = tuple[str, float]
"""A row of the drawing, and how far along it."""


def inner_data(inner: InnerValues | None, first_sample: int) -> list[dict[str, Any]]:
    return [
        {
            "name": value.name,
            "bits": value.bits,
            "shares": [share.moved(first_sample).facts() for share in value.shares],
        }
        for value in (inner.values if inner else ())
    ]


def inner_table(inner: InnerValues, first_sample: int, model: str = "") -> Table:
    by_kind: dict[str, list[InnerValue]] = {}
    for value in inner.values:
        by_kind.setdefault(value.kind, []).append(value)
    rows = []
    for kind, values in by_kind.items():
        peaks = [share.peak + first_sample for value in values for share in value.shares]
        bits = np.median([value.bits for value in values])
        rows.append([kind, str(len(values)), f"{bits:.2f}", f"{min(peaks)} to {max(peaks)}"])
    title = f"What “{model}” joins the bytes with" if model else "What joins the bytes"
    return Table(title, ["values that join the bytes", "count", "bits a trace, each", "at samples"], rows)


def inner_plot(inner: InnerValues, model: str, number: int) -> Plot:
    name = f"cipher-graph-{number + 1}" if number else "cipher-graph"
    return Plot(name, f"The part of the cipher that “{model}” joins", CAPTION, partial(_draw, inner))


def _key_parts(wiring: Wiring) -> list[list[int]]:
    """For each node, the bytes of the attacked round key behind it; for the next round key, its own place."""
    behind = [[node % PARTS] for node in range(KEY_NODES)]
    for _, *terms in wiring.relations:
        behind.append([part for term in terms for part in behind[term.node]])
    return behind


def _places(inner: InnerValues) -> tuple[list[Place], dict[int, Place]]:
    """Of each value, and of each node: where its first value stands, unless it is a key's."""
    wiring = inner.wiring
    centres = list(map(np.mean, _key_parts(wiring)))
    used = {view.node for relation in (*wiring.relations, wiring.views) for view in relation} | set(range(PARTS))
    bare = sorted(node for node in used - {view.node for view in wiring.views} if node >= KEY_NODES)
    dots = [(value.kind, view.node) for value, view in zip(inner.values, wiring.views, strict=True)]
    dots += [(PASSED, node) for node in bare]
    places: list[Place] = []
    for index, (row, node) in enumerate(dots):
        in_row = sorted((centres[other], at) for at, (kind, other) in enumerate(dots) if kind == row)
        is_of_key = node < KEY_NODES
        along = (in_row.index((centres[node], index)) + 0.5) / len(in_row) * PARTS - 0.5
        places.append((row, node % PARTS if is_of_key else along))
    of_nodes = {node: place for (_, node), place in zip(dots[::-1], places[::-1], strict=True)}
    of_nodes |= {node: (KEY_ROWS[node // PARTS], node % PARTS) for node in used if node < KEY_NODES}
    return places[: len(inner.values)], of_nodes


def _lines(inner: InnerValues, of_values: Sequence[Place], of_nodes: dict[int, Place]) -> Iterator[tuple[Place, Place]]:
    for view, place in zip(inner.wiring.views, of_values, strict=True):
        yield of_nodes[view.node], place
    for made, *terms in inner.wiring.relations:
        yield from ((of_nodes[term.node], of_nodes[made.node]) for term in terms)


def _draw(inner: InnerValues, figure: "Figure") -> "Sequence[Panel]":
    from matplotlib.collections import LineCollection

    of_values, of_nodes = _places(inner)
    by_node = [(node + 0.0, row) for node, (row, _) in of_nodes.items()]
    by_node += [(view.node + 0.5, row) for view, (row, _) in zip(inner.wiring.views, of_values, strict=True)]
    rows = list(dict.fromkeys(row for _, row in sorted(by_node)))
    figure.set_figheight(1.2 + 0.5 * len(rows))
    axes = figure.subplots()

    def point(place: Place) -> tuple[float, float]:
        return place[1], rows.index(place[0])

    lines = [list(map(point, ends)) for ends in _lines(inner, of_values, of_nodes)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, alpha=0.7, zorder=1))
    across, down = zip(*map(point, of_nodes.values()), strict=True)
    axes.scatter(across, down, s=14, color=GREY, zorder=2)
    areas = [12 + 25 * value.bits for value in inner.values]
    tones = [colour(rows.index(row) % 6) for row, _ in of_values]
    across, down = zip(*map(point, of_values), strict=True)
    axes.scatter(across, down, s=areas, c=tones, zorder=3)
    axes.set_yticks(range(len(rows)), list(map(plain, rows)), size="small")
    axes.set(ylim=(len(rows) - 0.5, -0.5), xticks=range(PARTS), xlabel="byte of the round key")
    axes.xaxis.set_ticks_position("top")
    axes.xaxis.set_label_position("top")
    axes.tick_params(length=0)
    axes.grid(visible=False)
    return []
