"""Finding the shares of each byte among all that its recorded masks could make, the simplest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from evelab.core.arrays import IndexArray, spans
from evelab.models.gaussian.scan import Leak, Scan
from evelab.models.masking.labels import Known, Label, Mask, Place
from evelab.models.masking.shuffling import PLACES

MOST_SHARES = 4
FEW_MASKS = 6
"""Of so many, every subset is tried."""
EFFORT = 4
"""Where a byte has no factor yet, so many scans' worth of candidates are tried."""
STRONG = 0.04
"""A share that explains so much of a sample's variance is no echo of a shuffled or a further split one."""
DECOYS, CLEAR_LEAD = 48, 7
BATCH_VALUES = 1 << 24


@dataclass(frozen=True)
class Group:
    """The shares of one place under one mask, and the parts of that mask that leak."""

    shares: tuple[Label, ...]
    masks: tuple[Label, ...]


class Discovery:
    def __init__(self, scan: Scan, known: Known, most_shares: int = MOST_SHARES) -> None:
        self.scan, self.known, self._most_shares = scan, known, most_shares
        self.leaks: dict[Label, Leak] = {}
        self._seen: dict[Label, Leak] = {}
        self._tried: set[Label] = set()
        self._tried_by_class: set[Label] = set()

    def run(self, places: Sequence[Place]) -> None:
        masks = [Label(masks=(mask,)) for place in places for mask in self.known.masks_for(place)]
        masks += [label for place in places for label in self._beside(place)]
        likely = {
            place: [mask for own in self._patterns(place, self.known.masks_for(place)) for mask in own]
            for place in places
        }
        self._try([*masks, *(label for place in places for label in self._pairs(place, likely[place]))])
        self._try(label for place in places for label in self._pairs(place, self._unclaimed(place)))
        if not any(map(self._is_explained, places)):  # a leak may show in no value's weight
            self._try_by_class(masks, EFFORT)
            self._try_by_class(
                (label for place in places for label in self._pairs(place, self._leaking(place))), EFFORT
            )
        for stage in (self._multiplied, self._split) if self._most_shares > 2 else ():
            lacking = [place for place in places if not self._is_explained(place)]
            # Where the loop is shuffled, the bytes have nothing more to show than their slots.
            if not any(place.is_slot for place in set(places) - set(lacking)):
                most = EFFORT * self.scan.affordable // max(len(lacking), 1)
                self._try(label for place in lacking for label in islice(stage(place), most))
        self._try(label for place in places if self._most_shares > 2 for label in self._related(place))
        self._try_by_class([*self.leaks, *(label for label in masks if label.role == "index")], 1)
        if any(place.is_slot and self.groups(place) for place in places):
            self.leaks = {
                label: leak for label, leak in self.leaks.items() if self._is_strong(label) or not self._may_echo(label)
            }

    def _may_echo(self, label: Label) -> bool:
        """Each slot holds a byte now and then, so together they leave a faint echo of its values and of its mask."""
        firsts = {mask.column for other in self.leaks for mask in other.masks if mask.slot is not None}
        is_a_bytes = any(
            mask.slot is None and 0 <= mask.column - first < PLACES for mask in label.masks for first in firsts
        )
        return is_a_bytes or bool(label.form and label.place and not label.place.is_slot)

    def _unclaimed(self, place: Place) -> list[Mask]:
        """Once a place is explained, it needs none of the masks that belong to one other place alone."""
        users: dict[Mask, set[Place | None]] = {}
        for share in filter(self._is_strong, self.leaks) if self._is_explained(place) else ():
            for mask in share.masks if share.form else ():
                users.setdefault(mask, set()).add(share.place)
        return [mask for mask in self.known.masks_for(place) if len(users.get(mask, ())) != 1]

    def _pairs(self, place: Place, masks: Sequence[Mask]) -> list[Label]:
        """Each form unmasked, and under each single mask."""
        sets: list[tuple[Mask, ...]] = [(), *((mask,) for mask in masks)]
        return [Label(place, form, subset) for subset in sets for form in self.known.profiling.forms]

    def _is_strong(self, label: Label) -> bool:
        return bool(self.leaks[label].scores[: self.scan.count].max() > STRONG * self.scan.traces / 2)

    def _is_telling(self, share: Label) -> bool:
        """Under one key, what looks like an unmasked value may be the text."""
        return self._is_strong(share) and bool(share.masks or share.multiplier or self.known.profiling.keys_vary)

    def _is_explained(self, place: Place) -> bool:
        return any(self._is_telling(group.shares[0]) for group in self.groups(place))

    def tells_key(self, share: Label) -> bool:
        """Under one key: whether a masked share's weight shows far more clearly than under any wrong key.

        An echo of the text would show alike under all of them.
        """
        profiling, rng = self.known.profiling, np.random.default_rng(0)
        if not (bursts := self.scan.bursts(self.leaks[share])).size or len(profiling.forms) == 1:
            return False
        sample = self.scan.standardised(slice(None), bursts[:1])[:, 0]

        def covariance(known: Known) -> float:
            return float(np.bitwise_count(known.values(share)) @ sample)

        def under_wrong_key() -> Known:
            places = profiling.hypotheses if share.place and share.place.is_slot else profiling.wanted
            secrets = {byte: profiling.hypotheses[byte].secret(int(rng.integers(256))) for byte in places}
            return self.known.with_secrets(secrets)

        decoys = np.array([covariance(under_wrong_key()) for _ in range(DECOYS)])
        # A wrong key drawn at random may be the right one.
        return bool(abs(covariance(self.known)) > CLEAR_LEAD * np.sqrt(np.sort(decoys**2)[:-2].mean()))

    def has_strong_share(self) -> bool:
        return any(self._is_telling(label) for label in self.leaks if label.form)

    @property
    def multiplier(self) -> Mask | None:
        """A device has one."""
        multiplied = [label for label in self.leaks if label.multiplier]
        return max(multiplied, key=lambda label: self.leaks[label].score).multiplier if multiplied else None

    def _beside(self, place: Place) -> list[Label]:
        if place.is_slot:
            return [Label(place, role="index")]
        profiling = self.known.profiling
        if not profiling.keys_vary or not any(form.linear for form in profiling.forms):
            return []
        # Keys that change seldom cannot be told from a drift.
        changes = np.count_nonzero(np.diff(profiling.hypotheses[place.number].offset))
        return [Label(place, role="key")] * bool(2 * changes > len(profiling.traces))

    def _leaking(self, place: Place) -> list[Mask]:
        return [mask for mask in self.known.masks_for(place) if Label(masks=(mask,)) in self.leaks]

    def _multiplied(self, place: Place) -> Iterator[Label]:
        """Affine masking. Its multiplier is never zero."""
        masks = self._leaking(place)
        for multiplier in (mask for mask in masks if mask.slot is None and self.known.mask(mask).all()):
            for added in ((), *((mask,) for mask in masks if mask != multiplier)):
                yield from (Label(place, form, added, multiplier) for form in self.known.profiling.forms)

    def _split(self, place: Place) -> Iterator[Label]:
        """Three and four shares: first under masks that stand in a pattern or leak close together, then under any."""
        masks = self._leaking(place)
        by_time = sorted(masks, key=lambda mask: self.leaks[Label(masks=(mask,))].scores[: self.scan.count].argmax())
        runs = [by_time[first : first + 3] for first in range(len(masks) - 1)]
        sets = (
            tuple(sorted(subset, key=masks.index))
            for pool in (*self._patterns(place, masks), *runs, masks)
            for size in range(2, self._most_shares)
            for subset in combinations(pool, size)
        )
        labels = (Label(place, form, subset) for subset in sets for form in self.known.profiling.forms[:2])
        return (label for label in labels if label not in self._tried)

    def _patterns(self, place: Place, masks: Sequence[Mask]) -> Iterator[list[Mask]]:
        """A byte's masks side by side, or one in each block of sixteen columns, with those that follow the blocks."""
        each = (max((mask.column for mask in self.known.columns), default=0) + 1) // PLACES
        shared = [mask for mask in masks if mask.slot is None and mask.column >= each * PLACES]
        in_blocks = [mask for mask in masks if mask.slot is not None or mask.column % PLACES == place.number]
        side_by_side = [mask for mask in masks if each and mask.column // each == place.number]
        for own in (in_blocks, side_by_side):
            yield list(dict.fromkeys([*own, *shared]))[:FEW_MASKS]

    def _related(self, place: Place) -> Iterator[Label]:
        """Under the masks that a place uses: its other forms, and two masks at once, as a transition shows them."""
        shares = [share for group in self.groups(place) for share in group.shares]
        order = self.known.masks_for(place)
        used = sorted({mask for share in shares for mask in share.masks}, key=order.index)
        pool = self._leaking(place) if shares and len(self._leaking(place)) <= FEW_MASKS else used[:FEW_MASKS]
        sets = {*(share.masks for share in shares), *combinations(pool, 2)}
        for multiplier in dict.fromkeys(share.multiplier for share in shares):
            for masks in sorted(sets, key=lambda subset: [order.index(mask) for mask in subset]):
                yield from (Label(place, form, masks, multiplier) for form in self.known.profiling.forms)

    def _try(self, labels: Iterable[Label]) -> None:
        new = [label for label in dict.fromkeys(labels) if label not in self._tried]
        self._tried.update(new)
        self._scan(new, by_class=3 * len(new) <= self.scan.affordable_by_class)

    def _try_by_class(self, labels: Iterable[Label], effort: int) -> None:
        new = [label for label in dict.fromkeys(labels) if label not in self._tried_by_class]
        if len(new) <= effort * self.scan.affordable_by_class:
            self._scan(new, by_class=True)

    def _scan(self, labels: Sequence[Label], *, by_class: bool) -> None:
        self._tried_by_class.update(labels if by_class else ())
        found: dict[Label, Leak] = {}
        for batch in spans(len(labels), max(BATCH_VALUES // max(self.scan.traces, self.scan.count), 32)):
            leaks = self.scan.leaks(np.array([self.known.values(label) for label in labels[batch]]), by_class=by_class)
            found |= {label: leak for label, leak in zip(labels[batch], leaks, strict=True) if leak}
        if found:
            self._seen |= found
            clear = zip(self._seen, self.scan.without_echoes(list(self._seen.values())), strict=True)
            self.leaks = {label: leak for label, leak in clear if leak and self._counts(label)}

    def _counts(self, label: Label) -> bool:
        allowed = self.samples_allowed(label)
        return allowed is None or len(allowed) > 0

    def samples_allowed(self, label: Label) -> IndexArray | None:
        if label.place is None or label.form is None:
            return None
        return self.known.profiling.samples_allowed(-1 if label.place.is_slot else label.place.number, label.form)

    def groups(self, place: Place) -> list[Group]:
        """Those that say something about the secret, the strongest share of each first."""
        by_mask: dict[tuple[tuple[Mask, ...], Mask | None], list[Label]] = {}
        for label in sorted(self.leaks, key=lambda label: -self.leaks[label].score):
            if label.place == place and label.form is not None:
                by_mask.setdefault((label.masks, label.multiplier), []).append(label)
        groups = []
        for (masks, _), shares in by_mask.items():
            parts = tuple(Label(masks=(mask,)) for mask in masks)
            seen = all(part in self.leaks for part in parts)
            if masks and len(shares) > 1:
                groups.append(Group(tuple(shares[:2]), parts if seen else ()))
                shares = shares[2:]
            groups += [Group((share,), parts) for share in shares if seen]
        return groups
