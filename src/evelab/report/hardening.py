"""The report of `harden`."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evelab.core.words import numbered
from evelab.hardening.ranges import ProtectedRange
from evelab.hardening.results import Hardening, NoisePlan, NoisyAttack
from evelab.preparation.axis import Axis
from evelab.report.document import Document, Plot, Table, counted
from evelab.report.drawing import GREY, colour, legend, sample_axis
from evelab.report.findings import doubt_sentence, evidence_tables, leak_sentence, not_tested_sentence, pass_sentence

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_RANGES = 10
SHOWN_SHARES = 3
CAVEAT = "The noise is simulated, and this is no proof that a device with it is secure."
LIMITS = (
    "The noise is Gaussian, and independent between samples and traces. An attacker who can filter real noise, average "
    "repeated inputs, or move the probe away from its source, loses less.",
    "The plan answers evelab's own model, fitted on these profiling traces. More of them, or a better model, may need "
    "fewer attack traces.",
)


def hardening_document(result: Hardening) -> Document:
    plan = result.plan
    before = result.before
    if plan is None:
        sentences = _without_a_plan(result)
        plots = []
        tables = evidence_tables(before.search, before.doubts, leaks=before.verdict == "leaks", axis=result.axis)
    else:
        left = _remaining_sentence(result) if result.remaining else _unprotected_sentence(result)
        sentences = [_plan_sentence(result, plan), _check_sentence(result, plan), left, CAVEAT]
        tables = [*_range_tables(result, plan), _attempts_table(result, plan)]
        plots = _plots(result, plan)
    headline = " ".join(filter(None, sentences))
    limits = LIMITS if plan else ()
    return Document(
        f"Hardening of {result.dataset}",
        result.verdict,
        headline,
        {"verdict": result.verdict, "summary": headline, **_data(result)},
        tables,
        plots,
        lists={
            "Limits": [*limits, not_tested_sentence(before.not_tested)],
            "Leaks that remain under the noise": result.remaining,
            "Leaks that the plan does not cover": list(result.unprotected) if plan else [],
        },
        notes=result.notes,
        settings=result.settings,
    )


def _without_a_plan(result: Hardening) -> list[str]:
    before = result.before
    if before.verdict == "leaks":
        return [
            leak_sentence(before.search, before.axis),
            "But no model learns about a key byte from that, so there is no attack to plan against. A model needs a "
            "value of the first or last round, and enough traces to be fitted on.",
        ]
    if before.verdict == "inconclusive":
        return [doubt_sentence(before.search, before.doubts), "So there is no plan."]
    return [pass_sentence(before.search), "So there is no plan. This is no proof that the device is secure."]


def _plan_sentence(result: Hardening, plan: NoisePlan) -> str:
    ratio = float(f"{plan.even_power / plan.power:.2g}")
    places = counted(int(np.count_nonzero(plan.noise)), "sample")
    return (
        f"To make the attack {result.factor:,.7g} times as long, add noise to {places} in "
        f"{counted(len(plan.ranges), 'range')}, with {_percent(plan.power / plan.trace_power)} of the traces' own "
        f"power. Noise spread evenly would take about {ratio:,g} times that power."
    )


def _check_sentence(result: Hardening, plan: NoisePlan) -> str:
    check = result.check
    before = result.traces_before
    traces = result.before.settings["attack_traces"]
    if before is None:
        return (
            f"The file is too small to check that: its {traces:,} attack traces show the leak, but disclose no byte "
            "even without noise."
        )
    too_small = (
        f"The file is too small to check that factor: the attack should go from {before:,} to "
        f"{round(before * result.factor):,} traces, and there are {traces:,} to attack."
    )
    if check is None:
        return too_small
    if check.traces is None:
        outcome = f"goes from {before:,} traces to no disclosure in {check.attack_traces:,}"
    else:
        outcome = f"goes from {before:,} to {check.traces:,} traces: {check.traces / before:.1f} times as many"
    if check.leak in result.remaining:
        outcome += ", which falls short"
    if check.factor != result.factor:
        return f"{too_small} Under a plan for a factor of {check.factor:.1f}, the attack {outcome}."
    sentence = f"Fitted afresh and run on held-out traces, the attack on the weakest byte {outcome}."
    if not result.remaining and (check.traces is None or check.traces > 2 * plan.traces):
        return (
            f"{sentence} Eve may only have learned too little from the noisy profiling traces, so count on no more "
            f"than the forecast of {plan.traces:,.0f}."
        )
    return sentence


def _remaining_sentence(result: Hardening) -> str:
    first, *others = result.remaining
    more = f", and {len(others)} more" if others else ""
    if result.check and first in result.check.unweakened:
        return f"But the plan falls short, since the noise hardly weakens a leak that has no count: {first}{more}."
    return f"The leak that remains: {first}{more}."


def _unprotected_sentence(result: Hardening) -> str:
    if not result.unprotected:
        return ""
    more = f", and {len(result.unprotected) - 1} more" if len(result.unprotected) > 1 else ""
    return f"The plan does not cover leaks that have no model: {result.unprotected[0]}{more}."


def _percent(share: float) -> str:
    return f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def _cycles(part: ProtectedRange, axis: Axis) -> list[float] | None:
    ends = [axis.scales(float(sample)).get("cycles") for sample in (part.first, part.last)]
    return [end for end in ends if end is not None] or None


def _shares_in_words(part: ProtectedRange) -> str:
    bytes_of: dict[str, list[int]] = {}
    for byte, name in part.shares:
        bytes_of.setdefault(name, []).append(byte)
    named = [f"{name} ({numbered('byte', places)})" for name, places in bytes_of.items()]
    shown = named[:SHOWN_SHARES]
    if len(named) > SHOWN_SHARES:
        shown.append(f"and {len(named) - SHOWN_SHARES} more")
    return "; ".join(shown) or "none strong; Eve's fallback"


def _range_tables(result: Hardening, plan: NoisePlan) -> list[Table]:
    timed = _cycles(plan.ranges[0], result.axis) is not None
    header = [
        "rank",
        "samples",
        "shares",
        "part of the noise",
        "largest deviation",
        "traces then",
    ]
    rows = [
        [
            str(order),
            f"{part.first} to {part.last}" if part.last > part.first else str(part.first),
            _shares_in_words(part),
            _percent(part.power / plan.power),
            f"{part.largest_deviation:,.0f}" if part.largest_deviation >= 100 else f"{part.largest_deviation:.3g}",
            f"{part.traces:,.0f}",
        ]
        for order, part in enumerate(plan.ranges, 1)
    ]
    if timed:
        header.insert(2, "cycles")
        for row, part in zip(rows, plan.ranges, strict=True):
            ends = dict.fromkeys(f"{end:.1f}" for end in _cycles(part, result.axis) or ())
            row.insert(2, " to ".join(ends))
    caption = (
        "A share is a value that Eve's model reads: the secret, a mask, or a masked value (^ is XOR). The "
        "deviation is the noise's standard deviation, in the traces' units. Traces then is the forecast of the traces "
        "to disclosure for the weakest byte, with this range and those above it protected."
    )
    more = []
    if len(rows) > SHOWN_RANGES:
        more.append(["", f"and {len(rows) - SHOWN_RANGES:,} more", *[""] * (len(header) - 2)])
    return [
        Table(
            "Where to add noise, in the order in which it pays", header, [*rows[:SHOWN_RANGES], *more], caption=caption
        ),
        Table("All ranges", header, rows if more else [], in_terminal=False),
    ]


def _attempts_table(result: Hardening, plan: NoisePlan) -> Table:
    def traces(count: int | None, available: int) -> str:
        return f"more than {available:,}" if count is None else f"{count:,}"

    def row(attempt: NoisyAttack) -> list[str]:
        low, high = attempt.traces_range or (None, None)
        return [
            "check on held-out traces" if attempt.held_out else "Eve's answer on the profiling traces",
            _percent(attempt.power / plan.trace_power),
            "–" if attempt.byte is None else str(attempt.byte),
            traces(attempt.traces, attempt.attack_traces),
            "" if low is None else f"{low:,} or more" if high is None else f"{low:,} to {high:,}",
        ]

    first = [
        "without noise",
        "0%",
        "–" if result.byte is None else str(result.byte),
        traces(result.traces_before, result.before.settings["attack_traces"]),
        "",
    ]
    caption = (
        "Each row is an attack that was fitted afresh, under fresh noise. After each but the last, the plan was "
        "revised. The power is the sum of the noise's variances, against that of the traces' own."
    )
    header = ["attack", "noise power", "weakest byte", "traces to disclosure", "90% range"]
    return Table("The attacks", header, [first, *map(row, plan.attempts)], caption=caption)


def _plots(result: Hardening, plan: NoisePlan) -> list[Plot]:
    return [
        Plot(
            "noise",
            "The noise to add",
            "The standard deviation at each sample, in the traces' units, beside even noise of the same power.",
            partial(_draw_noise, result, plan),
        ),
        Plot(
            "protection",
            "Traces to disclosure against the noise's power",
            "The lines are forecasts for the weakest byte, with this plan scaled or with even noise. Dots are attacks "
            "that were run.",
            partial(_draw_protection, result, plan),
        ),
    ]


def _draw_noise(result: Hardening, plan: NoisePlan, figure: "Figure") -> None:
    axes = figure.subplots()
    axes.plot(plan.noise, color=colour(0), drawstyle="steps-mid", label="this plan")
    axes.axhline((plan.power / plan.samples) ** 0.5, color=colour(1), linestyle="--", linewidth=1, label="even noise")
    axes.set(ylabel="standard deviation", ylim=(0, None))
    sample_axis([axes], result.axis)
    legend(axes)


def _draw_protection(result: Hardening, plan: NoisePlan, figure: "Figure") -> None:
    axes = figure.subplots()
    scale = 100 / plan.trace_power
    goal = result.factor * (result.traces_before or result.before.settings["attack_traces"])
    axes.plot(scale * plan.powers, plan.traces_with_plan, color=colour(0), label="this plan")
    axes.plot(scale * plan.powers, plan.traces_with_even_noise, color=colour(1), label="even noise")
    for held_out, label, ink in ((False, "Eve's answer", GREY), (True, "check", "black")):
        points = [(scale * own.power, own.traces) for own in plan.attempts if own.traces and own.held_out == held_out]
        if points:
            axes.plot(*zip(*points, strict=True), "o", color=ink, label=label)
    axes.axhline(goal, color=GREY, linestyle="--", linewidth=0.8, label=f"{result.factor:,.7g} times as long")
    axes.set(xscale="log", yscale="log", xlabel="noise power (% of the traces' own)", ylabel="traces to disclosure")
    axes.set_ylim(goal / result.factor / 1.3, 10 * goal)
    legend(axes)


def _data(result: Hardening) -> dict[str, Any]:
    plan = result.plan
    check = result.check
    return {
        "dataset": result.dataset,
        "factor": result.factor,
        "checked_factor": result.checked_factor,
        "leak_verdict": result.before.verdict,
        "byte": result.byte,
        "traces_to_disclosure": result.traces_before,
        "noise": plan and plan.noise.tolist(),
        "forecast_traces": plan and plan.traces,
        "power": plan and plan.power,
        "trace_power": plan and plan.trace_power,
        "even_power": plan and plan.even_power,
        "ranges": [
            asdict(part)
            | {
                "shares": [{"byte": byte, "name": name} for byte, name in part.shares],
                "cycles": _cycles(part, result.axis),
            }
            for part in (plan.ranges if plan else ())
        ],
        "curve": plan
        and {
            "power": plan.powers.tolist(),
            "plan": plan.traces_with_plan.tolist(),
            "even": plan.traces_with_even_noise.tolist(),
        },
        "check": check and asdict(check),
        "attempts": [asdict(attempt) for attempt in (plan.attempts if plan else ())],
        "remaining": result.remaining,
        "unprotected": list(result.unprotected),
        "not_tested": list(result.before.not_tested),
        "axis": result.axis.to_dict(),
    }
