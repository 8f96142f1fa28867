"""The tests of one call: how many runs they take, and the evidence that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from evelab.core.progress import Progress
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.firmware.comparisons import comparisons, ordinary_comparison, sizes
from evelab.firmware.emulator import Emulator, Moved
from evelab.firmware.first_order import FirstOrder
from evelab.firmware.kernel.formats import LANES, LeakCause
from evelab.firmware.public import Public
from evelab.firmware.results import LeakingLine, leaks_of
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
"""More than most instructions have. It only sizes the tables."""
STRETCH_ROWS = 1 << 16
PAIR_COMPARISONS = 4
HELD_WEIGHTS = 1 << 27
"""Of one comparison of pairs. Further runs make further comparisons."""
TIMING_CAUSES = (LeakCause.BRANCH, LeakCause.ADDRESS, LeakCause.OPERAND)


@dataclass(frozen=True)
class TestResults:
    evidence: Evidence
    leaks: list[LeakingLine]
    runs: int


@dataclass(frozen=True)
class Tests:
    emulator: Emulator
    steps: int
    public: Public
    traces: int | None
    seed: Sequence[int]
    progress: Progress

    def run(self, *, timing_only: bool, order: int) -> TestResults:
        pair_sizes = self._pair_sizes() if order == 2 else []  # now, since they may be refused
        found = self._singles(TIMING_CAUSES if timing_only else tuple(LeakCause))
        # Each order has an equal share of the risk.
        leaks = leaks_of(found, LEVEL, order, self.emulator.locator)
        what = "every branch, address and division" if timing_only else "every value, transition, branch and address"
        tested = [
            f"each bit and the weight of {what}, in {found.runs:,} runs under {found.comparisons} plaintexts and keys"
        ]
        not_tested = _beyond_the_model(timing_only, order)
        if found.has_met_masks:
            rarest = found.most_runs // FEWEST_EVENTS
            not_tested.append(f"effects in fewer than about 1 run in {rarest:,}")
        if order == 2:
            of_pairs = self._pairs(pair_sizes, found)
            leaks += leaks_of(of_pairs, LEVEL, order, self.emulator.locator)
            tested.append(f"the product of the weights of any two masked ones, in {of_pairs.runs:,} further runs")
        not_tested += [*found.skipped, *self.emulator.failed_constructors]
        return TestResults(
            Evidence(tests=tuple(leaks), tested=tuple(tested), not_tested=tuple(not_tested)), leaks, found.runs
        )

    @property
    def _batches(self) -> int:
        if self.traces is not None:
            return -(-self.traces // LANES)
        return min(max(int(USUAL_WORK / (self.steps * LANES)), FEWEST_BATCHES), USUAL_BATCHES)

    def _pair_sizes(self) -> list[int]:
        ordinary = ordinary_comparison(self.emulator, self.seed)
        rows = len(SecondOrder(self.emulator, self.public).rows(ordinary, self.public.under(ordinary))) or 1
        batches = self._batches
        if self.traces is None:
            batches = min(max(int(USUAL_PRODUCTS / (LANES * rows**2)), 2 * FEWEST_BATCHES), batches)
        size = max(min(batches // PAIR_COMPARISONS, HELD_WEIGHTS // (LANES * rows)), 2)
        return [size] * max(batches // size, PAIR_COMPARISONS)

    def _singles(self, causes: Sequence[LeakCause]) -> Sightings:
        moved = self._counter("Running the firmware", self._batches)
        rows = min(ROWS_A_STEP * self.steps + 1024, STRETCH_ROWS)
        tests = FirstOrder(self.emulator, self.public, causes, rows, moved)
        return tests.run(comparisons(self.emulator, [*self.seed, 1], sizes(self._batches)))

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
                if (percent := min(100 * done // (batches * self.steps), 100)) > shown:
                    shown = percent
                    self.progress(task, percent / 100)

        return moved


def _beyond_the_model(timing_only: bool, order: int) -> list[str]:
    if timing_only:
        return ["power and EM", "multipliers whose time depends on their operands, as the Cortex-M3's long ones"]
    higher = "two values together (--order 2)" if order == 1 else "pairs of single bits, and three values together"
    return [higher, "what the model lacks, such as glitches, coupling, flags and a core's hidden registers"]
