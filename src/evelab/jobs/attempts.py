"""The attacks without a key that `cpa` tries, and that `evaluate` runs beside the search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.core.arrays import ByteArray, IndexArray, Rows, spans
from evelab.core.progress import Progress, silent
from evelab.search.cpa import Cpa, at_order, attack
from evelab.search.features import read_features
from evelab.search.higher_order import Resolutions
from evelab.search.key_recovery import with_key
from evelab.search.plan import MOST_VALUES
from evelab.statistics.peaks import Peaks, sweep
from evelab.statistics.streaming import Runner, locally
from evelab.traces.dataset import TraceSet

STAGES, FEW_STAGES = 12, 5
FINE_STEP = 1.25
"""The traces that an attack needs are found to within this factor."""
CURVE_POINTS = 600
FEWEST_PAIRED = 64


@dataclass(frozen=True)
class Attempt:
    """One target on one view of the traces."""

    target: Target
    traces: Rows
    samples: IndexArray
    """The sample behind each column."""
    order: int = 1

    @property
    def name(self) -> str:
        leak = "Hamming distance" if "transition" in self.target.variable else "Hamming weight"
        return f"{self.target.name} CPA ({leak}, order {self.order})"

    def position(self, column: int) -> list[int]:
        """The sample, or at second order the two samples, behind a column of the correlations."""
        if self.order == 1:
            return [int(self.samples[column])]
        return [int(self.samples[side[column]]) for side in np.triu_indices(len(self.samples))]

    def run(
        self,
        data: TraceSet,
        key_bytes: Sequence[int] | None,
        key_length: int | None,
        *,
        staged: bool = False,
        curves: bool = False,
        runner: Runner = locally,
        progress: Progress = silent,
    ) -> Cpa:
        columns = at_order(self.traces, self.order)
        costly = columns.shape[1] > 20_000 or self.target.overlay is not None
        stage_count = (FEW_STAGES if costly else STAGES) if staged else 1
        run = partial(attack, columns, key_bytes=key_bytes, stage_count=stage_count, runner=runner, progress=progress)
        result = run(
            data.public(self.target), self.target, curve_step=-(-columns.shape[1] // CURVE_POINTS) if curves else None
        )
        return with_key(result, data, key_length, run)

    def traces_needed(self, data: TraceSet, result: Cpa) -> int | None:
        """In the stored order, the count from which the best guesses of a staged run are all that it ends on."""
        target, blocks, needed = self.target, data.public(self.target), 0
        rounds = [(target, blocks, result)]
        if result.next_round is not None:
            rounds.append((*result.algorithm.next_round(target, blocks, result.guesses), result.next_round))
        for target, blocks, part in rounds:
            if (count := self._settling(np.ascontiguousarray(blocks), target, part)) is None:
                return None
            needed = max(needed, count)
        return needed

    def _settling(self, blocks: ByteArray, target: Target, result: Cpa) -> int | None:
        found = [byte for byte in result.bytes if byte.found]

        def first_settled(stages: Sequence[Sequence[Peaks]]) -> int:
            right = [
                all(
                    peaks.plain.argmax() == byte.best_guess or peaks.partial.argmax() == byte.best_guess
                    for peaks, byte in zip(stage, found, strict=True)
                )
                for stage in stages
            ]
            return max((index + 1 for index, is_right in enumerate(right) if not is_right), default=0)

        stages = list(zip(*(byte.history for byte in found), strict=True))
        if (index := first_settled(stages)) == len(stages):
            return None
        before, after = stages[max(index - 1, 0)][0].traces, stages[index][0].traces
        while after > FINE_STEP * before:
            ends = np.unique(np.geomspace(before, after, 5).round().astype(int)).tolist()
            steps, columns = list(map(slice, [0, *ends[1:]], ends[1:])), at_order(self.traces, self.order)
            finer = sweep(columns, blocks, target, [byte.byte for byte in found], steps, None, locally, silent)
            index = min(first_settled(finer), len(steps) - 1)
            before, after = ends[index : index + 2]
        return int(after)


def usable(targets: Sequence[Target], data: TraceSet) -> list[Target]:
    """Those whose text the data has."""
    return [
        target
        for target in targets
        if target.field in data.fields
        and (target.overlay is None or data.public(target).shape[1] == Algorithm.block_bytes)
    ]


def paired_views(traces: Rows, first_sample: int, work: float) -> Iterator[tuple[Rows, IndexArray]]:
    """What is paired within `work` products: all samples, or else sums of them and those that vary most."""
    most = int(np.clip((2 * work / (len(traces) + 2000)) ** 0.5, FEWEST_PAIRED, 1000))
    if traces.shape[1] <= most:
        yield traces, first_sample + np.arange(traces.shape[1])
        return
    width = -(-len(traces) * traces.shape[1] // MOST_VALUES)
    levels = Resolutions(read_features(traces, list(spans(len(traces), 1024)), first_sample, width))
    for view in (products.features for products in levels.products(2, most, every_resolution=False)):
        yield view.values, (view.starts + view.stops - 1) // 2
