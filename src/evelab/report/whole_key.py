"""The rank of the whole key, in words, JSON and a figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.attacks.key_rank import KeyRank
from evelab.report.document import Plot, counted
from evelab.report.drawing import colour, legend, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def key_name(algorithm: Algorithm) -> str:
    """One round key settles the cipher key only where both have the same length."""
    return "the whole key" if algorithm.round_key_bits == 8 * algorithm.key_length else "the attacked round key"


def guesses_left(ranks: Mapping[int, KeyRank], algorithm: Algorithm, traces: int | None = None) -> str:
    """At the given count of traces; by default at the one from which the key stays first, else the last."""
    counts = sorted(ranks)
    settled = [count for index, count in enumerate(counts) if all(ranks[later].upper == 0 for later in counts[index:])]
    count = min(traces, counts[-1]) if traces else settled[0] if settled else counts[-1]
    if ranks[count].upper == 0:
        return f"In the stored order, {key_name(algorithm)} ranks first after {counted(count, 'trace')}."
    return f"For {key_name(algorithm)}, 2^{ranks[count].bits[1]:.0f} guesses are left after {counted(count, 'trace')}."


def key_rank_data(ranks: Mapping[int, KeyRank]) -> list[dict[str, Any]]:
    names = ("log2_lower", "log2_estimate", "log2_upper")
    return [{"traces": traces, **dict(zip(names, rank.bits, strict=True))} for traces, rank in ranks.items()]


def key_rank_plot(by_name: Mapping[str, Mapping[int, KeyRank]], algorithm: Algorithm) -> Plot:
    bits = algorithm.round_key_bits

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for index, (name, ranks) in enumerate(by_name.items()):
            lower, estimate, upper = np.array([rank.bits for rank in ranks.values()]).T
            axes.plot(list(ranks), estimate, "o-", markersize=3, color=colour(index), label=plain(name))
            axes.fill_between(list(ranks), lower, upper, color=colour(index), alpha=0.2)
        axes.set(xscale="log", xlabel="traces", ylabel="log2 of the guesses left", ylim=(-0.025 * bits, 1.025 * bits))
        legend(axes)

    caption = (
        f"How many {bits:.0f}-bit keys an attacker must try, with its bounds, using the traces in their stored order."
    )
    return Plot("key-rank", key_name(algorithm).capitalize(), caption, draw)
