"""The numbers behind a figure, read back from its axes, so that the page can zoom them and a CSV file hold them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from evelab.core.arrays import Array, IndexArray
from evelab.core.disclosure import encodable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_DASHES = {"-": "solid", "--": "dash", ":": "dot", "-.": "dashdot"}
MOST_DRAWN_POINTS = 4000
_WHOLE: "WeakKeyDictionary[Line2D, tuple[Array, Array]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Curve:
    """One without points only stands in the legend."""

    label: str
    x: Array
    y: Array
    colour: str
    low: Array | None = None
    """Makes it a band, from here up to `y`."""
    opacity: float = 1.0
    width: float = 1.4
    """Of the line; 0 draws none."""
    dash: str = "solid"
    marker: float = 0.0
    """The size of a dot at each point."""
    steps: bool = False
    in_legend: bool = True

    @property
    def ascending(self) -> bool:
        return bool((np.diff(self.x) > 0).all())

    def thinned(self, most: int) -> "Curve":
        if len(self.x) <= most or not self.ascending:
            return self
        kept = extremes(self.y, most)
        return replace(self, x=self.x[kept], y=self.y[kept], low=None if self.low is None else self.low[kept])


@dataclass(frozen=True)
class Rule:
    """A line, or a stripe, right across a panel."""

    axis: str
    start: float
    stop: float
    colour: str
    dash: str = "solid"
    label: str = ""


@dataclass(frozen=True)
class Scale:
    label: str
    limits: tuple[float, float]
    kind: str = "linear"
    """Or log, or symlog."""
    ticks: Mapping[float, str] = field(default_factory=dict)
    """Where they are chosen, such as the names of rows."""
    second: tuple[str, float, float] | None = None
    """The label and the limits of the same span in another unit, such as time."""


@dataclass(frozen=True)
class Panel:
    title: str
    x: Scale
    y: Scale
    curves: Sequence[Curve]
    rules: Sequence[Rule] = ()
    texts: Sequence[tuple[float, float, str]] = ()
    group: int = 0
    """Panels of one group zoom together."""
    columns: int = 1
    """How many panels stand beside each other."""
    zooms: bool = True
    """False where it holds more than curves, so that the page must show the picture."""


def extremes(values: Array, most: int) -> IndexArray:
    """The places of the lowest and the highest value in each of most / 2 bins, so that no peak is lost."""
    step = -(-len(values) // max(most // 2 - 1, 1))
    bins = np.pad(values, (0, -len(values) % step), "edge").reshape(-1, step)
    starts = step * np.arange(len(bins))
    missing = ~np.isfinite(bins)
    lows, highs = (np.where(missing, filler, bins) if missing.any() else bins for filler in (np.inf, -np.inf))
    places = [starts + lows.argmin(1), starts + highs.argmax(1)]
    return np.unique(np.minimum(np.concatenate([*places, [0, len(values) - 1]]), len(values) - 1))


def plot_long(axes: "Axes", x: Array, y: Array, **style: Any) -> None:
    """`axes.plot` for ascending x, without matplotlib's copies of every point. The curve is still read back whole."""
    kept = extremes(y, MOST_DRAWN_POINTS) if len(x) > MOST_DRAWN_POINTS else slice(None)
    (line,) = axes.plot(x[kept], y[kept], **style)
    _WHOLE[line] = x, y


def panels_of(figure: "Figure") -> list[Panel]:
    drawn = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    names = {_hex(line.get_color()): name for axes in drawn for line in axes.lines if (name := _name(line.get_label()))}
    panels = []
    for axes in filter(lambda axes: axes.axison, drawn):
        sharing = [other for other in drawn if other is axes or axes.get_shared_x_axes().joined(axes, other)]
        x_label = next(filter(None, (other.get_xlabel() for other in (axes, *sharing))), figure.get_supxlabel())
        rules = list(_rules(axes))
        curves = list(_curves(axes, names))
        only_curves = len(axes.patches) == sum(rule.start != rule.stop for rule in rules)
        only_curves &= all(_of_collection(collection) is not None for collection in axes.collections)
        grid = axes.get_gridspec()
        panels.append(
            Panel(
                _typed(axes.get_title("left") or axes.get_title()),
                replace(_scale(axes.xaxis, x_label, axes.get_xlim()), second=_second_scale(sharing)),
                _scale(axes.yaxis, axes.get_ylabel() or figure.get_supylabel(), axes.get_ylim()),
                curves,
                rules,
                list(_texts(axes)),
                drawn.index(sharing[0]),
                grid.ncols if grid else 1,
                only_curves
                and not axes.images
                and any(len(curve.x) for curve in curves)
                and all(one.axison for one in drawn),
            )
        )
    return panels


def _typed(text: str) -> str:
    """Undoes `drawing.plain`."""
    return encodable(text).replace("\u200b", "")


def _name(label: object) -> str:
    """A label that starts with _ names a curve, and keeps it out of the legend."""
    text = str(label or "")
    return "" if text.startswith(("_child", "_nolegend", "_container")) else _typed(text.removeprefix("_"))


def _hex(colour: Any) -> str:
    from matplotlib.colors import to_hex

    return to_hex(colour)


def _scale(axis: Any, label: str, limits: tuple[float, float]) -> Scale:
    from matplotlib.ticker import FixedLocator

    places = axis.get_majorticklocs() if isinstance(axis.get_major_locator(), FixedLocator) else []
    names = axis.get_major_formatter().format_ticks(places)
    ticks = {float(place): _typed(name) for place, name in zip(places, names, strict=True)}
    return Scale(_typed(label), (float(limits[0]), float(limits[1])), axis.get_scale(), ticks)


def _second_scale(sharing: Sequence["Axes"]) -> tuple[str, float, float] | None:
    for child in (child for axes in sharing for child in axes.child_axes):
        child.apply_aspect()  # a secondary axis takes its limits only now
        if child.get_xlabel():
            return child.get_xlabel(), *map(float, child.get_xlim())  # type: ignore[return-value]
    return None


def _across(axes: "Axes", transform: Any) -> str | None:
    """The axis on which an artist from axhline, axvspan and their like has its place."""
    if transform is axes.get_xaxis_transform():
        return "x"
    return "y" if transform is axes.get_yaxis_transform() else None


def _rules(axes: "Axes") -> Iterator[Rule]:
    for line in axes.lines:
        if axis := _across(axes, line.get_transform()):
            place = float(np.asarray(line.get_xydata())[0, "xy".index(axis)])
            dash = _DASHES.get(str(line.get_linestyle()), "dash")
            yield Rule(axis, place, place, _hex(line.get_color()), dash, _name(line.get_label()))
    for patch in axes.patches:
        if axis := _across(axes, patch.get_data_transform()):
            corners = patch.get_patch_transform().transform(patch.get_path().vertices)[:, "xy".index(axis)]
            yield Rule(axis, corners.min(), corners.max(), _hex(patch.get_facecolor()), label=_name(patch.get_label()))


def _curves(axes: "Axes", names: Mapping[str, str]) -> Iterator[Curve]:
    def named(artist: Any, curve: Curve) -> Curve:
        label = _name(artist.get_label())
        in_legend = bool(label) and not artist.get_label().startswith("_")
        opacity = 1.0 if artist.get_alpha() is None else float(artist.get_alpha())
        return replace(curve, label=label or names.get(curve.colour, ""), in_legend=in_legend, opacity=opacity)

    for collection in axes.collections:
        if (curve := _of_collection(collection)) is not None and len(curve.x):
            yield named(collection, curve)
    for line in axes.lines:
        if not _across(axes, line.get_transform()):
            yield named(line, _of_line(line))
    for bars in axes.containers:
        if patches := getattr(bars, "patches", None):
            upright = bars.orientation == "vertical"  # type: ignore[attr-defined]
            places = np.array([patch.get_center()[0 if upright else 1] for patch in patches])
            values = bars.datavalues  # type: ignore[attr-defined]
            x, y = (places, np.asarray(values))[:: 1 if upright else -1]
            yield Curve(_name(bars.get_label()), x, y, _hex(patches[0].get_facecolor()))
    for image in axes.images:
        yield from _of_image(image)


def _of_image(image: Any) -> Iterator[Curve]:
    """Each row of a matrix, with the middles of its cells as positions."""
    matrix = np.ma.filled(image.get_array().astype(float), np.nan)
    (left, right, *ends) = image.get_extent()
    if matrix.ndim == 2:
        first, last = ends[::-1] if image.origin == "upper" else ends
        x, y = (
            np.linspace(start, stop, 2 * count + 1)[1::2]
            for start, stop, count in ((left, right, matrix.shape[1]), (first, last, len(matrix)))
        )
        yield from (Curve(f"row at {place:g}", x, row, "#000000") for place, row in zip(y, matrix, strict=True))


def _of_line(line: "Line2D") -> Curve:
    x, y = _WHOLE.get(line) or np.asarray(line.get_xydata()).T
    style = str(line.get_linestyle())
    has_marker = line.get_marker() not in ("None", "", " ", None)
    return Curve(
        "",
        x,
        y,
        _hex(line.get_color()),
        width=0.0 if style == "None" else line.get_linewidth(),
        dash=_DASHES.get(style, "solid"),
        marker=line.get_markersize() * has_marker * (0.6 if line.get_marker() == "." else 1),
        steps=line.get_drawstyle() != "default",
    )


def _of_collection(collection: Any) -> Curve | None:
    from matplotlib.collections import FillBetweenPolyCollection, LineCollection, PathCollection

    colours = collection.get_edgecolor() if isinstance(collection, LineCollection) else collection.get_facecolor()
    if not (len(colours) and len(collection.get_paths())):
        return None
    colour = _hex(colours[0])
    if isinstance(collection, PathCollection):
        x, y = np.asarray(collection.get_offsets(), float).T
        return Curve("", x, y, colour, width=0, marker=6)
    if isinstance(collection, LineCollection):
        x, y = _with_gaps(collection.get_segments()).T
        return Curve("", x, y, colour, width=float(np.max(collection.get_linewidth())))
    if not isinstance(collection, FillBetweenPolyCollection):
        return None
    # fill_between's outline runs along one edge and back along the other, with a corner before each.
    outlines = [np.asarray(path.vertices) for path in collection.get_paths()]
    x, one = _with_gaps([outline[1 : len(outline) // 2] for outline in outlines]).T
    other = _with_gaps([outline[-2 : len(outline) // 2 : -1] for outline in outlines])[:, 1]
    return (
        Curve("", x, np.maximum(one, other), colour, np.minimum(one, other), width=0)
        if len(one) == len(other)
        else None
    )


def _with_gaps(parts: Sequence[Array]) -> Array:
    return np.vstack([piece for part in parts for piece in (part, np.full((1, 2), np.nan))][:-1])


def _texts(axes: "Axes") -> Iterator[tuple[float, float, str]]:
    for text in axes.texts:
        if getattr(text, "xycoords", None) == "data" or text.get_transform() == axes.transData:
            x, y = getattr(text, "xy", text.get_position())
            yield float(x), float(y), _typed(text.get_text())
