"""Where the models' shares leak: their bursts, as a table and a figure."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.attacks.profiled.results import ModelResult
from evelab.core.arrays import FloatArray, IndexArray
from evelab.core.words import ranges
from evelab.models.shares import Share
from evelab.preparation.axis import Axis
from evelab.report.document import Plot, Table
from evelab.report.drawing import COLOURS, colour, legend, plain, sample_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_BURSTS_SHOWN = 8
MOST_LEGEND_ROWS = 10


def _in_words(share: Share) -> str:
    return share.name.replace(" ^ ", " XOR ")


def _distinct(results: Sequence[ModelResult]) -> list[tuple[ModelResult, Share, list[int]]]:
    """Each share once, with all the bytes that have it, such as a common mask or the slots of a shuffled loop."""
    distinct: dict[tuple[str, str, int], tuple[ModelResult, Share, list[int]]] = {}
    for result in results:
        for share in result.shares:
            distinct.setdefault((result.model, share.name, share.peak), (result, share, []))[2].append(result.byte)
    return [(result, share, sorted(set(key_bytes))) for result, share, key_bytes in distinct.values()]


def shares_table(results: Sequence[ModelResult], axis: Axis, noun: str) -> Table:
    def spans(share: Share) -> str:
        words = [str(first) if first == last else f"{first} to {last}" for first, last in share.ranges]
        more = f" and {len(words) - MOST_BURSTS_SHOWN} more" if len(words) > MOST_BURSTS_SHOWN else ""
        return ", ".join(words[:MOST_BURSTS_SHOWN]) + more

    rows = [
        [
            result.model,
            ranges(key_bytes),
            _in_words(share),
            f"{share.strength.max():.2g}",
            axis.beside(str(share.peak), share.peak),
            spans(share),
            "–" if share.part is None else f"{share.part:.0%}",
        ]
        for result, share, key_bytes in _distinct([result for result in results if result.leaks])
    ]
    header = ["model", noun, "share", "peak", "at sample", "bursts, in samples", "information"]
    caption = (
        "The peak is the part of that sample's variance that the share explains. Masks are numbered as the data's "
        "columns of masks; a pair is two shares that the model found by itself. The last column is the share's "
        "part of that model's information."
    )
    return Table("The shares and their bursts", header, rows, in_terminal=False, caption=caption)


def shares_plots(results: Sequence[ModelResult], columns: Sequence[int], axis: Axis) -> list[Plot]:
    if not (located := [result for result in results if result.shares and result.leaks]):
        return []
    caption = "The part of each sample's variance that each share explains, according to the model."
    return [Plot("shares", "Where the shares leak", caption, partial(_draw, located, columns, axis))]


def _kinds(results: Sequence[ModelResult]) -> dict[str, str]:
    """What the legend calls each share. Where there are more than colours, those that differ by a number are one."""
    names = {share.name: _in_words(share) for result in results for share in result.shares}
    owned = {(result.model, share.name) for result in results for share in result.shares}
    most = max(Counter(model for model, _ in owned).values(), default=0)
    return names if most <= len(COLOURS) else {name: re.sub(r"\d+", "n", words) for name, words in names.items()}


def share_colours(results: Sequence[ModelResult]) -> list[list[str]]:
    """For each share of each result. A model that finds the shares by itself names them differently, so another
    model's share of the same byte is recognised by its place."""
    kinds = _kinds(results)
    numbers = dict[tuple[str, str], int]()
    for result in results:
        earlier = [
            (numbers[other.model, kinds[share.name]], share, share.ranges)
            for other in results
            if other.byte == result.byte and other.model != result.model
            for share in other.shares
            if (other.model, kinds[share.name]) in numbers
        ]
        for share in result.shares:
            taken = {number for (model, _), number in numbers.items() if model == result.model}
            alike = [
                (other.name != share.name, abs(other.peak - share.peak), number)
                for number, other, bursts in earlier
                if number not in taken and any(first <= share.peak <= last for first, last in bursts)
            ]
            unused = max(numbers.values(), default=-1) + 1
            numbers.setdefault((result.model, kinds[share.name]), min(alike)[-1] if alike else unused)
    return [[colour(numbers[result.model, kinds[share.name]]) for share in result.shares] for result in results]


def _draw(results: Sequence[ModelResult], columns: Sequence[int], axis: Axis, figure: "Figure") -> None:
    models = list(dict.fromkeys(result.model for result in results))
    kinds = _kinds(results)
    tones = {
        (result.model, kinds[share.name]): tone
        for result, row in zip(results, share_colours(results), strict=True)
        for share, tone in zip(result.shares, row, strict=True)
    }
    figure.set_figheight(1.2 + 1.9 * len(models))
    panels = list(figure.subplots(len(models), sharex=True, squeeze=False)[:, 0])
    for model, axes in zip(models, panels, strict=True):
        of_model = [result for result in results if result.model == model]
        tops: dict[int, tuple[float, int]] = {}
        for _, share, key_bytes in _distinct(of_model):
            label = (
                f"_{plain(_in_words(share))}, for {ranges(key_bytes)}" if len(of_model) > 1 else f"_{_in_words(share)}"
            )
            axes.plot(*_curve(share), color=tones[model, kinds[share.name]], label=label)
            if len(key_bytes) == 1 < len(of_model):
                tops[key_bytes[0]] = max(tops.get(key_bytes[0], (0, 0)), (float(share.strength.max()), share.peak))
        for byte, (top, peak) in tops.items():
            axes.annotate(str(byte), (peak, top), ha="center", va="bottom", fontsize="x-small")
        for kind in [kind for owner, kind in tones if owner == model][:MOST_LEGEND_ROWS]:
            axes.plot([], [], color=tones[model, kind], label=plain(kind))
        title = plain(model)
        if tops:
            title += ", with each part of the key at its peak"
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set(ylabel="variance explained", xlim=columns, ylim=(0, 1.1 * axes.get_ylim()[1]))
        legend(axes)
    sample_axis(panels, axis)


def _curve(share: Share) -> tuple[IndexArray, FloatArray]:
    """Between the samples that the model picked, it explains nothing."""
    places = np.unique(np.clip(np.add.outer(share.samples, [-1, 0, 1]), *share.samples[[0, -1]]))
    strength = np.zeros(len(places))
    strength[np.searchsorted(places, share.samples)] = share.strength
    return places, strength
