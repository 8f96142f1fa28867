"""The `cpa` job: CPA of a dataset, with curves and the rank of the whole key."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evelab.algorithms.algorithm import Algorithm
from evelab.algorithms.targets import Target, TargetLike
from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.jobs.attempts import Attempt, paired_views, usable
from evelab.jobs.cluster import workers
from evelab.jobs.question import Bytes, chosen_bytes, default_target
from evelab.preparation.checks import text_doubts
from evelab.preparation.doubts import sentence
from evelab.preparation.framing import Window
from evelab.preparation.misalignment import find_alignment
from evelab.preparation.prepared import Prepared, prepare
from evelab.preparation.sets import under_one_key
from evelab.scoring.key_rank import KeyRank, key_rank
from evelab.search.cpa import Cpa, log_likelihood
from evelab.traces.dataset import Dataset, TraceSet

BOTH_ENDS = ("first-round", "last-round", "last-round-value", "first-round-distance", "last-round-distance")
USUAL_ENDS = ("first-round", "last-round", "last-round-value")
MASKED_ENDS = ("first-round", "last-round-value")
PAIRED_WORK = 1e9
"""The products that a second-order attack sums unless it is asked for."""


@dataclass(frozen=True)
class CpaRun:
    dataset: str
    cpa: Cpa
    attempt: Attempt
    """The one that did best."""
    tried: Sequence[str]
    traces_needed: int | None
    truth: ByteArray | None
    """The attacked round key, where the data states it or a ciphertext confirms it."""
    key_ranks: Mapping[int, KeyRank]
    """Of that round key, by number of traces."""
    notes: Sequence[str]
    settings: Mapping[str, Any]


def run_cpa(
    data: Dataset,
    byte: Bytes = None,
    *,
    algorithm: str | None = None,
    target: TargetLike | None = None,
    order: int | None = None,
    window: Window | None = None,
    align: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> CpaRun:
    """CPA of a dataset, here or on the Dask cluster at `scheduler`.

    Args:
        algorithm: `aes` or `aes-decrypt`; by default told from the key and the texts, or else both are tried.
        target: by default both ends of the cipher, by weight and by distance.
        order: by default 1, and then 2 if that finds nothing.
    """
    if order not in (None, 1, 2):
        raise InputError(f"the order of CPA must be 1 or 2, not {order}")
    with workers(scheduler) as (runner, mapper):
        progress("Checking the traces", 0)
        prepared = prepare(data, algorithm, window, align, mapper)
        sets, notes = prepared.framed_sets(prepared.framings[0]), list(prepared.notes)
        if (whole := under_one_key(sets)) is None:
            raise InputError("the key changes from trace to trace, so CPA has none to find; use evelab evaluate")
        if len(whole) < sum(map(len, sets)):
            notes.append(f"Used the {len(whole):,} traces of one set: the other is not known to share their key.")
        key_bytes = chosen_bytes(byte, whole.byte_count(default_target(target, whole, prepared.algorithm)))
        run = partial(
            Attempt.run,
            data=whole,
            key_bytes=key_bytes,
            key_length=known_key_length(prepared),
            runner=runner,
            progress=progress,
        )
        tried: list[tuple[Attempt, Cpa]] = []
        for group in _attempts(prepared, whole, target, order):
            for attempt in group:
                tried.append((attempt, run(attempt, staged=not tried, curves=not tried)))
                if all(tried[-1][1].found):
                    break
            if any(any(result.found) for _, result in tried):
                break
        attempt, result = max(tried, key=lambda pair: _merit(pair[1]))
        if attempt is not tried[0][0]:
            result = run(attempt, staged=True, curves=True)
        needed = attempt.traces_needed(whole, result) if any(result.found) else None
    notes += _advice(prepared, whole, result, [attempt for attempt, _ in tried], align)
    key = result.key if result.confirmed else whole.fixed_key
    truth = result.target.round_key(key) if key is not None and result.target.has_round_key(key) else None
    columns = prepared.framings[0].columns
    settings = {
        "algorithm": result.algorithm.name,
        "traces": len(whole),
        "window": [columns.start, columns.stop],
        "target": result.target.name,
        "order": attempt.order,
        "align": align,
    }
    ranks = _key_ranks(result, truth) if truth is not None and len(key_bytes) == Algorithm.block_bytes else {}
    names = list(dict.fromkeys(attempt.name for attempt, _ in tried))
    return CpaRun(data.name, result, attempt, names, needed, truth, ranks, notes, settings)


def known_key_length(prepared: Prepared) -> int | None:
    """That of the stated key, unless the texts show that key to be wrong."""
    found = prepared.identification
    stated = any(
        part.data.key is not None and part.data.key.shape[1] == found.algorithm.key_length for part in prepared.sets
    )
    return found.algorithm.key_length if stated and found.matching != 0 else None


def _attempts(
    prepared: Prepared, data: TraceSet, target: TargetLike | None, order: int | None
) -> Iterator[list[Attempt]]:
    """Groups of attempts; a group is tried only if those before it found nothing."""
    algorithm, first = prepared.algorithm, prepared.framings[0].columns.start
    directions = [algorithm] if prepared.identification.direction_known else [algorithm, algorithm.reversed]
    samples = first + np.arange(data.samples)

    def targets(direction: Algorithm, names: Sequence[str]) -> list[Target]:
        return usable(direction.targets(*names), data) if target is None else [direction.target(target)]

    if target is not None and (order is not None or algorithm.target(target).is_custom):
        directions = [algorithm]
    for direction in directions if order != 2 else ():
        yield [
            Attempt(chosen, data.traces, samples)
            for chosen in targets(direction, BOTH_ENDS if direction is algorithm else USUAL_ENDS)
        ]
    if order == 1:
        return
    views = [(data.traces, samples)] if order == 2 else list(paired_views(data.traces, first, PAIRED_WORK))
    for direction in directions:
        for traces, places in views:
            # Each end is a group, since a second-order attack is too slow to repeat for a few more bytes.
            yield from ([Attempt(chosen, traces, places, 2)] for chosen in targets(direction, MASKED_ENDS))


def _merit(result: Cpa) -> tuple[bool, int, float]:
    """Where nothing is found, only a clear hint displaces the first attempt."""
    evidence = sum(-np.log10(byte.p_value) for byte in result.bytes)
    return bool(result.confirmed), sum(result.found), evidence if evidence > 2 else 0


def _advice(prepared: Prepared, data: TraceSet, result: Cpa, attempts: Sequence[Attempt], align: bool) -> Iterator[str]:
    if not all(result.found) and not align and find_alignment(data.traces):
        yield "The traces look misaligned; try --align."
    if not any(result.found) and any(attempt.traces is not data.traces for attempt in attempts):
        yield "At order 2, only sums and the samples that vary most were paired; --order 2 with --window pairs all."
    if (
        result.confirmed
        and result.key is not None
        and data.fixed_key is not None
        and not np.array_equal(result.key, data.fixed_key)
    ):
        yield "The key that the ciphertexts confirm differs from the one that the data states."
    elif not result.confirmed:
        doubts = [*text_doubts(prepared.identification), *prepared.capture_doubts()]
        yield from (sentence(doubt.reason) for doubt in doubts)


def _key_ranks(result: Cpa, truth: ByteArray) -> dict[int, KeyRank]:
    *earlier, last = zip(*(byte.history for byte in result.bytes), strict=True)
    scores = {stage[0].traces: [log_likelihood(peaks.plain, peaks.traces) for peaks in stage] for stage in earlier}
    scores[last[0].traces] = [byte.scores for byte in result.bytes]
    return {traces: key_rank(np.array(by_byte), truth) for traces, by_byte in scores.items()}
