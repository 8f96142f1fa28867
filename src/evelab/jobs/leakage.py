"""The `leakage` job: the search, t-tests, and the SNR of the known values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import Target, TargetLike
from evelab.attacks.scoring.significance import ENOUGH_TRACES
from evelab.core.arrays import FloatArray
from evelab.core.errors import InputError, require_at_least
from evelab.core.parallel import Mapper
from evelab.core.progress import Progress, silent
from evelab.evidence.doubts import Cause, Doubt
from evelab.evidence.findings import Search
from evelab.evidence.verdict import CPA_SHARE, LEVEL, SEARCH_SHARE, Verdict, decide
from evelab.jobs.cluster import workers
from evelab.jobs.evidence import searched, with_cpa
from evelab.preparation.axis import Axis
from evelab.preparation.capture import Capture, prepare
from evelab.preparation.framing import Window
from evelab.preparation.sets import input_numbers, joined, known_text, seen_before
from evelab.search.question import Bytes, chosen_bytes, default_target, question_of
from evelab.statistics.snr import chance_level, snr
from evelab.statistics.ttest import check_order
from evelab.traces.dataset import Dataset
from evelab.tvla.captures import GroupedData, looks_at, require_alike
from evelab.tvla.checks import beyond_timing
from evelab.tvla.confirmation import confirmed_search, confirmed_tests
from evelab.tvla.groups import Grouping, bit_groupings, comes_in_blocks
from evelab.tvla.results import TTest
from evelab.tvla.set_up import beyond_what_was_cut
from evelab.tvla.snr_values import snr_values
from evelab.tvla.t_tests import MOST_PAIRED, TTestOptions, run_t_tests

ENOUGH_IN_A_GROUP = 30


@dataclass(frozen=True)
class LeakageRun:
    """Sample numbers within `tests` and `snr` count from the start of the window."""

    dataset: str
    tests: Sequence[TTest]
    search: Search
    snr: Mapping[str, FloatArray]
    snr_by_chance: float
    """The peak that noise alone passes once in 1,000 runs."""
    notes: Sequence[str]
    settings: Mapping[str, Any]
    axis: Axis = field(default_factory=Axis)
    each_set: Sequence["LeakageRun"] = ()
    """With a set that confirms or is compared: the results of the first and of the second, each on its own."""
    confirming: bool = False
    """Whether the second set was to confirm, so that only what both show counts."""

    @property
    def threshold(self) -> float | None:
        """That of the lowest order. Each test has its own."""
        return max((test.threshold for test in self.tests if test.kind == self.tests[0].kind), default=None)

    @property
    def doubts(self) -> Sequence[Doubt]:
        return self.search.doubts

    @property
    def not_tested(self) -> Sequence[str]:
        return self.search.not_tested

    @property
    def verdict(self) -> Verdict:
        return decide([*self.search.findings, *self.tests], self.doubts)


@dataclass(frozen=True)
class _Request:
    orders: Sequence[int] | None
    pairs: bool | None
    byte: Bytes
    bit: int | None
    target: TargetLike | None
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
    confirm: Dataset | None = None,
    compare: Dataset | None = None,
    second_groups: Any = None,
    second_against: Dataset | None = None,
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
    """The search, where the key is known, and t-tests: between the given groups, else between a fixed text or key and
    the others, else on each bit of the target.

    Args:
        groups: 0 or 1 for each trace of both sets, or of the first.
        order: of the t-tests. By default 1 and 2, and for bits of the target 1.
        pairs: whether to test the products of all pairs of samples. By default they go with order 2.
        threshold: the |t| of a leak at a single sample, in place of the corrected one.
        against: the random group, where `data` holds the fixed one.
        confirm: an independent set. A leak then counts where both show it, at the same samples with the same sign.
        compare: another version of the device, whose results are shown beside these. It leaves the verdict alone.
        second_groups, second_against: the groups of `confirm` or `compare`, which is prepared as `data` is.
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
    first = GroupedData.of(data, groups, against)
    second = _second_capture(first, confirm, compare, second_groups, second_against)
    with workers(scheduler) as (runner, mapper):
        options = TTestOptions([], False, LEVEL, threshold, seed, runner, progress)
        request = _Request(orders, pairs, byte, bit, target, options, mapper)
        progress("Checking the traces", 0)
        capture = prepare(first.data, algorithm, window, align or None, mapper)
        if second is None:
            return _tested(first, capture, request)
        other = prepare(second.data, algorithm, window, align or None, mapper)
        if confirm is not None:
            _require_independent(capture, other)
            other = _framed_alike(other, capture)
        ours, theirs = _tested(first, capture, request), _tested(second, other, request)
    notes = [*ours.notes, *(f"Second set: {note}" for note in theirs.notes if note not in ours.notes)]
    both = replace(ours, notes=notes, each_set=(ours, theirs))
    return both if confirm is None else _confirmed(both, ours, theirs)


def _second_capture(
    first: GroupedData, confirm: Dataset | None, compare: Dataset | None, groups: Any, against: Dataset | None
) -> GroupedData | None:
    if confirm is not None and compare is not None:
        raise InputError("a second set either confirms the first or is compared with it; give one of the two")
    if (data := confirm or compare) is None:
        if groups is not None or against is not None:
            raise InputError("there is no second set for those groups; give one with --confirm or --compare")
        return None
    second = first.followed_by(data, groups, against)
    if confirm is not None:
        require_alike(first.data, second.data, "the two sets")
    return second


def _require_independent(first: Capture, second: Capture) -> None:
    for ours in first.sets:
        for theirs in second.sets:
            count = min(len(ours.data), len(theirs.data), 32)
            starts = [np.asarray(part.data.traces[:count], np.float32) for part in (ours, theirs)]
            same_start = np.array_equal(starts[0], starts[1])  # also after a change of type
            if same_start or seen_before(theirs, ours.fingerprints).any():
                raise InputError("the two sets share traces, so one cannot confirm the other; capture a second set")


def _framed_alike(second: Capture, first: Capture) -> Capture:
    """Aligned on the first set's reference, so that a sample's number means the same in both."""
    if first.framings[0].alignment is None:
        return second
    return replace(second, framings=first.framings, attack_framings=())


def _confirmed(both: LeakageRun, ours: LeakageRun, theirs: LeakageRun) -> LeakageRun:
    names = [{test.name for test in run.tests} for run in (ours, theirs)]
    others = theirs.tests
    if len(names[0]) == len(names[1]) == 1:  # the same groups may be given for one set and be found in the other
        others = [replace(test, name=ours.tests[0].name) for test in others]
    found = confirmed_search(ours.search, theirs.search, ours.tests, others)
    return replace(both, tests=confirmed_tests(ours.tests, others), search=found, confirming=True)


def _tested(grouped: GroupedData, capture: Capture, request: _Request) -> LeakageRun:
    seed, progress = request.options.seed, request.options.progress
    sets, grouping = grouped.selection(capture, detect=request.bit is None)
    whole, notes = joined(capture.framed_sets(capture.framings[0])[:sets]), list(capture.notes)
    if sets < len(capture.sets):
        notes.append("The t-tests used the profiling traces only.")
    question = question_of(request.byte, request.target, capture.algorithm)
    chosen = default_target(request.target, whole, capture.algorithm)
    known = chosen.field in whole.fields
    key_bytes = chosen_bytes(request.byte, whole.byte_count(chosen), whole.labelled_byte(chosen)) if known else []
    searches = any(part.data.key is not None and known_text(part.data) is not None for part in capture.sets)
    orders = request.orders or ([1] if grouping is None else [1, 2])
    pairs = grouping is not None and (2 in orders if request.pairs is None else request.pairs)
    options = replace(
        request.options, orders=orders, pairs=pairs, level=LEVEL * (1 - (SEARCH_SHARE + CPA_SHARE) * searches)
    )
    found = searched(capture, question, seed, progress)
    # With few guesses, a wrongly stated key may match the right one in some part, and CPA notices that.
    if searches and not (found.findings and found.algorithm.guesses_are_ample):
        found = with_cpa(found, capture, question, progress)
    if grouping is not None:
        tests, aligned = _between_groups(capture, sets, grouping, options, request.mapper, notes)
        found = _with_limits(found, tests, orders)
    else:
        has_bits = whole.key is not None or request.bit is not None
        bits = bit_groupings(whole, chosen, key_bytes, request.bit) if has_bits else []
        by_name, repeats = {one.name: one for one in bits}, bool(input_numbers([whole]).max() + 1 < len(whole))
        tests = [
            _counted(test, by_name[test.name], chosen, found, repeats=repeats)
            for test in run_t_tests(whole.traces, bits, options)
        ]
        aligned = capture.framings[0].alignment is not None
        if request.bit is not None and not bits:
            notes.append(f"No t-test ran, since bit {request.bit} of {chosen.name} does not divide the traces.")
        elif not has_bits:
            notes.append("No t-test ran, since no text or key is fixed; give the groups with --groups or --against.")
    doubts = [*found.doubts, *(Doubt(Cause.DRIFT, test.doubt) for test in tests if test.doubt)]
    variables = snr_values(whole, chosen, key_bytes, progress)
    progress("Computing the SNR", 0)
    ratios: Any = (
        snr(whole.traces, np.column_stack(list(variables.values())), runner=options.runner) if variables else []
    )
    columns = capture.framings[0].columns
    settings = {
        "algorithm": found.algorithm.name if searches else None,
        "traces": len(whole),
        "window": [columns.start, columns.stop],
        "orders": orders,
        "pairs": any(test.of_pairs for test in tests),
        "threshold": options.threshold,
        "align": aligned,
        "seed": seed,
    }
    return LeakageRun(
        grouped.data.name,
        tests,
        replace(found, doubts=list(dict.fromkeys(doubts))),
        dict(zip(variables, ratios, strict=True)),
        chance_level(len(whole), LEVEL / (max(len(variables), 1) * whole.samples)),
        notes,
        settings,
        capture.axis,
    )


def _between_groups(
    capture: Capture, sets: int, grouping: Grouping, options: TTestOptions, mapper: Mapper, notes: list[str]
) -> tuple[list[TTest], bool]:
    """The tests of the first look that leaks, else of the first with a doubt, else of the traces as captured.

    Also whether that look aligns them.
    """
    looks, apart = looks_at(capture, sets, grouping, mapper), comes_in_blocks(grouping.groups)
    options, results = replace(options, level=options.level / len(looks)), []
    for look in looks:
        tests = run_t_tests(look.traces(capture, sets).traces, [look.grouping(grouping)], options)
        if apart and looks[0].framing.alignment is not None:
            tests = [beyond_timing(test, look.framing.alignment) for test in tests]
        if apart:
            captured = joined([part.data for part in capture.sets[:sets]]).traces
            tests = beyond_what_was_cut(tests, grouping.groups, captured, spectrum=capture.axis.is_spectrum)
        results.append((tests, look))
        if any(test.leaks for test in tests):
            break
    tests, look = max(results, key=lambda one: (_gravity(one[0]), one[1].framing.alignment is None))
    if look.rows is not None:
        passed = not _gravity(tests)
        notes.append(
            f"The t-tests left out {len(grouping.groups) - len(look.rows):,} of the traces: glitches, with samples far "
            f"outside the usual range.{' They found no leak with those either.' * passed}"
        )
    if apart:
        notes.append("The groups were measured apart, so any change of the set-up between them looks like a leak.")
    return tests, look.framing.alignment is not None


def _gravity(tests: Sequence[TTest]) -> int:
    return max(2 if test.leaks else bool(test.doubt) for test in tests)


def _counted(test: TTest, grouping: Grouping, target: Target, found: Search, *, repeats: bool) -> TTest:
    """Under one key, a bit of the secret is a function of the text. It counts where the search confirms its byte."""
    if grouping.hypotheses is None:
        return test
    round = found.algorithm.round_of(target)
    confirmed = any(finding.round == round and grouping.byte in finding.leaking_bytes for finding in found.findings)
    # The search pairs and cubes only so many samples, so a higher order stands unless the text could explain it.
    unopposed = test.order > 1 and not repeats and (target.field, grouping.byte) not in found.nonlinear_bytes
    return test if confirmed or unopposed else test.without_hits("the text's own leak could explain it")


def _with_limits(found: Search, tests: Sequence[TTest], orders: Sequence[int]) -> Search:
    """What tests between groups leave open. They need no key."""
    doubts, not_tested, sizes = list(found.doubts), list(found.not_tested), tests[0].sizes
    if not found.traces:
        doubts = [doubt for doubt in doubts if doubt.cause is not Cause.UNKNOWN_KEY]
        paired = tests[-1].of_pairs
        not_tested += [
            f"{'three or more ' * paired}shares that leak at different times",
            f"t-tests of orders other than {' and '.join(map(str, orders))}",
        ]
    if (width := tests[-1].width) > 1:
        not_tested.append(f"pairs of single samples, since past {MOST_PAIRED:,} of them sums of {width} are paired")
    if sum(sizes) < ENOUGH_TRACES:
        doubts.append(Doubt(Cause.TOO_FEW_INPUTS, f"there are only {sum(sizes)} traces to test on"))
    elif min(sizes) < ENOUGH_IN_A_GROUP:
        reason = f"one group has only {min(sizes)} traces, and a pass needs {ENOUGH_IN_A_GROUP}"
        doubts.append(Doubt(Cause.TOO_FEW_INPUTS, reason))
    return replace(found, doubts=doubts, not_tested=not_tested)
