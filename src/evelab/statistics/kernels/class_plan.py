"""The order in which `class_sums` adds up the rows, which is worked out once for all columns."""

from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array
from evelab.core.parallel import shares, thread_map
from evelab.core.simd import kernel

CHUNK_ROWS = 4000
"""With two registers of each row, a chunk fills half of the usual second-level cache."""
GROUP = 8
MOST_CELLS = 1200
"""With more, the groups of a chunk are mostly padding."""
ROWS_PER_CELL = 16
"""With fewer, it costs more to add a cell to each of its classes than it saves."""
LABELS_PER_THREAD = 1 << 17


class Plan(NamedTuple):
    """Groups of rows of one chunk and cell. All are equally long, so no branch depends on a cell's size.

    A bundle is one variable, or several with few classes. A cell holds the rows that agree in all of them.
    """

    rows: Array
    """(chunks, bundles, groups × GROUP), from the chunk's start and scaled. Row CHUNK_ROWS fills up a short group."""
    slots: Array
    """(chunks, bundles, groups): the running sum that each group is added to."""
    groups: Array
    """(chunks, bundles): how many are in use."""
    sizes: Array
    """The rows in each slot."""
    targets: Array
    """(slots, variables of a bundle): variable × classes + class, or −1."""


def plan_groups(labels: Array, classes: int, slot_rows: int, scale: int) -> Plan:
    """Sort each chunk by cell, for (traces, variables) labels; those from `classes` on are left out.

    A cell takes a new slot whenever its last would get more than `slot_rows` rows.
    """
    traces, variables = labels.shape
    members = _bundled_variables(traces, variables, classes)
    bundles = -(-variables // members)
    cells = (classes + 1) ** members - 1
    chunks = -(-traces // CHUNK_ROWS)
    longest = min(traces, CHUNK_ROWS)
    most_groups = longest // GROUP + min(longest, cells) + 1
    most_slots = traces // (slot_rows - GROUP) + min(traces, cells)
    rows = np.empty((chunks, bundles, most_groups * GROUP), np.uint16)
    slots = np.empty((chunks, bundles, most_groups), np.uint32)
    groups = np.empty((chunks, bundles), np.int64)
    sizes = np.zeros(bundles * most_slots, np.int64)
    slot_cells = np.zeros(len(sizes), np.int64)

    def sort(some: slice) -> None:
        own = _cells(labels[:, some.start * members : some.stop * members], classes, members)
        latest = np.full((len(own), cells), -1)
        places = np.empty(cells + 1, np.uint32)
        _sort(own, some.start, slot_rows, scale, latest, places, rows, slots, groups, sizes, slot_cells)

    thread_map(sort, shares(bundles, labels.size // LABELS_PER_THREAD))
    in_cell = np.column_stack(np.unravel_index(np.arange(cells), (classes + 1,) * members))
    label = in_cell[slot_cells].reshape(bundles, most_slots, members)
    variable = np.arange(bundles * members).reshape(bundles, 1, members)
    targets = np.where(label < classes, variable * classes + label, -1)
    return Plan(rows, slots, groups, sizes, targets.reshape(-1, members))


def _bundled_variables(traces: int, variables: int, classes: int) -> int:
    members = 1
    while members < variables and (classes + 1) ** (members + 1) <= min(MOST_CELLS, traces // ROWS_PER_CELL):
        members += 1
    return members


def _cells(labels: Array, classes: int, members: int) -> Array:
    """(bundles, traces): a bundle's labels as the digits of one number. A missing variable is in no class."""
    traces, variables = labels.shape
    digits = np.full((variables + -variables % members, traces), classes, np.uint16)
    digits[:variables] = labels.T
    np.minimum(digits, classes, out=digits)
    cells = np.ascontiguousarray(digits[::members])
    for member in range(1, members):
        cells *= classes + 1
        cells += digits[member::members]
    return cells


@kernel
def _sort(
    cells: Array,
    first_bundle: int,
    slot_rows: int,
    scale: int,
    latest: Array,
    places: Array,
    rows: Array,
    slots: Array,
    groups: Array,
    sizes: Array,
    slot_cells: Array,
) -> None:
    """Fill in the plan of some bundles. `latest` is each cell's open slot, and the last of `places` is for no cell."""
    no_cell = len(places) - 1
    for index in range(len(cells)):
        bundle = first_bundle + index
        next_slot = bundle * (len(sizes) // groups.shape[1])
        for chunk in range(len(groups)):
            own_cells = cells[index, chunk * CHUNK_ROWS : (chunk + 1) * CHUNK_ROWS]
            own_rows = rows[chunk, bundle]
            for cell in range(len(places)):
                places[cell] = 0
            for row in range(len(own_cells)):
                places[own_cells[row]] += 1
            group = 0
            for cell in range(no_cell):
                size = np.intp(places[cell])
                slot = latest[index, cell]
                places[cell] = group * GROUP
                for done in range(0, size, GROUP):
                    if slot < 0 or sizes[np.uintp(slot)] + GROUP > slot_rows:
                        slot = next_slot
                        slot_cells[slot] = cell
                        next_slot += 1
                    slots[chunk, bundle, np.uintp(group)] = slot
                    sizes[np.uintp(slot)] += min(size - done, GROUP)
                    for place in range(GROUP):
                        own_rows[np.uintp(group * GROUP + place)] = CHUNK_ROWS * scale
                    group += 1
                latest[index, cell] = slot
            groups[chunk, bundle] = group
            places[no_cell] = group * GROUP  # past the groups, where nothing reads them
            for row in range(len(own_cells)):
                own_rows[places[own_cells[row]]] = row * scale
                places[own_cells[row]] += 1
