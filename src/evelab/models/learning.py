"""Learning the graphs of several bytes from the same passes over the profiling traces."""

from collections.abc import Sequence

import numpy as np

from evelab.core.progress import Progress
from evelab.models.blind.all_bytes import add_hidden_pairs
from evelab.models.blind.hidden_order import hidden_order
from evelab.models.graph.assembling import Assembler, Limits
from evelab.models.graph.discovery import Discovery
from evelab.models.graph.fitted import GraphFit
from evelab.models.graph.labels import LabelledTraces, Place
from evelab.models.graph.pooling import with_pooled_template
from evelab.models.graph.shuffling import PLACES
from evelab.models.profiling import Profiling
from evelab.models.screen import Screen

FEWEST_BLIND = 200
ENOUGH_BITS = 0.5
"""A device that leaks so much of the secret itself is not searched for hidden shares."""


def learn_graphs(
    profiling: Profiling, limits: Limits, seed: int, progress: Progress, *, blind: bool
) -> dict[int, GraphFit]:
    """
    Args:
        blind: whether to seek shares without masks, where those explain nothing.
    """
    traces = profiling.traces
    screen = Screen.of(traces, profiling.found.values(), profiling.mapper, progress)
    progress("Seeking the shares", 0)
    may_shuffle = profiling.secrets.keys() >= set(range(PLACES)) and not limits.is_plain_pair
    order = profiling.order
    is_shuffled = may_shuffle and order is not None and np.ptp(order, axis=0).any()
    discovery = Discovery(
        screen, LabelledTraces(profiling, screen.rows, order if is_shuffled else None), pairs_only=limits.is_plain_pair
    )
    graph_fits = Assembler(discovery, np.arange(len(traces)), limits, seed, progress).graph_fits()
    if not limits.is_plain_pair:
        graph_fits |= with_pooled_template(profiling, graph_fits)
    if may_shuffle and not discovery.has_strong_share():  # also where the recorded order explains nothing
        for byte, graph_fit in _with_hidden_order(discovery, limits, seed, progress).items():
            if graph_fit.graph.slots and graph_fit.information > graph_fits[byte].information:
                graph_fits[byte] = graph_fit
    if blind and len(traces) >= FEWEST_BLIND and (lacking := _lacking(graph_fits)):
        graph_fits |= add_hidden_pairs(
            profiling, {byte: graph_fits[byte] for byte in lacking}, screen, limits, seed, progress
        )
    return graph_fits


def _with_hidden_order(plain: Discovery, limits: Limits, seed: int, progress: Progress) -> dict[int, GraphFit]:
    screen = plain.screen
    profiling = plain.labelled.profiling
    if (drawn := hidden_order(screen, plain.labelled, plain.leaking_masks(Place(0)), seed)) is None:
        return {}
    order = np.zeros((len(profiling.traces), drawn.shape[1]), np.uint8)
    order[screen.rows] = drawn
    discovery = Discovery(screen, LabelledTraces(profiling, screen.rows, order), pairs_only=False)
    return Assembler(discovery, screen.rows, limits, seed, progress).graph_fits()


def _lacking(graph_fits: dict[int, GraphFit]) -> Sequence[int]:
    """Where masks explain some bytes, the others lie outside the traces or are not masked."""
    if any(graph_fit.masks_used or graph_fit.graph.slots for graph_fit in graph_fits.values()):
        return []
    return [byte for byte, graph_fit in graph_fits.items() if graph_fit.evidence.information < ENOUGH_BITS]
