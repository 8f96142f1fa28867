"""A plot as pictures, and the curves that it shows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.disclosure import encodable
from evelab.core.errors import InputError
from evelab.report.curves import MOST_DRAWN_POINTS, Panel, extremes, panels_of
from evelab.report.document import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff1",
    "lines.linewidth": 1.4,
    # A figure whose layout engine is taken away falls back on these two.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "svg.hashsalt": "evelab",
    "pdf.fonttype": 42,
    # A name may hold $, and no figure has a formula. The last two undo what a user's matplotlibrc may say.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
# Without dates, the same result gives the same file.
_SAVING: dict[str, dict[str, Any]] = {
    "png": {"dpi": "figure", "metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
}


@dataclass(frozen=True)
class Drawn:
    plot: Plot
    pictures: dict[str, bytes]
    """By format; always with png, which the page shows."""
    panels: Sequence[Panel]


def check_format(kind: str) -> None:
    if kind not in FORMATS:
        raise InputError(f"figures must be png, svg or pdf, not {kind!r}")


def draw(plot: Plot, kind: str = "png") -> Drawn:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(9, 3.8), dpi=130, layout="constrained")
        returned = plot.draw(figure)
        for axes in figure.axes:
            _plain_log_ticks(axes)
        panels = panels_of(figure) if returned is None else returned
        pictures = {}
        for axes in figure.axes:
            _thin(axes)
        for text in figure.findobj(Text):
            text.set_text(encodable(text.get_text()))
        _lay_out(figure)
        for one in dict.fromkeys(("png", kind)):
            figure.savefig(file := BytesIO(), format=one, **_SAVING[one])
            pictures[one] = file.getvalue()
    return Drawn(plot, pictures, panels)


def _lay_out(figure: "Figure") -> None:
    """Once. `savefig` would rehearse the whole drawing for it."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def _plain_log_ticks(axes: "Axes") -> None:
    """1,000 reads more easily than 10³, which would also need a formula."""
    from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, NullFormatter

    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log" and isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            if high < 300 * low:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(
                FuncFormatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e8 else f"{value:g}")
            )
        if axis.get_scale() == "log":
            axis.set_minor_formatter(NullFormatter())
            axis.minorticks_off()


def _thin(axes: "Axes") -> None:
    """A picture has no room for more points, and a vector file would only grow."""
    left, right = sorted(axes.get_xlim())
    for line in axes.lines:
        x, y = np.asarray(line.get_xydata()).T
        if len(x) > MOST_DRAWN_POINTS and (np.diff(x) > 0).all():
            start, stop = np.searchsorted(x, [left, right]) + np.array([-1, 1])
            shown = slice(max(start, 0), stop)
            kept = extremes(y[shown], MOST_DRAWN_POINTS) + shown.start
            line.set_data(x[kept], y[kept])
    for collection in axes.collections:
        if sum(len(path) for path in collection.get_paths()) > 4 * MOST_DRAWN_POINTS:
            collection.set_rasterized(True)
