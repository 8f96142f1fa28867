"""Finding the shares of each byte among all that its recorded masks could make, the simplest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from evelab.core.arrays import IndexArray, spans
from evelab.models.graph import candidates
from evelab.models.graph.labels import Label, LabelledTraces, Mask, Place
from evelab.models.graph.shuffling import PLACES
from evelab.models.screen import Leak, Screen

EFFORT = 4
"""Where a byte has no factor yet, so many scans' worth of candidates are tried."""
GLANCED_TRACES = 1000
MOST_GLANCED = 50_000
"""Further candidates get a look at so many traces."""
STRONG = 0.04
"""A share that explains so much of a sample's variance is no echo of a shuffled or a further split one."""
BATCH_VALUES = 1 << 24


@dataclass(frozen=True)
class Group:
    """The shares of one place under one mask, and the parts of that mask if they all leak."""

    shares: tuple[Label, ...]
    masks: tuple[Label, ...]

    @property
    def multiplier(self) -> Label | None:
        return None if self.shares[0].multiplier is None else Label(masks=(self.shares[0].multiplier,))

    @property
    def is_masked(self) -> bool:
        return bool(self.shares[0].masks or self.multiplier)

    @property
    def labels(self) -> list[Label]:
        return [*self.masks, *self.shares, *filter(None, [self.multiplier])]


class Discovery:
    """
    Args:
        pairs_only: seek no affine masking, and no more than two shares.
    """

    def __init__(self, screen: Screen, labelled: LabelledTraces, *, pairs_only: bool) -> None:
        self.screen = screen
        self.labelled = labelled
        self.places = [*map(Place, labelled.profiling.wanted), *labelled.slots]
        self.leaks: dict[Label, Leak] = {}
        self._seen: dict[Label, Leak] = {}
        """With the echoes, and with what only explains others away."""
        self._tried: set[Label] = set()
        self._tried_by_class: set[Label] = set()
        self._find_pairs()
        if not pairs_only:
            self._find_further_shares()
        self._try_by_class([*self.leaks, *(Label(slot, role="index") for slot in labelled.slots)], 1)
        if any(map(self.groups, labelled.slots)):
            self._drop_echoes_of_slots()

    def _find_pairs(self) -> None:
        labelled = self.labelled
        places = self.places
        alone = [Label(masks=(mask,)) for place in places for mask in labelled.masks_for(place)]
        alone += [label for place in places for label in candidates.beside(labelled, place)]

        def under(masks: dict[Place, list[Mask]]) -> list[Label]:
            return [
                label for place, some in masks.items() for label in candidates.under_one_mask(labelled, place, some)
            ]

        likely = {
            place: [*chain(*candidates.in_patterns(labelled, place, labelled.masks_for(place)))] for place in places
        }
        self._try([*alone, *under(likely)])
        self._try(under({place: self._unclaimed(place) for place in places}))
        if not any(map(self._is_explained, places)):  # a leak may show in no value's weight
            self._try_by_class(alone, EFFORT)
            self._try_by_class(under({place: self.leaking_masks(place) for place in places}), EFFORT)

    def _find_further_shares(self) -> None:
        for stage in (candidates.multiplied, candidates.split_further):
            # Where the loop is shuffled, the bytes have nothing more to show than their slots.
            if not any(map(self._is_explained, self.labelled.slots)):
                lacking = [place for place in self.places if not self._is_explained(place)]
                self._try_within_effort([stage(self.labelled, place, self.leaking_masks(place)) for place in lacking])
        found = {place: [share for group in self.groups(place) for share in group.shares] for place in self.places}
        self._try(
            label
            for place, shares in found.items()
            for label in candidates.related(self.labelled, place, shares, self.leaking_masks(place))
        )

    def _try_within_effort(self, by_place: Sequence[Iterator[Label]]) -> None:
        most = EFFORT * self.screen.affordable
        self._try(label for labels in by_place for label in islice(labels, most // len(by_place)))
        if self.screen.traces > 2 * GLANCED_TRACES and not self.has_strong_share():
            most = min(most * self.screen.traces // GLANCED_TRACES, MOST_GLANCED)
            if rest := [label for labels in by_place for label in islice(labels, most // len(by_place))]:
                few = Screen(self.screen.features.of_rows(slice(GLANCED_TRACES)), self.screen.rows[:GLANCED_TRACES])
                self._try(_leaks(few, self.labelled.of_rows(few.rows), rest, by_class=False))

    def _drop_echoes_of_slots(self) -> None:
        """Each slot holds a byte now and then, so together they leave a faint echo of its values and of its mask."""
        firsts = {mask.column for label in self.leaks for mask in label.masks if mask.slot is not None}
        of_bytes = {Mask(first + byte) for first in firsts for byte in range(PLACES)}
        for label in [label for label in self.leaks if not self._is_strong(label)]:
            if of_bytes.intersection(label.masks) or (label.form and label.place and not label.place.is_slot):
                del self.leaks[label]

    def _unclaimed(self, place: Place) -> list[Mask]:
        """Once a place is explained, it needs none of the masks that belong to one other place alone."""
        users: dict[Mask, set[Place | None]] = {}
        for share in filter(self._is_strong, self.leaks) if self._is_explained(place) else ():
            for mask in share.masks if share.form else ():
                users.setdefault(mask, set()).add(share.place)
        return [mask for mask in self.labelled.masks_for(place) if len(users.get(mask, ())) != 1]

    def _is_strong(self, label: Label) -> bool:
        return bool(self.leaks[label].scores[: self.screen.count].max() > STRONG * self.screen.traces / 2)

    def _is_telling(self, share: Label) -> bool:
        """Under one key, what looks like an unmasked value may be the text."""
        return self._is_strong(share) and bool(share.masks or share.multiplier or self.labelled.profiling.keys_vary)

    def _is_explained(self, place: Place) -> bool:
        return any(self._is_telling(group.shares[0]) for group in self.groups(place))

    def has_strong_share(self) -> bool:
        return any(self._is_telling(label) for label in self.leaks if label.form)

    def leaking_masks(self, place: Place) -> list[Mask]:
        """In the order in which they leak most."""
        leaks = {
            mask: leak for mask in self.labelled.masks_for(place) if (leak := self.leaks.get(Label(masks=(mask,))))
        }
        return sorted(leaks, key=lambda mask: leaks[mask].scores[: self.screen.count].argmax())

    def _try(self, labels: Iterable[Label]) -> None:
        new = [label for label in dict.fromkeys(labels) if label not in self._tried]
        self._tried.update(new)
        self._scan(new, by_class=3 * len(new) <= self.screen.affordable_by_class)

    def _try_by_class(self, labels: Iterable[Label], effort: int) -> None:
        new = [label for label in dict.fromkeys(labels) if label not in self._tried_by_class]
        if len(new) <= effort * self.screen.affordable_by_class:
            self._scan(new, by_class=True)

    def _scan(self, labels: Sequence[Label], *, by_class: bool) -> None:
        self._tried_by_class.update(labels if by_class else ())
        if found := _leaks(self.screen, self.labelled, labels, by_class=by_class):
            self._seen |= found
            clear = zip(self._seen, self.screen.without_echoes(list(self._seen.values())), strict=True)
            self.leaks = {label: leak for label, leak in clear if leak and self._counts(label)}

    def _counts(self, label: Label) -> bool:
        allowed = self.samples_allowed(label)
        return allowed is None or len(allowed) > 0

    def samples_allowed(self, label: Label) -> IndexArray | None:
        if label.place is None or label.form is None:
            return None
        return self.labelled.profiling.samples_allowed(None if label.place.is_slot else label.place.number, label.form)

    def groups(self, place: Place) -> list[Group]:
        """Those that say something about the secret, the strongest share of each first. A device has one multiplier."""
        ranked = sorted(self.leaks, key=lambda label: -self.leaks[label].score)
        multiplier = next((label.multiplier for label in ranked if label.multiplier), None)
        by_mask: dict[tuple[tuple[Mask, ...], Mask | None], list[Label]] = {}
        for label in ranked:
            if label.place == place and label.form is not None and label.multiplier in (None, multiplier):
                by_mask.setdefault((label.masks, label.multiplier), []).append(label)
        groups = []
        for (masks, by), shares in by_mask.items():
            if by is not None and Label(masks=(by,)) not in self.leaks:
                continue
            parts = tuple(Label(masks=(mask,)) for mask in masks)
            masks_leak = all(part in self.leaks for part in parts)
            if masks and len(shares) > 1:  # two values under one mask need no leak of that mask
                groups.append(Group(tuple(shares[:2]), parts if masks_leak else ()))
                shares = shares[2:]
            if masks_leak:
                groups += [Group((share,), parts) for share in shares]
        return groups


def _leaks(screen: Screen, labelled: LabelledTraces, labels: Sequence[Label], *, by_class: bool) -> dict[Label, Leak]:
    found: dict[Label, Leak] = {}
    for batch in spans(len(labels), max(BATCH_VALUES // max(screen.traces, 5 * screen.count), 256)):
        leaks = screen.leaks(
            np.array([labelled.values(label) for label in labels[batch]]), len(labels), by_class=by_class
        )
        found |= {label: leak for label, leak in zip(labels[batch], leaks, strict=True) if leak}
    return found
