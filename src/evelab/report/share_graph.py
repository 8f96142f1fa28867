"""The figure of the graph that a model found: its shares, the factors that join them, and where each leaks."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from evelab.attacks.profiled.results import ModelResult
from evelab.preparation.axis import Axis
from evelab.report.document import Plot
from evelab.report.drawing import GREY, plain, sample_axis
from evelab.report.shares import share_colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from evelab.report.curves import Panel

MOST_GRAPHS = 3
CAPTION = (
    "Each row is a share. Each square is a factor: the shares on its line together say something about the secret. "
    "A factor's information is divided among its shares by how much the traces show of each."
)


def graph_plots(results: Sequence[ModelResult], columns: Sequence[int], axis: Axis) -> list[Plot]:
    """For each model, the graph of the byte that leaks most."""
    shown: dict[str, ModelResult] = {}
    for result in sorted(results, key=lambda result: -(result.perceived_information or 0)):
        if result.leaks and any(share.factor for share in result.shares):
            shown.setdefault(result.model, result)
    located = [result for result in results if result.shares and result.leaks]
    tones = dict(zip(map(id, located), share_colours(located), strict=True))
    return [
        Plot(
            f"graph-{number}" if number > 1 else "graph",
            f"The graph of shares that “{result.model}” found for byte {result.byte}",
            CAPTION,
            partial(_draw, result, tones[id(result)], columns, axis),
        )
        for number, result in enumerate(list(shown.values())[:MOST_GRAPHS], 1)
    ]


def _draw(
    result: ModelResult, tones: Sequence[str], columns: Sequence[int], axis: Axis, figure: "Figure"
) -> "Sequence[Panel]":
    shares = result.shares
    factors = sorted({factor for share in shares for factor in share.factor})
    figure.set_figheight(1.5 + 0.22 * len(shares))
    links, places, parts = figure.subplots(1, 3, sharey=True, width_ratios=[0.6 + 0.12 * len(factors), 3, 1])
    _draw_factors(links, result, factors)
    for row, (share, tone) in enumerate(zip(shares, tones, strict=True)):
        # An edge keeps a burst visible where it is narrower than a pixel.
        bursts = [(first - 0.5, last - first + 1) for first, last in share.ranges]
        places.broken_barh(bursts, (row - 0.3, 0.6), color=tone, linewidth=0.8)
    known = {row: share.part for row, share in enumerate(shares) if share.part is not None}
    bars = parts.barh(list(known), list(known.values()), 0.6, color=[tones[row] for row in known])
    parts.bar_label(bars, [f"{part:.0%}" for part in known.values()], padding=2, size="small")
    links.set_yticks(range(len(shares)), [plain(share.name.replace(" ^ ", " XOR ")) for share in shares], size="small")
    links.set(ylim=(len(shares) - 0.5, -2.6), xlim=(-0.7, len(factors) - 0.3), xticks=[], xlabel="factors")
    places.set_xlim(*columns)
    sample_axis([places], axis)
    parts.set(xticks=[], xlabel="part of the\ninformation", xlim=(0, 1.5 * parts.get_xlim()[1]))
    for axes in (links, places, parts):
        axes.tick_params(axis="y", length=0)
    return []


def _draw_factors(axes: "Axes", result: ModelResult, factors: Sequence[int]) -> None:
    middle = (len(factors) - 1) / 2
    for place, factor in enumerate(factors):
        rows = [row for row, share in enumerate(result.shares) if factor in share.factor]
        axes.plot([middle, place], [-2, -1], color=GREY, linewidth=0.8)
        axes.plot([place, place], [-1, max(rows)], color=GREY, linewidth=1.2)
        axes.plot([place], [-1], "s", color="#555555", markersize=5)
        axes.plot([place] * len(rows), rows, "o", color="#555555", markersize=4.5)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": GREY}
    axes.text(middle, -2, "secret", ha="center", va="center", size="small", bbox=box)
