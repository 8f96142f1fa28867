"""The search's findings as one picture: values against time."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.evidence.findings import Finding
from evelab.preparation.axis import Axis
from evelab.report.document import Plot
from evelab.report.drawing import colour, legend, plain, sample_axis
from evelab.search.result import Search

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 40


def findings_plots(found: Search, columns: Sequence[int], axis: Axis) -> list[Plot]:
    """One plot, or none where nothing was found. `columns` is the (start, stop) of the samples that were searched."""
    placed = [finding for finding in found.findings if finding.samples]
    if not placed:
        return []
    names = list(dict.fromkeys(map(_name, placed)))
    shown = [finding for finding in placed if _name(finding) in names[:MOST_ROWS]]
    caption = "A bar spans each burst, and a dot marks its peak. A dotted line joins bursts that leak only together."
    if len(names) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS} of {len(names):,} values."
    return [Plot("findings", "What leaks, and when", caption, partial(_draw, shown, columns, axis))]


def _name(finding: Finding) -> str:
    return f"round {finding.round}, {finding.variable}" if finding.round else finding.variable


def _draw(findings: Sequence[Finding], columns: Sequence[int], axis: Axis, figure: "Figure") -> None:
    rows = list(dict.fromkeys(map(_name, sorted(findings, key=lambda finding: max(finding.samples)))))
    names = [plain(textwrap.fill(name, 26, max_lines=2, placeholder="…")) for name in rows]
    figure.set_figheight(min(1.4 + (0.36 if "\n" in "".join(names) else 0.2) * len(rows), 11))
    axes = figure.subplots()
    last = columns[1]
    for finding in findings:
        row = rows.index(_name(finding))
        name = plain(_name(finding))
        tone = colour(finding.order - 1)
        of_bytes = [burst for bursts in finding.ranges_by_byte.values() for burst in bursts]
        bursts = sorted({*finding.sample_ranges, *of_bytes})
        ends = [place for first, stop in bursts for place in (first, stop, np.nan)]
        if len(finding.samples) > 1 and finding.order > 1:
            axes.plot([min(finding.samples), max(finding.samples)], [row, row], ":", color=tone, label=f"_{name}, link")
        axes.plot(
            ends, [row] * len(ends), color=tone, linewidth=8, alpha=0.45, solid_capstyle="butt", label=f"_{name}, burst"
        )
        axes.plot(finding.samples, [row] * len(finding.samples), "o", color=tone, markersize=5, label=f"_{name}, peak")
        last = max(last, *finding.samples)
    for order in sorted({finding.order for finding in findings}):
        axes.plot([], [], color=colour(order - 1), linewidth=4, label=f"order {order}")
    axes.set_yticks(range(len(rows)), names, fontsize="small" if len(rows) <= 27 else "x-small")
    margin = 0.01 * (last - columns[0])
    axes.set(xlim=(columns[0] - margin, last + margin), ylim=(len(rows) - 0.4, -0.6))
    sample_axis([axes], axis)
    legend(axes)
