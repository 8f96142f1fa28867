"""The checks of a capture, and the search for the values that leak in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import for_target
from evelab.core.parallel import one_blas_thread
from evelab.core.progress import Progress, silent
from evelab.core.words import numbered
from evelab.evidence.checks import capture_doubts, key_doubts, target_doubts
from evelab.evidence.verdict import Evidence
from evelab.preparation.capture import Capture
from evelab.preparation.design import Design
from evelab.preparation.sets import keyed
from evelab.search.plan import SearchOptions, SearchPlan
from evelab.search.question import Question
from evelab.search.result import Search
from evelab.traces.dataset import TraceSet

FEWEST_TRACES = 8
MOST_TRACES = 2_000_000
MOST_VALUES = 1 << 29
"""Held as bytes; of a larger capture, neighbouring samples are summed."""
GLANCED_TRACES = 1200
GLANCED_SAMPLES = 3200
GLANCE_SHARE = 0.1
"""Raw traces mostly leak so clearly that sums of their samples in a few traces show it, at this part of the level."""


def search(
    capture: Capture, question: Question, seed: int, progress: Progress = silent, *, masks_last: bool = False
) -> Search:
    """On each framing until one leaks, with every doubt about the capture."""
    algorithm = for_target(capture.algorithm, question.target)
    found = Search(algorithm, _checked(capture, question, algorithm))
    if capture.design is None or len(capture.design) < FEWEST_TRACES:
        return found.adding(
            Evidence(not_tested=("any intermediate value, which takes traces with their key and a text",))
        )
    options = SearchOptions(
        question,
        1 / len(capture.framings),
        not capture.identification.direction_known,
        masks_last,
        capture.framings[0].columns.start,
        seed,
    )
    for framing in capture.framings:
        progress("Reading the traces for the search", 0)
        with one_blas_thread():
            result = _of_sets(keyed(capture.framed_sets(framing)), capture.design, algorithm, options, progress)
        findings = [replace(finding, aligned=framing.alignment is not None) for finding in result.evidence.findings]
        evidence = found.evidence + replace(result.evidence, findings=tuple(findings))
        found = replace(result, evidence=evidence, nonlinear_bytes=found.nonlinear_bytes | result.nonlinear_bytes)
        if findings:
            break
    return found


def _of_sets(
    sets: Sequence[TraceSet], design: Design, algorithm: Algorithm, options: SearchOptions, progress: Progress
) -> Search:
    samples = sets[0].samples
    if samples > 8 * GLANCED_SAMPLES and len(sets[0]) > GLANCED_TRACES:
        first = slice(GLANCED_TRACES)
        glance = replace(options, share=options.share * GLANCE_SHARE)
        plan = SearchPlan([sets[0].take(first)], design.take(first), algorithm, glance, -(-samples // GLANCED_SAMPLES))
        if (found := plan.run(progress, only_glance=True)).findings:
            return found
        options = replace(options, share=options.share - glance.share)
    left_out = Evidence()
    if len(design) > MOST_TRACES:
        sets = [part.take(slice(max(len(part) * MOST_TRACES // len(design), 1))) for part in sets]
        design = Design.of(sets)
        left_out = Evidence(not_tested=(f"the traces past the first {len(design):,}",))
    found = SearchPlan(sets, design, algorithm, options, -(-len(design) * samples // MOST_VALUES)).run(progress)
    return replace(found, evidence=left_out + found.evidence)


def _checked(capture: Capture, question: Question, algorithm: Algorithm) -> Evidence:
    target = algorithm.target("first-round")
    if algorithm.is_custom:
        doubts = [*key_doubts(capture, [], is_custom=True), *target_doubts(capture, target, question.key_bytes)]
    else:
        doubts = key_doubts(capture, question.key_bytes if target.is_text_byte else None, is_custom=False)
    doubts += capture_doubts(capture)
    return Evidence(doubts=tuple(doubts), not_tested=tuple(_narrowing(capture, question, algorithm)))


def _narrowing(capture: Capture, question: Question, algorithm: Algorithm) -> Iterator[str]:
    if question.key_bytes is not None:
        yield f"anything but key {numbered(algorithm.part_name, question.key_bytes)} in the outer rounds, as was asked"
    if (target := question.target) is not None:
        only = "the given target" if target.is_custom else f"round {algorithm.round_of(target)}"
        yield f"anything but {only}, as was asked"
    yield from capture.framings[0].left_out()
    if capture.design is not None and len(capture.design) < sum(len(part.data) for part in capture.sets):
        yield "the attack traces in the search, since their key is unknown"
