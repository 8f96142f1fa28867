"""The order in which `class_sums` adds up the rows, which is worked out once for all columns."""

from typing import NamedTuple

import numpy as np

from evelab.core.arrays import Array
from evelab.core.simd import kernel

CHUNK_ROWS = 3000
"""With two registers of each row, a chunk leaves room in the usual second-level cache."""
GROUP = 8


class Plan(NamedTuple):
    """Groups of rows of one chunk and class. All are equally long, so no branch depends on a class's size."""

    traces: int
    rows: Array
    """GROUP for each group, counted from the chunk's start and scaled. Row CHUNK_ROWS fills up a short group."""
    slots: Array
    """For each group, the running sum that it is added to."""
    starts: Array
    """The first group of each chunk, and the end of the last."""
    targets: Array
    """For each slot, variable × classes + class."""
    sizes: Array
    """The rows in each slot."""


@kernel
def plan_groups(labels: Array, classes: int, slot_rows: int, scale: int) -> Plan:
    """Sort each chunk by class, for (variables, traces) labels; those from `classes` on are left out.

    A class takes a new slot whenever its last would get more than `slot_rows` rows.
    """
    variables, traces = labels.shape
    chunks = (traces + CHUNK_ROWS - 1) // CHUNK_ROWS
    most = variables * (traces // GROUP + min(traces, chunks * classes))
    rows = np.empty(most * GROUP + CHUNK_ROWS, np.uint16)
    slots = np.empty(most, np.uint32)
    targets = np.empty(most, np.int64)
    sizes = np.empty(most, np.int64)
    starts = np.zeros(chunks + 1, np.int64)
    latest = np.full(variables * classes, -1)
    place = np.empty(classes + 1, np.uint32)
    group = slot_count = 0
    for chunk in range(chunks):
        for variable in range(variables):
            chunk_labels = labels[variable, chunk * CHUNK_ROWS : (chunk + 1) * CHUNK_ROWS]
            place[:] = 0
            for label in chunk_labels:
                place[np.uintp(min(label, classes))] += 1
            for label in range(classes):
                size = np.intp(place[label])
                target = variable * classes + label
                place[label] = group * GROUP
                for done in range(0, size, GROUP):
                    if latest[target] < 0 or sizes[latest[target]] + GROUP > slot_rows:
                        latest[target] = slot_count
                        targets[slot_count] = target
                        sizes[slot_count] = 0
                        slot_count += 1
                    slots[group] = latest[target]
                    sizes[latest[target]] += min(size - done, GROUP)
                    for index in range(GROUP):
                        rows[np.uintp(group * GROUP + index)] = CHUNK_ROWS * scale
                    group += 1
            place[classes] = group * GROUP  # rows in no class go where the next groups overwrite them
            for row in range(len(chunk_labels)):
                label = np.uintp(min(chunk_labels[row], classes))
                rows[place[label]] = row * scale
                place[label] += 1
        starts[chunk + 1] = group
    return Plan(traces, rows, slots, starts, targets[:slot_count], sizes[:slot_count])
