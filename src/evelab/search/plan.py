"""The search: which sweeps run, in what order, with how much work, and what that leaves untested."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.variables import Priority, Variable
from evelab.core.parallel import one_blas_thread
from evelab.core.progress import Progress, silent
from evelab.core.views import stack_rows
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding, Search
from evelab.search.features import drift_segments, read_features
from evelab.search.hypotheses import SINGLE_BITS, WEIGHT, ZERO, Hypothesis, Question, hypotheses_of
from evelab.search.lags import strongest_lag
from evelab.search.population import Population
from evelab.search.public_leaks import PublicLeak
from evelab.search.sweeps import Levels, Outcome, Sweeps
from evelab.search.work import Work
from evelab.traces.dataset import TraceSet

FEWEST_TRACES = 8
MOST_TRACES = 2_000_000
MOST_VALUES = 1 << 29
"""Held as bytes; of a larger capture, neighbouring samples are summed."""
GLANCED_TRACES, GLANCED_SAMPLES, GLANCE = 1200, 3200, 0.1
"""Raw traces mostly leak so clearly that sums of their samples in a few traces show it, at this part of the level."""
PAIR_TIERS = {
    Priority.USUAL_TARGET: ("the outer S-boxes' usual targets", 0.75, 0.25),
    Priority.OUTER_ROUND: ("the other values of the outer rounds", 0.35, 0.1),
    Priority.UNUSUAL: ("inner rounds, single bits and distant bytes", 0.1, 0.05),
}
"""What each sweep of pairs covers, its share of the work, and its share of the level."""
TRIPLES_WORK, PROBE_WORK = 0.15, 0.02
THRESHOLD_MARGIN = 1.18
"""The decoys' own noise, and the shortlist of products, in effect raise a threshold by less than this."""


@dataclass(frozen=True)
class SearchOptions:
    levels: Levels
    question: Question = field(default_factory=Question)
    either_direction: bool = False
    """Whether nothing tells if the device encrypts or decrypts."""
    masks_last: bool = False
    """Use recorded masks only where nothing is found without them."""
    first_sample: int = 0
    seed: int = 0


def search(
    sets: Sequence[TraceSet], algorithm: Algorithm, options: SearchOptions, progress: Progress = silent
) -> Search:
    """Find which intermediate values leak, on all traces of the sets whose key is known."""
    keyed = [
        part for part in sets if part.key is not None and (part.plaintext is not None or part.ciphertext is not None)
    ]
    total = sum(map(len, keyed))
    if total < FEWEST_TRACES:
        return Search(algorithm, not_tested=["any intermediate value, which takes traces with their key and a text"])
    if total > MOST_TRACES:
        keyed = [part.take(slice(max(len(part) * MOST_TRACES // total, 1))) for part in keyed]
    progress("Reading the traces for the search", 0)
    with one_blas_thread():
        if keyed[0].samples > GLANCED_SAMPLES * 8 and len(keyed[0]) > GLANCED_TRACES:
            first, rest = (replace(options, levels=options.levels.part(share)) for share in (GLANCE, 1 - GLANCE))
            if (
                result := _Plan([keyed[0].take(slice(GLANCED_TRACES))], algorithm, first, glance=True).run(progress)
            ).findings:
                return result
            options = rest
        result = _Plan(keyed, algorithm, options).run(progress)
    limits = [f"the traces past the first {result.traces:,}"] * (total > MOST_TRACES)
    limits += ["the attack traces in the search, since their key is unknown"] * (len(keyed) < len(sets))
    return replace(result, not_tested=[*limits, *result.not_tested])


class _Plan:
    def __init__(
        self, sets: Sequence[TraceSet], algorithm: Algorithm, options: SearchOptions, *, glance: bool = False
    ) -> None:
        self._sets, self._algorithm, self._options = sets, algorithm, options
        population, traces = Population.of(sets, algorithm), stack_rows([part.traces for part in sets])
        self._glance = glance
        self._width = -(-len(traces) * traces.shape[1] // (len(traces) * GLANCED_SAMPLES if glance else MOST_VALUES))
        segments = drift_segments(population, [len(part) for part in sets])
        samples = read_features(traces, segments, options.first_sample, self._width)
        self._work = Work(len(traces), samples.count)
        self._small = self._work.is_small and not glance
        self._sweeps = Sweeps(samples, population, options.levels, options.seed)
        self._inputs = self._sweeps.inputs
        self._variables = [
            variable
            for variable in options.question.variables(population)
            if population.keys_vary or not variable.linear or variable.public is not None
        ]
        self._not_tested: list[str] = []
        self._weakest: dict[int, float] = {}
        self._public: list[PublicLeak] = []

    def run(self, progress: Progress) -> Search:
        """The shares of the level that the steps take add up to 1."""
        with_masks: list[Callable[[], Outcome]] = [partial(self._recorded_shares, 0.1)]
        single_samples = [self._texts, self._outer_rounds, *with_masks * (not self._options.masks_last)]
        usual_pairs, *other_pairs = (partial(self._pairs, priority, *tier) for priority, tier in PAIR_TIERS.items())
        # Where time matters, the likelier leak of these comes first.
        next_two: list[Callable[[], Outcome]] = [self._inner_rounds, usual_pairs]
        steps: list[Callable[[], Outcome]] = [
            *single_samples,
            *(next_two if self._small else next_two[::-1]),
            *other_pairs,
            partial(self._triples, 0.05),
            partial(self._other_direction, 0.05),
            *with_masks * self._options.masks_last,
            self._rows_out_of_step,
        ]
        always_run = len(single_samples) + (1 if self._small else 0)
        findings: list[Finding] = []
        doubts: list[Doubt] = []
        for index, step in enumerate(steps):
            if (findings or self._glance) and index >= always_run:
                self._not_tested, self._weakest = ["the rest of the search, which stopped once it had found a leak"], {}
                break
            progress("Searching for leaks", index / len(steps))
            outcome = step()
            findings, doubts = findings + outcome.findings, doubts + outcome.doubts
        findings.sort(key=lambda finding: -finding.z)
        nonlinear = frozenset(self._public_byte(index) for index, leak in enumerate(self._public) if leak.nonlinear)
        not_tested = [*self._not_tested, *([] if findings else self._blind_spots())]
        return Search(
            self._algorithm,
            findings,
            [] if findings else doubts,
            not_tested,
            len(self._sweeps.traces),
            self._weakest,
            nonlinear if self._algorithm.guesses_are_ample else frozenset(),
        )

    def _of(self, *priorities: Priority) -> list[Variable]:
        return [variable for variable in self._variables if variable.priority in priorities]

    def _public_byte(self, index: int) -> tuple[str, int]:
        is_output, byte = divmod(index, len(self._inputs.inputs))
        if self._algorithm.is_custom:
            return self._algorithm.target("first-round").field, byte
        return "ciphertext" if is_output else "plaintext", byte

    def _texts(self) -> Outcome:
        outcome, question = self._sweeps.pointers(self._variables, 0.1), self._options.question
        if not self._algorithm.guesses_are_ample and (odd := self._sweeps.odd_leaks(self._variables)):
            variable, sample = next(iter(odd.items()))
            reason = (
                f"the traces depend on {variable.name}{f' of round {variable.round}' * bool(variable.round)} near "
                f"sample {sample} in a way that may or may not involve the key; capture with varying keys"
            )
            outcome.doubts.append(Doubt(Cause.PUBLIC_OR_KEY, reason))
        self._public = self._sweeps.remove_public_leaks()
        for name in ("plaintext", "ciphertext") if not self._inputs.keys_vary else ():
            places = {
                byte: leak.unexplained_at
                for (text, byte), leak in zip(
                    map(self._public_byte, range(len(self._public))), self._public, strict=True
                )
                if text == name
                and leak.unexplained_at is not None
                and (question.key_bytes is None or byte in question.key_bytes or not self._algorithm.guesses_are_ample)
            }
            if places and question.covers_text(name):
                reason = (
                    f"the traces depend on {self._algorithm.text_name(name)} {numbered('byte', places)} "
                    f"near sample {min(places.values())} in a way that may or may not involve the key; "
                    "check the key, or capture with varying keys"
                )
                outcome.doubts.append(Doubt(Cause.PUBLIC_OR_KEY, reason))
        return outcome

    def _outer_rounds(self) -> Outcome:
        outcome = self._sweeps.first_order(self._inputs, self._of(Priority.USUAL_TARGET, Priority.OUTER_ROUND), 0.15)
        if self._width == 1:
            self._note_weakest(1, outcome.threshold)
        return outcome

    def _inner_rounds(self) -> Outcome:
        return self._sweeps.first_order(self._inputs, self._of(Priority.UNUSUAL, Priority.SINGLE_SAMPLES_ONLY), 0.15)

    def _recorded_shares(self, share: float) -> Outcome:
        first, question = self._sets[0], self._options.question
        if first.masks is None:
            return Outcome()
        tables = [
            part.masks for part in self._sets if part.masks is not None and part.masks.shape[1] == first.masks.shape[1]
        ]
        rows = slice(sum(map(len, tables)))
        population = replace(self._sweeps.traces.take(rows), masks=np.concatenate(tables).T.copy())
        shares = self._sweeps.shares(population, rows, share)
        if not self._small and (findings := shares.findings(self._variables, in_detail=False)):
            return Outcome(findings)
        # Any byte may explain the masks, also one that was not asked about.
        everything = Question(target=question.target if question.is_custom else None).variables(population)
        findings = shares.findings(everything, in_detail=True)
        asked = {(variable.round, variable.name) for variable in self._variables}
        return Outcome(
            [finding for finding in findings if (finding.round, finding.variable) in asked],
            [] if findings else shares.doubts(),
        )

    def _pairs(self, priority: Priority, name: str, work_share: float, share: float) -> Outcome:
        hypotheses = hypotheses_of(self._of(priority), WEIGHT, ZERO)
        if priority is Priority.UNUSUAL:
            hypotheses += hypotheses_of(self._of(Priority.USUAL_TARGET), *SINGLE_BITS)
        if not hypotheses:
            return Outcome()
        most = self._work.most_features(hypotheses, 2, work_share)
        outcome = self._sweeps.products(
            self._inputs,
            hypotheses,
            2,
            most,
            share,
            hurry=not self._small,
            thorough=priority is Priority.USUAL_TARGET or (self._small and priority is Priority.OUTER_ROUND),
        )
        # The search stops here, and bytes that leak may be those of one word.
        if outcome.findings and priority is Priority.USUAL_TARGET and (words := self._words()):
            outcome.findings += self._sweeps.products(self._inputs, words, 2, most, share, hurry=False).findings
        if (width := self._sweeps.complete_width(most)) != 1:
            self._not_tested.append(f"every pair of single samples for {name} ({_instead(width)})")
        elif priority is Priority.USUAL_TARGET:
            self._note_weakest(2, outcome.threshold)
        return outcome

    def _words(self) -> list[Hypothesis]:
        """Sums of the usual targets, where the capture is small enough to treat them like those."""
        variables = self._of(Priority.OUTER_ROUND) if self._small else []
        words = [word for word in variables if word.target and len(word.key_bytes) > 1 and not word.linear]
        return hypotheses_of(words, WEIGHT)

    def _triples(self, share: float) -> Outcome:
        keyed_inputs = [
            variable for variable in self._of(Priority.OUTER_ROUND) if variable.in_detail and self._inputs.keys_vary
        ]
        if not (hypotheses := hypotheses_of([*self._of(Priority.USUAL_TARGET), *keyed_inputs], WEIGHT) + self._words()):
            return Outcome()
        most = self._work.most_features(hypotheses, 3, TRIPLES_WORK)
        outcome = self._sweeps.products(
            self._inputs, hypotheses, 3, most, share, hurry=not self._small, thorough=self._small
        )
        if (width := self._sweeps.complete_width(most)) != 1:
            self._not_tested.append(f"every triple of single samples ({_instead(width)})")
        return outcome

    def _probe(self, population: Population, variables: Sequence[Variable], share: float) -> list[Finding]:
        """A short search, under another reading of the texts."""
        if findings := self._sweeps.first_order(population, variables, share / 2).findings:
            return findings
        hypotheses = hypotheses_of(variables, WEIGHT)
        most = self._work.most_features(hypotheses, 2, PROBE_WORK)
        return self._sweeps.products(population, hypotheses, 2, most, share / 2, hurry=True, thorough=False).findings

    def _usual_bytes(self, population: Population) -> list[Variable]:
        variables = self._options.question.variables(population)
        return [variable for variable in variables if variable.priority is Priority.USUAL_TARGET and variable.in_detail]

    def _other_direction(self, share: float) -> Outcome:
        if (
            not self._options.either_direction
            or self._options.question.is_custom
            or self._inputs.known_width is not None
        ):
            return Outcome()
        other = self._algorithm.reversed
        population = self._sweeps.distinct(Population.of(self._sets, other))
        if not (findings := self._probe(population, self._usual_bytes(population), share)):
            self._not_tested.append(f"the inner rounds of {other.name}, which the texts do not rule out")
            return Outcome()
        self._algorithm = other
        return Outcome(findings)

    def _rows_out_of_step(self) -> Outcome:
        if (lag := next(self._lags(), None)) is None:
            return Outcome()
        how_far = f"{abs(lag):,} row{'s' * (abs(lag) > 1)} {'earlier' if lag > 0 else 'later'}"
        reason = f"the traces depend on the texts of {how_far}, so the rows are out of step"
        return Outcome(doubts=[Doubt(Cause.ROWS_OUT_OF_STEP, reason)])

    def _lags(self) -> Iterator[int]:
        traces, variables = self._sweeps.traces, self._usual_bytes(self._inputs)
        if len(self._inputs.varying_bytes) <= 1:
            return
        texts = np.bitwise_count(np.vstack([traces.inputs, traces.outputs]))
        predictions = np.vstack([texts, *(Hypothesis(variable).predict(traces.states) for variable in variables)])
        # A device may remember the last text, but less clearly than it shows the present one.
        floors = [*(leak.linear_z.max() for leak in self._public), *[0.0] * len(variables)]
        if (lag := strongest_lag(self._sweeps.samples, predictions, floors)) is not None:
            yield lag
        for lag in (1, -1) if variables and not self._sweeps.repeats.exist else ():
            if self._probe(traces.take(np.roll(np.arange(len(traces)), lag)), variables, 0.05):
                yield lag

    def _note_weakest(self, order: int, threshold: float) -> None:
        z = threshold * THRESHOLD_MARGIN + special.ndtri(0.9)
        both_ends = self._options.question.target is None and self._inputs.known_width is None
        if (
            both_ends
            and self._algorithm.guesses_are_ample
            and self._inputs.inputs_are_varied
            and z < len(self._inputs) ** 0.5 / 2
        ):
            self._weakest[order] = float(z / len(self._inputs) ** 0.5)

    def _blind_spots(self) -> Iterator[str]:
        if self._width > 1:
            yield f"single samples (the capture is so large that {self._width} at a time were summed)"
        if (width := self._inputs.known_width) is not None and not self._options.question.is_custom:
            yield f"anything past the first S-boxes, since only {width} of the bytes of the input and the key are known"
        if not self._inputs.keys_vary:
            yield "leaks of the key schedule, which need keys that vary"
        if not self._inputs.keys_vary and not self._algorithm.guesses_are_ample:
            yield "a leak in only a few parts that is shaped like a text's own, which needs keys that vary"
        if self._algorithm.is_custom:
            yield "four shares"
        else:
            yield "four shares, three outside the outer rounds, and two of inner values other than the S-boxes'"
        if not any(leak.linear_z.any() for leak in self._public):
            yield "whether the traces see the device at all, since not even the texts leak"


def _instead(width: int | None) -> str:
    varied = "the samples that vary most"
    return f"only {varied}" if width is None else f"only sums of {width}, and {varied}"
