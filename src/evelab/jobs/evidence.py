"""What the traces show without a model: the checks of the capture, the search, and CPA without the key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.catalogue import for_target
from evelab.algorithms.targets import Target
from evelab.attacks.cpa.attempts import Attempt, attempts_at, variants_of
from evelab.attacks.cpa.round_key import ByteGuess, Cpa
from evelab.attacks.cpa.true_ranks import pooled_ranks
from evelab.attacks.scoring.significance import FOLLOWS_FROM_PUBLIC, ONE_CLASS, untestable
from evelab.core.progress import Progress
from evelab.core.words import numbered
from evelab.evidence.checks import capture_doubts, key_doubts
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding, Search
from evelab.evidence.verdict import CPA_SHARE, LEVEL, SEARCH_SHARE
from evelab.preparation.capture import Capture
from evelab.preparation.framing import Framing
from evelab.preparation.sets import joined, under_one_key
from evelab.search.hypotheses import Question
from evelab.search.plan import SearchOptions, search
from evelab.search.sweeps import Levels
from evelab.traces.dataset import TraceSet

PAIRED_EFFORT = 0.3
"""Of the work that `cpa` spends at order 2, the check of a stated key spends so much."""
VIEWS, FRAMINGS = 2, 2


def searched(
    capture: Capture, question: Question, seed: int, progress: Progress, *, masks_last: bool = False
) -> Search:
    """The search on each framing until one leaks, with every doubt about the capture."""
    options = SearchOptions(
        Levels(LEVEL * SEARCH_SHARE / len(capture.framings), LEVEL),
        question,
        not capture.identification.direction_known,
        masks_last,
        capture.framings[0].columns.start,
        seed,
    )
    algorithm = for_target(capture.algorithm, question.target)
    doubts: list[Doubt] = []
    nonlinear: frozenset[tuple[str, int]] = frozenset()
    for framing in capture.framings:
        result = search(capture.framed_sets(framing), algorithm, options, progress)
        doubts, nonlinear = [*doubts, *result.doubts], nonlinear | result.nonlinear_bytes
        if result.findings:
            doubts = []
            result = replace(
                result,
                findings=[replace(finding, aligned=framing.alignment is not None) for finding in result.findings],
            )
            break
    # The checks of the inputs go by the text's bytes, which only AES's parts are.
    by_byte = algorithm.guesses_are_ample
    checked_bytes = question.key_bytes if by_byte else [] if algorithm.is_custom else None
    doubts = [
        *key_doubts(capture, checked_bytes, standard_algorithm=not algorithm.is_custom),
        *(_custom_doubts(capture, question, algorithm.target("first-round")) if algorithm.is_custom else ()),
        *capture_doubts(capture),
        *doubts,
    ]
    not_tested = [*_narrowing(capture, question), *result.not_tested]
    return replace(result, doubts=list(dict.fromkeys(doubts)), not_tested=not_tested, nonlinear_bytes=nonlinear)


def _custom_doubts(capture: Capture, question: Question, target: Target) -> Iterator[Doubt]:
    keyed = [part.data for part in capture.sets if part.data.key is not None and target.field in part.data.fields]
    if not keyed or (whole := joined(keyed)).key is None:
        return
    reasons: dict[str, list[int]] = {}
    for part in question.key_bytes or range(whole.byte_count(target)):
        hypotheses = whole.hypotheses(target, part)
        if reason := untestable(hypotheses) or (ONE_CLASS if len(hypotheses.classes) == 1 else None):
            reasons.setdefault(reason, []).append(part)
    yield from (Doubt(Cause.UNTESTABLE_TARGET, f"{why} ({numbered('part', parts)})") for why, parts in reasons.items())


def _narrowing(capture: Capture, question: Question) -> Iterator[str]:
    if question.key_bytes is not None:
        asked = numbered(for_target(capture.algorithm, question.target).part_name, question.key_bytes)
        yield f"anything but key {asked} in the outer rounds, as was asked"
    if (target := question.target) is not None:
        only = "the given target" if target.is_custom else f"round {capture.algorithm.round_of(target)}"
        yield f"anything but {only}, as was asked"
    yield from capture.framings[0].left_out()


def with_cpa(found: Search, capture: Capture, question: Question, progress: Progress) -> Search:
    """CPA needs no key. So it shows what an attacker gets without profiling, and notices a wrongly stated key."""
    for framing in capture.framings:
        data = under_one_key(capture.framed_sets(framing))
        if data is None or len(data) < 3:
            break
        # Under a key that the texts confirm, the search has tested all that CPA could find.
        if (
            not found.findings
            and found.weakest_leak.keys() >= {1}
            and data.key is not None
            and capture.identification.key_confirmed
        ):
            break
        variants = variants_of(capture, found.algorithm)
        confirmed = data.key is not None and capture.identification.key_confirmed
        for attempt in _worth_trying(found, question, framing, data, key_confirmed=confirmed):
            parts = range(data.byte_count(attempt.target))
            key_bytes = [byte for byte in question.key_bytes or parts if byte in parts]
            result = attempt.run(data, key_bytes, variants, staged=bool(found.findings), progress=progress)
            if not found.findings and any(result.found):
                result = attempt.run(data, key_bytes, variants, staged=True, progress=progress)
            findings, doubts = _judged(attempt, result, data, found)
            if not confirmed and _matches_by_chance(result, data):
                round = found.algorithm.round_of(result.target)
                others = [finding for finding in found.findings if finding.round != round]
                return replace(found, findings=others, doubts=[*doubts, *found.doubts])
            findings = [replace(finding, aligned=framing.alignment is not None) for finding in findings]
            found = replace(found, findings=[*findings, *found.findings], doubts=[*doubts, *found.doubts])
            if findings:  # what was too weak for the search to prove is settled
                found = replace(found, doubts=[one for one in found.doubts if one.cause is not Cause.PUBLIC_OR_KEY])
            if findings or (doubts and attempt.target.guesses_are_ample):
                return found
            nonlinear = {(attempt.target.field, part.byte) for part in result.bytes if part.noise_chance <= LEVEL}
            found = replace(found, nonlinear_bytes=found.nonlinear_bytes | nonlinear)
    return replace(found, doubts=list(dict.fromkeys(found.doubts)))


def _first_order_names(algorithm: Algorithm) -> tuple[str, ...]:
    """With few guesses the search proves less, and the stated key's ranks in CPA must show the rest."""
    if algorithm.guesses_are_ample:
        return algorithm.usual_targets
    linear = [name for name, target in algorithm.named_targets.items() if target.linear and "round" in name]
    return (*algorithm.usual_targets, *algorithm.other_targets, *linear)


def _worth_trying(
    found: Search, question: Question, framing: Framing, data: TraceSet, *, key_confirmed: bool
) -> Iterator[Attempt]:
    algorithm, first = found.algorithm, framing.columns.start

    def targets(names: Sequence[str]) -> list[Target]:
        if question.target is None:
            return algorithm.targets(*names)
        round = algorithm.round_of(question.target)
        return [one for one in algorithm.targets(*names) if algorithm.round_of(one) == round] or [question.target]

    first_order = targets(_first_order_names(algorithm))
    if found.findings:
        aligned = framing.alignment is not None
        leaking = [finding.target for finding in found.findings if finding.order == 1 and finding.aligned == aligned]
        first_order = [target for target in dict.fromkeys(leaking) if target in first_order]
    yield from attempts_at(1, first_order, data, first)
    masked = targets(algorithm.masked_targets)
    if key_confirmed and algorithm.guesses_are_ample:
        masked = []
    elif found.findings:
        # A wrongly stated key may match the right one in a small part, and CPA notices that.
        unsure = not key_confirmed and not algorithm.guesses_are_ample
        leaking = [finding.target for finding in found.findings if finding.order == 2 and unsure]
        masked = [target for target in masked if target in leaking]
    yield from attempts_at(2, masked, data, first, PAIRED_EFFORT)


def _tests(algorithm: Algorithm) -> float:
    """What a p-value of CPA is multiplied by."""
    attempts = FRAMINGS * (len(_first_order_names(algorithm)) + VIEWS * len(algorithm.masked_targets))
    return attempts * (1 if algorithm.guesses_are_ample else 2) / CPA_SHARE


def _judged(attempt: Attempt, result: Cpa, data: TraceSet, found: Search) -> tuple[list[Finding], list[Doubt]]:
    target, noun, tests = result.target, found.algorithm.part_name, _tests(found.algorithm)
    hits, doubts = [byte for byte in result.bytes if byte.found], []
    # A key that turns a plaintext into its ciphertext is no accident.
    p_value = min([byte.p_value * tests for byte in hits] + [1e-30 if result.confirmed else 1])
    if data.fixed_key is not None and target.has_round_key(data.fixed_key):
        truth = target.round_key(data.fixed_key)
        if wrong := [byte.byte for byte in hits if truth[byte.byte] not in (byte.best_guess, *byte.ties)]:
            reason = f"CPA finds another key than the stated one in {numbered(noun, wrong)}; check the key"
            doubts.append(Doubt(Cause.WRONG_KEY, reason))
        if not result.confirmed:
            hits = [byte for byte in hits if byte.byte not in wrong]
            p_value = min((_for_stated_key(byte, target) * tests for byte in hits), default=1)
        if p_value > LEVEL and not target.guesses_are_ample and not found.findings:
            chance, first = pooled_ranks(result.bytes, truth[[byte.byte for byte in result.bytes]])
            if first and chance * tests <= LEVEL:
                return [_finding(attempt, result, data, first, chance * tests)], []
    if hits and p_value <= LEVEL:
        finding = _finding(attempt, result, data, hits, p_value)
        key = None if result.key is None or result.length_assumed else result.key.tobytes().hex()
        needed = attempt.traces_needed(data, result)
        return [replace(finding, method=attempt.name, key=key, traces_needed=needed, is_attack=True)], doubts
    if hits and not found.findings:
        reason = f"CPA singles out a guess at key {noun} {hits[0].byte}, but only just; capture more traces"
        doubts.append(Doubt(Cause.PUBLIC_OR_KEY, reason))
    linear = [byte.byte for byte in result.bytes if not byte.history[-1].partial.any()]
    if linear and target.is_custom and np.ptp(data.traces[:100]):
        doubts.append(Doubt(Cause.UNTESTABLE_TARGET, f"{FOLLOWS_FROM_PUBLIC} ({numbered('part', linear)})"))
    return [], doubts


def _matches_by_chance(result: Cpa, data: TraceSet) -> bool:
    """Whether CPA finds another key, with which the stated one shares no more small parts than any would."""
    target, hits = result.target, [byte for byte in result.bytes if byte.found]
    if (
        target.guesses_are_ample
        or result.confirmed
        or data.fixed_key is None
        or not target.has_round_key(data.fixed_key)
    ):
        return False
    truth = target.round_key(data.fixed_key)
    right = sum(truth[byte.byte] in (byte.best_guess, *byte.ties) for byte in hits)
    return 0 < 2 * right < len(hits) and special.bdtrc(right - 1, len(hits), 1 / target.guesses) > LEVEL


def _for_stated_key(byte: ByteGuess, target: Target) -> float:
    """The p-value, in which the shape of one given guess needs no correction for the others."""
    return byte.p_value if target.guesses_are_ample else max(byte.p_value / target.guesses, byte.noise_chance)


def _finding(attempt: Attempt, result: Cpa, data: TraceSet, hits: Sequence[ByteGuess], p_value: float) -> Finding:
    best = min(hits, key=lambda byte: (byte.p_value, -byte.history[-1].plain[byte.best_guess]))
    samples = tuple(attempt.position(best.sample))
    return Finding(
        numbered(result.target.variable, (result.target.place_of(byte.byte) for byte in hits)),
        result.algorithm.round_of(result.target),
        attempt.order,
        samples,
        tuple((sample, sample) for sample in samples),
        p_value,
        float(best.history[-1].plain[best.best_guess] * len(data) ** 0.5),
        f"the stated key's ranks in {attempt.name}",
        tuple(byte.byte for byte in hits),
        result.target,
        ranges_by_byte={
            byte.byte: tuple((sample, sample) for sample in attempt.position(byte.sample)) for byte in hits
        },
    )
