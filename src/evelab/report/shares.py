"""Where the models' shares leak: their bursts, as a table and a figure."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.jobs.results import ModelResult
from evelab.models.shares import Share
from evelab.preparation.axis import Axis
from evelab.report.document import Plot, Table
from evelab.report.drawing import colour, legend, plain, sample_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BURST_LEVEL, EDGE_LEVEL = 0.25, 0.1
"""A burst rises to the first part of the share's peak, and ends where it falls below the second."""
BRIDGED = 2
"""A leak follows the clock, so it may dip for so many samples within one burst."""
MOST_BURSTS_SHOWN = 8
MOST_LEGEND_ROWS = 10


def bursts(share: Share) -> list[tuple[int, int]]:
    """The first and last sample of each."""
    top = share.strength.max()
    high = np.flatnonzero(share.strength >= EDGE_LEVEL * top)
    runs = np.split(high, np.flatnonzero(np.diff(share.samples[high]) > BRIDGED + 1) + 1)
    return [
        (int(share.samples[run[0]]), int(share.samples[run[-1]]))
        for run in runs
        if share.strength[run].max() >= BURST_LEVEL * top
    ]


def share_data(share: Share) -> dict[str, Any]:
    return {"name": share.name, "peak_sample": share.peak, "sample_ranges": bursts(share)}


def _in_words(share: Share) -> str:
    return share.name.replace(" ^ ", " XOR ")


def shares_table(results: Sequence[ModelResult], axis: Axis) -> Table:
    def spans(share: Share) -> str:
        words = [str(first) if first == last else f"{first} to {last}" for first, last in bursts(share)]
        more = f" and {len(words) - MOST_BURSTS_SHOWN} more" * (len(words) > MOST_BURSTS_SHOWN)
        return ", ".join(words[:MOST_BURSTS_SHOWN]) + more

    rows = [
        [
            result.model,
            str(result.byte),
            _in_words(share),
            f"{share.strength.max():.2g}",
            axis.beside(str(share.peak), share.peak),
            spans(share),
        ]
        for result in results
        if result.leaks
        for share in result.shares
    ]
    header = ["model", "byte", "share", "peak", "at sample", "bursts, in samples"]
    caption = (
        "The peak is the part of that sample's variance that the share explains. Masks are numbered as the data's "
        "columns of masks; a pair is two shares that the model found by itself."
    )
    return Table("The shares and their bursts", header, rows, in_terminal=False, caption=caption)


def shares_plots(results: Sequence[ModelResult], columns: Sequence[int], axis: Axis) -> list[Plot]:
    if not (located := [result for result in results if result.shares and result.leaks]):
        return []
    caption = "The part of each sample's variance that each share explains, according to the model."
    return [Plot("shares", "Where the shares leak", caption, partial(_draw, located, columns, axis))]


def share_colours(results: Sequence[ModelResult]) -> list[list[str]]:
    """For each share of each result. A model that finds the shares by itself names them differently, so another
    model's share of the same byte is recognised by its place."""
    by_name: dict[tuple[str, str], int] = {}
    placed: list[tuple[ModelResult, Share, int]] = []
    numbers: list[list[int]] = []
    for result in results:
        numbers.append(taken := [])
        for share in result.shares:
            alike = sorted(
                (other.name != share.name, abs(other.peak - share.peak), number)
                for owner, other, number in placed
                if owner.byte == result.byte
                and number not in taken
                and any(first <= share.peak <= last for first, last in bursts(other))
            )
            unused = max((number for *_, number in placed), default=-1) + 1
            number = alike[0][-1] if alike else by_name.get((result.model, share.name), unused)
            by_name.setdefault((result.model, share.name), number)
            taken.append(unused if number in taken else number)
            placed.append((result, share, taken[-1]))
    return [list(map(colour, row)) for row in numbers]


def _draw(results: Sequence[ModelResult], columns: Sequence[int], axis: Axis, figure: "Figure") -> None:
    models, colours = list(dict.fromkeys(result.model for result in results)), share_colours(results)
    figure.set_figheight(1 + 1.9 * len(models))
    panels = list(figure.subplots(len(models), sharex=True, squeeze=False)[:, 0])
    for model, axes in zip(models, panels, strict=True):
        of_model = [(result, tones) for result, tones in zip(results, colours, strict=True) if result.model == model]
        several, kinds = len(of_model) > 1, dict[tuple[str, str], None]()
        for result, tones in of_model:
            for share, tone in zip(result.shares, tones, strict=True):
                # Between the samples that the model picked, it explains nothing.
                places = np.unique(np.clip(np.add.outer(share.samples, [-1, 0, 1]), *share.samples[[0, -1]]))
                strength = np.zeros(len(places))
                strength[np.searchsorted(places, share.samples)] = share.strength
                axes.plot(places, strength, color=tone, label=f"_{plain(_in_words(share))}, byte {result.byte}")
                kinds[_in_words(share), tone] = None
                if several:
                    top = (share.peak, share.strength.max())
                    axes.annotate(str(result.byte), top, ha="center", va="bottom", fontsize="x-small")
        for name, tone in list(kinds)[:MOST_LEGEND_ROWS]:
            axes.plot([], [], color=tone, label=plain(name))
        axes.set_title(plain(model) + ", with each peak's key byte" * several, loc="left", fontsize="medium")
        axes.set(ylabel="variance explained", xlim=columns, ylim=(0, 1.1 * axes.get_ylim()[1]))
        legend(axes)
    sample_axis(panels, axis)
