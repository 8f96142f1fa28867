"""The moves: the defender plans, Eve refits her model under that noise, and the forecasts learn from her."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evelab.attacks.profiled.results import Evaluation, ModelResult
from evelab.core.arrays import FloatArray, Rows, chunks, evenly_spaced
from evelab.core.parallel import one_blas_thread
from evelab.core.progress import Progress
from evelab.core.views import select_rows
from evelab.hardening.forecast import Forecast, ShareInformation, columns_of, fewest_traces, precision_of
from evelab.hardening.leaks import unweakened, weakest_leak
from evelab.hardening.noisy import with_noise
from evelab.hardening.plan import least_noise, scaled_to
from evelab.hardening.ranges import ranked_ranges
from evelab.hardening.results import NoisePlan, NoisyAttack
from evelab.preparation.framing import Framing
from evelab.statistics.moments import PowerSums
from evelab.traces.dataset import Dataset, TraceSet

CHECKS = 2
"""At most."""
ACCEPTED = (0.8, 1.5)
"""A check within these multiples of what was asked for stands."""
CHECKABLE = 2
"""Attack traces for each that the attack is expected to need."""
SURELY_CHECKABLE = 4
"""The same where the factor is ours to choose, so that the check ends in a disclosure."""
CURVE_POINTS = 24


def weakest_first(result: ModelResult) -> tuple[float, float]:
    return result.traces_to_disclosure or np.inf, -(result.perceived_information or 0)


@dataclass(frozen=True)
class Eve:
    before: Evaluation
    """Of the traces as they are."""
    told: Callable[..., Evaluation]
    """Knows what leaked before, so that the noise gets no credit for hiding that from the search."""
    untold: Callable[..., Evaluation]
    """Looks for everything, so that the noise gets no credit while another leak remains."""


class NoiseGame:
    def __init__(
        self,
        data: Dataset,
        profiling: TraceSet,
        framing: Framing,
        eve: Eve,
        seed: int,
        progress: Progress,
    ) -> None:
        """
        Args:
            data: the prepared traces, which `framing` made of the captured ones.
            profiling: those of them that are not held out.
        """
        self.data = data
        self.profiling = profiling
        self.framing = framing
        self.eve = eve
        self.seed = seed
        self.progress = progress
        self.trace_variances = _variances(profiling.traces)
        self.forecasts: list[Forecast] = []
        self.attempts: list[NoisyAttack] = []
        self._precisions: dict[bytes, FloatArray] = {}

    def played(self, leaking: Sequence[ModelResult], factor: float, attack_traces: int) -> NoisePlan:
        """
        Args:
            leaking: the attacks on the traces as they are. One without a disclosure may be just short of it.
        """
        needed = [result.traces_to_disclosure or attack_traces for result in leaking]
        silence = np.zeros(self.profiling.samples)
        offset = self.framing.columns.start
        self.forecasts = [
            self._forecast(result, traces, silence, offset) for result, traces in zip(leaking, needed, strict=True)
        ]
        base = min(needed)
        if CHECKABLE * factor * base <= attack_traces:
            return self._described(self._checked(factor, base), base)
        weakest = weakest_leak(self.eve.before)
        if weakest and CHECKABLE * factor * weakest.traces <= attack_traces:  # one that has no model
            variances = self._planned(factor * base)
            self._completed(self._attempted(factor, variances, held_out=True), variances)
            return self._described(variances, base)
        if (smaller := attack_traces / SURELY_CHECKABLE / base) >= 2:
            self._checked(smaller, base)
        return self._described(self._planned(factor * base), base)

    def _checked(self, factor: float, base: int) -> FloatArray:
        """The plan that was checked last. Eve answers on the profiling traces first."""
        goal = factor * base
        variances = self._planned(goal)
        results = _disclosing(self._attempted(factor, variances, held_out=False))
        for checks_left in reversed(range(CHECKS)):
            with one_blas_thread():
                for result in results:
                    self._learn(result, variances)
            variances = self._planned(goal * self._margin(results, variances))
            told = self._attempted(factor, variances, held_out=True)
            results = _disclosing(told)
            if checks_left and not _is_accepted(results, goal):
                continue
            results = _disclosing(told, self._completed(told, variances))
            if _is_accepted(results, goal):
                break
        return variances

    def _margin(self, results: Sequence[ModelResult], variances: FloatArray) -> float:
        """By how much Eve still beat the forecasts. Among many bytes that are planned alike, she takes her luckiest."""
        if len(results) < 2:
            return 1.0
        return max(fewest_traces(self.forecasts, variances) / weakest_first(results[0])[0], 1.0)

    def _planned(self, traces: float) -> FloatArray:
        self.progress("Placing the noise", 0)
        start = np.zeros(len(self.trace_variances))
        for forecast in self.forecasts:
            start[forecast.leakage.columns] = self.trace_variances[forecast.leakage.columns]
        with one_blas_thread():
            return least_noise(self.forecasts, traces, start)

    def _attempted(self, factor: float, variances: FloatArray, *, held_out: bool) -> Evaluation:
        data = self.data if held_out else replace(self.data, profiling=self.profiling, attack=None)
        label = "Checking the plan" if held_out else "Eve answers"
        told = self._evaluated(self.eve.told, data, variances, len(self.attempts), label)
        attempt = NoisyAttack(factor, float(variances.sum()), held_out, told.settings["attack_traces"])
        self.attempts.append(self._by_weakest(attempt, told))
        return told

    def _completed(self, told: Evaluation, variances: FloatArray) -> Evaluation:
        """A whole evaluation of the last check's traces, which then counts in that check."""
        attempt = self.attempts.pop()
        whole = self._evaluated(self.eve.untold, self.data, variances, len(self.attempts), "Looking for other leaks")
        left = unweakened(self.eve.before, whole, attempt.factor, self.framing.columns.start)
        self.attempts.append(replace(self._by_weakest(attempt, told, whole), unweakened=left))
        return whole

    def _evaluated(
        self, attack: Callable[..., Evaluation], data: Dataset, variances: FloatArray, draw: int, label: str
    ) -> Evaluation:
        return attack(
            with_noise(data, np.sqrt(variances), (self.seed, draw)),
            progress=lambda task, fraction: self.progress(f"{label}. {task}", fraction),
        )

    def _by_weakest(self, attempt: NoisyAttack, *evaluations: Evaluation) -> NoisyAttack:
        if (leak := weakest_leak(*evaluations, offset=self.framing.columns.start)) is None:
            return attempt
        return replace(attempt, byte=leak.byte, traces=leak.traces, traces_range=leak.traces_range, leak=leak.name)

    def _learn(self, result: ModelResult, variances: FloatArray) -> None:
        """Bend the byte's forecasts towards what Eve needed, or add her if she has moved to other samples."""
        traces = result.traces_to_disclosure
        likely = result.traces_to_disclosure_range
        if not (traces and likely and result.shares):
            return
        of_byte = [
            forecast for forecast in self.forecasts if (forecast.text, forecast.byte) == (result.text, result.byte)
        ]
        moved = not any(np.isin(columns_of(result.shares), forecast.leakage.columns).all() for forecast in of_byte)
        if not of_byte or (moved and traces < fewest_traces(of_byte, variances)):
            self.forecasts.append(self._forecast(result, traces, variances, 0))
            return
        error = float(np.log((traces + 0.5) / likely[0]) / 1.645)
        best = min(of_byte, key=lambda forecast: forecast.log_traces(variances)[0])
        self.forecasts[self.forecasts.index(best)] = best.corrected(variances, traces, error)

    def _forecast(self, result: ModelResult, traces: float, variances: FloatArray, offset: int) -> Forecast:
        shares = [replace(share, samples=share.samples - offset) for share in result.shares]
        columns = columns_of(shares)
        name = columns.tobytes()
        if name not in self._precisions:
            self._precisions[name] = precision_of(self.profiling.traces, columns)
        leakage = ShareInformation(shares, self._precisions[name])
        return Forecast(result.byte, result.text, leakage, traces, leakage.information(variances)[0])

    @one_blas_thread()
    def _described(self, variances: FloatArray, base: int) -> NoisePlan:
        columns = self.framing.columns
        planned = fewest_traces(self.forecasts, variances)
        even = scaled_to(self.forecasts, planned, np.full(len(variances), variances.mean()))
        powers = np.geomspace(variances.sum() / 100, 3 * even.sum(), CURVE_POINTS)

        def curve(shape: FloatArray) -> FloatArray:
            return np.maximum([fewest_traces(self.forecasts, shape * power / shape.sum()) for power in powers], base)

        after = 0 if self.framing.steps.changes_samples else self.framing.samples - columns.stop
        return NoisePlan(
            noise=np.pad(np.sqrt(variances), (columns.start, after)),
            samples=len(variances),
            traces=planned,
            ranges=ranked_ranges(self.forecasts, variances, columns.start),
            trace_power=float(self.trace_variances.sum()),
            even_power=float(even.sum()),
            powers=powers,
            traces_with_plan=curve(variances),
            traces_with_even_noise=curve(even),
            attempts=self.attempts,
        )


def _disclosing(*evaluations: Evaluation) -> list[ModelResult]:
    """The best attack on each byte that is disclosed, the weakest byte first."""
    best: dict[tuple[str, int], ModelResult] = {}
    for result in sorted((result for one in evaluations for result in one.results), key=weakest_first):
        if result.traces_to_disclosure:
            best.setdefault((result.text, result.byte), result)
    return list(best.values())


def _is_accepted(results: Sequence[ModelResult], goal: float) -> bool:
    """By the models alone, since another plan could do nothing about other leaks."""
    traces = results[0].traces_to_disclosure if results else None
    return traces is None or ACCEPTED[0] < traces / goal < ACCEPTED[1]


def _variances(traces: Rows) -> FloatArray:
    """Of each sample, on a few thousand traces."""
    sums = PowerSums()
    for _, block in chunks(select_rows(traces, evenly_spaced(len(traces), 2000))):
        sums.update(block)
    return np.asarray(np.maximum(sums.central()[2], 0))
