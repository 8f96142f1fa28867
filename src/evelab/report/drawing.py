"""The look that all figures share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evelab.core.disclosure import encodable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from evelab.preparation.axis import Axis

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
"""From Okabe and Ito's palette, which readers with colour blindness can tell apart."""
GREY = "#9aa0a6"
_UNITS = {
    "seconds": ("time (µs)", 1e6),
    "hertz": ("frequency (MHz)", 1e-6),
    "cycles": ("clock cycle", 1),
    "captured_sample": ("captured sample", 1),
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(label: str) -> str:
    """A user's text, safe from matplotlib's rule that hides labels starting with _."""
    return encodable("\u200b" + label if label.startswith("_") else label)


def legend(axes: "Axes") -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")


def sample_axis(panels: Sequence["Axes"], axis: "Axis") -> None:
    """Name the samples below a stack of panels, and the time or the cycles above it where those are known."""
    panels[-1].set_xlabel(axis.label)
    at_zero = axis.scales(0.0)
    at_one = axis.scales(1.0)
    if unit := next((unit for unit in _UNITS if unit in at_zero), None):
        label, factor = _UNITS[unit]
        origin = factor * at_zero[unit]
        step = factor * (at_one[unit] - at_zero[unit])
        conversions: Any = (lambda place: origin + step * place, lambda value: (value - origin) / step)
        panels[0].secondary_xaxis("top", functions=conversions).set_xlabel(label)
