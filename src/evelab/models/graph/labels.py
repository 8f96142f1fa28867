"""The values that a masked device may handle, as labels of the profiling traces."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from evelab.algorithms.masked_values import PRODUCTS, Form
from evelab.core.arrays import ByteArray, IndexArray, evenly_spaced
from evelab.models.graph.shuffling import PLACES
from evelab.models.profiling import Profiling

MOST_MASKS = 96


class Place(NamedTuple):
    """A byte, or a slot of a shuffled loop."""

    number: int
    is_slot: bool = False


class Mask(NamedTuple):
    column: int
    slot: int | None = None
    """If set, the mask belongs to the byte b in that slot, and stands in column + b."""

    @property
    def name(self) -> str:
        if self.slot is None:
            return f"mask {self.column}"
        return f"mask of slot {self.slot}" + f" (from column {self.column})" * bool(self.column)


@dataclass(frozen=True)
class Label:
    """multiplier · form ^ masks, where a missing form is 0; or the key or the index of a place."""

    place: Place | None = None
    form: Form | None = None
    masks: tuple[Mask, ...] = ()
    multiplier: Mask | None = None
    role: Literal["share", "key", "index"] = "share"

    @property
    def name(self) -> str:
        where = f" in slot {self.place.number}" if self.place and self.place.is_slot else ""
        if self.role != "share":
            return "key byte" if self.role == "key" else f"index of the byte{where}"
        times = f"{self.multiplier.name} · " if self.multiplier else ""
        value = [times + self.form.name + where] if self.form else []
        return " ^ ".join([*value, *(mask.name for mask in self.masks)])


class Known:
    """The labels of some rows of the profiling traces.

    Args:
        order: (all traces, slots) the byte in each slot, recorded or worked out.
    """

    def __init__(self, profiling: Profiling, rows: IndexArray, order: ByteArray | None) -> None:
        self.profiling, self._rows = profiling, rows
        self._whole_order = order
        self.order = None if order is None else order[rows]
        masks = np.empty((len(rows), 0), np.uint8) if profiling.masks is None else profiling.masks[rows]
        self._masks = np.ascontiguousarray(masks.T)
        self._secrets = {byte: values[rows] for byte, values in profiling.secrets.items()}
        self._of_slots: dict[tuple[int, int | None], ByteArray] = {}

    def of_rows(self, rows: IndexArray) -> "Known":
        return Known(self.profiling, rows, self._whole_order)

    @property
    def is_drawn(self) -> bool:
        """Whether the order was worked out, and not recorded."""
        return self._whole_order is not self.profiling.order

    def with_secrets(self, secrets: Mapping[int, ByteArray]) -> "Known":
        other = copy(self)
        other._secrets, other._of_slots = {byte: values[self._rows] for byte, values in secrets.items()}, {}
        return other

    @property
    def slots(self) -> list[Place]:
        return [Place(slot, is_slot=True) for slot in range(0 if self.order is None else self.order.shape[1])]

    @cached_property
    def columns(self) -> list[Mask]:
        """The recorded masks that vary, without copies."""
        if not len(self._masks):
            return []
        examples = self._masks[:, evenly_spaced(len(self._rows), 256)]
        distinct = np.sort(np.unique(examples, axis=0, return_index=True)[1]).tolist()
        return [Mask(column) for column in distinct if np.ptp(self._masks[column])][:MOST_MASKS]

    @property
    def first_columns(self) -> Sequence[int]:
        """Where sixteen columns may begin that hold a mask for each byte."""
        count = len(self._masks)
        return sorted({*range(0, count - PLACES + 1, PLACES), *([count - PLACES] * (count >= PLACES))})

    def masks_for(self, place: Place) -> list[Mask]:
        return [*(Mask(column, place.number) for column in self.first_columns if place.is_slot), *self.columns]

    def secret(self, place: Place) -> ByteArray:
        return self._in_slot(place.number, None) if place.is_slot else self._secrets[place.number]

    def mask(self, mask: Mask) -> ByteArray:
        return self._masks[mask.column] if mask.slot is None else self._in_slot(mask.slot, mask.column)

    def _in_slot(self, slot: int, first_column: int | None) -> ByteArray:
        assert self.order is not None
        if (slot, first_column) not in self._of_slots:
            by_byte = [self._secrets[byte] for byte in range(PLACES)] if first_column is None else None
            table = self._masks[first_column:] if by_byte is None else np.array(by_byte)
            self._of_slots[slot, first_column] = table[self.order[:, slot], np.arange(len(self._rows))]
        return self._of_slots[slot, first_column]

    def values(self, label: Label) -> ByteArray:
        values = np.zeros(len(self._rows), np.uint8)
        if label.place is not None and label.role == "key":
            return np.asarray(self.profiling.hypotheses[label.place.number].offset[self._rows], np.uint8)
        if label.place is not None and label.role == "index" and self.order is not None:
            return self.order[:, label.place.number]
        if label.place is not None and label.form is not None:
            values = label.form.table.take(self.secret(label.place))
        if label.multiplier is not None:
            values = PRODUCTS[self.mask(label.multiplier), values]
        for mask in label.masks:
            values ^= self.mask(mask)
        return values
