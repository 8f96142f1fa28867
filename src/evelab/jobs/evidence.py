"""What the traces show without a model: the checks of the capture, the search, and CPA without the key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.core.progress import Progress
from evelab.jobs.attempts import Attempt, paired_views, usable
from evelab.jobs.cpa import MASKED_ENDS, USUAL_ENDS, known_key_length
from evelab.preparation.doubts import Cause, Doubt, numbered
from evelab.preparation.framing import Framing
from evelab.preparation.prepared import Prepared
from evelab.preparation.sets import under_one_key
from evelab.scoring.verdict import CPA_SHARE, LEVEL, SEARCH_SHARE
from evelab.search.cpa import Cpa
from evelab.search.findings import Finding, Search
from evelab.search.hypotheses import Question
from evelab.search.plan import SearchOptions, search
from evelab.search.sweeps import Levels
from evelab.traces.dataset import TraceSet

PAIRED_WORK = 3e8
"""The products that the check of a stated key sums at order 2."""
MOST_ATTEMPTS = 14
"""Three targets at order 1 and two on two views at order 2, aligned and not."""


def searched(
    prepared: Prepared, question: Question, seed: int, progress: Progress, *, masks_last: bool = False
) -> Search:
    """The search on each framing until one leaks, with every doubt about the capture."""
    options = SearchOptions(
        Levels(LEVEL * SEARCH_SHARE / len(prepared.framings), LEVEL),
        question,
        not prepared.identification.direction_known,
        masks_last,
        prepared.framings[0].columns.start,
        seed,
    )
    doubts: list[Doubt] = []
    nonlinear: frozenset[tuple[str, int]] = frozenset()
    for framing in prepared.framings:
        result = search(prepared.framed_sets(framing), prepared.algorithm, options, progress)
        doubts, nonlinear = [*doubts, *result.doubts], nonlinear | result.nonlinear_bytes
        if result.findings:
            doubts = []
            result = replace(
                result,
                findings=[replace(finding, aligned=framing.alignment is not None) for finding in result.findings],
            )
            break
    limitation = question.target.limitation if question.target else None
    doubts = [
        *([Doubt(Cause.UNTESTABLE_TARGET, limitation)] if limitation else []),
        *prepared.key_doubts(question.key_bytes, standard_algorithm=not question.is_custom),
        *prepared.capture_doubts(),
        *doubts,
    ]
    not_tested = [*_narrowing(prepared, question), *result.not_tested]
    return replace(result, doubts=list(dict.fromkeys(doubts)), not_tested=not_tested, nonlinear_bytes=nonlinear)


def _narrowing(prepared: Prepared, question: Question) -> Iterator[str]:
    if question.key_bytes is not None:
        yield f"anything but key {numbered('byte', question.key_bytes)} in the outer rounds, as was asked"
    if (target := question.target) is not None:
        only = "the given target" if target.is_custom else f"round {prepared.algorithm.round_of(target)}"
        yield f"anything but {only}, as was asked"
    framing = prepared.framings[0]
    if framing.columns != slice(0, framing.samples):
        yield f"the samples outside {framing.columns.start} to {framing.columns.stop - 1}"


def with_cpa(found: Search, prepared: Prepared, question: Question, progress: Progress) -> Search:
    """CPA needs no key. So it shows what an attacker gets without profiling, and notices a wrongly stated key."""
    if question.target is not None and question.target.limitation:
        return found
    for framing in prepared.framings:
        data = under_one_key(prepared.framed_sets(framing))
        if data is None or len(data) < 3:
            break
        # Under a key that the texts confirm, the search has tested all that CPA could find.
        if (
            not found.findings
            and found.weakest_leak.keys() >= {1}
            and data.key is not None
            and prepared.identification.key_confirmed
        ):
            break
        for attempt in _attempts(found, prepared, question, framing, data):
            key_bytes = [
                byte
                for byte in question.key_bytes or range(Algorithm.block_bytes)
                if byte < data.byte_count(attempt.target)
            ]
            result = attempt.run(
                data, key_bytes, known_key_length(prepared), staged=bool(found.findings), progress=progress
            )
            if not found.findings and any(result.found):
                result = attempt.run(data, key_bytes, known_key_length(prepared), staged=True, progress=progress)
            findings, doubts = _judged(attempt, result, data, known=found.findings)
            findings = [replace(finding, aligned=framing.alignment is not None) for finding in findings]
            found = replace(found, findings=[*findings, *found.findings], doubts=[*doubts, *found.doubts])
            if findings or doubts:
                return found
    return found


def _attempts(
    found: Search, prepared: Prepared, question: Question, framing: Framing, data: TraceSet
) -> Iterator[Attempt]:
    def targets(names: Sequence[str]) -> list[Target]:
        chosen = [question.target] if question.target and question.is_custom else found.algorithm.targets(*names)
        return [target for target in usable(chosen, data) if question.covers_text(target.field)]

    first = framing.columns.start
    first_order = targets(USUAL_ENDS)
    if found.findings:
        aligned = framing.alignment is not None
        leaking = [finding.target for finding in found.findings if finding.order == 1 and finding.aligned == aligned]
        first_order = [target for target in first_order if target in leaking]
    yield from (Attempt(target, data.traces, first + np.arange(data.samples)) for target in first_order)
    if not found.findings and (data.key is None or not prepared.identification.key_confirmed):
        for traces, samples in paired_views(data.traces, first, PAIRED_WORK):
            yield from (Attempt(target, traces, samples, 2) for target in targets(MASKED_ENDS))


def _judged(
    attempt: Attempt, result: Cpa, data: TraceSet, known: Sequence[Finding]
) -> tuple[list[Finding], list[Doubt]]:
    hits, doubts = [byte for byte in result.bytes if byte.found], []
    if data.fixed_key is not None and result.target.has_round_key(data.fixed_key):
        truth = result.target.round_key(data.fixed_key)
        if wrong := [byte.byte for byte in hits if byte.best_guess != truth[byte.byte]]:
            reason = f"CPA finds another key than the stated one in {numbered('byte', wrong)}; check the key"
            doubts.append(Doubt(Cause.WRONG_KEY, reason))
            hits = hits if result.confirmed else [byte for byte in hits if byte.byte not in wrong]
    if not hits:
        return [], doubts
    best = min(hits, key=lambda byte: byte.p_value)
    # A key that turns a plaintext into its ciphertext is no accident.
    p_value = min(best.p_value * MOST_ATTEMPTS / CPA_SHARE, 1e-30 if result.confirmed else 1)
    if p_value > LEVEL:
        unsure = Doubt(
            Cause.PUBLIC_OR_KEY, f"CPA singles out a guess at key byte {best.byte}, but only just; capture more traces"
        )
        return [], doubts + [unsure] * (not known)
    samples = tuple(attempt.position(best.sample))
    finding = Finding(
        numbered(result.target.variable, (result.target.place_of(byte.byte) for byte in hits)),
        result.algorithm.round_of(result.target),
        attempt.order,
        samples,
        tuple((sample, sample) for sample in samples),
        p_value,
        float(best.history[-1].plain[best.best_guess] * len(data) ** 0.5),
        attempt.name,
        tuple(byte.byte for byte in hits),
        result.target,
        key=None if result.key is None or result.length_assumed else result.key.tobytes().hex(),
        traces_needed=attempt.traces_needed(data, result),
        ranges_by_byte={
            byte.byte: tuple((sample, sample) for sample in attempt.position(byte.sample)) for byte in hits
        },
        is_attack=True,
    )
    return [finding], doubts
