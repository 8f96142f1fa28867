"""One CPA of one target, with the traces that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.attacks.cpa.by_products import correlations
from evelab.attacks.cpa.key_addition import Constant, with_best_constant
from evelab.attacks.cpa.peaks import Peaks, sweep
from evelab.attacks.cpa.round_key import Cpa, at_order, attack, gated
from evelab.attacks.cpa.single_bits import attack_bits
from evelab.attacks.cpa.whole_key import with_key
from evelab.core.arrays import ByteArray, FloatArray, IndexArray, Rows
from evelab.core.progress import Progress, silent
from evelab.statistics.streaming import Runner, locally
from evelab.traces.dataset import TraceSet

STAGES = 12
FEW_STAGES = 5
FIRST_STAGE = 10
MANY_GUESSES = 1024
FINE_STEP = 1.25
"""The traces that an attack needs are found to within this factor."""
CURVE_POINTS = 600


class Leakage(Enum):
    """What of the target is correlated with what."""

    WEIGHT = "{weight}"
    SUMS = "{weight}, sums of samples"
    BITS = "single bits"
    EITHER_SIGN = "{weight} with either sign"


@dataclass(frozen=True)
class Attempt:
    """One target on one view of the traces."""

    target: Target
    traces: Rows
    samples: IndexArray
    """The sample behind each column."""
    order: int = 1
    leakage: Leakage = Leakage.WEIGHT
    is_further: bool = False
    """Whether it follows the usual attempts, and so has a smaller share of the false alarms."""
    constants: Sequence[Constant] = ()
    """The candidates of `Leakage.EITHER_SIGN`."""

    @property
    def name(self) -> str:
        weight = "Hamming distance" if self.target.is_transition else "Hamming weight"
        leak = self.leakage.value.format(weight=weight)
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
        variants: Sequence[Algorithm],
        *,
        staged: bool = False,
        curves: bool = False,
        runner: Runner = locally,
        progress: Progress = silent,
    ) -> Cpa:
        """
        Args:
            variants: what the device may run; see `variants_of`.
        """
        columns = at_order(self.traces, self.order)
        costly = columns.shape[1] > 20_000 or (self.target.is_transition and self.target.field == "ciphertext")
        costly |= self.target.guesses > MANY_GUESSES
        stage_count = (FEW_STAGES if costly else STAGES) if staged else 1
        stage_count = min(stage_count, max(int(np.log(len(data) / FIRST_STAGE) / np.log(FINE_STEP)) + 1, 2))
        plain = partial(attack, columns, key_bytes=key_bytes, stage_count=stage_count, runner=runner, progress=progress)

        def run(blocks: ByteArray, target: Target, curve_step: int | None = None) -> Cpa:
            one = partial(plain, curve_step=curve_step)
            result = attack_bits(one, blocks, target) if self.leakage is Leakage.BITS else one(blocks, target)
            return gated(result) if self.is_further else result

        outer, blocks = self.target.as_outer(data.public(self.target), data.key)
        result = run(blocks, outer, -(-columns.shape[1] // CURVE_POINTS) if curves else None)
        result = replace(result, target=self.target)
        completed = partial(with_key, data=data, variants=variants, run=run)
        result = with_best_constant(result, self.constants, completed) if self.constants else completed(result)
        # Bits that the cipher ignores cannot be recovered, and tell nothing, so they are spelled as stated.
        if (
            result.key is not None
            and data.fixed_key is not None
            and result.algorithm.same_key(result.key, data.fixed_key)
        ):
            return replace(result, key=data.fixed_key, best_key=data.fixed_key)
        return result

    def best_curves(self, data: TraceSet, result: Cpa) -> FloatArray:
        """(parts, columns): the correlation of each best guess everywhere; the sweep keeps only coarse curves."""
        target, blocks = self.target.as_outer(data.public(self.target), data.key)
        weights = [target.hypotheses(blocks, None, part.byte).weight(part.best_guess) for part in result.bytes]
        return correlations(np.array(weights), at_order(self.traces, self.order))

    def traces_needed(self, data: TraceSet, result: Cpa) -> int | None:
        """In the stored order, the count from which the best guesses of a staged run are all that it ends on."""
        if self.constants:  # the plaintext's own leak may stay ahead of them
            return None
        chain = [result, *result.later_rounds]
        needed = 0
        # One-hot scores, since a pair of texts may have corrected a best guess.
        scores = [1.0 * (np.arange(self.target.guesses) == link.guesses[:, None]) for link in chain]
        for index, part in enumerate(chain):
            target, blocks = result.target.as_outer(data.public(self.target), data.key)
            if index:
                target, blocks = result.algorithm.next_attack(target, blocks, scores[:index])
            if not any(part.found):
                break
            if (count := self._settling(np.ascontiguousarray(blocks), target, part)) is None:
                return None
            needed = max(needed, count)
        return needed

    def _settling(self, blocks: ByteArray, target: Target, result: Cpa) -> int | None:
        found = [byte for byte in result.bytes if byte.found]

        def first_settled(stages: Sequence[Sequence[Peaks]]) -> int:
            right = [
                all(
                    any(
                        0 < heights.max() <= heights[byte.best_guess] * (1 + 1e-5)
                        for heights in (peaks.plain, peaks.partial)
                    )
                    for peaks, byte in zip(stage, found, strict=True)
                )
                for stage in stages
            ]
            return max((index + 1 for index, is_right in enumerate(right) if not is_right), default=0)

        stages = list(zip(*(byte.history for byte in found), strict=True))
        if (index := first_settled(stages)) == len(stages):
            return None
        before = stages[max(index - 1, 0)][0].traces
        after = stages[index][0].traces
        while self.leakage is not Leakage.BITS and after > FINE_STEP * before:
            ends = np.unique(np.geomspace(before, after, 5).round().astype(int)).tolist()
            steps = list(map(slice, [0, *ends[1:]], ends[1:]))
            columns = at_order(self.traces, self.order)
            finer = sweep(columns, blocks, target, [byte.byte for byte in found], steps, None, locally, silent)
            index = min(first_settled(finer), len(steps) - 1)
            before, after = ends[index : index + 2]
        return int(after)
