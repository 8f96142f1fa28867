"""The curves as the page's script reads them, within a budget of bytes."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from evelab.core.arrays import Array
from evelab.report.curves import Curve, Panel

ROUNDINGS = (None, "u2", "u1")
"""The types of the codes, in the order in which they are tried. The highest code stands for a gap."""
FEWEST_POINTS = 64
THINNED_POINT_BYTES = 7
"""For its place and its value, in base 64."""


def chart_data(figures: Sequence[Sequence[Panel]], budget: int) -> dict[str, Any]:
    """Values keep all their digits if they fit. Next they are rounded, and last the longest curves are thinned."""
    lengths = [len(curve.x) for panels in figures for panel in panels for curve in panel.curves]
    (rounded, *coarser) = ROUNDINGS
    most = max(lengths, default=0)
    if sum(lengths) > 2 * budget:  # no rounding will do, even if every curve stands twice
        rounded = coarser[-1]
        coarser = []
        most = max(most * budget // (THINNED_POINT_BYTES * sum(lengths)), FEWEST_POINTS)
    while True:
        arrays = _Arrays(rounded)
        charts = [[_panel(panel, arrays, most) for panel in panels] for panels in figures]
        if arrays.size <= budget or most <= FEWEST_POINTS:
            return {"arrays": arrays.encoded(), "figures": charts}
        if coarser:
            rounded = coarser.pop(0)
        else:
            most = max(int(most * min(0.8, budget / arrays.size)), FEWEST_POINTS)


class _Arrays:
    """Holds each array once."""

    def __init__(self, rounded: str | None) -> None:
        self._rounded = rounded
        self._numbers: dict[tuple[Any, ...], int] = {}

    @property
    def size(self) -> int:
        return sum(len(data) * 4 // 3 + 80 for *_, data in self._numbers)

    def add(self, values: Array, *, exact: bool = False) -> int:
        return self._numbers.setdefault(
            _packed(np.asarray(values, float), None if exact else self._rounded), len(self._numbers)
        )

    def encoded(self) -> list[dict[str, Any]]:
        return [
            {"type": kind, "count": count, "start": start, "step": step, "data": b64encode(data).decode()}
            for kind, count, start, step, data in self._numbers
        ]


def _packed(values: Array, rounded: str | None) -> tuple[str, int, float, float, bytes]:
    """A value is start + step × code."""
    finite = np.isfinite(values)
    count = len(values)
    low, high = (float(values[finite].min()), float(values[finite].max())) if finite.any() else (0.0, 0.0)
    if count > 2 and finite.all():
        step = (values[-1] - values[0]) / (count - 1)
        if np.abs(values[0] + step * np.arange(count) - values).max() <= 1e-9 * abs(step):
            return "ramp", count, float(values[0]), float(step), b""
    whole = bool(finite.all() and (values == np.rint(values)).all())
    for kind in ("u1", "u2", "u4"):
        gap = np.iinfo(kind).max
        if (fits := whole and high - low < gap) or kind == rounded:
            step = 1.0 if fits else (high - low) / (gap - 1) or 1.0
            codes = np.where(finite, np.rint((values - low) / step), gap)
            return kind, count, low, step, codes.astype(f"<{kind}").tobytes()
    scale = max(abs(low), abs(high)) or 1.0
    return "f4", count, 0.0, scale, np.where(finite, values / scale, np.nan).astype("<f4").tobytes()


def _panel(panel: Panel, arrays: _Arrays, most: int) -> dict[str, Any]:
    scales = {
        name: asdict(scale) | {"ticks": list(scale.ticks.items())} for name, scale in (("x", panel.x), ("y", panel.y))
    }
    return {
        **{name: getattr(panel, name) for name in ("title", "texts", "group", "columns")},
        **scales,
        "rules": [asdict(rule) for rule in panel.rules if np.isfinite([rule.start, rule.stop]).all()],
        "curves": [_curve(curve, arrays, most) for curve in panel.curves],
    }


def _curve(whole: Curve, arrays: _Arrays, most: int) -> dict[str, Any]:
    curve = whole.thinned(most)
    return vars(curve) | {
        "x": arrays.add(curve.x, exact=True),
        "y": arrays.add(curve.y),
        "low": None if curve.low is None else arrays.add(curve.low),
        "ascending": curve.ascending,
        "thinned": curve is not whole,
    }
