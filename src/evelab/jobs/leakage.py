"""The `leakage` job: the search, t-tests, and the SNR of the known values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evelab.algorithms.targets import Target, TargetLike
from evelab.core.arrays import Array, FloatArray
from evelab.core.errors import InputError, require_at_least
from evelab.core.progress import Progress, silent
from evelab.jobs.cluster import workers
from evelab.jobs.evidence import searched, with_cpa
from evelab.jobs.groups import Grouping, bit_groupings, fixed_against_random
from evelab.jobs.question import Bytes, chosen_bytes, default_target, question_of
from evelab.jobs.snr_values import snr_values
from evelab.jobs.t_tests import TTest, run_t_tests, threshold
from evelab.preparation.doubts import Cause, Doubt
from evelab.preparation.framing import Window
from evelab.preparation.prepared import Prepared, prepare
from evelab.preparation.sets import input_numbers, joined
from evelab.scoring.significance import ENOUGH_TRACES
from evelab.scoring.verdict import CPA_SHARE, LEVEL, SEARCH_SHARE, Verdict, decide
from evelab.search.findings import Search
from evelab.statistics.snr import chance_level, snr
from evelab.statistics.ttest import check_order, checked_groups
from evelab.traces.dataset import Dataset, TraceSet


@dataclass(frozen=True)
class LeakageRun:
    """Sample numbers within `tests` and `snr` count from the start of the window."""

    dataset: str
    threshold: float | None
    tests: Sequence[TTest]
    search: Search
    snr: Mapping[str, FloatArray]
    snr_by_chance: float
    """The peak that noise alone passes once in 1,000 runs."""
    notes: Sequence[str]
    settings: Mapping[str, Any]

    @property
    def doubts(self) -> Sequence[Doubt]:
        return self.search.doubts

    @property
    def not_tested(self) -> Sequence[str]:
        return self.search.not_tested

    @property
    def verdict(self) -> Verdict:
        return decide([*self.search.findings, *self.tests], self.doubts)


def run_leakage(
    data: Dataset,
    groups: Any = None,
    order: int | Sequence[int] = 1,
    *,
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
    """The search, where the key is known, and t-tests: between the given groups, else fixed against random inputs,
    else on each bit of the target.

    Args:
        groups: 0 or 1 for each trace of both sets, or of the first.
        order: of the t-tests.
        bit: t-test only this bit of the target, even where the data has a fixed input.
    """
    require_at_least("seed", seed, 0)
    orders = sorted(set(np.atleast_1d(order).tolist()))
    for chosen_order in orders:
        check_order(chosen_order)
    labels = _checked_labels(data, groups)
    with workers(scheduler) as (runner, mapper):
        progress("Checking the traces", 0)
        prepared = prepare(data, algorithm, window, align or None, mapper)
        whole, kept, notes = _traces_and_groups(prepared, labels)
        question, chosen = (
            question_of(byte, target, prepared.algorithm),
            default_target(target, whole, prepared.algorithm),
        )
        known = chosen.field in whole.fields
        key_bytes = chosen_bytes(byte, whole.byte_count(chosen), whole.labelled_byte(chosen)) if known else []
        groupings = [Grouping("given groups", kept)] if kept is not None else _groupings(whole, chosen, key_bytes, bit)
        searches = whole.key is not None and (whole.plaintext is not None or whole.ciphertext is not None)
        level = LEVEL * (1 - (SEARCH_SHARE + CPA_SHARE) * searches)
        limit = threshold(groupings, orders, whole.samples, level) if groupings else None
        tests = run_t_tests(whole.traces, groupings, orders, limit, seed, runner, progress) if limit else []
        found = searched(prepared, question, seed, progress)
        found = with_cpa(found, prepared, question, progress) if searches and not found.findings else found
        variables = snr_values(whole, chosen, key_bytes, progress)
        progress("Computing the SNR", 0)
        ratios: Any = snr(whole.traces, np.column_stack(list(variables.values())), runner=runner) if variables else []
    by_name = {grouping.name: grouping for grouping in groupings}
    repeats = bool(input_numbers([whole]).max() + 1 < len(whole))
    tests = [_counted(test, by_name[test.name], chosen, found, repeats=repeats) for test in tests]
    found = _with_t_tests(
        found, tests, orders, len(whole), keyless_groups=any(grouping.hypotheses is None for grouping in groupings)
    )
    if limit and any(
        np.count_nonzero(np.abs(test.t) > limit) > len(test.leaking_samples) and not test.dismissed for test in tests
    ):
        notes.append(
            "Some samples pass the t-tests' threshold where the text's own leak could explain it; they do not count."
        )
    columns = prepared.framings[0].columns
    settings = {
        "algorithm": found.algorithm.name if searches else None,
        "traces": len(whole),
        "window": [columns.start, columns.stop],
        "orders": orders,
        "align": prepared.framings[0].alignment is not None,
        "seed": seed,
    }
    by_chance = chance_level(len(whole), LEVEL / (max(len(variables), 1) * whole.samples))
    return LeakageRun(
        data.name, limit, tests, found, dict(zip(variables, ratios, strict=True)), by_chance, notes, settings
    )


def _checked_labels(data: Dataset, groups: Any) -> Array | None:
    if groups is None:
        if data.profiling.plaintext is None and data.profiling.ciphertext is None:
            raise InputError("a t-test needs two groups; give them with --groups, or give --plaintext")
        return None
    sizes, labels = [len(part) for part in data.sets.values()], checked_groups(groups)[:, 0]
    if len(labels) not in (sizes[0], sum(sizes)):
        raise InputError(
            f"groups has {len(labels):,} rows, but there are {' + '.join(f'{size:,}' for size in sizes)} traces"
        )
    return labels


def _traces_and_groups(prepared: Prepared, labels: Array | None) -> tuple[TraceSet, Array | None, list[str]]:
    sets, notes, first_size = (
        prepared.framed_sets(prepared.framings[0]),
        list(prepared.notes),
        len(prepared.dataset.profiling),
    )
    key_withheld = sets[-1].key is None and sets[0].key is not None
    if len(sets) == 2 and (key_withheld if labels is None else len(labels) == first_size):
        sets = sets[:1]
        notes.append("The t-tests used the profiling traces only.")
    rows = np.concatenate(
        [part.rows + first for part, first in zip(prepared.sets[: len(sets)], (0, first_size), strict=False)]
    )
    return joined(sets), None if labels is None else checked_groups(labels[rows])[:, 0], notes


def _counted(test: TTest, grouping: Grouping, target: Target, found: Search, *, repeats: bool) -> TTest:
    """Under one key, a bit of the secret is a function of the text. It counts where the search confirms its byte."""
    if grouping.hypotheses is None:
        return test
    round = found.algorithm.round_of(target)
    confirmed = any(finding.round == round and grouping.byte in finding.leaking_bytes for finding in found.findings)
    # The search pairs and cubes only so many samples, so a higher order stands unless the text could explain it.
    unopposed = test.order > 1 and not repeats and (target.field, grouping.byte) not in found.nonlinear_bytes
    return test if confirmed or unopposed else replace(test, leaking_samples=test.leaking_samples[:0])


def _with_t_tests(
    found: Search, tests: Sequence[TTest], orders: Sequence[int], traces: int, *, keyless_groups: bool
) -> Search:
    """
    Args:
        keyless_groups: whether the groups were given, or are fixed against random. Such a test needs no key.
    """
    doubts = [*found.doubts, *(Doubt(Cause.DRIFT, test.dismissed) for test in tests if test.dismissed)]
    not_tested = list(found.not_tested)
    if keyless_groups and not found.traces:
        doubts = [doubt for doubt in doubts if doubt.cause is not Cause.UNKNOWN_KEY]
        not_tested += [
            "shares that leak at different times",
            f"t-tests of orders other than {' and '.join(map(str, orders))}",
        ]
    if keyless_groups and traces < ENOUGH_TRACES:
        doubts.append(Doubt(Cause.TOO_FEW_INPUTS, f"there are only {traces} traces to test on"))
    return replace(found, doubts=list(dict.fromkeys(doubts)), not_tested=not_tested)


def _groupings(data: TraceSet, target: Target, key_bytes: list[int], bit: int | None) -> list[Grouping]:
    if bit is None and (fixed := fixed_against_random(data)):
        return [fixed]
    return bit_groupings(data, target, key_bytes, bit) if data.key is not None or bit is not None else []
