"""CPA beside the search. It shows what an attacker gets without profiling, and notices a wrongly stated key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target
from evelab.attacks.cpa.round_key import ByteGuess, Cpa
from evelab.attacks.cpa.schedule import TOO_FEW_FOR_PAIRS, CpaSchedule, TargetGroup, Trial
from evelab.attacks.scoring.significance import FOLLOWS_FROM_PUBLIC
from evelab.core.arrays import Array, FloatArray
from evelab.core.progress import Progress
from evelab.core.words import numbered
from evelab.evidence.decoys import chance_of_ranks, surprise_of_ranks
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Finding
from evelab.evidence.verdict import LEVEL, Evidence
from evelab.preparation.capture import Capture
from evelab.preparation.sets import under_one_key, without_dominant_inputs
from evelab.search.question import Question
from evelab.search.result import Search
from evelab.search.stages import Stage
from evelab.traces.dataset import TraceSet

PAIRED_VIEWS = 2
MOST_OFFSETS = 256
PAIRS_LEFT_OUT = f"CPA without the key at order 2: {TOO_FEW_FOR_PAIRS}"


def with_cpa(found: Search, capture: Capture, question: Question, progress: Progress) -> Search:
    """The search with CPA's evidence added, on each framing until CPA finds a part of a key."""
    for framing in capture.framings:
        data = under_one_key(capture.framed_sets(framing))
        if data is None or len(data) < 3:
            break
        data = without_dominant_inputs(data)
        aligned = framing.alignment is not None
        key_confirmed = data.key is not None and capture.identification.key_confirmed
        batches = _worth_trying(found, question, aligned=aligned, key_confirmed=key_confirmed)
        schedule = CpaSchedule(capture, data, question.key_bytes, Stage.CPA.work, progress)
        tests = len(capture.framings) * _attempts(found.algorithm) / Stage.CPA.share
        any_found = False
        for trial in schedule.trials(batches, first_in_full=bool(found.findings)):
            if any(trial.result.found):
                trial = schedule.in_full(trial)
                any_found = True
            evidence = _judged(trial, data, found, tests, key_confirmed=key_confirmed)
            findings = tuple(replace(finding, aligned=aligned) for finding in evidence.findings)
            found = found.adding(replace(evidence, findings=findings, tested=(Stage.CPA.covers,)))
            if findings:
                return found
            unexplained = [part.byte for part in trial.result.bytes if part.noise_chance <= LEVEL]
            nonlinear = {(trial.attempt.target.field, part) for part in unexplained}
            found = replace(found, nonlinear_bytes=found.nonlinear_bytes | nonlinear)
        if any_found:
            break
        if schedule.left_out:
            found = found.adding(Evidence(not_tested=(PAIRS_LEFT_OUT,)))
    return found


def _first_order_targets(algorithm: Algorithm) -> list[Target]:
    """With few guesses the search proves less, and the stated key's ranks in CPA must show the rest."""
    targets = algorithm.targets(*algorithm.usual_targets)
    if targets[0].has_many_guesses:
        return targets
    outer_rounds = {algorithm.round_of(target) for target in targets}
    linear = [one for one in algorithm.named_targets.values() if one.linear and algorithm.round_of(one) in outer_rounds]
    return list(dict.fromkeys([*targets, *algorithm.targets(*algorithm.other_targets), *linear]))


def _attempts(algorithm: Algorithm) -> int:
    """At most, on one framing. With few guesses, each is tested in two ways."""
    targets = _first_order_targets(algorithm)
    attempts = len(targets) + PAIRED_VIEWS * len(algorithm.masked_targets)
    return attempts if targets[0].has_many_guesses else 2 * attempts


def _worth_trying(found: Search, question: Question, *, aligned: bool, key_confirmed: bool) -> list[TargetGroup]:
    algorithm = found.algorithm
    by_order = {1: _first_order_targets(algorithm), 2: algorithm.targets(*algorithm.masked_targets)}
    has_many_guesses = by_order[1][0].has_many_guesses
    if question.target is not None:
        round = algorithm.round_of(question.target)
        for order, targets in by_order.items():
            by_order[order] = [one for one in targets if algorithm.round_of(one) == round] or [question.target]
    if found.findings:
        # Only an S-box that leaks is attacked; at order 2, only where a wrong key could have passed for the right one.
        findings = [finding for finding in found.findings if finding.aligned == aligned]
        findings = [one for one in findings if one.order == 1 or (one.may_match_by_chance and not key_confirmed)]
        for order, targets in by_order.items():
            found_targets = [one.target for one in findings if one.target and one.order == order]
            leaking = dict.fromkeys(form.target for target in found_targets for form in target.forms)
            by_order[order] = [target for target in leaking if target in targets]
    elif key_confirmed and has_many_guesses:
        # The search has then tested all that CPA could find, but for captures that are too small or too large for it.
        by_order[2] = []
        if 1 in found.weakest_leak:
            by_order[1] = []
    return [TargetGroup(algorithm, order, targets) for order, targets in by_order.items()]


def _judged(trial: Trial, data: TraceSet, found: Search, tests: float, *, key_confirmed: bool) -> Evidence:
    """
    Args:
        tests: what a p-value of one attack is multiplied by.
    """
    result = trial.result
    if _names_the_text(result):
        return Evidence()
    target = result.target
    noun = found.algorithm.part_name
    hits = [part for part in result.bytes if part.found]
    doubts = []
    chance = min((part.p_value for part in hits), default=1)
    if data.fixed_key is not None and target.has_round_key(data.fixed_key):
        truth = target.round_key(data.fixed_key)
        right = [part for part in hits if truth[part.byte] in (part.best_guess, *part.ties)]
        others = [part for part in hits if not _is_outdone(part, target, found)]
        if wrong := {part.byte for part in others} - {part.byte for part in right}:
            reason = f"CPA finds another key than the stated one in {numbered(noun, wrong)}; check the key"
            doubts.append(Doubt(Cause.WRONG_KEY, reason))
            if not (key_confirmed or result.confirmed) and _is_chance(len(right), len(hits), target):
                return Evidence(
                    doubts=(replace(doubts[0], refuted_rounds=frozenset([found.algorithm.round_of(target)])),)
                )
        if not result.confirmed:
            hits = right
            chance = min((_for_stated_key(part, target) for part in hits), default=1)
        if chance * tests > LEVEL and not (target.has_many_guesses or found.findings or result.confirmed):
            by_ranks, first = _pooled_ranks(result.bytes, truth[[part.byte for part in result.bytes]])
            if first and by_ranks * tests <= LEVEL:
                return Evidence((_finding(trial, data, first, by_ranks * tests),))
    if result.confirmed:  # a key that turns a plaintext into its ciphertext is no accident
        chance = min(chance, 1e-30)
    if hits and chance * tests <= LEVEL:
        finding = replace(
            _finding(trial, data, hits, chance * tests),
            method=trial.attempt.name,
            key=None if result.key is None or result.length_assumed else result.key.tobytes().hex(),
            traces_needed=trial.attempt.traces_needed(data, result),
            is_attack=True,
        )
        return Evidence((finding,), tuple(doubts))
    return Evidence(doubts=(*doubts, *_unproven(result, hits, data, noun)))


def _names_the_text(result: Cpa) -> bool:
    """The guess 0 at a linear target is the text itself, so any device gives away a key of zeros."""
    zeros = sum(0 in (part.best_guess, *part.ties) for part in result.bytes)
    return result.target.linear and bool(result.confirmed) and 2 * zeros > len(result.bytes)


def _unproven(result: Cpa, hits: Sequence[ByteGuess], data: TraceSet, noun: str) -> Iterator[Doubt]:
    if hits:
        reason = f"CPA singles out a guess at key {noun} {hits[0].byte}, but only just; capture more traces"
        yield Doubt(Cause.PUBLIC_OR_KEY, reason)
    linear = [part.byte for part in result.bytes if not part.history[-1].partial.any()]
    if linear and result.target.is_custom and np.ptp(data.traces[:100]):
        yield Doubt(Cause.UNTESTABLE_TARGET, f"{FOLLOWS_FROM_PUBLIC} ({numbered('part', linear)})")


def _is_outdone(part: ByteGuess, target: Target, found: Search) -> bool:
    """CPA knows only the weight. Where single bits leak, the stated key may explain more than its best guess does."""
    peaks = part.history[-1]
    of_part = [one.z for one in found.findings if one.target is target and one.leaking_bytes == (part.byte,)]
    return bool(max(of_part, default=0) > peaks.plain.max() * peaks.traces**0.5)


def _is_chance(right: int, found: int, target: Target) -> bool:
    """Whether the stated key shares no more parts with the one that was found than any key would."""
    return 0 < 2 * right < found and special.bdtrc(right - 1, found, 1 / target.guesses) > LEVEL


def _for_stated_key(part: ByteGuess, target: Target) -> float:
    """The p-value, in which one given guess of few needs no correction for the others."""
    return part.p_value if target.has_many_guesses else max(part.p_value / target.guesses, part.noise_chance)


def _pooled_ranks(parts: Sequence[ByteGuess], truth: Array) -> tuple[float, list[ByteGuess]]:
    """The chance that the stated key ranks so well over all parts, and the parts in which it comes first.

    A device may leak another function of the text XOR the key than the target. CPA then misses the key by the same
    XOR in every part, so the best such offset is tested too; and all that with and without the public bits.
    """
    rows = np.arange(len(parts))
    options = []
    for plain in (False, True):
        surprise = np.array([_surprise(part, plain=plain) for part in parts])
        guesses = surprise.shape[1]
        tried = [(1, truth.astype(np.intp))]
        if guesses.bit_count() == 1 and guesses <= MOST_OFFSETS:
            moved = truth ^ np.arange(guesses)[:, None]
            tried.append((guesses, moved[surprise[rows, moved].sum(axis=1).argmax()]))
        for tests, chosen in tried:
            is_first = (surprise[rows, chosen] == surprise.max(axis=1)) & surprise.any(axis=1)
            options.append((tests * chance_of_ranks(surprise, chosen), is_first))
    chance, is_first = min(options, key=lambda option: option[0])
    return min(chance * len(options), 1.0), [parts[index] for index in np.flatnonzero(is_first).tolist()]


def _surprise(part: ByteGuess, *, plain: bool) -> FloatArray:
    peaks = part.history[-1]
    surprise = surprise_of_ranks(peaks.plain if plain else peaks.partial)
    if peaks.partial.any():
        return surprise
    # Nothing is left of a linear target without the public bits. Its guess 0 is the text itself, and the guesses
    # near that do well on any device, so only another guess that comes first counts.
    return np.where((surprise == surprise.max()) & (surprise[0] < surprise.max()), surprise, 0)


def _finding(trial: Trial, data: TraceSet, hits: Sequence[ByteGuess], p_value: float) -> Finding:
    attempt = trial.attempt
    target = trial.result.target
    best = min(hits, key=lambda part: (part.p_value, -part.history[-1].plain[part.best_guess]))

    def ranges(part: ByteGuess) -> tuple[tuple[int, int], ...]:
        return tuple((sample, sample) for sample in attempt.position(part.sample))

    return Finding(
        numbered(target.variable, (target.place_of(part.byte) for part in hits)),
        trial.result.algorithm.round_of(target),
        attempt.order,
        tuple(attempt.position(best.sample)),
        ranges(best),
        p_value,
        float(best.history[-1].plain[best.best_guess] * len(data) ** 0.5),
        f"the stated key's ranks in {attempt.name}",
        tuple(part.byte for part in hits),
        target,
        ranges_by_byte={part.byte: ranges(part) for part in hits},
    )
