"""The stages of the search on one view of the traces: what each tests, and in which order they run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.candidates import Candidate, Priority
from evelab.core.progress import Progress
from evelab.core.views import stack_rows
from evelab.core.words import numbered
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.verdict import Evidence
from evelab.preparation.design import Design
from evelab.preparation.executions import Executions
from evelab.search.features import read_features
from evelab.search.hypotheses import SINGLE_BITS, WEIGHT, ZERO, Hypothesis, hypotheses_of
from evelab.search.judging import Budget
from evelab.search.lags import strongest_lag
from evelab.search.products import affordable_features
from evelab.search.public_leaks import PublicLeak, text_bytes_near
from evelab.search.question import Question
from evelab.search.result import Search
from evelab.search.stages import Size, Stage
from evelab.search.sweeps import Sweeps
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
    masks_last: bool = False
    """Use recorded masks only where nothing is found without them."""
    first_sample: int = 0
    seed: int = 0


class SearchPlan:
    """
    Args:
        sets: with their keys and a text.
        width: so many neighbouring samples are summed as they are read.
    """

    def __init__(
        self, sets: Sequence[TraceSet], design: Design, algorithm: Algorithm, options: SearchOptions, width: int
    ) -> None:
        self._sets = sets
        self._algorithm = algorithm
        self._options = options
        self._width = width
        stretches = design.steady_stretches([len(part) for part in sets])
        traces = stack_rows([part.traces for part in sets])
        samples = read_features(traces, width, stretches, first_sample=options.first_sample)
        self._size = Size(len(traces), samples.count)
        self._sweeps = Sweeps(samples, Executions.of(sets, algorithm, design), options.seed)
        self._inputs = self._sweeps.inputs
        self._testable = _testable(self._inputs)
        self._candidates = [one for one in self._testable if options.question.covers(one, algorithm)]
        self._weakest: dict[int, float] = {}
        self._public: dict[int, PublicLeak] = {}

    def run(self, progress: Progress, *, only_glance: bool = False) -> Search:
        """The first stages always run, since they name what models are fitted to. The others only until a leak."""
        steps: dict[Stage, Callable[[], Evidence]] = {
            Stage.TEXT_LIKE: self._texts,
            Stage.OUTER_ROUNDS: self._outer_rounds,
            Stage.RECORDED_MASKS: self._recorded_shares,
            Stage.INNER_ROUNDS: self._inner_rounds,
            Stage.USUAL_PAIRS: self._usual_pairs,
            Stage.OUTER_PAIRS: self._outer_pairs,
            Stage.UNUSUAL_PAIRS: self._unusual_pairs,
            Stage.TRIPLES: self._triples,
            Stage.OTHER_DIRECTION: self._other_direction,
            Stage.OTHER_ROWS: self._rows_out_of_step,
        }
        first, later = self._order(list(steps), only_glance=only_glance)
        evidence = Evidence()
        for index, stage in enumerate([*first, *later]):
            if stage in later and (evidence.findings or only_glance):
                rest = "the rest of the search, which stopped once it had found a leak"
                return self._result(replace(evidence, not_tested=(rest,)))
            progress("Searching for leaks", index / len(steps))
            evidence += steps[stage]()
        return self._result(evidence + Evidence(not_tested=tuple(self._blind_spots())))

    def _order(self, stages: list[Stage], *, only_glance: bool) -> tuple[list[Stage], list[Stage]]:
        first = [Stage.TEXT_LIKE, Stage.OUTER_ROUNDS, Stage.RECORDED_MASKS]
        if self._size.is_small and not only_glance:
            first.append(Stage.INNER_ROUNDS)
        later = [stage for stage in stages if stage not in first]
        later.sort(key=lambda stage: stage is not Stage.USUAL_PAIRS)  # the likeliest leak
        if self._options.masks_last:
            first.remove(Stage.RECORDED_MASKS)
            later.insert(-1, Stage.RECORDED_MASKS)
        return first, later

    def _result(self, evidence: Evidence) -> Search:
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
        evidence = self._products(Stage.USUAL_PAIRS, hypotheses, 2, every_resolution=True)
        if evidence.findings:  # the search stops here, and bytes that leak may be those of one word
            evidence += self._products(Stage.OUTER_PAIRS, self._words(), 2, every_resolution=True)
        return evidence

    def _outer_pairs(self) -> Evidence:
        hypotheses = hypotheses_of(self._of(Priority.OUTER_ROUND), self._inputs, WEIGHT, ZERO)
        return self._products(Stage.OUTER_PAIRS, hypotheses, 2, every_resolution=self._size.is_small)

    def _unusual_pairs(self) -> Evidence:
        hypotheses = hypotheses_of(self._of(Priority.UNUSUAL), self._inputs, WEIGHT, ZERO)
        hypotheses += hypotheses_of(self._of(Priority.USUAL_TARGET), self._inputs, *SINGLE_BITS)
        return self._products(Stage.UNUSUAL_PAIRS, hypotheses, 2, every_resolution=False)

    def _triples(self) -> Evidence:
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
        if not hypotheses:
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
        candidates = [one for one in _testable(inputs) if one.priority is Priority.USUAL_TARGET]
        candidates = [one for one in candidates if question.covers(one, inputs.algorithm)]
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
        predictions = list(np.bitwise_count(traces.texts[list(self._public)]))
        # A device may remember the last text, but less clearly than it shows the present one.
        floors = [float(leak.linear_z.max()) for leak in self._public.values()]
        for candidate in self._of(Priority.USUAL_TARGET):
            predictions.append(Hypothesis(candidate).predict(traces.values))
            floors.append(0.0)
        if (lag := strongest_lag(self._sweeps.samples, np.array(predictions), floors)) is not None:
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

    def _blind_spots(self) -> Iterator[str]:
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
        if not any(leak.linear_z.any() for leak in self._public.values()):
            yield "whether the traces see the device at all, since not even the texts leak"


def _testable(inputs: Executions) -> list[Candidate]:
    """Under one key, a value of the key alone is a constant, and only a linear byte can be told from the text."""
    return [
        candidate
        for candidate in inputs.candidates()
        if not (candidate.variable.is_key or (candidate.variable.is_linear and candidate.text is None))
        or inputs.key_varies(candidate.variable)
    ]


def _covered(stage: Stage) -> Evidence:
    return Evidence(tested=(stage.covers,))


def _public_or_key(name: str, sample: int) -> Doubt:
    reason = (
        f"the traces depend on {name} near sample {sample} in a way that may or may not involve the key; "
        "check the key, or capture with varying keys"
    )
    return Doubt(Cause.PUBLIC_OR_KEY, reason)
