"""The look that all figures share."""

import warnings
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.arrays import Array, FloatArray
from evelab.core.disclosure import encodable
from evelab.report.document import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
"""From Okabe and Ito's palette, which readers with colour blindness can tell apart."""
GREY = "#9aa0a6"
MOST_POINTS = 2000


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(label: str) -> str:
    """A user's text, safe from matplotlib's mathematics and from its rule that hides labels starting with _."""
    return "\u200b" * label.startswith("_") + encodable(label).replace("$", r"\$")


def legend(axes: "Axes") -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")


def thinned(values: FloatArray, first: int = 0) -> tuple[Array, FloatArray]:
    """Positions and values of the largest magnitude in each of a few thousand bins, so that no peak is lost."""
    step = -(-len(values) // MOST_POINTS)
    bins = np.pad(np.abs(values), (0, -len(values) % step)).reshape(-1, step)
    places = bins.argmax(axis=1) + step * np.arange(len(bins))
    return places + first, values[places]


def as_png(plot: Plot) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    style: Any = {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.color": "#eceff1",
        "lines.linewidth": 1.4,
    }
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, file = Figure(figsize=(9, 3.8), layout="constrained"), BytesIO()
        plot.draw(figure)
        for text in figure.findobj(Text):
            text.set_text(encodable(text.get_text()))
        figure.savefig(file, format="png", dpi=130, metadata={"Software": None})
    return file.getvalue()
