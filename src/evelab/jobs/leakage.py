"""The `leakage` job: SNR of the known values, and t-tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evelab.algorithms.targets import Target, TargetLike
from evelab.core.arrays import Array, FloatArray
from evelab.core.errors import InputError, require_at_least
from evelab.core.parallel import Mapper
from evelab.core.progress import Progress, silent
from evelab.jobs.cluster import workers
from evelab.jobs.fitting import default_target
from evelab.jobs.groups import Grouping, bit_groupings, fixed_against_random
from evelab.jobs.preparation import Bytes, chosen_bytes, clean_sets, framed_on_request, joined, notes_of
from evelab.jobs.t_tests import TTest, run_t_tests, threshold
from evelab.jobs.verdict import Verdict, decide
from evelab.models.gaussian.points_of_interest import leaking_columns
from evelab.preparation.alignment import find_alignment
from evelab.preparation.framing import Window, window_slice
from evelab.scoring.significance import ENOUGH_TRACES
from evelab.statistics.snr import snr
from evelab.statistics.ttest import check_order, checked_groups
from evelab.traces.dataset import Dataset, TraceSet


@dataclass(frozen=True)
class LeakageRun:
    """Sample numbers within `tests` and `snr` count from the start of the window."""

    dataset: str
    threshold: float | None
    tests: Sequence[TTest]
    snr: Mapping[str, FloatArray]
    obstacles: Sequence[str]
    notes: Sequence[str]
    settings: Mapping[str, Any]

    @property
    def verdict(self) -> Verdict:
        return decide(any(len(test.leaking_samples) for test in self.tests), self.obstacles)


def run_leakage(
    data: Dataset,
    groups: Any = None,
    order: int | Sequence[int] = 1,
    *,
    byte: Bytes = None,
    bit: int | None = None,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> LeakageRun:
    """T-tests between the given groups, else fixed against random inputs, else on each bit of the target.

    Args:
        groups: 0 or 1 for each trace of both sets, or of the first.
        bit: test only this bit of the target, even where the data has a fixed input.
    """
    require_at_least("seed", seed, 0)
    orders = sorted(set(np.atleast_1d(order).tolist()))
    for own in orders:
        check_order(own)
    chosen_target = default_target(target, data.profiling)
    if groups is None and chosen_target.field not in data.profiling.fields:
        raise InputError(f"a t-test needs two groups; give them with --groups, or give --{chosen_target.field}")
    with workers(scheduler) as (runner, mapper):
        progress("Checking the traces", 0)
        whole, kept, notes = _traces_and_groups(data, groups, window, mapper)
        whole = framed_on_request(whole, window, align, notes)
        known = chosen_target.field in whole.fields
        default_byte = whole.labelled_byte(chosen_target)
        key_bytes = chosen_bytes(byte, whole.byte_count(chosen_target), default_byte) if known else []
        groupings = (
            [Grouping("given groups", kept)] if kept is not None else _groupings(whole, chosen_target, key_bytes, bit)
        )
        limit = threshold(groupings, orders, whole.samples) if groupings else None
        tests = run_t_tests(whole.traces, groupings, orders, limit, seed, runner, progress) if limit else []
        variables = _variables(whole, chosen_target, key_bytes, progress)
        progress("Computing the SNR", 0)
        ratios: Any = snr(whole.traces, np.column_stack(list(variables.values())), runner=runner) if variables else []
    obstacles = list(dict.fromkeys(test.dismissed for test in tests if test.dismissed))
    if not groupings:
        obstacles.append("there are no groups to compare; give --groups, or the key with --key, and inputs that vary")
    elif len(whole) < ENOUGH_TRACES:
        obstacles.append(f"there are only {len(whole)} traces to test on")
    if not align and not any(len(test.leaking_samples) for test in tests) and find_alignment(whole.traces):
        obstacles.append("the traces look misaligned; run it again with --align")
    if any(
        np.count_nonzero(np.abs(test.t) > limit) > len(test.leaking_samples) and not test.dismissed
        for test in tests
        if limit
    ):
        notes.append(
            "Some samples pass the threshold only because the plaintext itself leaks there; they do not count."
        )
    columns = window_slice(window, data.profiling.samples)
    settings = {
        "traces": len(whole),
        "window": [columns.start, columns.stop],
        "orders": orders,
        "align": align,
        "seed": seed,
    }
    return LeakageRun(data.name, limit, tests, dict(zip(variables, ratios, strict=True)), obstacles, notes, settings)


def _traces_and_groups(
    data: Dataset, groups: Any, window: Window | None, mapper: Mapper
) -> tuple[TraceSet, Array | None, list[str]]:
    sizes = [len(part) for part in data.sets.values()]
    labels = None if groups is None else checked_groups(groups)[:, 0]
    if labels is not None and len(labels) not in (sizes[0], sum(sizes)):
        raise InputError(
            f"groups has {len(labels):,} rows, but there are {' + '.join(f'{size:,}' for size in sizes)} traces"
        )
    sets = clean_sets(data, window, mapper)
    notes = notes_of(data, sets)
    key_withheld = sets[-1].data.key is None and sets[0].data.key is not None
    if len(sets) == 2 and (key_withheld if labels is None else len(labels) == sizes[0]):
        sets = sets[:1]
        notes.append("Used the profiling traces only.")
    rows = np.concatenate([part.rows + first for part, first in zip(sets, (0, sizes[0]), strict=False)])
    return (joined([part.data for part in sets]), None if labels is None else checked_groups(labels[rows])[:, 0], notes)


def _groupings(data: TraceSet, target: Target, key_bytes: list[int], bit: int | None) -> list[Grouping]:
    if bit is None and (fixed := fixed_against_random(data)):
        return [fixed]
    return bit_groupings(data, target, key_bytes, bit) if data.key is not None or bit is not None else []


def _variables(data: TraceSet, target: Target, key_bytes: list[int], progress: Progress) -> dict[str, Array]:
    """The values whose SNR is shown. Of the masked values, only those that leak at all."""
    variables = {}
    for byte in key_bytes:
        hypotheses = data.hypotheses(target, byte)
        if hypotheses.truth is None:
            variables[f"{target.field} {byte}"] = hypotheses.public
            continue
        secret = hypotheses.secret()
        name = f"S-box output {byte}" if target.field == "plaintext" else f"{target.name} {byte}"
        if target.field == "plaintext" and hypotheses.key_varies:
            variables[f"S-box input {byte}"] = hypotheses.public ^ hypotheses.offset
        # Under one key, the input and the output split the traces alike, and so have one SNR.
        variables[
            f"S-box input and output {byte}" if target.field == "plaintext" and not hypotheses.key_varies else name
        ] = secret
        if data.masks is not None:
            masked = data.masks ^ secret[:, None]
            variables |= {
                f"{name} ^ mask {mask}": masked[:, mask] for mask in leaking_columns(data.traces, masked, progress)
            }
    if data.masks is not None:
        variables |= {f"mask {index}": mask for index, mask in enumerate(data.masks.T)}
    return variables
