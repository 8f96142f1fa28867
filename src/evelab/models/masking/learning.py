"""Learning the graphs of several bytes from the same passes over the profiling traces."""

from collections.abc import Sequence

import numpy as np

from evelab.core.arrays import ByteArray, IndexArray
from evelab.core.progress import Progress
from evelab.models.gaussian.scan import Scan
from evelab.models.masking.assembling import Assembler, Limits
from evelab.models.masking.blind_bytes import add_hidden_pairs
from evelab.models.masking.discovery import Discovery
from evelab.models.masking.fitted import Draft
from evelab.models.masking.hidden_order import hidden_order
from evelab.models.masking.labels import Known, Label, Place
from evelab.models.masking.shuffling import PLACES
from evelab.models.profiling import Profiling

FEWEST_BLIND = 200
ENOUGH_BITS = 0.5
"""A device that leaks so much of the secret itself is not searched for hidden shares."""


def learn_graphs(
    profiling: Profiling, limits: Limits, seed: int, progress: Progress, *, blind: bool
) -> dict[int, Draft]:
    """
    Args:
        blind: whether to seek shares without masks, where those explain nothing.
    """
    traces, every_row = profiling.traces, np.arange(len(profiling.traces))
    progress("Scanning the profiling traces", 0)
    scan = Scan.of(traces, profiling.found.values(), profiling.mapper)
    rows = scan.rows
    may_shuffle = profiling.secrets.keys() >= set(range(PLACES)) and limits.shares > 2
    order = profiling.order
    order = order if may_shuffle and order is not None and np.ptp(order, axis=0).any() else None

    def assembled(order: ByteArray | None, usable: IndexArray) -> tuple[Discovery, Assembler]:
        discovery = Discovery(scan, Known(profiling, rows, order), limits.shares)
        places = [*map(Place, profiling.wanted), *discovery.known.slots]
        discovery.run(places)
        progress("Fitting the shares", 0)
        return discovery, Assembler(discovery, places, usable, limits, seed)

    discovery, assembler = assembled(order, every_row)
    drafts = assembler.drafts()
    if may_shuffle and not discovery.has_strong_share():  # also where the recorded order explains nothing
        masks = [mask for mask in discovery.known.columns if Label(masks=(mask,)) in discovery.leaks]
        if (drawn := hidden_order(scan, discovery.known, masks, seed)) is not None:
            order = np.zeros((len(traces), drawn.shape[1]), np.uint8)
            order[rows] = drawn
            for byte, draft in assembled(order, rows)[1].drafts().items():
                if draft.graph.slots and draft.information > drafts[byte].information:
                    drafts[byte] = draft
    if blind and len(traces) >= FEWEST_BLIND and (lacking := _lacking(drafts)):
        drafts |= add_hidden_pairs(profiling, {byte: drafts[byte] for byte in lacking}, scan, limits, seed, progress)
    return drafts


def _lacking(drafts: dict[int, Draft]) -> Sequence[int]:
    """Where masks explain some bytes, the others lie outside the traces or are not masked."""
    if any(draft.masks_used or draft.graph.slots for draft in drafts.values()):
        return []
    return [byte for byte, draft in drafts.items() if draft.evidence.information < ENOUGH_BITS]
