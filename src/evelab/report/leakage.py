"""The report of `leakage`."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from evelab.jobs.leakage import LeakageRun
from evelab.jobs.t_tests import TTest
from evelab.preparation.doubts import ranges, sentence
from evelab.report import findings
from evelab.report.document import Document, Plot, Table, counted
from evelab.report.drawing import GREY, colour, legend, thinned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CUSTOMARY_THRESHOLD = 4.5
SHOWN = 6


def leakage_document(run: LeakageRun) -> Document:
    first = run.settings["window"][0]
    tests = sorted(run.tests, key=lambda test: (not test.leaks, -test.largest_t))
    ratios = [(name, ratio) for name, ratio in run.snr.items() if ratio.max() > run.snr_by_chance]
    ratios.sort(key=lambda item: -item[1].max())
    headline = _headline(run, tests)
    data = {
        "verdict": run.verdict,
        "summary": headline,
        **findings.search_data(run.search, run.doubts, run.not_tested),
        "threshold": run.threshold,
        "customary_threshold": CUSTOMARY_THRESHOLD,
        "tests": [
            {
                "name": test.name,
                "order": test.order,
                "largest_t": test.largest_t,
                "largest_t_sample": first + int(np.abs(test.t).argmax()),
                "leaking_samples": (test.leaking_samples + first).tolist(),
                "samples_past_customary_threshold": _past_customary(test),
                "growth": {"traces": test.growth_traces.tolist(), "largest_t": test.growth.tolist()},
            }
            for test in run.tests
        ],
        "snr": [
            {"name": name, "peak": float(ratio.max()), "peak_sample": first + int(ratio.argmax())}
            for name, ratio in ratios
        ],
    }
    test_rows = [
        [
            test.name,
            str(test.order),
            f"{test.largest_t:.1f}",
            f"{_past_customary(test):,}",
            _leaking_samples(run, test),
        ]
        for test in tests[:SHOWN]
        if test.leaks or not run.search.findings
    ]
    tables = [
        Table(
            f"The strongest of {counted(len(tests), 't-test')}",
            ["t-test", "order", "largest |t|", "samples past 4.5", "leaking samples"],
            test_rows,
        ),
        Table(
            "The highest SNRs, of those above chance",
            ["value", "peak SNR", "at sample"],
            [[name, f"{ratio.max():.3g}", str(first + ratio.argmax())] for name, ratio in ratios[:SHOWN]],
        ),
    ]
    evidence = findings.evidence_tables(run.search, run.doubts, leaks=run.verdict == "leaks")
    tables = (
        [*evidence, *tables] if run.search.findings or not any(test.leaks for test in tests) else [*tables, *evidence]
    )
    plots = []
    if tests:
        caption = (
            "Dots mark leaking samples. The solid line is the corrected threshold, and the dashed one the "
            "customary 4.5."
        )
        plots.append(Plot("t-test", "Welch's t at each sample", caption, partial(_draw_t, run, tests[:3])))
        plots.append(
            Plot(
                "t-growth",
                "The largest |t| as traces are added",
                "A leak grows with the square root of the traces, and noise stays level.",
                partial(_draw_growth, run, tests),
            )
        )
    if ratios:
        caption = "Noise alone stays below the dashed line. Under one key, a leak of the plaintext shows here too."
        plots.append(
            Plot("snr", "Signal-to-noise ratio", caption, partial(_draw_snr, run, [name for name, _ in ratios[:SHOWN]]))
        )
    return Document(
        f"Leakage tests of {run.dataset}",
        run.verdict,
        headline,
        data,
        tables,
        plots,
        {"What was not tested": list(map(sentence, run.not_tested))},
        notes=run.notes,
        settings=run.settings,
    )


def _leaking_samples(run: LeakageRun, test: TTest) -> str:
    if test.leaks or test.largest_t <= (run.threshold or 0):
        return ranges((test.leaking_samples + run.settings["window"][0]).tolist())
    return "untestable" if test.dismissed else "none; the text itself leaks there"


def _past_customary(test: TTest) -> int:
    return int(np.count_nonzero(np.abs(test.t) > CUSTOMARY_THRESHOLD))


def _headline(run: LeakageRun, tests: list[TTest]) -> str:
    found, traces = run.search, counted(run.settings["traces"], "trace")
    if run.verdict == "inconclusive":
        return findings.doubt_sentence(found, run.doubts)
    if run.verdict == "leaks":
        words = [findings.leak_sentence(found), findings.attack_sentence(found)] if found.findings else []
        if tests and tests[0].leaks:
            words.append(
                f"The {traces} depend on the data being handled: |t| reaches {tests[0].largest_t:.1f} "
                f"({tests[0].name}, order {tests[0].order}), past the corrected threshold of {run.threshold:.1f}."
            )
        return " ".join(filter(None, words))
    words = [findings.pass_sentence(found)] if found.traces else []
    if tests:
        orders = " and ".join(map(str, run.settings["orders"]))
        words.append(
            f"In {traces}, {counted(len(tests), 't-test')} of order {orders} found no leak at the corrected "
            f"threshold of {run.threshold:.1f}."
        )
    return " ".join([*words, findings.not_tested_sentence(run.not_tested)])


def _thresholds(axes: "Axes", run: LeakageRun, signs: tuple[int, ...]) -> None:
    for sign in signs:
        axes.axhline(sign * (run.threshold or 0), color="black", linewidth=0.8)
        axes.axhline(sign * CUSTOMARY_THRESHOLD, color="black", linewidth=0.8, linestyle="--")


def _draw_t(run: LeakageRun, tests: list[TTest], figure: "Figure") -> None:
    axes, first = figure.subplots(), run.settings["window"][0]
    for index, test in enumerate(tests):
        places, values = thinned(test.t)
        axes.plot(places + first, values, color=colour(index), linewidth=0.8, label=f"{test.name}, order {test.order}")
        leaking = np.isin(places, test.leaking_samples)
        axes.plot(places[leaking] + first, values[leaking], ".", color=colour(index))
    _thresholds(axes, run, (1, -1))
    axes.set(xlabel="sample", ylabel="t")
    legend(axes)


def _draw_growth(run: LeakageRun, tests: list[TTest], figure: "Figure") -> None:
    axes = figure.subplots()
    for index, test in enumerate(tests):
        shown, named = test.growth > 0, index < 3
        label = f"{test.name}, order {test.order}" if named else None
        axes.plot(
            test.growth_traces[shown],
            test.growth[shown],
            color=colour(index) if named else GREY,
            linewidth=1.4 if named else 0.4,
            zorder=2 + named,
            label=label,
        )
    _thresholds(axes, run, (1,))
    axes.set(
        xscale="log",
        xlabel="traces",
        ylabel="largest |t|",
        xlim=(tests[0].growth_traces[0] * 0.9, run.settings["traces"] * 1.1),
        ylim=(0, None),
    )
    legend(axes)


def _draw_snr(run: LeakageRun, names: list[str], figure: "Figure") -> None:
    axes = figure.subplots()
    for index, name in enumerate(names):
        axes.plot(*thinned(run.snr[name], run.settings["window"][0]), color=colour(index), linewidth=1, label=name)
    axes.axhline(run.snr_by_chance, color="black", linewidth=0.8, linestyle="--")
    axes.set(xlabel="sample", ylabel="SNR", ylim=(0, None))
    legend(axes)
