"""Each bit and the weight of every observation, between a fixed key and random keys."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from evelab.core.arrays import Array
from evelab.core.parallel import is_top_thread, shares, thread_count
from evelab.evidence.verdict import LEVEL
from evelab.firmware.comparisons import KeyComparison
from evelab.firmware.emulator import Emulator, Moved
from evelab.firmware.faults import FaultError
from evelab.firmware.kernel import recording
from evelab.firmware.kernel.comparing import WEIGHT, strongest_rows
from evelab.firmware.kernel.formats import KEY, LANES, RANDOM, LeakCause
from evelab.firmware.public import Public
from evelab.firmware.sightings import Sighting, Sightings
from evelab.firmware.tables import RowTable

TESTS_A_ROW = WEIGHT + 1
FLOOR = 2 * math.log(2 * TESTS_A_ROW / LEVEL)
"""A smaller statistic would not count even if there were only one row."""


@dataclass
class FirstOrder:
    emulator: Emulator
    public: Public
    causes: Sequence[LeakCause]
    stretch_rows: int
    moved: Moved
    _idle: list[RowTable] = field(default_factory=list)

    def run(self, comparisons: Sequence[KeyComparison]) -> Sightings:
        """Threads share the batches of a large comparison, and take small ones whole."""
        large = sum(len(one.batches) for one in comparisons) / (2 * thread_count())
        count = sum(len(one.batches) > large for one in comparisons)
        found = Sightings()
        for part in [*map(self._compare, comparisons[:count]), *self.emulator.map(self._compare, comparisons[count:])]:
            found.merge(part)
        return found

    def _compare(self, comparison: KeyComparison) -> Sightings:
        found = Sightings()
        parts = shares(len(comparison.batches), thread_count() if is_top_thread() else 1)
        tables = [self._table() for _ in parts]
        stretches = [
            self.emulator.stretches(comparison.batches.part(part), table, self.moved)
            for part, table in zip(parts, tables, strict=True)
        ]
        strongest = np.zeros(0)
        try:
            if comparison.name:  # one batch tells soonest if this key makes it loop for ever
                self.emulator.outputs(comparison.batches[0]())
            public = self.public.under(comparison)
            for table in tables:
                table.prepare_comparison(public)
            for table in self._joined(stretches):
                strongest = self._judge(table, found, strongest)
            found.runs = len(comparison.batches) * LANES
            found.comparisons = 1
        except FaultError as error:
            if comparison.name is None:
                raise
            found.skipped.append(f"{comparison.name} ({error})")
        self._idle += tables
        return found

    def _table(self) -> RowTable:
        try:
            return self._idle.pop()
        except IndexError:
            return RowTable(self.stretch_rows, KEY)

    def _joined(self, stretches: Sequence[Iterator[RowTable]]) -> Iterator[RowTable]:
        while tables := list(filter(None, self.emulator.map(lambda part: next(part, None), stretches))):
            whole = tables[0]
            if (rows := sum(len(table.rows) for table in tables)) > whole.capacity:
                whole = RowTable(rows, KEY)
            for table in tables:
                if table is not whole:
                    recording.merge(whole.arrays, table.arrays)
            yield whole

    def _judge(self, table: RowTable, found: Sightings, strongest: Array) -> Array:
        """Adds to `found`, and returns each operation's largest statistic so far."""
        operations = self.emulator.program.code.operations
        best = np.full((len(operations), 3), -1.0)
        best[: len(strongest), 0] = strongest
        tested = strongest_rows(table.arrays, np.isin(operations["out"], self.causes), FLOOR, best)
        found.tests += tested * TESTS_A_ROW
        found.has_met_masks = found.has_met_masks or bool((table.rows["taint"] & RANDOM).any())
        found.most_runs = max(found.most_runs, int(table.rows["runs"].max(initial=0)))
        raised = best[best[:, 1] >= 0]
        for row, (statistic, _, test) in zip(table.rows[raised[:, 1].astype(int)], raised.tolist(), strict=True):
            found.add(Sighting(row, statistic, None if test == WEIGHT else recording.COUNTED_BITS[int(test)]))
        return best[:, 0]
