"""The `leakage` job: the verdict of `evaluate`, t-tests, and the SNR of the known values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import TargetLike
from evelab.attacks.cpa.stated_key import with_cpa
from evelab.attacks.profiled.comparing import with_share_model
from evelab.attacks.profiled.labelled import has_only_labels
from evelab.core.errors import InputError, require_at_least
from evelab.core.parallel import Mapper
from evelab.core.progress import Progress, silent
from evelab.evidence.verdict import LEVEL, decide
from evelab.jobs.cluster import workers
from evelab.jobs.control import require_same_bench, with_control
from evelab.preparation.capture import Capture, prepare
from evelab.preparation.framing import Window
from evelab.preparation.lengths import within
from evelab.preparation.sets import joined
from evelab.search.question import Bytes, chosen_bytes, default_target, question_of
from evelab.search.search import search
from evelab.search.stages import Stage
from evelab.statistics.ttest import check_order
from evelab.traces.dataset import Dataset
from evelab.tvla.between_groups import between_groups, evidence_of, limits_of
from evelab.tvla.bits import between_bits
from evelab.tvla.captures import GroupedData, second_set
from evelab.tvla.confirmation import framed_alike, require_independent
from evelab.tvla.run import LeakageRun, beside, confirmed
from evelab.tvla.snr_values import snr_of_known_values
from evelab.tvla.t_tests import TTestOptions


@dataclass(frozen=True)
class _Request:
    orders: Sequence[int] | None
    pairs: bool | None
    byte: Bytes
    bit: int | None
    target: TargetLike | None
    interleaved: bool
    algorithm: str | None
    control: Dataset | None
    seed: int
    options: TTestOptions
    mapper: Mapper


def run_leakage(
    data: Dataset,
    groups: Any = None,
    order: int | Sequence[int] | None = None,
    *,
    pairs: bool | None = None,
    threshold: float | None = None,
    against: Dataset | None = None,
    interleaved: bool = False,
    confirm: Dataset | None = None,
    compare: Dataset | None = None,
    second_groups: Any = None,
    second_against: Dataset | None = None,
    control: Dataset | None = None,
    algorithm: str | None = None,
    byte: Bytes = None,
    bit: int | None = None,
    target: TargetLike | None = None,
    window: Window | None = None,
    align: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> LeakageRun:
    """The verdict of `evaluate`, where the key is known, and t-tests: between the given groups, else between a fixed
    text or key and the others, else on each bit of the target.

    Args:
        groups: 0 or 1 for each trace of both sets, or of the first.
        order: of the t-tests. By default 1, 2 and 3, and for bits of the target 1.
        pairs: whether to test the products of all pairs of samples. By default they go with order 2.
        threshold: the |t| of a leak at a single sample, in place of the corrected one.
        against: the random group, where `data` holds the fixed one.
        interleaved: the groups are one capture in random order, although they come in two files or in blocks.
            Otherwise a difference between such groups is no proof of a leak.
        confirm: an independent set. A leak then counts where both show it, at the same samples with the same sign.
        compare: another version of the device, whose results are shown beside these. It leaves the verdict alone.
        second_groups, second_against: the groups of `confirm` or `compare`, which is prepared as `data` is.
        control: as for `evaluate`.
        bit: t-test only this bit of the target, even where the data has a fixed input.

    Returns:
        A `LeakageResult`.

    >>> import evelab
    >>> rng = np.random.default_rng(0)
    >>> groups, traces = rng.integers(0, 2, 400), rng.normal(size=(400, 20))
    >>> traces[:, 7] += groups
    >>> result = evelab.run_leakage(evelab.Dataset(evelab.TraceSet(traces)), groups)
    >>> result.verdict, result.tests[0].peak
    ('leaks', [7])
    """
    require_at_least("seed", seed, 0)
    if threshold is not None:
        require_at_least("the threshold", threshold, 1)
    orders = None if order is None else sorted(set(np.atleast_1d(order).tolist()))
    if orders == []:
        raise InputError("give at least one order of t-tests")
    for chosen_order in orders or ():
        check_order(chosen_order)
    require_same_bench(data, control)
    alike = (data, against) if confirm is None else (data, against, confirm, second_against)
    second_alike = (compare, second_against) if confirm is None else alike
    data = within(window, data, *alike)
    against = against and within(window, against, *alike)
    confirm = confirm and within(window, confirm, *alike)
    compare = compare and within(window, compare, *second_alike)
    second_against = second_against and within(window, second_against, *second_alike)
    first = GroupedData.of(data, groups, against)
    second = second_set(first, confirm, compare, second_groups, second_against)
    with workers(scheduler) as (runner, mapper):
        options = TTestOptions([], False, LEVEL, threshold, runner, progress)
        request = _Request(orders, pairs, byte, bit, target, interleaved, algorithm, control, seed, options, mapper)
        progress("Checking the traces", 0)
        capture = prepare(first.data, algorithm, window, align or None, mapper, progress)
        if second is None:
            return _tested(first, capture, request)
        other = prepare(second.data, algorithm, window, align or None, mapper, progress)
        if confirm is None:
            return beside(_tested(first, capture, request), _tested(second, other, request))
        require_independent(capture, other)
        return confirmed(_tested(first, capture, request), _tested(second, framed_alike(other, capture), request))


def _tested(grouped: GroupedData, capture: Capture, request: _Request) -> LeakageRun:
    progress = request.options.progress
    sets, grouping = grouped.selection(capture, detect=request.bit is None, interleaved=request.interleaved)
    whole = joined(capture.framed_sets(capture.framings[0])[:sets])
    question = question_of(request.byte, request.target, capture.algorithm)
    target = default_target(request.target, whole, capture.algorithm)
    key_bytes = []
    if target.field in whole.fields:
        key_bytes = chosen_bytes(request.byte, whole.byte_count(target), whole.labelled_byte(target))
    evaluates = capture.design is not None or has_only_labels(capture.dataset)
    found = search(capture, question, request.seed, progress, request.mapper)
    # Here CPA and the share model run only as long as they could change the verdict.
    if evaluates and all(finding.may_match_by_chance for finding in found.findings):
        found = with_cpa(found, capture, question, progress)
    found = with_control(found, capture, request.control, request.algorithm, question, progress)
    orders = request.orders or ([1] if grouping is None else [1, 2, 3])
    pairs = grouping is not None and (2 in orders if request.pairs is None else request.pairs)
    level = Stage.T_TESTS.level if evaluates else LEVEL - Stage.REPEATS.level
    options = replace(request.options, orders=orders, pairs=pairs, level=level)
    if grouping is None:
        tested = between_bits(capture, whole, target, key_bytes, request.bit, found, options)
    else:
        tested = between_groups(capture, sets, grouping, options, request.mapper)
        found = found.adding(limits_of(tested.tests, orders, beside_search=bool(found.traces)))
    if evaluates and decide(found.evidence + evidence_of(tested.tests)).verdict != "leaks":
        found = with_share_model(capture, found, request.byte, request.target, request.seed, progress, request.mapper)
    notes = [*capture.notes, *tested.notes]
    if sets < len(capture.sets):
        notes.append("The t-tests used the profiling traces only.")
    settings = {
        "algorithm": None if capture.design is None else found.algorithm.name,
        "traces": len(whole),
        **capture.framings[0].window_settings,
        "orders": orders,
        "pairs": any(test.of_pairs for test in tested.tests),
        "threshold": options.threshold,
        "interleaved": request.interleaved,
        "align": tested.aligned,
        "seed": request.seed,
    }
    ratios, by_chance = snr_of_known_values(whole, target, key_bytes, options.runner, progress)
    return LeakageRun(grouped.data.name, tested.tests, found, ratios, by_chance, notes, settings, capture.axis)
