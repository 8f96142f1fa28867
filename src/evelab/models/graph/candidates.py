"""The labels that are worth scanning for, the likeliest first."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from evelab.models.graph.labels import Label, LabelledTraces, Mask, Place
from evelab.models.graph.shuffling import PLACES

FEW_MASKS = 6
"""Of so many, every subset is tried."""


def beside(labelled: LabelledTraces, place: Place) -> list[Label]:
    """A slot's index, or a byte's key where that can be profiled."""
    if place.is_slot:
        return [Label(place, role="index")]
    profiling = labelled.profiling
    if not profiling.keys_vary or not any(form.linear for form in profiling.forms):
        return []
    # Keys that change seldom cannot be told from a drift.
    changes = np.count_nonzero(np.diff(profiling.hypotheses[place.number].offset))
    return [Label(place, role="key")] if 2 * changes > len(profiling.traces) else []


def under_one_mask(labelled: LabelledTraces, place: Place, masks: Sequence[Mask]) -> list[Label]:
    """Each form unmasked, and under each single mask."""
    sets: list[tuple[Mask, ...]] = [(), *((mask,) for mask in masks)]
    return [Label(place, form, subset) for subset in sets for form in labelled.profiling.forms]


def in_patterns(labelled: LabelledTraces, place: Place, masks: Sequence[Mask]) -> list[list[Mask]]:
    """A byte's masks one in each block of sixteen columns, or side by side, with those that follow the blocks."""
    each = (max((mask.column for mask in labelled.columns), default=0) + 1) // PLACES
    shared = [mask for mask in masks if mask.slot is None and mask.column >= each * PLACES]
    in_blocks = [mask for mask in masks if mask.slot is not None or mask.column % PLACES == place.number]
    side_by_side = [mask for mask in masks if each and mask.column // each == place.number]
    return [list(dict.fromkeys([*pattern, *shared]))[:FEW_MASKS] for pattern in (in_blocks, side_by_side)]


def multiplied(labelled: LabelledTraces, place: Place, masks: Sequence[Mask]) -> Iterator[Label]:
    """Affine masking. Its multiplier is never zero."""
    for multiplier in (mask for mask in masks if mask.slot is None and labelled.mask(mask).all()):
        for added in ((), *((mask,) for mask in masks if mask != multiplier)):
            yield from (Label(place, form, added, multiplier) for form in labelled.profiling.forms)


def split_further(labelled: LabelledTraces, place: Place, masks: Sequence[Mask]) -> Iterator[Label]:
    """Three and four shares: under masks that stand in a pattern, then that leak in a row, then under any.

    Args:
        masks: in the order in which they leak.
    """
    order = {mask: index for index, mask in enumerate(labelled.masks_for(place))}
    runs = [masks[first : first + 3] for first in range(len(masks) - 1)]
    for pool in (*in_patterns(labelled, place, masks), *runs, masks):
        for subset in (subset for size in (2, 3) for subset in combinations(sorted(pool, key=order.__getitem__), size)):
            yield from (Label(place, form, subset) for form in labelled.profiling.forms[:2])


def related(labelled: LabelledTraces, place: Place, shares: Sequence[Label], masks: Sequence[Mask]) -> Iterator[Label]:
    """Under the masks of a place's shares: its other forms, and two masks at once, as a transition shows them."""
    order = labelled.masks_for(place)
    used = {mask for share in shares for mask in share.masks}
    pool = sorted(masks if len(masks) <= FEW_MASKS else used, key=order.index)[:FEW_MASKS]
    for multiplier in dict.fromkeys(share.multiplier for share in shares):
        for subset in dict.fromkeys([*(share.masks for share in shares), *combinations(pool, 2)]):
            yield from (Label(place, form, subset, multiplier) for form in labelled.profiling.forms)
