"""Many small panels with the same scales. Sixteen of matplotlib's own axes would take a second to draw."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.arrays import Array
from evelab.report.curves import Curve, Panel, Scale
from evelab.report.drawing import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_COLUMNS = 4
MOST_POINTS = 1000
_LEFT = 0.75
_RIGHT = 0.25
_BELOW = 0.6
_GAP = 0.25
_TITLE = 0.3
"""Inches."""


def draw_grid(
    figure: "Figure", curves: Sequence[tuple[str, Sequence[Curve]]], across: str, up: str, *, log: bool = False
) -> list[Panel]:
    """Draw each panel's title and curves, whose values start from 0, and return the panels."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Polygon

    every = [curve for _, some in curves for curve in some]
    first = min(float(curve.x.min()) for curve in every)
    last = max(float(curve.x.max()) for curve in every)
    x = Scale(across, (first, max(last, first + 1)), "log" if log else "linear")
    y = Scale(up, (0, 1.05 * max(float(np.nanmax(curve.y, initial=1e-9)) for curve in every)))
    columns = min(len(curves), MOST_COLUMNS)
    rows = -(-len(curves) // columns)
    figure.set_layout_engine(None)
    figure.set_figheight(2.2 + 1.1 * rows)
    width, height = figure.get_size_inches()
    wide = (width - _LEFT - _RIGHT + _GAP) / columns - _GAP
    tall = (height - _BELOW) / rows - _TITLE

    def write(left: float, bottom: float, text: str, **style: Any) -> None:
        figure.text(left / width, bottom / height, plain(text), **{"fontsize": "small", "ha": "center", **style})

    def line(lefts: Any, bottoms: Any, **style: Any) -> None:
        figure.add_artist(Line2D(np.divide(lefts, width), np.divide(bottoms, height), **style))

    for index, (title, some) in enumerate(curves):
        left = _LEFT + index % columns * (wide + _GAP)
        bottom = _BELOW + (rows - 1 - index // columns) * (tall + _TITLE)
        write(left + wide / 2, bottom + tall + 0.05, title)
        for tick in _ticks(y, 3):
            level = bottom + tall * float(_along(y, tick))
            line([left, left + wide], [level, level], color="#eceff1", linewidth=0.8)
            if index % columns == 0:
                write(left - 0.06, level, f"{tick:g}", ha="right", va="center")
        for tick in _ticks(x, 12 // columns):
            place = left + wide * float(_along(x, tick))
            line([place, place], [bottom, bottom - 0.04], color="black", linewidth=0.8)
            if index + columns >= len(curves):
                write(place, bottom - 0.07, f"{tick:,.0f}", va="top")
        for curve in (curve.thinned(MOST_POINTS) for curve in some):
            lefts = left + wide * _along(x, curve.x)
            bottoms = bottom + tall * _along(y, curve.y)
            if curve.low is None:
                marker = "." if len(lefts) == 1 else ""
                line(lefts, bottoms, color=curve.colour, linewidth=curve.width, marker=marker)
            else:
                outline = np.r_[lefts, lefts[::-1]], np.r_[bottoms, bottom + tall * _along(y, curve.low)[::-1]]
                corners = np.column_stack(outline) / (width, height)
                figure.add_artist(Polygon(corners, color=curve.colour, alpha=curve.opacity, linewidth=0))
        line([left, left, left + wide], [bottom + tall, bottom, bottom], color="black", linewidth=0.8)
    write((_LEFT + width - _RIGHT) / 2, 0.1, across, fontsize="medium")
    write(0.18, (height + _BELOW - _TITLE) / 2, up, fontsize="medium", rotation=90, va="center")
    return [replace(Panel(title, x, y, some), columns=columns) for title, some in curves]


def _along(scale: Scale, values: Any) -> Array:
    """From 0 to 1."""
    places, low, high = (np.log(part) if scale.kind == "log" else part for part in (values, *scale.limits))
    return np.asarray((places - low) / (high - low))


def _ticks(scale: Scale, most: int) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    low, high = scale.limits
    if scale.kind == "log":
        return [low, high]
    ticks = MaxNLocator(most, steps=[1, 2, 5, 10], integer=high - low > 2).tick_values(low, high)
    return [round(float(tick), 12) for tick in ticks if low <= tick <= high]
