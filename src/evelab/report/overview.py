"""The report of `plot`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.arrays import FloatArray, IndexArray
from evelab.jobs.plot import Overview
from evelab.preparation.framing import Framing
from evelab.report.curves import plot_long
from evelab.report.document import Document, Plot, Table, counted
from evelab.report.drawing import GREY, colour, legend, sample_axis
from evelab.traces.timing import with_prefix

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def overview_document(run: Overview) -> Document:
    sets = _set_data(run)
    strongest = _strongest_frequency(run)
    first = next(iter(run.spreads.values()))
    counts = " and ".join(counted(part["traces"], f"{part['name']} trace".removeprefix("traces ")) for part in sets)
    lowest = min(part["lowest"] for part in sets)
    highest = max(part["highest"] for part in sets)
    headline = f"{counts} of {counted(len(first.mean), 'sample')}, from {lowest:.6g} to {highest:.6g}."
    if strongest is not None:
        rate = run.captured.timing.sampling_rate
        where = with_prefix(strongest * rate, "Hz") if rate else f"{strongest:.4g} of the sampling rate"
        headline += f" The strongest frequency is {where}, a period of {1 / strongest:,.1f} samples."
    aligned = run.comparison is not None and run.comparison.framing.alignment is not None
    if aligned:
        headline += " They look misaligned."
    data = {
        "summary": headline,
        "dataset": run.dataset,
        "sets": sets,
        "strongest_frequency": strongest,
        "aligned": aligned,
        "axis": run.captured.axis.to_dict(),
    }
    rows = [
        [
            part["name"],
            f"{part['traces']:,}",
            *(f"{part[name]:.4g}" for name in ("lowest", "highest", "median_deviation", "largest_deviation")),
            run.captured.axis.beside(str(part["largest_deviation_sample"]), part["largest_deviation_sample"]),
        ]
        for part in sets
    ]
    header = ["set", "traces", "lowest", "highest", "median deviation", "largest deviation", "at sample"]
    examples = counted(run.examples, "evenly spaced trace")
    plots = [
        Plot("single-traces", "Single traces", "As captured.", partial(_draw_singles, run)),
        Plot(
            "overlay",
            f"The first {counted(len(run.overlay), 'trace')}, overlaid",
            "Where the traces are aligned, their peaks coincide.",
            partial(_draw_overlay, run),
        ),
        Plot(
            "mean-deviation",
            "Mean and standard deviation",
            "Of each sample, over all traces. The deviation rises where data is handled, and at misaligned edges.",
            partial(_draw_spreads, run),
        ),
    ]
    if strongest is not None:
        caption = f"The amplitude at each frequency, over {examples}. A clock shows as a peak and its multiples."
        plots.append(Plot("spectrum", "Spectrum", caption, partial(_draw_spectrum, run)))
    if run.comparison:
        framing = run.comparison.framing
        steps = []
        if framing.steps.changes_samples:
            steps.append(framing.steps.in_words(framing.timing))
        if aligned:
            steps.append("alignment")
        caption = f"The steps: {', '.join(steps)}. The deviations are over {examples}."
        plots.append(Plot("before-after", "Before and after preparing", caption, partial(_draw_comparison, run)))
    return Document(
        f"The traces of {run.dataset}",
        "",
        headline,
        data,
        [Table("The sets", header, rows)],
        plots,
        notes=run.notes,
        settings=run.settings,
    )


def _set_data(run: Overview) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "traces": spread.traces,
            "lowest": spread.lowest,
            "highest": spread.highest,
            "median_deviation": float(np.nanmedian(spread.deviation)),
            "largest_deviation": float(np.nanmax(spread.deviation)),
            "largest_deviation_sample": int(_places(run.captured)[np.nanargmax(spread.deviation)]),
            "missing_samples": spread.missing,
        }
        for name, spread in run.spreads.items()
    ]


def _strongest_frequency(run: Overview) -> float | None:
    """The two lowest bins hold what is left of the level and the drift."""
    return float(run.frequencies[2 + run.spectrum[2:].argmax()]) if run.spectrum[2:].any() else None


def _places(framing: Framing) -> IndexArray:
    """Not copied where it need not be, since each figure keeps them."""
    return start + framing.tested if (start := int(framing.columns.start)) else framing.tested


def _curve(axes: "Axes", places: IndexArray, values: FloatArray, **style: Any) -> None:
    if len(breaks := np.flatnonzero(np.diff(places) > 1) + 1):  # no line joins two ranges of the window
        values = np.insert(values, breaks, np.nan)
        places = np.insert(places, breaks, places[breaks] - 1)
    plot_long(axes, places, values, **{"linewidth": 0.8, "marker": "." if len(values) == 1 else "", **style})
    axes.margins(x=0)


def _overlaid(axes: "Axes", places: IndexArray, traces: FloatArray) -> None:
    for number, trace in enumerate(traces):
        _curve(axes, places, trace, color=colour(number), alpha=0.7, label=f"trace {number}")
    axes.set_ylabel("value")


def _stacked(figure: "Figure", count: int, framing: Framing) -> list["Axes"]:
    figure.set_figheight(max(3.0, 0.8 + 1.4 * count))
    panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
    sample_axis(panels, framing.axis)
    return panels


def _draw_singles(run: Overview, figure: "Figure") -> None:
    places = _places(run.captured)
    for axes, (number, trace) in zip(
        _stacked(figure, len(run.singles), run.captured), run.singles.items(), strict=True
    ):
        _curve(axes, places, trace, color=colour(number), label=f"trace {number}")
        axes.set_ylabel("value")
        legend(axes)


def _draw_overlay(run: Overview, figure: "Figure") -> None:
    (axes,) = _stacked(figure, 1, run.captured)
    _overlaid(axes, _places(run.captured), run.overlay)
    legend(axes)


def _draw_spreads(run: Overview, figure: "Figure") -> None:
    means, deviations = _stacked(figure, 2, run.captured)
    places = _places(run.captured)
    for index, (name, spread) in enumerate(run.spreads.items()):
        _curve(means, places, spread.mean, color=colour(index), label=name)
        _curve(deviations, places, spread.deviation, color=colour(index), label=f"_{name}")
    means.set_ylabel("mean")
    deviations.set(ylabel="deviation", ylim=(0, None))
    legend(means)


def _draw_spectrum(run: Overview, figure: "Figure") -> None:
    axes = figure.subplots()
    rate = run.captured.timing.sampling_rate
    amplitudes = np.maximum(run.spectrum[1:], 1e-9 * run.spectrum.max())
    frequencies = run.frequencies[1:] * (rate / 1e6 if rate else 1)
    plot_long(axes, frequencies, amplitudes, color=colour(0), linewidth=0.8, label="_spectrum")
    axes.set(xlabel="frequency (MHz)" if rate else "frequency (fraction of the sampling rate)", ylabel="amplitude")
    axes.set(yscale="log", xlim=(0, 0.5 * (rate / 1e6 if rate else 1)))


def _draw_comparison(run: Overview, figure: "Figure") -> None:
    comparison = run.comparison
    assert comparison is not None
    figure.set_figheight(5.2)
    same_axis = comparison.framing.axis == comparison.captured.axis
    grid = figure.subplots(2, 2, sharex=True if same_axis else "col")
    sides = (
        ("before", comparison.captured, comparison.unprepared, comparison.before),
        ("after", comparison.framing, comparison.overlay, comparison.after),
    )
    for (top, bottom), (name, framing, traces, deviation) in zip(grid.T, sides, strict=True):
        places = _places(framing)
        _overlaid(top, places, traces)
        _curve(bottom, places, deviation, color=GREY, label="_all examples")
        for axes in (top, bottom):
            axes.set_title(name, loc="left", fontsize="medium")
        bottom.set(ylabel="deviation", ylim=(0, None))
        sample_axis([top, bottom], framing.axis)
    if not comparison.framing.steps.changes_samples:
        for axes in grid[1]:
            axes.set_ylim(0, 1.05 * max(comparison.before.max(), comparison.after.max()))
    legend(grid[0, 1])
