"""How much each trace of a set should count, given its noise and its glitches."""

import numpy as np

from evelab.core.arrays import FloatArray
from evelab.core.parallel import Mapper, thread_map
from evelab.core.views import select_columns
from evelab.preparation.design import Design
from evelab.preparation.framing import Framing
from evelab.preparation.glitches import glitched
from evelab.preparation.noisy_traces import FEWEST_TRACES, trace_weights, weighted
from evelab.traces.dataset import TraceSet


def calm_weights(data: TraceSet, framing: Framing, mapper: Mapper = thread_map) -> FloatArray:
    """1 for a quiet trace, less for a noisy one, and 0 for one that has a glitch even so.

    Noise is measured after the preparation, since a trace that is only shifted is not noisy.
    """
    one_an_input = Design.of([data]).repeats.firsts
    among = one_an_input if len(one_an_input) >= FEWEST_TRACES else None
    weights = trace_weights(framing.joined(data.traces), mapper, among) if framing.shows_noise else None
    captured = select_columns(data.traces, framing.selected)
    if weights is None:
        return np.where(glitched(captured, mapper), 0.0, 1.0)
    return np.where(glitched(weighted(captured, weights), mapper), 0.0, weights)
