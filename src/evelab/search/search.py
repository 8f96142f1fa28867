"""The checks of a capture, and the search for the values that leak in it."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import for_target
from evelab.core.arrays import IndexArray
from evelab.core.memory import give_back_memory
from evelab.core.parallel import Machines, Mapper, delegated, machine_count, meanwhile, one_blas_thread, thread_map
from evelab.core.progress import Progress, silent
from evelab.core.words import numbered
from evelab.evidence.checks import capture_doubts, key_doubts, target_doubts
from evelab.evidence.verdict import Evidence
from evelab.preparation.capture import Capture
from evelab.preparation.design import Design
from evelab.preparation.executions import both_texts
from evelab.preparation.framing import Framing
from evelab.preparation.modes import CFB
from evelab.preparation.sets import joined, keyed
from evelab.search.control import control_doubts, unconfirmed_key
from evelab.search.plan import SearchOptions, SearchPlan
from evelab.search.question import Question
from evelab.search.reading import Reading
from evelab.search.repeats import RepeatedInputs, repeated_rows
from evelab.search.result import Search
from evelab.search.schedule import MOST_HANDS, Hand, Played, glance, joined_hands, run_stages
from evelab.traces.dataset import TraceSet

FEWEST_TRACES = 8
MOST_TRACES = 2_000_000
GLANCED_TRACES = 1200
GLANCED_SAMPLES = 3200
GLANCE_SHARE = 0.1
"""Raw traces mostly leak so clearly that sums of their samples in a few traces show it, at this part of the level."""


def search(
    capture: Capture,
    question: Question,
    seed: int,
    progress: Progress = silent,
    mapper: Mapper = thread_map,
    *,
    masks_last: bool = False,
) -> Search:
    """On each framing until one leaks, with every doubt about the capture."""
    algorithm = for_target(capture.algorithm, question.target)
    identified = capture.identification
    feeds_back = any(convention.mode is CFB for convention in identified.conventions)
    share = 1 / len(capture.framings)
    options = SearchOptions(question, share, not identified.direction_known, seed, feeds_back, masks_last)
    design = capture.design
    checks = partial(delegated, mapper, partial(_checked, capture, question, algorithm), silent)
    # The checks leave a core idle, and so does the start of the search. A job must not change while it is packed.
    with one_blas_thread(), nullcontext(checks) if isinstance(mapper, Machines) else meanwhile(checks) as checked:
        if design is None or len(design) < FEWEST_TRACES:
            untested = "any intermediate value, which takes traces with their key and a text"
            found = Search(algorithm, Evidence(not_tested=(untested,)))
        else:
            found = _listed_values(capture, design, algorithm, options, progress, mapper)
        found = replace(found, evidence=checked() + found.evidence)
        if not (found.evidence.findings or question.is_narrowed):
            found = found.adding(_repeated_inputs(capture, algorithm, share, progress, mapper))
        if not found.findings:
            progress("Looking for the texts' own leak", 0)
            found = found.adding(Evidence(doubts=control_doubts(capture)))
    give_back_memory()
    return found


def _listed_values(
    capture: Capture, design: Design, algorithm: Algorithm, options: SearchOptions, progress: Progress, mapper: Mapper
) -> Search:
    found = Search(algorithm)
    for framing in capture.framings:
        progress("Searching for leaks", 0)
        view = _View(keyed(capture.framed_sets(framing)), design, framing)
        result = _of_view(view, algorithm, options, progress, mapper)
        evidence = found.evidence + _in_framing(result.evidence, framing)
        found = replace(result, evidence=evidence, nonlinear_bytes=found.nonlinear_bytes | result.nonlinear_bytes)
        if evidence.findings:
            break
    return found


def _in_framing(evidence: Evidence, framing: Framing) -> Evidence:
    findings = [replace(finding, aligned=framing.alignment is not None) for finding in evidence.findings]
    return replace(evidence, findings=tuple(findings))


@dataclass(frozen=True)
class _View:
    sets: Sequence[TraceSet]
    design: Design
    framing: Framing

    def __len__(self) -> int:
        return len(self.design)

    def limited(self) -> tuple["_View", Evidence]:
        if len(self) <= MOST_TRACES:
            return self, Evidence()
        sets = [part.take(slice(max(len(part) * MOST_TRACES // len(self), 1))) for part in self.sets]
        view = _View(sets, Design.of(sets), self.framing)
        return view, Evidence(not_tested=(f"the traces past the first {len(view):,}",))

    def reading(self, progress: Progress, width: int = 1) -> Reading:
        framing = self.framing
        first_sample = framing.columns.start
        weighs = framing.shows_noise
        return Reading.of(self.sets, self.design, first_sample, width, framing.tested, weighs=weighs, progress=progress)

    def plan(self, algorithm: Algorithm, options: SearchOptions, progress: Progress, width: int = 1) -> SearchPlan:
        return SearchPlan(self.sets, self.reading(progress, width), self.design, algorithm, options)


def _of_view(view: _View, algorithm: Algorithm, options: SearchOptions, progress: Progress, mapper: Mapper) -> Search:
    samples = len(view.framing.tested)
    if samples > 8 * GLANCED_SAMPLES and len(view.sets[0]) > GLANCED_TRACES:
        first = slice(GLANCED_TRACES)
        few = _View([view.sets[0].take(first)], view.design.take(first), view.framing)
        brief = replace(options, share=options.share * GLANCE_SHARE)
        if (found := delegated(mapper, partial(_glance, few, algorithm, brief), progress)).findings:
            return found
        options = replace(options, share=options.share - brief.share)
    view, left_out = view.limited()
    count = min(machine_count(mapper), MOST_HANDS)
    play = partial(_played, view, algorithm, options)
    if count == 1:
        hands = [delegated(mapper, partial(play, Hand()), progress)]
    else:
        hands = mapper(partial(play, progress=silent), [Hand(number, count) for number in range(count)])
    found = joined_hands(hands)
    return replace(found, evidence=left_out + found.evidence)


def _glance(view: _View, algorithm: Algorithm, options: SearchOptions, progress: Progress) -> Search:
    with one_blas_thread():
        return glance(view.plan(algorithm, options, progress, -(-len(view.framing.tested) // GLANCED_SAMPLES)))


def _played(view: _View, algorithm: Algorithm, options: SearchOptions, hand: Hand, progress: Progress) -> Played:
    with one_blas_thread():
        return run_stages(view.plan(algorithm, options, progress), progress, hand)


def _repeated_inputs(
    capture: Capture, algorithm: Algorithm, share: float, progress: Progress, mapper: Mapper
) -> Evidence:
    """Of the traces whose key is known, or else of the first set."""
    evidence = Evidence()
    for framing in capture.framings:
        view = _compared(capture, capture.framed_sets(framing), framing)
        if (rows := repeated_rows(view.design)) is None or evidence.findings:
            break
        evidence += delegated(mapper, partial(_between_inputs, capture, view, rows, algorithm, share), progress)
    return evidence


def _between_inputs(
    capture: Capture, view: _View, rows: IndexArray, algorithm: Algorithm, share: float, progress: Progress
) -> Evidence:
    framing = view.framing
    with one_blas_thread():
        reading = view.reading(progress)
        progress("Comparing the traces of each input", 0)
        repeated = RepeatedInputs(reading, both_texts(joined(view.sets), algorithm), view.design, rows, share)
        is_tested = view.design.keys_vary or (capture.identification.key_confirmed and not algorithm.is_custom)
        shown = repeated.evidence(key_additions_tested=is_tested)
        if shown.findings and framing.alignment is not None:
            sets = [part.data.with_traces(framing.filtered(part.data.traces)) for part in capture.sets]
            unaligned = joined(_compared(capture, sets, framing).sets).traces
            shown = repeated.unless_made_by(framing.alignment.shifts(unaligned), shown)
    return _in_framing(shown, framing)


def _compared(capture: Capture, sets: Sequence[TraceSet], framing: Framing) -> _View:
    sets = keyed(sets) or sets[:1]
    return _View(sets, capture.design or Design.of(sets), framing).limited()[0]


def _checked(capture: Capture, question: Question, algorithm: Algorithm, progress: Progress) -> Evidence:
    progress("Checking the capture", 0)
    target = algorithm.target("first-round")
    if algorithm.is_custom:
        doubts = [*key_doubts(capture, [], is_custom=True), *target_doubts(capture, target, question.key_bytes)]
    else:
        doubts = key_doubts(capture, question.key_bytes if target.is_text_byte else None, is_custom=False)
    doubts += capture_doubts(capture)
    if capture.design is not None and (algorithm.is_custom or capture.identification.matching is None):
        doubts.append(unconfirmed_key(is_custom=algorithm.is_custom))
    return Evidence(doubts=tuple(doubts), not_tested=tuple(_narrowing(capture, question, algorithm)))


def _narrowing(capture: Capture, question: Question, algorithm: Algorithm) -> Iterator[str]:
    if question.key_bytes is not None:
        yield f"anything but key {numbered(algorithm.part_name, question.key_bytes)} in the outer rounds, as was asked"
    if (target := question.target) is not None:
        only = "the given target" if target.is_custom else f"round {algorithm.round_of(target)}"
        yield f"anything but {only}, as was asked"
    yield from capture.framings[0].left_out()
    yield from capture.identification.not_tested
    if capture.design is not None and len(capture.design) < sum(len(part.data) for part in capture.sets):
        yield "the attack traces in the search, since their key is unknown"
