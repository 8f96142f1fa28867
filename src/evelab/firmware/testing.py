"""The tests of one call: how many runs they take, and the evidence that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from evelab.core.progress import Progress
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.firmware.comparisons import comparisons, sizes
from evelab.firmware.emulator import Emulator, Moved
from evelab.firmware.first_order import FirstOrder
from evelab.firmware.kernel.formats import LANES, Cause
from evelab.firmware.public import Public
from evelab.firmware.results import Leak, leaks_of
from evelab.firmware.second_order import SecondOrder
from evelab.firmware.sightings import Sightings

USUAL_BATCHES = 448
FEWEST_BATCHES = 24
USUAL_WORK = 5e9
"""Instructions in all runs. A long function gets fewer runs by default."""
USUAL_PRODUCTS = 4e12
"""Likewise, of pairs."""
FEWEST_EVENTS = 30
"""A masked value must differ in about so many runs of one comparison to be significant."""
ROWS_A_STEP = 8
STRETCH_ROWS = 1 << 16
HELD_BYTES = 128 << 20
"""Of the machines that one comparison holds, where the function takes several stretches."""
PAIR_COMPARISONS = 4
HELD_WEIGHTS = 1 << 27
"""Of one comparison of pairs. Further runs make further comparisons."""
TIMING_CAUSES = (Cause.BRANCH, Cause.ADDRESS, Cause.OPERAND)


@dataclass(frozen=True)
class Pilot:
    """What one batch took."""

    steps: int
    machine_bytes: int


@dataclass(frozen=True)
class Tested:
    evidence: Evidence
    leaks: list[Leak]
    runs: int


def pilot(emulator: Emulator, seed: Sequence[int]) -> Pilot:
    ordinary = next(one for one in comparisons(emulator, seed, [1, 1]) if one.name is None)
    machine = emulator.started(ordinary.batches[0]())
    emulator.run(machine)
    emulator.release(machine)
    return Pilot(int(machine.control["steps"]), machine.size)


@dataclass(frozen=True)
class Tests:
    emulator: Emulator
    pilot: Pilot
    public: Public
    traces: int | None
    seed: Sequence[int]
    progress: Progress

    def run(self, *, timing_only: bool, order: int) -> Tested:
        pair_sizes = self._pair_sizes() if order == 2 else []  # now, since they may be refused
        planned = self._single_sizes()
        found = self._singles(planned, TIMING_CAUSES if timing_only else tuple(Cause))
        # Each order has an equal share of the risk.
        leaks = leaks_of(found, LEVEL, order, self.emulator.locator)
        what = "every branch, address and division" if timing_only else "every value, transition, branch and address"
        tested = [f"each bit and the weight of {what}, in {found.runs:,} runs under {len(planned)} plaintexts and keys"]
        not_tested = _beyond_the_model(timing_only, order)
        if found.has_met_masks:
            rarest = planned[0] * LANES // 2 // FEWEST_EVENTS
            not_tested.append(f"effects in fewer than about 1 run in {rarest:,} (raise --traces)")
        if order == 2:
            of_pairs = self._pairs(pair_sizes, found)
            leaks += leaks_of(of_pairs, LEVEL, order, self.emulator.locator)
            tested.append(f"the product of the weights of any two masked ones, in {of_pairs.runs:,} further runs")
        not_tested += [*found.skipped, *self.emulator.failed_constructors]
        return Tested(
            Evidence(tests=tuple(leaks), tested=tuple(tested), not_tested=tuple(not_tested)), leaks, found.runs
        )

    @property
    def _batches(self) -> int:
        if self.traces is not None:
            return -(-self.traces // LANES)
        return min(max(int(USUAL_WORK / (self.pilot.steps * LANES)), FEWEST_BATCHES), USUAL_BATCHES)

    @property
    def _rows(self) -> int:
        """More than one call has."""
        return ROWS_A_STEP * self.pilot.steps + 1024

    def _single_sizes(self) -> list[int]:
        holds_machines = self._rows > STRETCH_ROWS
        return sizes(self._batches, max(HELD_BYTES // self.pilot.machine_bytes, 1) if holds_machines else self._batches)

    def _pair_sizes(self) -> list[int]:
        ordinary = next(one for one in comparisons(self.emulator, self.seed, [1, 1]) if one.name is None)
        rows = len(SecondOrder(self.emulator, self.public).rows(ordinary)) or 1
        batches = self._batches
        if self.traces is None:
            batches = min(max(int(USUAL_PRODUCTS / (LANES * rows**2)), 2 * FEWEST_BATCHES), batches)
        size = max(min(batches // PAIR_COMPARISONS, HELD_WEIGHTS // (LANES * rows)), 2)
        return [size] * max(batches // size, PAIR_COMPARISONS)

    def _singles(self, planned: Sequence[int], causes: Sequence[Cause]) -> Sightings:
        moved = self._counter("Running the firmware", sum(planned))
        tests = FirstOrder(self.emulator, self.public, causes, min(self._rows, STRETCH_ROWS), moved)
        return tests.run(comparisons(self.emulator, [*self.seed, 1], planned))

    def _pairs(self, planned: Sequence[int], singles: Sightings) -> Sightings:
        leaking = {int(sighting.row["operation"]) for sighting in singles.significant(LEVEL / 2)}
        tests = SecondOrder(self.emulator, self.public, leaking, self._counter("Testing pairs", sum(planned)))
        return tests.run(comparisons(self.emulator, [*self.seed, 2], planned))

    def _counter(self, task: str, batches: int) -> Moved:
        lock = Lock()
        done = 0
        shown = -1

        def moved(steps: int) -> None:
            nonlocal done, shown
            with lock:
                done += steps
                if (percent := min(100 * done // (batches * self.pilot.steps), 100)) > shown:
                    shown = percent
                    self.progress(task, percent / 100)

        return moved


def _beyond_the_model(timing_only: bool, order: int) -> list[str]:
    if timing_only:
        return ["power and EM", "multipliers whose time depends on their operands, as the Cortex-M3's long ones"]
    higher = "two values together (--order 2)" if order == 1 else "pairs of single bits, and three values together"
    return [higher, "what the model lacks, such as glitches, coupling, flags and a core's hidden registers"]
