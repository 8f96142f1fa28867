"""The tests of one call: how many runs they take, and the evidence that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock

from evelab.core.progress import Progress
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.firmware import second_order
from evelab.firmware.comparisons import comparisons, sizes
from evelab.firmware.emulator import Emulator, Moved
from evelab.firmware.first_order import FirstOrder
from evelab.firmware.kernel.formats import LANES, Cause
from evelab.firmware.public import Public
from evelab.firmware.results import Leak, leaks_of, significant

USUAL_BATCHES = 448
FEWEST_BATCHES = 24
USUAL_WORK = 5e9
"""Instructions in all runs. A long function gets fewer runs by default."""
USUAL_PRODUCTS = 4e12
"""Likewise, of pairs."""
FEWEST_EVENTS = 30
ROWS_A_STEP = 8
STRETCH_ROWS = 1 << 16
HELD_BYTES = 128 << 20
"""Of the machines that one comparison holds, where the function takes several stretches."""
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


def run_tests(
    emulator: Emulator,
    first: Pilot,
    public: Public,
    *,
    timing_only: bool,
    order: int,
    traces: int | None,
    seed: Sequence[int],
    progress: Progress,
) -> Tested:
    usual = min(max(int(USUAL_WORK / (first.steps * LANES)), FEWEST_BATCHES), USUAL_BATCHES)
    batches = usual if traces is None else -(-traces // LANES)
    rows = ROWS_A_STEP * first.steps + 1024
    largest = batches if rows <= STRETCH_ROWS else max(HELD_BYTES // first.machine_bytes, 1)
    planned = comparisons(emulator, [*seed, 1], sizes(batches, largest))
    pairs = second_order.SecondOrder(emulator, public)
    paired_rows = len(pairs.rows(planned[1])) if order == 2 else 0  # now, since it may be refused
    causes = TIMING_CAUSES if timing_only else tuple(Cause)
    moved = _counter("Running the firmware", batches * first.steps, progress)
    found = FirstOrder(emulator, public, causes, min(rows, STRETCH_ROWS), moved).run(planned)
    level = LEVEL / order
    leaks = leaks_of(found, level, emulator.locator)
    what = "every branch, address and division" if timing_only else "every value, transition, branch and address"
    tested = [f"each bit and the weight of {what}, in {found.runs:,} runs under {len(planned)} plaintexts and keys"]
    # Where nothing is random, one run is proof. Else the largest comparison must see an effect so many times.
    rarest = len(planned[0].batches) * LANES // 2 // FEWEST_EVENTS
    rare = [f"effects in fewer than about 1 run in {rarest:,} (raise --traces)"] if found.has_met_masks else []
    if order == 2:
        if traces is None:
            batches = min(max(int(USUAL_PRODUCTS / (LANES * (paired_rows + 1) ** 2)), 2 * FEWEST_BATCHES), batches)
        size = max(
            min(batches // second_order.COMPARISONS, 2 * second_order.HELD_WEIGHTS // (LANES * paired_rows + 1)), 2
        )
        planned = comparisons(emulator, [*seed, 2], [size] * max(batches // size, second_order.COMPARISONS))
        leaking = {int(sighting.row["operation"]) for sighting in significant(found, level)}
        moved = _counter("Testing pairs", size * len(planned) * first.steps, progress)
        of_pairs = replace(pairs, leaking=leaking, moved=moved).run(planned)
        leaks += leaks_of(of_pairs, level, emulator.locator)
        tested.append(f"the product of the weights of any two masked ones, in {of_pairs.runs:,} further runs")
    leaks = [replace(leak, p_value=leak.p_value * order) for leak in leaks]
    not_tested = (*_limits(timing_only, order), *rare, *found.skipped, *emulator.failed_constructors)
    evidence = Evidence(tests=tuple(leaks), tested=tuple(tested), not_tested=not_tested)
    return Tested(evidence, leaks, found.runs)


def _limits(timing_only: bool, order: int) -> list[str]:
    if timing_only:
        return ["power and EM", "multipliers whose time depends on their operands, as the Cortex-M3's long ones"]
    higher = "two values together (--order 2)" if order == 1 else "pairs of single bits, and three values together"
    return [higher, "what the model lacks, such as glitches, coupling, flags and a core's hidden registers"]


def _counter(task: str, steps: int, progress: Progress) -> Moved:
    lock = Lock()
    done = 0
    shown = -1

    def moved(more: int) -> None:
        nonlocal done, shown
        with lock:
            done += more
            if (percent := min(100 * done // steps, 100)) > shown:
                shown = percent
                progress(task, percent / 100)

    return moved
