"""The variables that a masked device may handle, as labels of the profiling traces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np

from evelab.algorithms.masking import distinct_masks, in_slot, masked
from evelab.algorithms.target import Form
from evelab.algorithms.values import Values
from evelab.algorithms.variable import Variable, column, columns, kept, lookup, xor
from evelab.core.arrays import ByteArray, IndexArray
from evelab.models.graph.shuffling import PLACES
from evelab.models.profiling import Profiling
from evelab.search.masks import MOST_MASKS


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
        if self.column:
            return f"mask of slot {self.slot} (from column {self.column})"
        return f"mask of slot {self.slot}"


@cache
def _secret(place: Place) -> Variable:
    if place.is_slot:
        return in_slot(column("order", place.number), columns("secret", PLACES))
    return column("secret", place.number)


@cache
def _form(place: Place, form: Form) -> Variable:
    return kept([lookup(form.table, _secret(place))])[0]


@cache
def _mask(mask: Mask) -> Variable:
    if mask.slot is None:
        return column("masks", mask.column)
    return in_slot(column("order", mask.slot), columns("masks", mask.column + PLACES)[mask.column :])


@dataclass(frozen=True)
class Label:
    """multiplier · form ^ masks, where a missing form is 0; or the key or the index of a place."""

    place: Place | None = None
    form: Form | None = None
    masks: tuple[Mask, ...] = ()
    multiplier: Mask | None = None
    role: Literal["share", "key", "index"] = "share"

    @property
    def variable(self) -> Variable:
        masks = list(map(_mask, self.masks))
        if self.place is None:
            return xor(*masks)
        if self.form is None:
            return column("subkey" if self.role == "key" else "order", self.place.number)
        return masked(_form(self.place, self.form), masks, _mask(self.multiplier) if self.multiplier else None)

    @property
    def name(self) -> str:
        where = f" in slot {self.place.number}" if self.place and self.place.is_slot else ""
        if self.role != "share":
            return "key byte" if self.role == "key" else f"index of the byte{where}"
        times = f"{self.multiplier.name} · " if self.multiplier else ""
        value = [times + self.form.name + where] if self.form else []
        return " ^ ".join([*value, *(mask.name for mask in self.masks)])


class LabelledTraces:
    """The labels of some rows of the profiling traces.

    Args:
        order: (all traces, slots) the byte in each slot, recorded or worked out.
        secrets: by byte, in place of the true ones.
    """

    def __init__(
        self,
        profiling: Profiling,
        rows: IndexArray,
        order: ByteArray | None,
        secrets: Mapping[int, ByteArray] | None = None,
    ) -> None:
        self.profiling = profiling
        self._rows = rows
        self._order = order
        nothing = np.empty((len(rows), 0), np.uint8)
        self._masks = nothing if profiling.masks is None else profiling.masks[rows]
        given = {column("secret", byte): values[rows] for byte, values in (secrets or profiling.secrets).items()}
        for byte, hypotheses in profiling.hypotheses.items():
            given[column("subkey", byte)] = hypotheses.offset[rows]
        self._values = Values({"masks": self._masks, "order": nothing if order is None else order[rows]}, given=given)

    def of_rows(self, rows: IndexArray) -> "LabelledTraces":
        return LabelledTraces(self.profiling, rows, self._order)

    def with_secrets(self, secrets: Mapping[int, ByteArray]) -> "LabelledTraces":
        return LabelledTraces(self.profiling, self._rows, self._order, secrets)

    @property
    def is_drawn(self) -> bool:
        """Whether the order was worked out, and not recorded."""
        return self._order is not self.profiling.order

    @property
    def slots(self) -> list[Place]:
        return [Place(slot, is_slot=True) for slot in range(0 if self._order is None else self._order.shape[1])]

    @cached_property
    def columns(self) -> list[Mask]:
        return [Mask(index) for index in distinct_masks(self._masks)[:MOST_MASKS]]

    @property
    def first_columns(self) -> Sequence[int]:
        """Where sixteen columns may begin that hold a mask for each byte."""
        last = self._masks.shape[1] - PLACES
        return sorted({*range(0, last, PLACES), last}) if last >= 0 else []

    def masks_for(self, place: Place) -> list[Mask]:
        return [*(Mask(first, place.number) for first in self.first_columns if place.is_slot), *self.columns]

    def secret(self, place: Place) -> ByteArray:
        return self._values[_secret(place)]

    def mask(self, mask: Mask) -> ByteArray:
        return self._values[_mask(mask)]

    def values(self, label: Label) -> ByteArray:
        return self._values[label.variable]
