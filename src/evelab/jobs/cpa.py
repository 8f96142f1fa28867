"""The `cpa` job: CPA of a dataset, with curves and the rank of the whole key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evelab.algorithms.targets import TargetLike
from evelab.core.arrays import ByteArray
from evelab.core.errors import InputError
from evelab.core.progress import Progress, silent
from evelab.jobs.cluster import workers
from evelab.jobs.fitting import default_target
from evelab.jobs.preparation import Bytes, chosen_bytes, clean_sets, framed_on_request, joined, notes_of
from evelab.preparation.alignment import find_alignment
from evelab.preparation.framing import Window, window_slice
from evelab.scoring.key_rank import KeyRank, key_rank
from evelab.search.cpa import Cpa, at_order, attack, log_likelihood
from evelab.traces.dataset import Dataset, TraceSet

STAGES = 10
CURVE_POINTS = 600


@dataclass(frozen=True)
class CpaRun:
    dataset: str
    cpa: Cpa
    truth: ByteArray | None
    """The attacked round key, where the data states it or a ciphertext confirms it."""
    key_ranks: Mapping[int, KeyRank]
    """By number of traces."""
    notes: Sequence[str]
    settings: Mapping[str, Any]

    def position(self, column: int) -> list[int]:
        """The sample, or at second order the two samples, behind a column of the correlations."""
        start, stop = self.settings["window"]
        if self.settings["order"] == 1:
            return [start + column]
        return [start + int(side[column]) for side in np.triu_indices(stop - start)]


def under_one_key(sets: Sequence[TraceSet]) -> TraceSet | None:
    """The most traces that CPA may take to share a key: both sets if theirs is the same, else the attack set."""
    keys = [part.fixed_key for part in sets]
    if sets[-1].key is not None and keys[-1] is None:
        return sets[0] if keys[0] is not None else None
    same = all(key is not None and keys[0] is not None and np.array_equal(key, keys[0]) for key in keys)
    return joined(sets) if same else sets[-1]


def run_cpa(
    data: Dataset,
    byte: Bytes = None,
    *,
    target: TargetLike | None = None,
    order: int = 1,
    window: Window | None = None,
    align: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> CpaRun:
    """CPA of a dataset, here or on the Dask cluster at `scheduler`."""
    chosen_target = default_target(target, data.attack or data.profiling)
    key_bytes = chosen_bytes(byte, (data.attack or data.profiling).byte_count(chosen_target))
    with workers(scheduler) as (runner, mapper):
        progress("Checking the traces", 0)
        sets = clean_sets(data, window, mapper)
        if (whole := under_one_key([part.data for part in sets])) is None:
            raise InputError("the key changes from trace to trace, so CPA has none to find; use evelab evaluate")
        notes = notes_of(data, sets)
        if len(whole) < sum(len(part.data) for part in sets):
            notes.append(f"Used the {len(whole):,} traces of one set: the other is not known to share their key.")
        part = framed_on_request(whole, window, align, notes)
        products = part.with_traces(at_order(part.traces, order))
        step, stages = -(-products.samples // CURVE_POINTS), STAGES if products.samples <= 20_000 else 4
        result = attack(
            products, chosen_target, key_bytes, stage_count=stages, curve_step=step, runner=runner, progress=progress
        )
    if not all(result.found) and not align and find_alignment(part.traces):
        notes.append("The traces look misaligned; try --align.")
    if not any(result.found) and target is None and chosen_target.field == "plaintext" and whole.ciphertext is not None:
        notes.append("Hardware often leaks in the last round; try --target last-round.")
    key = result.key if result.confirmed else whole.fixed_key
    if key is not None and whole.fixed_key is not None and not np.array_equal(key, whole.fixed_key):
        notes.append("The key that the ciphertexts confirm differs from the one that the data states.")
    truth = None if key is None else chosen_target.round_key(key)
    columns = window_slice(window, whole.samples)
    settings = {
        "traces": len(whole),
        "window": [columns.start, columns.stop],
        "target": chosen_target.name,
        "order": order,
        "align": align,
    }
    ranks = _key_ranks(result, truth[:16]) if truth is not None and len(key_bytes) == 16 else {}
    return CpaRun(data.name, result, truth, ranks, notes, settings)


def _key_ranks(result: Cpa, truth: ByteArray) -> dict[int, KeyRank]:
    *earlier, last = zip(*(byte.history for byte in result.bytes), strict=True)
    scores = {stage[0].traces: [log_likelihood(peaks.plain, peaks.traces) for peaks in stage] for stage in earlier}
    scores[last[0].traces] = [byte.scores for byte in result.bytes]
    return {traces: key_rank(np.array(own), truth) for traces, own in scores.items()}
