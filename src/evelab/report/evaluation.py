"""The report of `evaluate`, `score` and `demo`."""

from dataclasses import asdict
from typing import Any

from evelab.jobs.results import Evaluation, ModelResult
from evelab.report.document import Document, Table, byte_list, chance, counted
from evelab.report.evaluation_plots import evaluation_plots
from evelab.report.whole_key import guesses_left, key_rank_data, key_rank_plot


def evaluation_document(evaluation: Evaluation) -> Document:
    ranks, headline = evaluation.key_ranks(), _headline(evaluation)
    if ranks:
        best = min(ranks.values(), key=lambda own: sum(rank.bits[1] for rank in own.values()))
        headline += " " + guesses_left(best, evaluation.settings["traces"])
    data = {
        "verdict": evaluation.verdict,
        "summary": headline,
        "reasons": list(evaluation.obstacles),
        "dataset": evaluation.dataset,
        "results": [_result_data(result) for result in evaluation.results],
        "screen": [{**asdict(test), "leaks": test.leaks} for test in evaluation.screen],
        "key_rank": {model: key_rank_data(own) for model, own in ranks.items()},
    }
    floored = [
        f"{result.model}, byte {result.byte}: {counted(result.score.floored_traces, 'trace')} gave the true "
        "value less than 2^-40, and counted as that."
        for result in evaluation.results
        if result.score.floored_traces
    ]
    return Document(
        f"Side-channel evaluation of {evaluation.dataset}",
        evaluation.verdict,
        headline,
        data,
        [_results_table(evaluation), _details_table(evaluation), _screen_table(evaluation)],
        [*evaluation_plots(evaluation), *([key_rank_plot(ranks)] if ranks else [])],
        {
            "What the attacker was assumed to know": _assumptions(evaluation),
            "What limits this result": [_sentence(reason) for reason in evaluation.obstacles],
        },
        [*evaluation.notes, *floored],
        evaluation.settings,
    )


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _headline(evaluation: Evaluation) -> str:
    if evaluation.verdict == "inconclusive":
        return f"No leak was found, but the data cannot rule one out: {'; '.join(evaluation.obstacles[:3])}."
    if evaluation.verdict == "leaks":
        return " ".join(filter(None, [_model_finding(evaluation), _screen_finding(evaluation)]))
    results = evaluation.results
    tried = ", ".join(dict.fromkeys(result.model for result in results)) + " and CPA" * bool(evaluation.screen)
    weakest = max(result.score.weakest_leak or 0 for result in results)
    return (
        f"No sign of {byte_list(evaluation.settings['bytes']).replace('all 16', 'any of the 16')} was found in "
        f"{counted(results[0].score.tested_traces, 'held-out trace')} with {tried}. A model that learned "
        f"{weakest:.2g} bits a trace "
        "would have been noticed. This is no proof that the device is secure."
    )


def _model_finding(evaluation: Evaluation) -> str:
    leaking = [result for result in evaluation.results if result.leaks]
    if not leaking:
        return ""
    best = min(leaking, key=lambda result: (result.traces_to_disclosure or float("inf"), result.p_value))
    key_bytes = sorted({result.byte for result in leaking})
    opening = f"The traces give away {byte_list(key_bytes)}."
    if best.score.truth is None:
        standing = "it stands out" if best.score.stands_out else "it does not stand out from the others"
        return (
            f"{opening} The attack key is unknown; the best guess at byte {best.byte} is 0x{best.best_guess:02x}, "
            f"and {standing}."
        )
    what = f"byte {best.byte}" + ("" if best.key_varies else f" (0x{best.score.truth:02x})")
    if best.traces_to_disclosure is None:
        return (
            f"{opening} The {counted(best.score.tested_traces, 'attack trace')} are too few for {best.model} to "
            f"single out {what}."
        )
    return (
        f"{opening} An attacker needs about {counted(best.traces_to_disclosure, 'trace')} to find {what} with "
        f"{best.model}."
    )


def _screen_finding(evaluation: Evaluation) -> str:
    tests = [test for test in evaluation.screen if test.leaks]
    modelled = {result.byte for result in evaluation.results if result.leaks}
    best = max(tests, key=lambda test: (test.key is not None, len(test.leaking_bytes)), default=None)
    if best is None or (best.key is None and modelled.issuperset(best.leaking_bytes)):
        return ""
    finding = f"recovers the whole key, {best.key}," if best.key else f"shows a leak of {byte_list(best.leaking_bytes)}"
    return f"The {best.test} {finding} from {counted(best.traces, 'trace')}."


def _result_data(result: ModelResult) -> dict[str, Any]:
    score, curve = result.score, result.score.curve
    names = (
        "model",
        "byte",
        "masks_used",
        "leaks",
        "p_value",
        "best_guess",
        "traces_to_disclosure",
        "perceived_information",
        "parameters",
        "fit_seconds",
        "predict_seconds",
        "target",
        "aligned",
        "key_varies",
    )
    return {
        **{name: getattr(result, name) for name in names},
        "perceived_information_error": score.information and score.information.error,
        "true_key_byte": None if result.key_varies else score.truth,
        "margin": score.margin,
        "stands_out": score.stands_out,
        "tested_traces": score.tested_traces,
        "weakest_leak": score.weakest_leak,
        "shares": [{"name": share.name, "peak_sample": share.peak} for share in result.shares],
        "mean_rank": result.mean_rank,
        "success_rate": curve and curve.success_rate.tolist(),
        "rank_percentiles": curve
        and {
            "traces": curve.spread_traces.tolist(),
            **dict(zip(("5", "50", "95"), curve.spread.tolist(), strict=True)),
        },
    }


def _results_table(evaluation: Evaluation) -> Table:
    def row(result: ModelResult) -> list[str]:
        information = result.score.information
        return [
            result.model,
            str(result.byte),
            "yes" if result.leaks else "no",
            "varies"
            if result.key_varies
            else f"0x{result.best_guess:02x}"
            if result.leaks or result.score.stands_out
            else "–",
            f"{result.traces_to_disclosure:,}" if result.traces_to_disclosure else "–",
            "–" if information is None else f"{round(information.value, 3) + 0:.3f}",
            "–" if result.parameters is None else f"{result.parameters:,}",
            f"{result.fit_seconds:.1f}" if result.fit_seconds else "–",
            f"{result.predict_seconds:.2f}" if result.predict_seconds else "–",
        ]

    header = [
        "model",
        "byte",
        "leaks",
        "key guess",
        "traces to disclosure",
        "bits a trace",
        "parameters",
        "fit (s)",
        "predict (s)",
    ]
    return Table("Results", header, [row(result) for result in evaluation.results])


def _details_table(evaluation: Evaluation) -> Table:
    def row(result: ModelResult) -> list[str]:
        information = result.score.information
        return [
            result.model,
            str(result.byte),
            chance(result.p_value),
            "–" if information is None else f"{round(information.value, 4) + 0:.4f} ± {information.error:.4f}",
            f"0x{result.best_guess:02x} by {result.score.margin:.1f} σ" if not result.key_varies else "–",
            ", ".join(
                [result.target, "masks used" if result.masks_used else "no masks", *["aligned"] * result.aligned]
            ),
            "; ".join(f"{share.name} at {share.peak}" for share in result.shares) or "–",
        ]

    header = [
        "model",
        "byte",
        "corrected p",
        "perceived information",
        "best guess",
        "fitted with",
        "shares and their peak samples",
    ]
    return Table("Evidence", header, [row(result) for result in evaluation.results], in_terminal=False)


def _screen_table(evaluation: Evaluation) -> Table:
    rows = [
        [test.test, f"{test.traces:,}", ", ".join(map(str, test.leaking_bytes)) or "none", test.key or "–"]
        for test in evaluation.screen
    ]
    return Table("Screen without a model", ["test", "traces", "leaking bytes", "key"], rows, in_terminal=False)


def _assumptions(evaluation: Evaluation) -> list[str]:
    settings = evaluation.settings
    public = "ciphertext" if settings["target"].startswith("last") else "plaintext"
    lines = [
        f"The {public} of each of the {counted(settings['attack_traces'], 'attack trace')}, but neither their "
        "key nor their masks."
    ]
    if settings["profiling_traces"]:
        lines.append(
            f"{counted(settings['profiling_traces'], 'profiling trace')} of the same kind of device, with their "
            f"{public}s and keys."
        )
    if with_masks := dict.fromkeys(result.model for result in evaluation.results if result.masks_used):
        lines.append(f"For {', '.join(with_masks)}: the masks of the profiling traces too.")
    if any(not result.fit_seconds for result in evaluation.results):
        lines.append(
            "Whatever went into the models or predictions that were made elsewhere; they must not have seen "
            "the attack traces."
        )
    return lines
