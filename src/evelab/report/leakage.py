"""The report of `leakage`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy

from evelab.core.arrays import FloatArray
from evelab.core.words import ranges, sentence
from evelab.report import findings, timeline
from evelab.report.document import Document, Table, counted
from evelab.report.t_plots import CUSTOMARY_THRESHOLD, ranked, set_names, snr_plot, t_plots
from evelab.tvla.between_groups import named_orders
from evelab.tvla.results import TTest
from evelab.tvla.run import LeakageRun

SHOWN = 6
MOST_LISTED_PAIRS = 1000


def leakage_document(run: LeakageRun) -> Document:
    first = run.settings["window"][0]
    tests = ranked(run.tests)
    ratios = _above_chance(run)
    data = _data(run)
    if run.each_set:
        data["confirmation" if run.confirming else "comparison"] = [
            {"dataset": one.dataset, "traces": one.settings["traces"], **_data(one)} for one in run.each_set
        ]
    shown = [test for test in tests[:SHOWN] if test.leaks or len(tests) <= SHOWN or not run.search.findings]
    tables = [
        Table(
            f"The strongest of {counted(len(tests), 't-test')}",
            ["t-test", "order", "largest |t|", "at sample", "threshold", "past 4.5", "leaking samples"],
            [_test_row(run, test) for test in shown],
        ),
        *([_explanation_table(run)] if _examined(run) else []),
        *([_side_by_side(run)] if run.each_set else []),
        Table(
            "The highest SNRs, of those above chance",
            ["value", "peak SNR", "at sample"],
            [[name, f"{ratio.max():.3g}", _place(run, [int(ratio.argmax())])] for name, ratio in ratios[:SHOWN]],
        ),
    ]
    evidence = findings.evidence_tables(run.search, run.doubts, leaks=run.verdict == "leaks", axis=run.axis)
    tests_lead = not run.search.findings and any(test.leaks for test in tests)
    plots = [*timeline.findings_plots(run.search, (first, run.settings["window"][1]), run.axis), *t_plots(run)]
    return Document(
        f"Leakage tests of {run.dataset}",
        run.verdict,
        data["summary"],
        data,
        [*tables, *evidence] if tests_lead else [*evidence, *tables],
        plots + ([snr_plot(run, [name for name, _ in ratios[:SHOWN]])] if ratios else []),
        {"What was not tested": list(map(sentence, run.not_tested))},
        notes=[*run.notes, *_threshold_notes(run)],
        settings=run.settings,
    )


def _above_chance(run: LeakageRun) -> list[tuple[str, FloatArray]]:
    ratios = [(name, ratio) for name, ratio in run.snr.items() if ratio.max() > run.snr_by_chance]
    return sorted(ratios, key=lambda item: -item[1].max())


def _data(run: LeakageRun) -> dict[str, Any]:
    first = run.settings["window"][0]
    return {
        "verdict": run.verdict,
        "summary": " ".join(filter(None, _headline(run))),
        **findings.search_data(run.search, run.evidence, run.axis),
        "threshold": run.threshold,
        "customary_threshold": CUSTOMARY_THRESHOLD,
        "tests": [_test_data(run, test) for test in run.tests],
        "snr": [
            {"name": name, "peak": float(ratio.max()), "peak_sample": first + int(ratio.argmax())}
            for name, ratio in _above_chance(run)
        ],
        "axis": run.axis.to_dict(),
    }


def _test_data(run: LeakageRun, test: TTest) -> dict[str, Any]:
    first = run.settings["window"][0]
    data = {
        "name": test.name,
        "order": test.order,
        "pairs": test.of_pairs,
        "group_sizes": list(test.sizes),
        "threshold": test.threshold,
        "largest_t": test.largest_t,
        "largest_t_sample": first + test.peak[0],
        "leaking_samples": (test.leaking_samples + first).tolist(),
        "explained_by_texts": (run.explained_by_texts(test) + first).tolist(),
        "samples_past_customary_threshold": None if test.of_pairs else _past_customary(test),
        "smallest_effect": test.smallest_effect and float(f"{test.smallest_effect:.3g}"),
        "offset": test.offset,
        "only_offset": test.only_offset,
        "discounted": "the groups were measured apart" if test.differs and test.apart else test.discounted,
        "growth": {"traces": test.growth_traces.tolist(), "largest_t": test.growth.tolist()},
    }
    if not test.of_pairs:
        return data
    return data | {
        "largest_t_samples": [first + sample for sample in test.peak],
        "leaking_pairs": sorted((first + test.hits[:MOST_LISTED_PAIRS] * test.width).tolist()),
        "leaking_pair_count": len(test.hits),
        "summed_samples": test.width,
    }


def _past_customary(test: TTest) -> int:
    return int(np.count_nonzero(np.abs(test.scores) > CUSTOMARY_THRESHOLD))


def _place(run: LeakageRun, samples: Sequence[int]) -> str:
    numbers = [run.settings["window"][0] + sample for sample in samples]
    return run.axis.beside(" × ".join(map(str, numbers)), *numbers)


def _test_row(run: LeakageRun, test: TTest) -> list[str]:
    return [
        test.name,
        "2, pairs" if test.of_pairs else str(test.order),
        f"{test.largest_t:.1f}",
        _place(run, test.peak),
        f"{test.threshold:.1f}",
        "–" if test.of_pairs else f"{_past_customary(test):,}",
        _leaking_samples(run, test),
    ]


def _leaking_samples(run: LeakageRun, test: TTest) -> str:
    if test.differs and not test.leaks:
        return "untestable: the groups were measured apart"
    if test.discounted and not test.leaks:
        return f"none: {test.discounted}"
    if test.of_pairs and test.leaks:
        return " × ".join(
            ranges(np.unique(run.settings["window"][0] + side * test.width).tolist(), 3) for side in test.hits.T
        )
    return ranges((test.leaking_samples + run.settings["window"][0]).tolist())


def _examined(run: LeakageRun) -> list[TTest]:
    """The leaking tests that were compared with the texts' own leaks."""
    return [test for test in run.tests if test.leaks and test.explained is not None]


def _split_by_texts(run: LeakageRun, tests: Sequence[TTest]) -> tuple[list[int], list[int]]:
    """The leaking samples that the texts explain in each of these tests, and the others."""
    first = run.settings["window"][0]
    leaking = np.unique(np.hstack([test.leaking_samples for test in tests]))
    others = np.unique(np.hstack([np.setdiff1d(test.leaking_samples, run.explained_by_texts(test)) for test in tests]))
    return (np.setdiff1d(leaking, others) + first).tolist(), (others + first).tolist()


def _explanation_table(run: LeakageRun) -> Table:
    rows = [[test.kind, *map(ranges, _split_by_texts(run, [test]))] for test in _examined(run)]
    return Table("Which leaking samples the texts alone explain", ["t-test", "explained", "not explained"], rows)


def _explanation_sentence(run: LeakageRun) -> str:
    explained, others = _split_by_texts(run, _examined(run))
    if not explained:
        return "The texts alone explain none of the leaking samples."
    if others:
        return f"The texts alone explain {_samples(explained)}, but not {_samples(others)}."
    opening = f"The texts alone explain all that the t-tests show, at {_samples(explained)}"
    if run.search.findings:
        return f"{opening}."
    return (
        f"{opening}, although a text XOR a fixed key would look the same. If the texts are only moved there, leave "
        "those samples out with --window; or capture the inputs of evelab plan, which tell the key from the texts."
    )


def _samples(numbers: Sequence[int]) -> str:
    return f"{'sample' if len(numbers) == 1 else 'samples'} {ranges(numbers)}"


def _side_by_side(run: LeakageRun) -> Table:
    columns = [dict(_summary_cells(one)) for one in run.each_set]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "–") for column in columns)] for name in names]
    return Table("Each set on its own", ["", *set_names(run)], rows)


def _summary_cells(run: LeakageRun) -> Iterator[tuple[str, str]]:
    yield "verdict", run.verdict
    strongest = {test.kind: test for test in reversed(ranked(run.tests))}
    tests = sorted(strongest.values(), key=lambda test: test.kind)
    yield "traces", " + ".join(f"{size:,}" for size in (tests[0].sizes if tests else [run.settings["traces"]]))
    for test in tests:
        yield f"{test.kind}: largest |t|", f"{test.largest_t:.1f} at {_place(run, test.peak)}"
        yield f"{test.kind}: leaking samples", _leaking_samples(run, test)
        yield f"{test.kind}: smallest effect seen", f"{test.smallest_effect:.2g}" if test.smallest_effect else "–"
    if run.search.traces:
        yield "strongest finding", next((finding.test for finding in run.search.findings), "none")


def _headline(run: LeakageRun) -> Iterator[str]:
    found = run.search
    tests = ranked(run.tests)
    if run.verdict == "inconclusive":
        yield findings.doubt_sentence(found, run.doubts)
    elif run.verdict == "leaks":
        if found.findings:
            yield from (findings.leak_sentence(found, run.axis), findings.attack_sentence(found))
        if tests and tests[0].leaks:
            yield _leak_sentence(run, tests[0])
            yield _explanation_sentence(run) if _examined(run) else ""
        elif not found.findings:
            yield f"{found.algorithm.name} leaks: a model of its shares tells the key. evelab evaluate says how soon."
        yield from (_offset_sentence(test) for test in tests if test.offset is not None)
        if run.confirming:
            yield "An independent set confirms it."
    else:
        yield findings.pass_sentence(found) if found.traces or not tests else ""
        if tests:
            yield from _pass_sentences(run)
        yield findings.scope_sentence(run.evidence)
        if run.confirming:
            yield "An independent set shows no leak either."
        yield findings.not_tested_sentence(run.not_tested)
    if run.each_set and not run.confirming:
        yield f"In comparison, {set_names(run)[1]} {_outcome(run.each_set[1])}."


def _outcome(run: LeakageRun) -> str:
    if run.verdict != "leaks":
        return "is inconclusive" if run.verdict == "inconclusive" else "shows no leak"
    leaking = [test for test in ranked(run.tests) if test.leaks]
    return f"leaks, with |t| up to {leaking[0].largest_t:.1f} ({leaking[0].kind})" if leaking else "leaks"


def _threshold_name(run: LeakageRun, test: TTest) -> str:
    return "given threshold" if test.threshold == run.settings["threshold"] else "corrected threshold"


def _leak_sentence(run: LeakageRun, test: TTest) -> str:
    noun = "samples" if test.of_pairs else "sample"
    where = _place(run, (test.hits[0] * test.width).tolist())
    return (
        f"The {counted(sum(test.sizes), 'trace')} depend on the data being handled: |t| reaches "
        f"{abs(test.at(test.hits[:1])[0]):.1f} at {noun} {where} for {test.name}, {test.kind}, "
        f"past the {_threshold_name(run, test)} of {test.threshold:.1f}."
    )


def _offset_sentence(test: TTest) -> str:
    offset = f"one offset of {test.offset:.3g} over the whole trace"
    if test.only_offset:
        return f"The difference of the means is {offset}: look at the supply, static power and the set-up first."
    return f"Part of the difference of the means is {offset}."


def _pass_sentences(run: LeakageRun) -> Iterator[str]:
    """Of tests of many bits, the least sensitive speaks."""
    by_kind = {test.kind: test for test in sorted(run.tests, key=lambda test: test.smallest_effect or np.inf)}
    tests = sorted(by_kind.values(), key=lambda test: test.kind)
    orders = named_orders(run.settings["orders"])
    if run.settings["pairs"]:
        orders += ", and of pairs of samples,"
    yield (
        f"Between groups of {tests[0].sizes[0]:,} and {tests[0].sizes[1]:,} traces, "
        f"{counted(len(run.tests), 't-test')} of order {orders} found no leak at the "
        f"{_threshold_name(run, tests[0])} of {tests[0].threshold:.1f}."
    )
    if effects := ", or ".join(_effect(test, test.smallest_effect) for test in tests if test.smallest_effect):
        yield f"The smallest effect that they would have seen 9 times in 10 is {effects}."
    if blind := " or ".join(test.kind for test in tests if test.smallest_effect is None):
        yield f"The groups are too small for {blind}."


def _effect(test: TTest, size: float) -> str:
    if test.of_pairs:
        return f"a difference of {size:.2g} in the correlation of two samples"
    if test.order == 1:
        units = f"{size * test.deviation:.2g} in the traces' units"
        return f"a difference of {size:.2g} standard deviations in a mean ({units})"
    return f"a variance greater by {100 * size:.3g}%" if test.order == 2 else f"a difference of {size:.2g} in skewness"


def _threshold_notes(run: LeakageRun) -> Iterator[str]:
    if reasons := dict.fromkeys(test.discounted for test in run.tests if test.discounted):
        yield f"Some of what passes the t-tests' threshold does not count: {'; '.join(map(str, reasons))}."
    if count := sum(test.unexamined for test in _examined(run)):
        yield f"The weakest {count:,} hits were too many to compare with the texts, and count as not explained."
    if (given := run.settings["threshold"]) is not None and run.tests:
        count = sum(test.samples for test in run.tests if not test.of_pairs)
        chance = -np.expm1(count * np.log1p(-2 * scipy.special.ndtr(-given)))
        note = (
            f"In {counted(count, 'test')} of independent samples, noise alone passes {given:g} in {chance:.2%} of sets."
        )
        if run.settings["pairs"]:
            note += " Pairs are so many that they keep their corrected threshold."
        yield note
