"""What the models see of the traces. It is read once, for all bytes together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evelab.core.arrays import IndexArray, evenly_spaced
from evelab.core.progress import Progress
from evelab.core.views import select_columns
from evelab.jobs.values import Value
from evelab.models.gaussian.points_of_interest import MOST_MODELLED, labelled_interest, most_interesting
from evelab.models.share import LONGEST_BLIND
from evelab.preparation.cleaning import Cleaned
from evelab.preparation.framing import Framing
from evelab.preparation.prepared import Prepared
from evelab.preparation.splitting import Split
from evelab.traces.dataset import TraceSet

MODEL_BYTES = 1 << 30
"""Of one set; past that, evenly spaced traces are used."""
NETWORK_BYTES = 16 << 30
FOUND_SCORE = 1e3


@dataclass(frozen=True)
class Excerpt:
    framing: Framing
    profiling: TraceSet
    attack: TraceSet
    tested: TraceSet | None
    columns: IndexArray
    """The sample of the whole trace behind each column."""
    picks: Mapping[tuple[Value, bool], IndexArray]
    """By value and by whether masks may be used: the columns worth modelling, where the traces are long."""


def excerpt_of(
    prepared: Prepared,
    parts: Split,
    framing: Framing,
    values: Sequence[Value],
    mask_uses: set[bool],
    whole_traces: bool,
    progress: Progress,
) -> Excerpt:
    """
    Args:
        mask_uses: whether the models that pick their samples use masks, don't, or some of each.
        whole_traces: whether some model reads every sample.
    """
    framed = prepared.framed_sets(framing)

    def of_set(index: int, part: Cleaned) -> TraceSet:
        rows = np.searchsorted(prepared.sets[index].rows, part.rows)
        return framed[index].take(slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows)

    profiling, samples = of_set(0, parts.profiling), framed[0].samples
    self_picking = (
        samples <= LONGEST_BLIND and len(profiling) * samples * profiling.traces.dtype.itemsize <= MODEL_BYTES
    )
    picks: dict[tuple[Value, bool], IndexArray] = {}
    for use_masks in mask_uses if samples > MOST_MODELLED else ():
        with_masks = use_masks and profiling.masks is not None
        if with_masks or not self_picking:
            chosen = _picked(profiling, values, with_masks, framing.columns.start, progress)
            picks |= {(value, use_masks): columns for value, columns in zip(values, chosen, strict=True)}
    columns = np.arange(samples)
    if picks and len(picks) == len(values) * len(mask_uses) and not whole_traces:
        columns = np.unique(np.concatenate(list(picks.values())))

    def kept(data: TraceSet) -> TraceSet:
        if prepared.held and len(columns) == samples:
            return data
        return in_memory(
            data.with_traces(select_columns(data.traces, columns)), NETWORK_BYTES if whole_traces else MODEL_BYTES
        )

    return Excerpt(
        framing,
        kept(profiling),
        kept(of_set(-1, parts.attack)),
        None if parts.tested is None else kept(of_set(0, parts.tested)),
        columns + framing.columns.start,
        {use: np.searchsorted(columns, chosen) for use, chosen in picks.items()},
    )


def in_memory(data: TraceSet, most_bytes: int) -> TraceSet:
    part = data.take(evenly_spaced(len(data), most_bytes // (data.samples * data.traces.dtype.itemsize)))
    return part.with_traces(np.asarray(part.traces))


def _picked(
    data: TraceSet, values: Sequence[Value], with_masks: bool, first_sample: int, progress: Progress
) -> list[IndexArray]:
    secrets = np.column_stack([data.hypotheses(value.targets[0], value.byte).secret() for value in values])
    picks = []
    for value, scores in zip(
        values, labelled_interest(data.traces, secrets, data.masks if with_masks else None, progress), strict=True
    ):
        found = np.zeros(data.samples)
        for first, last in value.found_ranges(with_masks=with_masks):
            found[first - first_sample : last + 1 - first_sample] = FOUND_SCORE
        picks.append(most_interesting([*scores, *[found] * bool(found.any())]))
    return picks
