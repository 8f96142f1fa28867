"""The stages of the search on one view of the traces: what each of them tests."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.alive import Meeting
from evelab.algorithms.candidates import Candidate, Priority
from evelab.algorithms.domain import BYTE
from evelab.core.arrays import IndexArray, evenly_spaced
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import Evidence
from evelab.preparation.design import Design
from evelab.preparation.executions import Executions
from evelab.search.confirming import AMPLE_Z
from evelab.search.distances import hypothesis_count
from evelab.search.few_keys import between_keys
from evelab.search.hits import FEWEST_ROWS, ample_rows
from evelab.search.hypotheses import ANY_WEIGHTS, SINGLE_BITS, WEIGHT, ZERO, Hypothesis, hypotheses_of
from evelab.search.judging import Budget
from evelab.search.lags import strongest_lag
from evelab.search.lineup import Columns
from evelab.search.one_function import alike_bytes, function_findings, paired_views, single_views
from evelab.search.periodic import periodic_features
from evelab.search.products import affordable_features, bounded
from evelab.search.public_leaks import PublicLeak, text_bytes_near
from evelab.search.question import Question
from evelab.search.reading import Reading
from evelab.search.result import Search
from evelab.search.stages import TWO_SHARES, Size, Stage
from evelab.search.sweeps import Sweeps
from evelab.search.windows import likeliest_window, window_count
from evelab.traces.dataset import TraceSet

THRESHOLD_MARGIN = 1.18
"""The decoys' own noise, and the shortlist of products, in effect raise a threshold by less than this."""


@dataclass(frozen=True)
class SearchOptions:
    question: Question
    share: float = 1.0
    """The part of each stage's level that this view may spend."""
    either_direction: bool = False
    """Whether nothing tells if the device encrypts or decrypts."""
    seed: int = 0


class SearchPlan:
    """
    Args:
        sets: with their keys and a text.
        reading: of those. The texts' own leaks are taken out of it.
    """

    def __init__(
        self, sets: Sequence[TraceSet], reading: Reading, design: Design, algorithm: Algorithm, options: SearchOptions
    ) -> None:
        self._sets = sets
        self._algorithm = algorithm
        self._options = options
        self._sweeps = Sweeps(reading, Executions.of(sets, algorithm, design), options.seed, [])
        self._testable = [one for one in self._inputs.candidates() if _is_testable(one, self._inputs)]
        self._candidates = list(filter(self._is_asked, self._testable))
        self._weakest: dict[int, float] = {}
        self._public: dict[int, PublicLeak] = {}
        self._known: Sequence[Finding] = ()
        self._fewer: dict[int, Sweeps] = {len(self._inputs): self._sweeps}

    def run(self, stage: Stage) -> Evidence:
        steps: dict[Stage, Callable[[], Evidence]] = {
            Stage.TEXT_LIKE: self._texts,
            Stage.OUTER_ROUNDS: self._outer_rounds,
            Stage.RECORDED_MASKS: self._recorded_shares,
            Stage.INNER_ROUNDS: self._inner_rounds,
            Stage.ONE_FUNCTION: self._one_function,
            Stage.DISTANCES: self._distances,
            Stage.PREVIOUS_BLOCK: self._previous_block,
            Stage.WINDOWS: self._windows,
            Stage.FEW_KEYS: self._few_keys,
            Stage.PERIODIC: self._periodic,
            Stage.USUAL_PAIRS: self._usual_pairs,
            Stage.OUTER_PAIRS: self._outer_pairs,
            Stage.ONE_FUNCTION_PAIRS: self._one_function_of_pairs,
            Stage.UNUSUAL_PAIRS: self._unusual_pairs,
            Stage.TRIPLES: self._triples,
            Stage.OTHER_DIRECTION: self._other_direction,
            Stage.OTHER_ROWS: self._rows_out_of_step,
        }
        return steps[stage]()

    def beside(self, known: Sequence[Finding]) -> "SearchPlan":
        """For the search after a leak. Of a large capture, it takes the inputs that show one of half the strength."""
        plan = copy(self)
        plan._known = known
        plan._sweeps = self._on_inputs(self._ample_inputs(known))
        return plan

    def left_out_beside(self, known: Sequence[Finding]) -> Iterator[str]:
        yield "shares that could give no quicker attack than the leak that was found"
        if len(self._ample_inputs(known)) < len(self._inputs):
            yield "further leaks of under half the strength of the strongest"

    def _ample_inputs(self, known: Sequence[Finding]) -> IndexArray:
        inputs = len(self._inputs)
        strongest = max((finding.correlation for finding in known if finding.leaking_bytes), default=0)
        return ample_rows(inputs, 0 if self._size.is_small else strongest * inputs**0.5, AMPLE_Z)

    def _on_inputs(self, chosen: IndexArray) -> Sweeps:
        """All traces of some evenly spaced inputs."""
        if len(chosen) not in self._fewer:
            self._fewer[len(chosen)] = self._sweeps.of_rows(
                np.flatnonzero(np.isin(self._sweeps.repeats.numbers, chosen))
            )
        return self._fewer[len(chosen)]

    @property
    def _inputs(self) -> Executions:
        return self._sweeps.inputs

    @property
    def _size(self) -> Size:
        """It stays that of the whole capture, so that fewer traces are not searched more widely."""
        return Size(sum(map(len, self._sets)), self._sweeps.reading.length)

    @property
    def _width(self) -> int:
        return self._sweeps.reading.width

    def _is_asked(self, candidate: Candidate) -> bool:
        return self._options.question.covers(candidate, self._algorithm)

    def _may_add(self, candidate: Candidate) -> bool:
        """Whether products could show more of it than is known."""
        loud = [one for one in self._known if one.round == candidate.round and one.correlation >= TWO_SHARES]
        return not any(part in one.leaking_bytes for one in loud for part in candidate.key_parts)

    def result(self, evidence: Evidence) -> Search:
        nonlinear = frozenset(self._text_byte(index) for index, leak in self._public.items() if leak.nonlinear)
        if not self._algorithm.target("first-round").is_text_byte:
            nonlinear = frozenset()
        weakest = {} if evidence.findings else self._weakest
        return Search(self._algorithm, evidence, len(self._sweeps.traces), weakest, nonlinear)

    def _level(self, stage: Stage) -> float:
        return stage.level * self._options.share

    def _of(self, *priorities: Priority) -> list[Candidate]:
        return [candidate for candidate in self._candidates if candidate.priority in priorities]

    def _text_byte(self, index: int) -> tuple[str, int]:
        """The field and the place of a row of `Executions.texts`."""
        is_output, byte = divmod(index, self._inputs.fields["plaintext"].shape[1])
        return self._algorithm.target("last-round" if is_output else "first-round").field, byte

    def _texts(self) -> Evidence:
        evidence = self._sweeps.text_like(self._candidates, self._level(Stage.TEXT_LIKE))
        odd = self._sweeps.odd_leaks(self._candidates)
        self._public = self._sweeps.remove_public_leaks(text_bytes_near(self._candidates, self._inputs))
        doubts = list(self._odd_texts())
        for candidate, sample in list(odd.items())[:1]:
            doubts.insert(0, _public_or_key(candidate.full_name, sample))
        return evidence + Evidence(doubts=tuple(doubts)) + _covered(Stage.TEXT_LIKE)

    def _odd_texts(self) -> Iterator[Doubt]:
        """Under one key, a text's byte that leaks in no ordinary shape may do so through the key."""
        question = self._options.question
        if all(self._inputs.key_varies(candidate.variable) for candidate in self._of(Priority.USUAL_TARGET)):
            return
        asked = question.key_bytes if self._algorithm.target("first-round").is_text_byte else None
        samples: dict[str, dict[int, int]] = {}
        for index, leak in self._public.items():
            field, byte = self._text_byte(index)
            is_asked = (asked is None or byte in asked) and (question.target is None or question.target.field == field)
            if is_asked and leak.unexplained_at is not None:
                samples.setdefault(field, {})[byte] = leak.unexplained_at
        for field, by_byte in samples.items():
            name = f"{self._algorithm.text_name(field)} {numbered('byte', by_byte)}"
            yield _public_or_key(name, min(by_byte.values()))

    def _outer_rounds(self) -> Evidence:
        candidates = self._of(Priority.USUAL_TARGET, Priority.OUTER_ROUND)
        evidence, budget = self._sweeps.first_order(self._inputs, candidates, self._level(Stage.OUTER_ROUNDS))
        if self._width == 1:
            self._note_weakest(1, budget)
        return evidence + _covered(Stage.OUTER_ROUNDS)

    def _inner_rounds(self) -> Evidence:
        if not (candidates := self._of(Priority.UNUSUAL, Priority.SINGLE_SAMPLES_ONLY)):
            return Evidence()
        evidence, _ = self._sweeps.first_order(self._inputs, candidates, self._level(Stage.INNER_ROUNDS))
        return evidence + _covered(Stage.INNER_ROUNDS)

    def _distances(self) -> Evidence:
        return self._meetings(Stage.DISTANCES, self._algorithm.lifetimes.meetings, self._sweeps, 1)

    def _previous_block(self) -> Evidence:
        """Traces of one input had other blocks before them, so each input's first stands for it."""
        if not self._inputs.is_whole:
            return Evidence()
        lifetimes = self._algorithm.lifetimes
        repeats = self._sweeps.repeats
        sweeps = self._sweeps.of_rows(repeats.firsts) if repeats.exist else self._sweeps
        evidence = self._meetings(Stage.PREVIOUS_BLOCK, lifetimes.meetings_with_previous, sweeps, 1 / 2)
        candidates = [one for one in lifetimes.of_previous if self._is_asked(one) and _is_testable(one, self._inputs)]
        return evidence + sweeps.first_order(sweeps.inputs, candidates, self._level(Stage.PREVIOUS_BLOCK) / 2)[0]

    def _meetings(self, stage: Stage, meetings: Sequence[Meeting], sweeps: Sweeps, share: float) -> Evidence:
        """
        Args:
            share: of the stage's level.
        """
        meetings = [one for one in meetings if self._inputs.is_whole and self._is_worth_a_scan(one)]
        if not meetings:
            return Evidence()
        evidence = _covered(stage)
        affordable = int(self._size.work(stage) / hypothesis_count(meetings) / sweeps.scan.count)
        if (most := max(affordable, FEWEST_ROWS)) < len(sweeps.inputs):
            sweeps = sweeps.of_rows(sweeps.repeats.firsts[evenly_spaced(len(sweeps.inputs), most)])
            evidence = Evidence(not_tested=(f"{stage.covers}, on more than {most:,} traces",))
        return evidence + sweeps.distances(meetings, self._level(stage) * share, self._is_asked)

    def _is_worth_a_scan(self, meeting: Meeting) -> bool:
        """Under one key, a distance to the key only gives a value's bits other signs, which is tested already."""
        example = meeting.example
        with_key = any(state.variables[0].is_key for state in (meeting.first, meeting.second))
        if example.variable.is_public or (self._options.question.is_narrowed and not example.key_parts):
            return False
        return self._inputs.design.keys_vary or not (with_key or example.variable.is_linear)

    def _one_function(self) -> Evidence:
        if not self._alike_bytes:
            return Evidence()
        timeline = self._sweeps.scan.features.take(slice(self._sweeps.reading.length))
        return self._lined_up(Stage.ONE_FUNCTION, partial(single_views, timeline))

    def _one_function_of_pairs(self) -> Evidence:
        most = self._size.work(Stage.ONE_FUNCTION_PAIRS) / len(self._sweeps.traces)
        return self._lined_up(Stage.ONE_FUNCTION_PAIRS, partial(paired_views, self._sweeps.resolutions, most))

    @property
    def _alike_bytes(self) -> list[list[Candidate]]:
        families = alike_bytes(self._candidates, self._inputs)
        return [family for family in families if any(map(self._may_add, family))]

    def _lined_up(self, stage: Stage, views_for: Callable[[int], Sequence[Columns]]) -> Evidence:
        evidence = Evidence()
        views = cache(views_for)
        for family in (families := self._alike_bytes):
            findings = function_findings(family, views(len(family)), self._sweeps, self._level(stage) / len(families))
            evidence += Evidence(tuple(findings)) + _covered(stage)
        return evidence

    def _windows(self) -> Evidence:
        candidates = self._of(Priority.USUAL_TARGET, Priority.OUTER_ROUND)
        candidates = [one for one in candidates if len(one.key_parts) == 1 and one.variable.domain.size <= BYTE.size]
        candidates = [one for one in candidates if self._may_add(one) and not one.variable.is_linear]
        values = np.array(self._inputs.values.of([candidate.variable for candidate in candidates]))
        if not candidates or (window := likeliest_window(self._sweeps.scan, values)) is None:
            return Evidence()
        rows = self._sweeps.repeats.firsts[window]
        sweeps = self._sweeps.of_rows(rows)
        level = self._level(Stage.WINDOWS) / window_count(len(self._inputs))
        whole = sum(map(len, self._sets)) / len(self._sweeps.traces)
        where = f"in about the traces {rows[0] * whole:,.0f} to {rows[-1] * whole:,.0f}"
        findings = sweeps.first_order(sweeps.inputs, candidates, level)[0].findings
        return Evidence(tuple(replace(one, method=f"{one.method}, {where}") for one in findings)) + _covered(
            Stage.WINDOWS
        )

    def _few_keys(self) -> Evidence:
        if self._known or self._options.question.is_narrowed:
            return Evidence()
        level = self._level(Stage.FEW_KEYS)
        evidence = between_keys(self._sweeps.reading, self._sweeps.traces, level, thorough=self._size.is_small)
        return Evidence() if evidence is None else evidence + _covered(Stage.FEW_KEYS)

    def _periodic(self) -> Evidence:
        candidates = filter(self._may_add, self._of(Priority.USUAL_TARGET, Priority.OUTER_ROUND))
        if not (by_weight := [replace(candidate, in_detail=False) for candidate in candidates]):
            return Evidence()
        views = periodic_features(bounded(self._sweeps.reading.timeline), in_segments=self._size.is_small)
        level = self._level(Stage.PERIODIC) / len(views)
        shown = [self._sweeps.first_order(self._inputs, by_weight, level, features)[0] for features in views]
        # Each is the other's Fourier transform, so one that leaks shows in the other too.
        clearer = max(shown, key=lambda evidence: max((finding.z for finding in evidence.findings), default=0))
        return clearer + _covered(Stage.PERIODIC)

    def _recorded_shares(self) -> Evidence:
        if (first := self._sets[0].masks) is None:
            return Evidence()
        tables = [part.masks for part in self._sets if part.masks is not None and part.masks.shape[1] == first.shape[1]]
        shares = self._sweeps.shares(np.concatenate(tables), self._level(Stage.RECORDED_MASKS))
        is_large = self._width > 1 or not self._size.is_small
        if is_large and (findings := shares.findings(self._candidates, in_detail=False)):
            return Evidence(tuple(findings))
        # Any byte may explain the masks, also one that was not asked about.
        findings = shares.findings(self._testable, in_detail=True)
        asked = tuple(finding for finding in findings if finding.candidate in self._candidates)
        return Evidence(asked, () if findings else shares.doubts()) + _covered(Stage.RECORDED_MASKS)

    def _usual_pairs(self) -> Evidence:
        hypotheses = hypotheses_of(self._of(Priority.USUAL_TARGET), self._inputs, WEIGHT, ZERO)
        return self._products(Stage.USUAL_PAIRS, hypotheses, 2, every_resolution=True)

    def _outer_pairs(self) -> Evidence:
        hypotheses = hypotheses_of(self._of(Priority.OUTER_ROUND), self._inputs, WEIGHT, ZERO)
        return self._products(Stage.OUTER_PAIRS, hypotheses, 2, every_resolution=self._size.is_small)

    def _unusual_pairs(self) -> Evidence:
        candidates = [one for one in self._of(Priority.UNUSUAL) if len(one.key_parts) == 1 or not self._known]
        hypotheses = hypotheses_of(candidates, self._inputs, WEIGHT, ZERO)
        hypotheses += hypotheses_of(self._of(Priority.USUAL_TARGET), self._inputs, *SINGLE_BITS, ANY_WEIGHTS)
        return self._products(Stage.UNUSUAL_PAIRS, hypotheses, 2, every_resolution=False)

    def _triples(self) -> Evidence:
        if any(finding.correlation >= TWO_SHARES**2 for finding in self._known):  # three shares cannot show more
            return Evidence()
        candidates = self._of(Priority.USUAL_TARGET)
        candidates += [one for one in self._of(Priority.OUTER_ROUND) if one.in_detail and self._key_varies(one)]
        hypotheses = [*map(Hypothesis, candidates), *self._words()]
        return self._products(Stage.TRIPLES, hypotheses, 3, every_resolution=self._size.is_small)

    def _key_varies(self, candidate: Candidate) -> bool:
        return self._inputs.key_varies(candidate.variable)

    def _words(self) -> list[Hypothesis]:
        """Sums of the usual targets, where the capture is small enough to treat them like those."""
        candidates = self._of(Priority.OUTER_ROUND) if self._size.is_small else []
        return [Hypothesis(one) for one in candidates if one.is_word and not one.variable.is_linear]

    def _products(
        self, stage: Stage, hypotheses: Sequence[Hypothesis], order: int, *, every_resolution: bool
    ) -> Evidence:
        if not (hypotheses := [hypothesis for hypothesis in hypotheses if self._may_add(hypothesis.candidate)]):
            return Evidence()
        resolutions = self._sweeps.resolutions
        most = affordable_features(self._size, stage, hypotheses, order)
        views = resolutions.products(order, most, every_resolution=every_resolution)
        hurry = not self._size.is_small
        evidence, budget = self._sweeps.products(self._inputs, hypotheses, views, self._level(stage), hurry=hurry)
        if (width := resolutions.complete_width(most)) != 1:
            varied = "the samples that vary most"
            instead = varied if width is None else f"sums of {width}, and {varied}"
            return evidence + Evidence(not_tested=(f"all of {stage.covers} (only {instead})",))
        if stage is Stage.USUAL_PAIRS:
            self._note_weakest(2, budget)
        return evidence + _covered(stage)

    def _probe(self, inputs: Executions, stage: Stage, level: float) -> Evidence:
        """A short search of the usual targets, under another reading of the texts."""
        question = self._options.question
        candidates = [one for one in inputs.candidates() if one.priority is Priority.USUAL_TARGET]
        candidates = [one for one in candidates if question.covers(one, inputs.algorithm) and _is_testable(one, inputs)]
        findings = self._sweeps.first_order(inputs, candidates, level / 2)[0].findings
        if candidates and not findings:
            hypotheses = list(map(Hypothesis, candidates))
            most = affordable_features(self._size, stage, hypotheses, 2)
            views = self._sweeps.resolutions.products(2, most, every_resolution=False)
            findings = self._sweeps.products(inputs, hypotheses, views, level / 2, hurry=True)[0].findings
        return Evidence(findings)

    def _other_direction(self) -> Evidence:
        if not (self._options.either_direction and self._inputs.is_whole):
            return Evidence()
        other = self._algorithm.reversed
        inputs = Executions.of(self._sets, other, self._sweeps.traces.design).distinct()
        evidence = self._probe(inputs, Stage.OTHER_DIRECTION, self._level(Stage.OTHER_DIRECTION))
        if evidence.findings:
            self._algorithm = other
            return evidence
        untested = f"the inner rounds of {other.name}, which the texts do not rule out"
        return _covered(Stage.OTHER_DIRECTION) + Evidence(not_tested=(untested,))

    def _rows_out_of_step(self) -> Evidence:
        if self._inputs.design.is_one_byte or (lag := next(self._lags(), None)) is None:
            return Evidence()
        how_far = f"{abs(lag):,} {'row' if abs(lag) == 1 else 'rows'} {'earlier' if lag > 0 else 'later'}"
        reason = f"the traces depend on the texts of {how_far}, so the rows are out of step"
        return Evidence(doubts=(Doubt(Cause.ROWS_OUT_OF_STEP, reason),))

    def _lags(self) -> Iterator[int]:
        traces = self._sweeps.traces
        # A device may remember the last text, but less clearly than it shows the present one. And where some text
        # leaks in step, another that leaks only a row away is being sent or received meanwhile.
        in_step = {byte: float(leak.linear_z.max()) for byte, leak in self._public.items()}
        if any(in_step.values()):
            in_step = {byte: z for byte, z in in_step.items() if z}
        predictions = list(np.bitwise_count(traces.texts[list(in_step)]))
        floors = list(in_step.values())
        for candidate in self._of(Priority.USUAL_TARGET):
            predictions.append(Hypothesis(candidate).predict(traces.values))
            floors.append(0.0)
        if (lag := strongest_lag(self._sweeps.reading.samples, np.array(predictions), floors)) is not None:
            yield lag
        for lag in () if self._sweeps.repeats.exist else (1, -1):
            moved = traces.take(np.roll(np.arange(len(traces)), lag))
            # It raises only a doubt, so it spends none of the level; but it is no more hasty than a stage that does.
            if self._probe(moved, Stage.OTHER_ROWS, Stage.OTHER_DIRECTION.level).findings:
                yield lag

    def _note_weakest(self, order: int, budget: Budget) -> None:
        """It is claimed only where it was measured to hold: for many guesses, and texts of a hundred values or more."""
        inputs = self._inputs
        correlation = (budget.threshold * THRESHOLD_MARGIN + special.ndtri(0.9)) / len(inputs) ** 0.5
        both_ends = self._options.question.target is None and inputs.is_whole
        if both_ends and self._algorithm.target("first-round").has_many_guesses and correlation < 0.5:
            collisions = [np.square(np.bincount(byte) / len(byte)).sum() for byte in inputs.texts]
            if max(collisions) < 0.01:
                self._weakest[order] = float(correlation)

    def blind_spots(self) -> Iterator[str]:
        is_custom = self._algorithm.is_custom
        if self._width > 1:
            yield f"single samples (the capture is so large that {self._width} at a time were summed)"
        if not self._inputs.is_whole and not is_custom:
            known = min(self._inputs.fields[name].shape[1] for name in ("plaintext", "key"))
            yield f"anything past the first S-boxes, since only {known} of the bytes of the input and the key are known"
        if not self._inputs.design.keys_vary:
            yield "leaks of the key schedule, which need keys that vary"
        if any(one.has_few_guesses and not self._key_varies(one) for one in self._candidates):
            yield "a leak in only a few parts that is shaped like a text's own, which needs keys that vary"
        if is_custom:
            yield "four shares"
        else:
            yield "four shares, three outside the outer rounds, and two of inner values other than the S-boxes'"


def _is_testable(candidate: Candidate, inputs: Executions) -> bool:
    """Under one key, a value of the key alone is a constant, and only a linear byte can be told from the text."""
    variable = candidate.variable
    if variable.is_key or (variable.is_linear and candidate.text is None):
        return inputs.key_varies(variable)
    return not variable.is_public


def _covered(stage: Stage) -> Evidence:
    return Evidence(tested=(stage.covers,))


def _public_or_key(name: str, sample: int) -> Doubt:
    reason = (
        f"the traces depend on {name} near sample {sample} in a way that may or may not involve the key; "
        "check the key, or capture with varying keys"
    )
    return Doubt(Cause.PUBLIC_OR_KEY, reason)
