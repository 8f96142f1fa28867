"""The `cpa` job: CPA of a dataset, with curves and the rank of the whole key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evelab.algorithms.catalogue import BUILT_IN, for_target
from evelab.algorithms.targets import TargetLike
from evelab.attacks.cpa.attempts import Attempt, Leakage
from evelab.attacks.cpa.refutation import fitting_byte_order, without_refuted
from evelab.attacks.cpa.round_key import ByteGuess, Cpa, log_likelihood
from evelab.attacks.cpa.schedule import TOO_FEW_FOR_PAIRS, CpaSchedule, TargetGroup, Trial, variants_of
from evelab.attacks.key_rank import KeyRank, key_rank
from evelab.core.arrays import Array, FloatArray
from evelab.core.chances import SMALLEST_P
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.core.words import sentence
from evelab.evidence.checks import capture_doubts, text_doubts
from evelab.evidence.tails import fisher
from evelab.jobs.cluster import workers
from evelab.preparation.axis import Axis
from evelab.preparation.capture import Capture, prepare, with_alignment
from evelab.preparation.conventions import Convention
from evelab.preparation.framing import Framing, Window
from evelab.preparation.lengths import within
from evelab.preparation.modes import ECB
from evelab.preparation.sets import known_text, under_one_key, without_dominant_inputs
from evelab.search.question import Bytes, chosen_bytes, default_target
from evelab.search.stages import Stage
from evelab.traces.dataset import Dataset, TraceSet

HINT_CHANCE = 0.01
"""Where nothing is found, only an attempt whose parts together are so unlikely displaces the first."""


@dataclass(frozen=True)
class CpaRun:
    dataset: str
    cpa: Cpa
    """The guesses and the key, as a `Cpa`."""
    attempt: Attempt
    """The one that did best."""
    tried: Sequence[str]
    """The attempts, in words."""
    traces_needed: int | None
    truth: Array | None
    """The attacked round key, where a ciphertext confirms it, or it is stated and CPA found it or `reveal_key`."""
    true_ranks: Sequence[float | None]
    """Of each part of the stated or confirmed round key. None where CPA did not find it, unless `reveal_key`."""
    key_ranks: Mapping[int, KeyRank]
    """Of that whole round key, by number of traces, if every part has a true rank."""
    notes: Sequence[str]
    settings: Mapping[str, Any]
    axis: Axis
    best_curves: FloatArray | None
    """(parts, samples): each best guess's correlation, at order 1 and if the traces are in memory."""


def run_cpa(
    data: Dataset,
    byte: Bytes = None,
    *,
    algorithm: str | None = None,
    target: TargetLike | None = None,
    order: int | None = None,
    window: Window | None = None,
    align: bool | None = None,
    reveal_key: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> CpaRun:
    """CPA of a dataset, here or on the Dask cluster at `scheduler`.

    Args:
        algorithm: `aes`, `aes-decrypt`, `des` or `MODULE:NAME`. By default AES, in the direction that the key and the
            texts tell, or else in both.
        target: a name or a `Target`; by default both ends of the cipher, by weight and by distance.
        order: by default 1, and then 2 if that finds nothing.
        align: True aligns and False does not; by default, misaligned traces are aligned if the key needs that.
        reveal_key: rank the stated key in the parts that CPA does not find too. With the capture, those ranks spell it.

    Returns:
        A `CpaResult`.

    >>> import evelab
    >>> data = evelab.simulate(evelab.Device(profiling=200, attack=0, samples=40, shares=1, noise=0.3))
    >>> evelab.run_cpa(data, byte=2).cpa.found
    [True]
    """
    if order not in (None, 1, 2):
        raise InputError(f"the order of CPA must be 1 or 2, not {order}")
    with workers(scheduler) as (runner, mapper):
        progress("Checking the traces", 0)
        # Most captures give their key as they are, and then need no look at their alignment.
        may_wait = align is None and not data.steps.aligns
        aligns_at_once = data.steps.aligns if align is None else align
        capture = prepare(within(window, data), algorithm, window, aligns_at_once, mapper, progress)
        whole, notes = _attacked_set(capture, capture.framings[0])
        chosen = default_target(target, whole, capture.algorithm)
        key_bytes = chosen_bytes(byte, whole.byte_count(chosen))
        # Where the order is asked for, all samples are paired.
        paired_work = None if order else 3 * Stage.CPA.work
        first = CpaSchedule(capture, whole, key_bytes, paired_work, progress, runner, curves=True)
        attacks = _Attacks(first, list(_batches(capture, target, order)))
        attacks.run(may_align=may_wait, adds_key_addition=target is None)
        if not attacks.trials:
            chosen.hypotheses(whole.public(chosen), None, key_bytes[0])  # raises, and says what is missing
        schedule, best = attacks.best
        best = schedule.in_full(best)
        attempt = best.attempt
        whole, result = _checked_by_texts(schedule, best)
        needed = attempt.traces_needed(whole, result) if any(result.found) else None
    capture = attacks.capture
    trials = [trial for _, trial in attacks.trials]
    notes = [*capture.notes, *notes, *attacks.alignment_notes(), *_convention_notes(result.convention)]
    notes += _advice(capture, whole, result, attempt, [trial.attempt for trial in trials])
    if first.left_out and not any(result.found):
        notes.append(f"Left out attempts at order 2: {TOO_FEW_FOR_PAIRS}. --order 2 with --window runs them.")
    key = result.key if result.confirmed else whole.fixed_key
    truth = result.target.round_key(key) if key is not None and result.target.has_round_key(key) else None
    true_ranks = _true_ranks(result, truth, of_all=reveal_key or bool(result.confirmed))
    if truth is not None and None in true_ranks:
        notes.append("The stated key is ranked only where CPA found it, since ranks would reveal it; see --reveal-key.")
    settings = {
        "algorithm": result.algorithm.name,
        "traces": len(whole),
        **capture.framings[0].window_settings,
        "target": result.target.name,
        "order": attempt.order,
        "align": bool(align),
    }
    is_whole = len(key_bytes) == result.target.parts and None not in true_ranks
    truth = truth if is_whole or reveal_key else None
    ranks = _key_ranks(result, truth) if truth is not None and is_whole else {}
    names = list(dict.fromkeys(trial.attempt.name for trial in trials))
    has_curves = capture.held and attempt.order == 1 and attempt.leakage is not Leakage.BITS
    curves = attempt.best_curves(whole, result) if has_curves else None
    return CpaRun(
        data.name, result, attempt, names, needed, truth, true_ranks, ranks, notes, settings, capture.axis, curves
    )


def _attacked_set(capture: Capture, framing: Framing) -> tuple[TraceSet, list[str]]:
    sets = capture.framed_sets(framing)
    notes = []
    if (whole := under_one_key(sets)) is None:
        raise InputError("the key changes from trace to trace, so CPA has none to find; use evelab evaluate")
    if len(whole) < sum(map(len, sets)):
        notes.append(f"Used the {len(whole):,} traces of one set: the other is not known to share their key.")
    if len(thinned := without_dominant_inputs(whole)) < len(whole):
        notes.append(f"A few inputs fill much of the capture, so {len(whole) - len(thinned):,} traces were left out.")
    return thinned, notes


class _Attacks:
    """The schedule on each framing, for as long as the key is incomplete."""

    def __init__(self, first: CpaSchedule, batches: Sequence[TargetGroup]) -> None:
        self.capture = first.capture
        self.trials: list[tuple[CpaSchedule, Trial]] = []
        self._schedules = [first]
        self._aligned: CpaSchedule | None = None
        self._batches = batches

    @property
    def best(self) -> tuple[CpaSchedule, Trial]:
        return max(self.trials, key=lambda entry: _merit(entry[1]))

    def run(self, *, may_align: bool, adds_key_addition: bool) -> None:
        first_order = [batch for batch in self._batches if batch.order == 1]
        second_order = [batch for batch in self._batches if batch.order == 2]
        self._usual(self._schedules[0], first_order or second_order)
        if not self.trials or self._is_done():
            return
        if may_align:
            self._align()
        if self._aligned is not None:
            self._usual(self._aligned, first_order or second_order)
        if not first_order:
            return
        may_be_masked = not self._has_found()
        # Sums cost a fraction of order 2, which they spare if they give the whole key.
        self._further(first_order, [Leakage.SUMS], adds_key_addition=False)
        for schedule in self._schedules if may_be_masked else ():
            if self._is_done() or any(trial.attempt.order == 2 and any(trial.result.found) for _, trial in self.trials):
                break
            self._usual(schedule, second_order)
        self._further(first_order, [Leakage.BITS, Leakage.EITHER_SIGN], adds_key_addition=adds_key_addition)

    def alignment_notes(self) -> list[str]:
        schedule, best = self.best
        if self._aligned is None:
            return []
        if not any(best.result.found):
            return ["No part of the key was found either way."]
        if schedule is self._aligned:
            return ["The result is that of the aligned traces."]
        return ["Aligning did not help, so the result is that of the traces as they are."]

    def _align(self) -> None:
        """Where the traces look misaligned, the aligned ones go first from now on."""
        (first,) = self._schedules
        first.progress("Checking the alignment", 0)
        self.capture = with_alignment(self.capture, only=False)
        if self.capture.framings[0].alignment is not None:
            data, _ = _attacked_set(self.capture, self.capture.framings[0])
            self._aligned = replace(first, data=data, is_further=True)
            self._schedules = [self._aligned, first]

    def _usual(self, schedule: CpaSchedule, batches: Sequence[TargetGroup]) -> None:
        self.trials += [(schedule, trial) for trial in schedule.trials(batches, first_in_full=not self.trials)]

    def _further(self, batches: Sequence[TargetGroup], leakages: Sequence[Leakage], *, adds_key_addition: bool) -> None:
        schedule, best = self.best
        if self._is_done() or (self._has_found() and best.attempt.order == 2):
            return
        algorithm = best.algorithm
        targets = [best.attempt.target]
        if not self._has_found():
            schedule = self._schedules[0]
            algorithm = batches[0].algorithm
            targets = list(batches[0].targets)
            if adds_key_addition:
                targets += [one for one in algorithm.named_targets.values() if one.linear and one.field == "plaintext"]
        self.trials += [(schedule, trial) for trial in schedule.further_trials(algorithm, targets, leakages)]

    def _has_found(self) -> bool:
        return any(self.best[1].result.found)

    def _is_done(self) -> bool:
        """Where the texts refute a key that stands out in every part, another leakage would give the same one."""
        return all(self.best[1].result.found)


def _checked_by_texts(schedule: CpaSchedule, best: Trial) -> tuple[TraceSet, Cpa]:
    """The result without what the texts refute, and the set in the byte order of that result."""
    data = schedule.data
    result = best.result
    key = data.fixed_key
    if key is not None and schedule.capture.identification.key_confirmed and not result.target.is_custom:
        return data, without_refuted(result, result.target.round_key(key))
    other = fitting_byte_order(result, data, lambda texts: replace(schedule, data=texts).again(best).result)
    if other is None:
        return data, without_refuted(result)
    return Convention(text_order=other.convention.text_order).applied(data, other.algorithm), other


def _convention_notes(convention: Convention) -> Iterator[str]:
    if convention.mode is not ECB:
        yield f"The texts confirm the key in {convention.mode.name} mode."
    yield from replace(convention, mode=ECB).notes("traces")


def _batches(capture: Capture, target: TargetLike | None, order: int | None) -> Iterator[TargetGroup]:
    algorithm = capture.algorithm
    given = None if target is None else algorithm.target(target)
    if given is not None and given.is_custom and not algorithm.needed_parts(given):
        algorithm = for_target(algorithm, given)
    directions = [algorithm]
    one_way = capture.identification.direction_known or algorithm.reversed in variants_of(capture, algorithm)
    if not one_way and not (given is not None and (order is not None or given.is_custom)):
        directions.append(algorithm.reversed)
    for each_order in [order] if order else [1, 2]:
        for direction in directions:
            names = direction.usual_targets if each_order == 1 else direction.masked_targets
            if each_order == 1 and direction is algorithm:
                names += direction.other_targets
            yield TargetGroup(direction, each_order, [direction.target(given)] if given else direction.targets(*names))


def _merit(trial: Trial) -> tuple[bool, int, float]:
    """Of attempts that find as much, a further one displaces none."""
    result = trial.result
    if any(result.found):
        evidence = 0 if trial.attempt.is_further else sum(-np.log(byte.p_value) for byte in result.bytes)
    elif trial.attempt.constants:  # the weakest hint, since it need not be the key
        evidence = -np.log(HINT_CHANCE)
    else:
        chance = fisher([min(byte.own_chance, 1) for byte in result.bytes])
        evidence = -np.log(max(chance, SMALLEST_P)) if chance < HINT_CHANCE else 0
    return bool(result.confirmed), sum(result.found), evidence


def _advice(capture: Capture, data: TraceSet, result: Cpa, best: Attempt, attempts: Sequence[Attempt]) -> Iterator[str]:
    if result.refuted:
        return
    text = known_text(data)
    if not any(result.found) and not result.algorithm.is_custom and text is not None:
        for name, other in BUILT_IN.items():
            if text.shape[1] == other.block_bytes != result.algorithm.block_bytes:
                yield f"The texts have {text.shape[1]} bytes, as those of {name.upper()} do; try --algorithm {name}."
            elif capture.dataset.texts_are_unnamed and text.shape[1] == 2 * other.block_bytes:
                yield f"The data bytes could also be both texts of {name.upper()}; try --algorithm {name}."
    if best.constants and not result.confirmed:
        yield (
            "The plaintext leaks XORed with a constant, which is the best guess. It may be the key, its complement, "
            "or another value that the device handles; only a plaintext with its ciphertext can tell."
        )
    tested = len(capture.framings[0].tested)
    if not any(result.found) and any(one.order == 2 and one.traces.shape[1] < tested for one in attempts):
        yield "At order 2, only sums and the samples that vary most were paired; --order 2 with --window pairs all."
    if (
        result.confirmed
        and result.key is not None
        and data.fixed_key is not None
        and not result.algorithm.same_key(result.key, data.fixed_key)
    ):
        yield "The key that the ciphertexts confirm differs from the one that the data states."
    elif not result.confirmed:
        doubts = capture_doubts(capture)
        if not result.algorithm.is_custom:
            doubts = [*text_doubts(capture.identification), *doubts]
        yield from (sentence(doubt.reason) for doubt in doubts)


def _true_ranks(result: Cpa, truth: Array | None, *, of_all: bool) -> list[float | None]:
    if truth is None:
        return [None] * len(result.bytes)
    return [
        byte.rank_of(part) if of_all or (byte.found and part in (byte.best_guess, *byte.ties)) else None
        for byte, part in zip(result.bytes, truth[[byte.byte for byte in result.bytes]].tolist(), strict=True)
    ]


def _key_ranks(result: Cpa, truth: Array) -> dict[int, KeyRank]:
    *earlier, last = zip(*(byte.history for byte in result.bytes), strict=True)
    scores = {stage[0].traces: [log_likelihood(peaks.plain, peaks.traces) for peaks in stage] for stage in earlier}
    scores[last[0].traces] = [byte.scores for byte in result.bytes]
    ranks = {}
    for traces, by_part in scores.items():
        tables, firsts = zip(*map(ByteGuess.class_scores, result.bytes, by_part, truth.tolist()), strict=True)
        ranks[traces] = key_rank(np.array(tables), np.array(firsts))
    return ranks
