"""The spread of the models' results over several seeds."""

import math
from collections.abc import Sequence
from statistics import fmean, median_high, stdev
from typing import Any

from evelab.attacks.profiled.results import ModelResult
from evelab.report.document import Table


def spread_data(result: ModelResult) -> dict[str, Any] | None:
    """None for a single seed. A count of traces is None where the attack traces were too few."""
    if not result.repeats:
        return None
    runs = [result, *result.repeats]
    counts = [run.traces_alone if run.joined else run.traces_to_disclosure for run in runs]
    needs = [count or math.inf for count in counts]
    bits = [run.perceived_information for run in runs if run.perceived_information is not None]
    summary = {"lowest": min(needs), "median": median_high(needs), "highest": max(needs)}
    return {
        "successes": sum(run.leaks for run in runs),
        "traces_to_disclosure": counts,
        **{f"{name}_traces": None if need == math.inf else need for name, need in summary.items()},
        "perceived_information": [run.perceived_information for run in runs],
        "mean_information": fmean(bits) if bits else None,
        "information_deviation": stdev(bits) if len(bits) > 1 else None,
    }


def spread_table(results: Sequence[ModelResult], noun: str) -> Table:
    def need(count: int | None) -> str:
        return "not reached" if count is None else f"{count:,}"

    spreads = [(result, spread) for result in results if (spread := spread_data(result))]
    seeds = max((len(result.repeats) + 1 for result in results), default=1)
    succeeding = {result.byte for result, spread in spreads if spread["successes"]}
    rows = [
        [
            result.model,
            str(result.byte),
            f"{spread['successes']} of {seeds}",
            *(need(spread[f"{name}_traces"]) for name in ("median", "lowest", "highest")),
            "–"
            if spread["information_deviation"] is None
            else f"{round(spread['mean_information'], 3) + 0:.3f} ± {spread['information_deviation']:.3f}",
        ]
        for result, spread in spreads
        if result.byte in succeeding or len(spreads) <= 4
    ]
    header = ["model", noun, "seeds that succeed", "median traces to disclosure", "lowest", "highest", "bits a trace"]
    caption = (
        "Bits are a mean ± a standard deviation. Every seed uses the same traces, so this is the spread of the "
        "fitting and of the random orders, and not of the device. "
        "Its counts are of single bytes. The other tables and the figures show the first seed."
    )
    return Table(f"The models over {seeds} seeds", header, rows, caption=caption)
