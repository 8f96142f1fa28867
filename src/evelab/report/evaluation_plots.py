"""Rank curves, success rates, and where the shares leak."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.jobs.results import Evaluation, ModelResult
from evelab.report.document import Plot
from evelab.report.drawing import COLOURS, GREY, colour, legend, plain, thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def evaluation_plots(evaluation: Evaluation) -> list[Plot]:
    plots = []
    if ranked := [result for result in evaluation.results if result.score.curve and not result.score.untestable]:
        caption = (
            f"The true key's mean rank and the chance that it comes first, over {evaluation.settings['runs']:,} "
            "random orders of "
            "the attack traces. 127.5 is knowing nothing, and the line at 1 is disclosure. A band holds 90% "
            "of the orders; "
            "they share one pool of traces, so it is no confidence interval for the device."
        )
        plots.append(
            Plot(
                "rank",
                "How many traces an attacker needs",
                caption,
                partial(_draw_ranks, ranked, evaluation.settings["traces"]),
            )
        )
    if located := [result for result in evaluation.results if result.shares and result.leaks]:
        caption = "The part of each sample's variance that each share explains, according to the model."
        plots.append(
            Plot(
                "shares",
                "Where the shares leak",
                caption,
                partial(_draw_shares, located, evaluation.settings["samples"]),
            )
        )
    return plots


def _draw_ranks(results: Sequence[ModelResult], asked: int | None, figure: "Figure") -> None:
    ranks, successes = figure.subplots(1, 2, sharex=True, width_ratios=(3, 2))
    models = list(dict.fromkeys(result.model for result in results))
    few, one_byte, labelled = (len(results) <= len(COLOURS), len({result.byte for result in results}) == 1, set())
    for index, result in enumerate(results):
        curve = result.score.curve
        assert curve is not None
        tone = colour(index) if few else colour(models.index(result.model)) if result.leaks else GREY
        label = (
            result.model
            if one_byte
            else f"{result.model}, byte {result.byte}"
            if few
            else result.model
            if result.leaks
            else "no leak"
        )
        dashes = "--" if few and index % 2 else "-"  # so that a curve does not hide an equal one
        traces = np.arange(1, len(curve.mean_rank) + 1)
        ranks.plot(traces, curve.mean_rank, dashes, color=tone)
        successes.plot(
            traces, curve.success_rate, dashes, color=tone, label=None if label in labelled else plain(label)
        )
        labelled.add(label)
        if few:
            ranks.fill_between(
                curve.spread_traces, curve.spread[0], curve.spread[2], color=tone, alpha=0.1, linewidth=0
            )
    disclosures = [result.traces_to_disclosure for result in results if result.leaks]
    longest = max(len(result.mean_rank or ()) for result in results)
    shown = (
        min(2 * max(filter(None, disclosures)) + 5, longest)
        if disclosures and all(disclosures) and not asked
        else longest
    )
    ranks.axhline(1, color="black", linewidth=0.8)
    ranks.set_yscale("symlog", linthresh=1, linscale=0.5)
    ranks.set_yticks([0, 1, 10, 127.5], ["0", "1", "10", "127.5"])
    ranks.set(xlabel="attack traces", ylabel="mean rank of the true key", xlim=(0, shown), ylim=(0, 260))
    successes.set(xlabel="attack traces", ylabel="success rate", ylim=(-0.02, 1.02))
    successes.locator_params("x", nbins=5, integer=True)
    legend(successes)


def _draw_shares(results: Sequence[ModelResult], samples: int, figure: "Figure") -> None:
    models = list(dict.fromkeys(result.model for result in results))[:4]
    figure.set_figheight(1 + 1.9 * len(models))
    for model, axes in zip(models, figure.subplots(len(models), sharex=True, squeeze=False)[:, 0], strict=True):
        of_model = [result for result in results if result.model == model]
        shares = [(result, share) for result in of_model for share in result.shares]
        for index, (result, share) in enumerate(shares):
            first, strength = int(share.samples[0]), np.zeros(share.samples[-1] - share.samples[0] + 1)
            strength[share.samples - first] = share.strength
            axes.plot(
                *thinned(strength, first),
                color=colour(index if len(of_model) == 1 else result.byte),
                label=f"{share.name} ({share.peak})" if len(of_model) == 1 else None,
            )
            if len(of_model) > 1:
                axes.annotate(
                    str(result.byte), (share.peak, share.strength.max()), ha="center", va="bottom", fontsize="x-small"
                )
        axes.set_title(
            plain(model) + ", with each peak's key byte" * (len(of_model) > 1), loc="left", fontsize="medium"
        )
        axes.set(ylabel="variance explained", xlim=(0, samples), ylim=(0, 1.1 * axes.get_ylim()[1]))
        legend(axes)
    axes.set_xlabel("sample")
