"""Rank curves and success rates."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.attacks.profiled.results import Evaluation, ModelResult
from evelab.attacks.scoring.score import NEVER
from evelab.report.document import Plot
from evelab.report.drawing import COLOURS, GREY, colour, legend, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def evaluation_plots(evaluation: Evaluation) -> list[Plot]:
    plots = []
    if ranked := [result for result in evaluation.results if result.joined or _is_ranked(result)]:
        caption = (
            f"The true key's mean rank and the chance that it comes first, over {evaluation.settings['runs']:,} "
            "random orders of "
            f"the attack traces. {_ignorance(ranked):g} is knowing nothing, and the line at 1 is disclosure. "
            "A band holds 90% of the orders; "
            "they share one pool of traces, so it is no confidence interval for the device."
        )
        if joined := [len(result.score.curve.first) for result in ranked if result.joined and result.score.curve]:
            caption += f" Where the bytes are joined, the curves are of {min(joined):,} orders."
        plots.append(
            Plot(
                "rank",
                "How many traces an attacker needs",
                caption,
                partial(_draw_ranks, ranked, evaluation.settings["traces"], evaluation.search.algorithm.part_name),
            )
        )
    return plots


def _is_ranked(result: ModelResult) -> bool:
    return result.score.curve is not None and not result.score.untestable


def _ignorance(results: Sequence[ModelResult]) -> float:
    """The mean rank of a random guess. Guesses that no trace can tell apart count once."""
    totals = [result.score.totals for result in results if result.score.totals is not None]
    return (max((int((total[0] > NEVER).sum()) for total in totals), default=256) - 1) / 2


def _draw_ranks(results: Sequence[ModelResult], asked: int | None, noun: str, figure: "Figure") -> None:
    ranks, successes = figure.subplots(1, 2, sharex=True, width_ratios=(3, 2))
    models = list(dict.fromkeys(result.model for result in results))
    few = len(results) <= len(COLOURS)
    one_byte = len({result.byte for result in results}) == 1
    labelled = set()
    for index, result in enumerate(results):
        curve = result.score.curve
        assert curve is not None
        tone = colour(index) if few else colour(models.index(result.model)) if result.succeeds else GREY
        label = (
            result.model
            if one_byte
            else f"{result.model}, {noun} {result.byte}"
            if few
            else result.model
            if result.succeeds
            else "no leak"
        )
        dashes = "--" if few and index % 2 else "-"  # so that a curve does not hide an equal one
        traces = np.arange(1, len(curve.mean_rank) + 1)
        name = f"_{plain(result.model)}, {noun} {result.byte}"
        ranks.plot(traces, curve.mean_rank, dashes, color=tone, label=name)
        successes.plot(traces, curve.success_rate, dashes, color=tone, label=name)
        if label not in labelled:
            successes.plot([], [], dashes, color=tone, label=plain(label))
        labelled.add(label)
        if few:
            low, _, high = curve.spread
            ranks.fill_between(curve.spread_traces, low, high, color=tone, alpha=0.1, linewidth=0, label=f"{name}, 90%")
    disclosures = [result.traces_to_disclosure for result in results if result.succeeds]
    longest = max(len(result.mean_rank or ()) for result in results)
    shown = (
        min(2 * max(filter(None, disclosures)) + 5, longest)
        if disclosures and all(disclosures) and not asked
        else longest
    )
    ranks.axhline(1, color="black", linewidth=0.8)
    ranks.set_yscale("symlog", linthresh=1, linscale=0.5)
    ignorance = _ignorance(results)
    ticks = sorted({0, ignorance, *(tick for tick in (1, 10) if tick < ignorance / 2)})
    ranks.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ranks.set(xlabel="attack traces", ylabel="mean rank", xlim=(0, shown), ylim=(0, 2.04 * ignorance))
    successes.set(xlabel="attack traces", ylabel="success rate", ylim=(-0.02, 1.02))
    successes.locator_params("x", nbins=5, integer=True)
    legend(successes)
