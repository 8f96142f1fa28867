"""Which CPAs run, and in what order: for `cpa`, and beside the search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.attacks.cpa.attempts import Attempt, Leakage
from evelab.attacks.cpa.key_addition import candidates
from evelab.attacks.cpa.neighbour_sums import NeighbourSums
from evelab.attacks.cpa.round_key import Cpa, chance_of_reaching
from evelab.attacks.cpa.single_bits import has_single_bits
from evelab.core.arrays import IndexArray, Rows, in_memory_if_small, spans
from evelab.core.progress import Progress
from evelab.core.views import select_columns
from evelab.preparation.capture import Capture
from evelab.search.features import read_features
from evelab.search.products import OVERHEAD_TRACES, SHORT_TRACE, Resolutions
from evelab.search.reading import MOST_VALUES
from evelab.search.stages import TWO_SHARES
from evelab.statistics.streaming import Runner, locally
from evelab.traces.dataset import TraceSet

MOST_PAIRED = 1000
TOO_FEW_FOR_PAIRS = "on so few traces, even a noise-free product of two shares would be lost among the pairs of samples"


@dataclass(frozen=True)
class TargetGroup:
    """Targets that are tried at one order."""

    algorithm: Algorithm
    order: int
    targets: Sequence[Target]
    leakage: Leakage = Leakage.WEIGHT


@dataclass(frozen=True)
class Trial:
    algorithm: Algorithm
    attempt: Attempt
    result: Cpa
    in_full: bool
    """Whether it ran in stages, which tell how many traces it needs."""


@dataclass(frozen=True)
class CpaSchedule:
    capture: Capture
    data: TraceSet
    """Prepared traces under one key."""
    key_bytes: Sequence[int] | None
    paired_work: float | None
    """The products that an attack of order 2 may sum; None pairs all samples."""
    progress: Progress
    runner: Runner = locally
    curves: bool = False
    is_further: bool = False
    """Whether the usual attempts have run already, on the traces as they are."""
    left_out: list[Attempt] = field(default_factory=list)
    """Those so far that were not run, since they could not succeed."""

    def trials(self, batches: Sequence[TargetGroup], *, first_in_full: bool) -> Iterator[Trial]:
        """Until one gives the whole key, or to the end of the batch in which one finds any part.

        Order 2 is too slow to repeat for a few more parts, so it ends at the first that finds any.
        """
        in_full = first_in_full
        for batch in batches:
            found = False
            for attempt in self._attempts(batch):
                trial = self._run(batch.algorithm, attempt, in_full=in_full)
                yield trial
                in_full = False
                found = found or any(trial.result.found)
                if _is_complete(trial.result) or (found and batch.order == 2):
                    break
            if found:
                return

    def further_trials(
        self, algorithm: Algorithm, targets: Sequence[Target], leakages: Sequence[Leakage]
    ) -> Iterator[Trial]:
        """Until one gives the whole key.

        Once any part is found, only that target is tried on.
        """
        for leakage in leakages:
            suited = [target for target in targets if _suits(leakage, target)]
            for trial in self.trials([TargetGroup(algorithm, 1, suited, leakage)], first_in_full=False):
                yield trial
                if all(trial.result.found):
                    return
                if any(trial.result.found):
                    targets = [trial.attempt.target]

    def in_full(self, trial: Trial) -> Trial:
        return trial if trial.in_full else self.again(trial)

    def again(self, trial: Trial) -> Trial:
        """The same attempt in full, on this schedule's data."""
        return self._run(trial.algorithm, trial.attempt, in_full=True)

    def _run(self, algorithm: Algorithm, attempt: Attempt, *, in_full: bool) -> Trial:
        result = attempt.run(
            self.data,
            self._parts(attempt.target),
            variants_of(self.capture, algorithm),
            staged=in_full,
            curves=in_full and self.curves,
            runner=self.runner,
            progress=self.progress,
        )
        return Trial(algorithm, attempt, result, in_full)

    def _parts(self, target: Target) -> list[int]:
        parts = range(self.data.byte_count(target))
        return [part for part in self.key_bytes or parts if part in parts]

    def _attempts(self, batch: TargetGroup) -> Iterator[Attempt]:
        """One for each target whose text the data has, on each view of the traces."""
        data = self.data
        usable = [one for one in batch.targets if one.field in data.fields and one.fits(data.public(one))]
        is_further = self.is_further or batch.leakage is not Leakage.WEIGHT
        for traces, samples in self._views(batch) if usable else ():
            for target in usable:
                attempt = Attempt(target, traces, samples, batch.order, batch.leakage, is_further)
                if self._is_hopeless(attempt):
                    self.left_out.append(attempt)
                elif batch.leakage is not Leakage.EITHER_SIGN:
                    yield attempt
                elif constants := candidates(traces, data.public(target), self._parts(target)):
                    yield replace(attempt, constants=constants)

    def _is_hopeless(self, attempt: Attempt) -> bool:
        """Whether some wrong guess is expected to beat a flawless leak of two shares, where order 2 was not asked for.

        A poor mask or a narrow value correlates better, so short traces and other targets than AES's are always tried.
        """
        count, samples = attempt.traces.shape
        target = attempt.target
        if attempt.order == 1 or self.paired_work is None or samples <= SHORT_TRACE:
            return False
        rivals = samples * (samples + 1) // 2 * target.guesses
        is_byte = target.has_many_guesses and not target.is_custom
        return is_byte and rivals * chance_of_reaching(TWO_SHARES, count - 2) > 1

    def _views(self, batch: TargetGroup) -> Iterator[tuple[Rows, IndexArray]]:
        """All samples or, where their pairs are too many, sums of them and those that vary most."""
        framing = self.capture.framings[0]
        traces = select_columns(self.data.traces, framing.tested)
        numbers = framing.columns.start + framing.tested
        count, samples = traces.shape
        if batch.leakage is Leakage.SUMS:
            if samples > 1:
                sums = NeighbourSums(traces)
                yield in_memory_if_small(sums) if self.capture.held else sums, numbers[sums.middles]
            return
        most = samples
        if batch.order == 2 and self.paired_work is not None:
            most = int(np.clip((2 * self.paired_work / (count + OVERHEAD_TRACES)) ** 0.5, SHORT_TRACE, MOST_PAIRED))
        if samples <= most:
            yield traces, numbers
            return
        width = -(-count * samples // MOST_VALUES)
        features = read_features(traces, width, list(spans(count, 1024)))
        for products in Resolutions(features).products(2, most, every_resolution=False):
            view = products.features
            yield view.values, numbers[(view.starts + view.stops - 1) // 2]


def _suits(leakage: Leakage, target: Target) -> bool:
    if leakage is Leakage.EITHER_SIGN:
        return target.linear and target.is_text_byte
    return has_single_bits(target) if leakage is Leakage.BITS else not target.linear


def _is_complete(result: Cpa) -> bool:
    """A dummy round, or a target that resembles the right one, may give every part and still miss the key."""
    return all(result.found) and result.confirmed is not False


def variants_of(capture: Capture, algorithm: Algorithm) -> list[Algorithm]:
    """What the device may run. The stated key gives the length, unless the texts show that key to be wrong."""
    found = capture.identification
    keys = [part.data.key for part in capture.sets]
    stated = any(key is not None and key.shape[1] == algorithm.key_length for key in keys)
    return algorithm.variants(
        length_known=stated and found.matching != 0,
        direction_known=found.direction_known and found.matching is not None,
    )
