"""The rank of the whole key, in words, JSON and a figure."""

from collections.abc import Mapping
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.attacks.key_rank import KeyRank
from evelab.attacks.key_search import SEARCH_BITS
from evelab.attacks.profiled.results import WholeKey
from evelab.report.document import Plot, counted
from evelab.report.drawing import colour, legend, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def key_name(algorithm: Algorithm) -> str:
    """One round key settles the cipher key only where both have the same length."""
    return "the whole key" if algorithm.round_key_bits == 8 * algorithm.key_length else "the attacked round key"


class KeyNeeds(NamedTuple):
    """The traces after which a key ranks first, and after which a search finds it; None where it takes more."""

    alone: int | None
    with_search: int | None
    order: str = "in the stored order"


def key_needs(key: WholeKey) -> KeyNeeds:
    return KeyNeeds(key.traces_for(0.5), key.traces_with_search, "in half of the random orders")


def needs_data(needs: KeyNeeds) -> dict[str, int | None]:
    return {"without_search": needs.alone, "with_search": needs.with_search}


def _in_stored_order(ranks: Mapping[int, KeyRank]) -> KeyNeeds:
    def settled(bits: int) -> int | None:
        too_few = max((count for count, rank in ranks.items() if rank.bits[2] > bits), default=0)
        return min((count for count in ranks if count > too_few), default=None)

    return KeyNeeds(settled(0), settled(SEARCH_BITS))


def _needs_in_words(name: str, needs: KeyNeeds) -> str:
    alone, with_search = (counted(traces, "trace") if traces else "more than were tried" for traces in needs[:2])
    return f"“{name}” takes {alone} without a search and {with_search} with one, {needs.order}."


def guesses_left(ranks: Mapping[int, KeyRank], algorithm: Algorithm, traces: int | None = None) -> str:
    """At the given count of traces; by default at the one from which the key stays first, else the last."""
    count = min(traces or _in_stored_order(ranks).alone or max(ranks), max(ranks))
    if ranks[count].upper == 0:
        return f"In the stored order, {key_name(algorithm)} ranks first after {counted(count, 'trace')}."
    return f"For {key_name(algorithm)}, 2^{ranks[count].bits[1]:.0f} guesses are left after {counted(count, 'trace')}."


def key_rank_data(ranks: Mapping[int, KeyRank]) -> list[dict[str, Any]]:
    names = ("log2_lower", "log2_estimate", "log2_upper")
    return [{"traces": traces, **dict(zip(names, rank.bits, strict=True))} for traces, rank in ranks.items()]


def key_rank_plot(
    by_name: Mapping[str, Mapping[int, KeyRank]], algorithm: Algorithm, needs: Mapping[str, KeyNeeds] | None = None
) -> Plot:
    bits = algorithm.round_key_bits

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for index, (name, ranks) in enumerate(by_name.items()):
            lower, estimate, upper = np.array([rank.bits for rank in ranks.values()]).T
            axes.plot(list(ranks), estimate, "o-", markersize=3, color=colour(index), label=plain(name))
            axes.fill_between(list(ranks), lower, upper, color=colour(index), alpha=0.2)
        if bits > SEARCH_BITS:
            axes.axhline(SEARCH_BITS, color="black", linewidth=0.8, label=f"a search of 2^{SEARCH_BITS}")
        axes.set(xscale="log", xlabel="traces", ylabel="log2 of the guesses left", ylim=(-0.025 * bits, 1.025 * bits))
        legend(axes)

    caption = (
        f"How many {bits:.0f}-bit keys an attacker must try, with its bounds, using the traces in their stored order."
    )
    needs = needs or {name: _in_stored_order(ranks) for name, ranks in by_name.items()}
    caption += f" A search tries the likeliest 2^{SEARCH_BITS}. " + " ".join(starmap(_needs_in_words, needs.items()))
    return Plot("key-rank", key_name(algorithm).capitalize(), caption, draw)
