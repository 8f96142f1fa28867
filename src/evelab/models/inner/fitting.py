"""Fitting each inner value that leaks, as the secret of a byte is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.candidates import Candidate
from evelab.algorithms.target import SECRET
from evelab.algorithms.values import Values
from evelab.algorithms.wiring import OuterRounds, View, Wiring
from evelab.core.arrays import ByteArray, FloatArray, IndexArray
from evelab.core.progress import Progress
from evelab.models.graph.assembling import Assembler, Limits
from evelab.models.graph.discovery import Discovery
from evelab.models.graph.fitted import GraphFit
from evelab.models.graph.labels import LabelledTraces
from evelab.models.inner.screening import own_samples
from evelab.models.inner.values import InnerValue, InnerValues, seen_through
from evelab.models.profiling import Profiling
from evelab.models.screen import Screen

LIMITS = Limits(dimensions=8, factors=4)
TABLED_RATIO = 2
"""A distance that shows so many times more than either of its bytes gets a table."""


def fit_inner_values(
    profiling: Profiling,
    rounds: OuterRounds,
    fields: Mapping[str, ByteArray],
    byte_bits: Sequence[float],
    seed: int,
    progress: Progress,
) -> tuple[InnerValues, IndexArray, FloatArray] | None:
    """The values, the profiling traces that were held out, and the values' log-likelihoods in those.

    Args:
        fields: the texts and keys of the profiling traces.
        byte_bits: what the model of each single byte shows.
    """
    screen = Screen.of(profiling.traces, (), profiling.mapper, progress)
    progress("Seeking the values that join the bytes", 0)
    candidates = [one for one in rounds.candidates if not one.variable.is_key or _keys_change(fields["key"])]
    if not profiling.keys_vary:  # a leak of the text could stand in for these, and the template would hold the key
        candidates = [one for one in candidates if not one.variable.holds_linear]
    on_screen = Values({name: table[screen.rows] for name, table in fields.items()})
    masks = None if profiling.masks is None else profiling.masks[screen.rows]
    if not (allowed := own_samples(screen, rounds, candidates, on_screen, masks, keys_vary=profiling.keys_vary)):
        return None
    secrets = dict(zip(allowed, Values(fields).of([candidates[index].variable for index in allowed]), strict=True))
    task = Profiling(
        profiling.traces,
        secrets,
        list(allowed),
        profiling.masks,
        inputs=profiling.inputs,
        allowed=allowed,
        mapper=profiling.mapper,
    )
    discovery = Discovery(screen, LabelledTraces(task, screen.rows, None), pairs_only=True)
    graph_fits = Assembler(discovery, np.arange(len(profiling.traces)), LIMITS, seed, progress).graph_fits()
    fits = {candidates[index]: fit for index, fit in graph_fits.items() if fit.evidence.is_informative}
    if not fits:
        return None
    held_out = next(iter(fits.values())).held_out
    texts = fields[rounds.target.field][held_out]
    weights = _weights(fits, rounds.wiring([one.variable for one in fits]).views, texts)
    wiring = rounds.wiring([one.variable for one in weights])
    values = [
        _value_of(candidate, fits[candidate], *weights[candidate], _ends_bits(view, wiring, byte_bits))
        for candidate, view in zip(weights, wiring.views, strict=True)
    ]
    logs = np.array([np.float32(weight) * fits[one].evidence.log_likelihood for one, (weight, _) in weights.items()])
    return (InnerValues(values, wiring), held_out, logs) if values else None


def _keys_change(keys: ByteArray) -> bool:
    """Keys that change seldom cannot be told from a drift."""
    return bool(2 * np.count_nonzero(np.diff(keys, axis=0), axis=0).min() > len(keys))


def _weights(
    fits: Mapping[Candidate, GraphFit], views: Sequence[View], texts: ByteArray
) -> dict[Candidate, tuple[float, float]]:
    """Each value's weight and its bits. Views of one node, such as a sum and its double, may see the same leak."""
    by_node = {}
    weights = {}
    for (candidate, fit), view in sorted(zip(fits.items(), views, strict=True), key=lambda one: -one[0][1].information):
        seen = seen_through(view, texts)
        if view.node not in by_node:
            # Of a view that is not one to one, any value that fits stands for the node's.
            by_node[view.node] = fit.evidence.about((seen == fit.evidence.secret[:, None]).argmax(axis=1))
        log_likelihood = np.take_along_axis(fit.evidence.log_likelihood, seen, axis=1)
        weight, gain = by_node[view.node].weight(log_likelihood)
        if gain.beats(errors=1):
            by_node[view.node].accept(np.float32(weight) * log_likelihood)
            weights[candidate] = (weight, gain.mean)
    return {candidate: weights[candidate] for candidate in fits if candidate in weights}


def _ends_bits(view: View, wiring: Wiring, byte_bits: Sequence[float]) -> float:
    """If the view is of two bytes of the attacked key, what the louder shows alone; else infinity."""
    return max((byte_bits[term.node] for term in wiring.pair_behind(view) or ()), default=np.inf)


def _value_of(candidate: Candidate, fit: GraphFit, weight: float, bits: float, ends_bits: float) -> InnerValue:
    shares = [replace(share, name=share.name.replace(SECRET.name, candidate.full_name)) for share in fit.shares()]
    kind = f"round {candidate.round}: {candidate.kind.removesuffix(',').removesuffix(' in byte')}"
    is_tabled = bool(bits > TABLED_RATIO * ends_bits)
    is_key = candidate.variable.is_key
    return InnerValue(candidate.full_name, kind, fit.graph, shares, float(weight), float(bits), is_tabled, is_key)
