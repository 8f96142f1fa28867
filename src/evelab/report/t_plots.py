"""The figures of `leakage`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.report.document import Plot
from evelab.report.drawing import GREY, colour, legend, plain, sample_axis
from evelab.tvla.results import TTest
from evelab.tvla.run import LeakageRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CUSTOMARY_THRESHOLD = 4.5
MAP_SIDE = 250
"""Cells along a side of the map of pairs, so that a single one can be seen."""


def ranked(tests: Sequence[TTest]) -> list[TTest]:
    """Those that leak first, and then by how near they come to it."""
    return sorted(tests, key=lambda test: (not test.leaks, -test.largest_t / test.threshold))


def t_plots(run: LeakageRun) -> list[Plot]:
    if not run.tests:
        return []
    caption = "Dots mark leaking samples. The solid line is the threshold, and the dashed one the customary 4.5."
    if run.settings["pairs"]:
        caption += " Of pairs, each sample's strongest is shown."
    plots = [Plot("t-test", "Welch's t at each sample", caption, partial(_draw_t, run))]
    if pairs := next((test for test in run.tests if test.of_pairs), None):
        caption = "Each cell shows the strongest of its pairs. A ring marks the strongest leak."
        plots.append(Plot("t-pairs", "Welch's t of each pair of samples", caption, partial(_draw_pairs, run, pairs)))
    caption = "A leak grows with the square root of the traces, and noise stays level."
    return [*plots, Plot("t-growth", "The largest |t| as traces are added", caption, partial(_draw_growth, run))]


def snr_plot(run: LeakageRun, names: Sequence[str]) -> Plot:
    caption = "Noise alone stays below the dashed line. Under one key, a leak of the plaintext shows here too."
    return Plot("snr", "Signal-to-noise ratio", caption, partial(_draw_snr, run, names))


def set_names(run: LeakageRun) -> list[str]:
    """Of `each_set`."""
    names = [one.dataset for one in run.each_set]
    return names if len(set(names)) == len(names) else [f"{name} ({place})" for place, name in enumerate(names, 1)]


def _thresholds(axes: "Axes", threshold: float, signs: tuple[int, ...]) -> None:
    for sign in signs:
        axes.axhline(sign * threshold, color="black", linewidth=0.8)
        axes.axhline(sign * CUSTOMARY_THRESHOLD, color="black", linewidth=0.8, linestyle="--")


def _draw_t(run: LeakageRun, figure: "Figure") -> None:
    """A row for each kind of test, and a column for each set."""
    runs = run.each_set or [run]
    kinds = list(dict.fromkeys(test.kind for one in runs for test in one.tests))
    kinds_of_pairs = {test.kind for one in runs for test in one.tests if test.of_pairs}
    figure.set_figheight(1.9 + 1.7 * len(kinds))
    grid = figure.subplots(len(kinds), len(runs), sharex="col", sharey="row", squeeze=False)
    for one, name, panels in zip(runs, set_names(run) or [""], grid.T, strict=True):
        first = one.settings["window"][0]
        several = len({test.name for test in one.tests}) > 1
        for kind, axes in zip(kinds, panels, strict=True):
            tests = [test for test in ranked(one.tests) if test.kind == kind][:3]
            for index, test in enumerate(tests):
                label = f"{test.name}, {kind}"
                t = np.abs(test.t) if test.of_pairs else test.t
                leaking = test.leaking_samples
                shown = label if several and one is runs[-1] else f"_{label}"
                axes.plot(first + np.arange(len(t)), t, color=colour(index), linewidth=0.8, label=shown)
                tone = colour(index if several else 1)
                axes.plot(first + leaking, t[leaking], ".", color=tone, label=f"_{label}, leaking")
            if tests and tests[0].of_pairs:
                axes.axhline(tests[0].threshold, color="black", linewidth=0.8)
            elif tests:
                _thresholds(axes, tests[0].threshold, (1, -1))
            if one is runs[0]:
                axes.set_ylabel("|t|, pairs" if kind in kinds_of_pairs else f"t, {kind}")
            legend(axes)
        panels[0].set_title(plain(name), fontsize="medium")
        sample_axis(list(panels), one.axis)


def _draw_pairs(run: LeakageRun, test: TTest, figure: "Figure") -> None:
    figure.set_figheight(6)
    axes = figure.subplots()
    first = run.settings["window"][0]
    step = -(-len(test.scores) // MAP_SIDE)
    padded = np.pad(np.abs(test.scores), (0, -len(test.scores) % step))
    cells = padded.reshape(len(padded) // step, step, -1, step).max(axis=(1, 3))
    low = first - 0.5
    high = first + len(padded) * test.width - 0.5
    image = axes.imshow(
        np.where(np.tri(len(cells), dtype=bool), cells.T, np.nan),
        cmap="Blues",
        vmin=0,
        vmax=1.5 * test.threshold,
        extent=(low, high, low, high),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    marked = first + test.hits[:1] * test.width
    axes.plot(*marked.T, "o", color=colour(1), fillstyle="none", markersize=16, label="_strongest leak")
    bar = figure.colorbar(image, label="|t|", extend="max")
    bar.ax.axhline(test.threshold, color=colour(1))
    axes.set_ylabel(f"later {run.axis.label}")
    axes.grid(False)
    sample_axis([axes], run.axis)


def _draw_growth(run: LeakageRun, figure: "Figure") -> None:
    axes = figure.subplots()
    named = 0
    for one, name in zip(run.each_set or [run], set_names(run) or [""], strict=True):
        for index, test in enumerate(test for test in ranked(one.tests) if not test.of_pairs):
            shown = test.growth > 0
            label = f"{name or test.name}, {test.kind}"
            strong = index < 3
            axes.plot(
                test.growth_traces[shown],
                test.growth[shown],
                color=colour(named) if strong else GREY,
                linewidth=1.4 if strong else 0.4,
                zorder=2 + strong,
                label=plain(label) if strong else f"_{label}",
            )
            named += strong
    _thresholds(axes, run.threshold or 0, (1,))
    most = max(one.settings["traces"] for one in (run, *run.each_set))
    axes.set(xscale="log", xlabel="traces", ylabel="largest |t|", ylim=(0, None))
    axes.set_xlim(
        min(run.tests[0].growth_traces[run.tests[0].growth > 0].min(initial=most), most / 2) * 0.9, most * 1.1
    )
    legend(axes)


def _draw_snr(run: LeakageRun, names: Sequence[str], figure: "Figure") -> None:
    axes = figure.subplots()
    for index, name in enumerate(names):
        axes.plot(np.arange(*run.settings["window"]), run.snr[name], color=colour(index), linewidth=1, label=name)
    axes.axhline(run.snr_by_chance, color="black", linewidth=0.8, linestyle="--")
    axes.set(ylabel="SNR", ylim=(0, None))
    sample_axis([axes], run.axis)
    legend(axes)
